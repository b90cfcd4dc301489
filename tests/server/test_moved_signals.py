"""Logs and exemplars move with the spans of their clock, in `serve --repair` and in `repair`."""

import json
import subprocess
import sys
import time

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from otel_causal.basics import SECOND, US
from otel_causal.spans.json_format import from_json, to_json
from tests.support.running import GrpcBackend, eventually, run
from tests.support.sending import serving
from tests.support.spans import START, attributes_of, put, shifts_in, spans_of
from tests.support.traffic import Traffic, steady

WRONG, RIGHT = "price-1", "price-0"

# A stock SDK on a clock that is 2 s ahead.
APPLICATION = """
import logging, sys, time
true_ns, true = time.time_ns, time.time
time.time_ns, time.time = (lambda: true_ns() + 2 * 10**9), (lambda: true() + 2)
from opentelemetry.exporter.otlp.proto.grpc._log_exporter import OTLPLogExporter
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk._logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

resource = Resource.create({"service.name": "price", "host.name": "price-1"})
traces, logs = TracerProvider(resource=resource), LoggerProvider(resource)
traces.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(sys.argv[1], insecure=True)))
logs.add_log_record_processor(BatchLogRecordProcessor(OTLPLogExporter(sys.argv[1], insecure=True)))
with traces.get_tracer("test").start_as_current_span("from the SDK"):
    logs.get_logger("test").emit(body="inside", timestamp=time.time_ns())
logs.force_flush()
traces.force_flush()
"""


def fleet():
    return Traffic(1, {WRONG: steady(2000)}).run(Traffic.shop, 200, seconds=20)


def logs_of(traffic, *works):
    request = ExportLogsServiceRequest()
    for work in works:
        group, at = request.resource_logs.add(), traffic.reading(work, work.start)
        put(group.resource.attributes, {"host.name": work.host})
        records = group.scope_logs.add().log_records
        records.add(time_unix_nano=at, observed_time_unix_nano=at + 5, trace_id=work.trace_id)
        records.add(observed_time_unix_nano=at)
    return request.SerializeToString()


def metrics_of(traffic, work):
    request, at = ExportMetricsServiceRequest(), traffic.reading(work, work.start)
    put(request.resource_metrics.add().resource.attributes, {"host.name": work.host})
    point = {"time_unix_nano": at, "exemplars": [{"time_unix_nano": at, "trace_id": work.trace_id}]}
    metrics = [{"histogram": {"data_points": [point]}}, {"summary": {"data_points": [{}]}}, {}]
    request.resource_metrics[0].scope_metrics.add(metrics=metrics)
    return request.SerializeToString()


def records_in(data):
    groups = ExportLogsServiceRequest.FromString(data).resource_logs
    return [
        record for group in groups for scope in group.scope_logs for record in scope.log_records
    ]


def test_a_real_sdks_log_arrives_inside_its_repaired_span():
    traffic = fleet()
    for work in traffic.work:
        work.fault = time.time_ns() // SECOND * SECOND - 60 * SECOND - START
    with GrpcBackend() as backend, serving(backend, "--repair") as sidecar:
        sidecar.send(b"".join(traffic.requests()))
        eventually(lambda: sidecar.total("causal_clock_verdict", clock=WRONG, verdict="ahead"))
        subprocess.run([sys.executable, "-c", APPLICATION, sidecar.grpc], check=True)
        eventually(lambda: backend.holds("from the SDK") and backend.holds("inside", "logs"))
        right = logs_of(traffic, next(work for work in traffic.work if work.host == RIGHT))
        assert sidecar.post(right, "logs").ok
        eventually(lambda: right in backend.received["logs"])
    spans = spans_of(*map(ExportTraceServiceRequest.FromString, backend.received["traces"]))
    (span,) = [span for span in spans if span.name == "from the SDK"]
    (record,) = records_in(backend.received["logs"][0])
    assert span.start_time_unix_nano <= record.time_unix_nano <= span.end_time_unix_nano
    assert span.end_time_unix_nano < time.time_ns()
    by = attributes_of(record)["causal.shift_ns"]
    assert (by, abs(by + 2 * SECOND) < 100 * US) == (attributes_of(span)["causal.shift_ns"], True)


def test_repair_moves_those_in_a_collectors_file_once_and_reversibly(tmp_path):
    def repaired(source, target, *flags):
        assert run("repair", tmp_path / source, "-o", tmp_path / target, *flags).returncode == 0
        *spans, logs, metrics = map(json.loads, (tmp_path / target).read_text().splitlines())
        traces = b"".join(from_json("traces", line) for line in spans)
        return traces, from_json("logs", logs), from_json("metrics", metrics)

    traffic = fleet()
    wrong, right = (next(w for w in traffic.work if w.host == host) for host in (WRONG, RIGHT))
    given = {"logs": logs_of(traffic, wrong, right), "metrics": metrics_of(traffic, wrong)}
    lines = [*given.items(), *(("traces", data) for data in traffic.requests())]
    (tmp_path / "in").write_text("\n".join(to_json(*line) for line in lines))

    spans, logs, metrics = repaired("in", "once")
    by, at = shifts_in(spans)[wrong.span_id], traffic.reading(wrong, wrong.start)
    inside, alone, *others = records_in(logs)
    assert (inside.time_unix_nano, inside.observed_time_unix_nano) == (at + by, at + by + 5)
    assert (alone.time_unix_nano, abs(alone.observed_time_unix_nano - at - by) < US) == (0, True)
    assert others == records_in(given["logs"])[2:]
    group = ExportMetricsServiceRequest.FromString(metrics).resource_metrics[0]
    (point,) = group.scope_metrics[0].metrics[0].histogram.data_points
    assert (point.time_unix_nano, point.exemplars[0].time_unix_nano) == (at, at + by)
    assert repaired("once", "twice")[1:] == (logs, metrics)
    assert repaired("twice", "undone", "--undo")[1:] == tuple(given.values())
