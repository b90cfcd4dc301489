"""A real Collector on each side of `serve`, from the configurations in deploy/collector."""

from contextlib import ExitStack, contextmanager

import grpc
import pytest
import yaml
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

from otel_causal.spans.schema import GRPC_SERVICES
from tests.bench.meter import push
from tests.interop.collector import running_collector
from tests.interop.programs import ROOT
from tests.support.running import GrpcBackend, Sidecar, eventually, free_address
from tests.support.spans import START, Sketch, attributes_of, request, spans_of

TRANSPORTS = ["grpc", "http", "http-json"]


@contextmanager
def shipped(name, to, transport="grpc"):
    """The shipped configuration with its addresses changed. Gives its listeners by protocol."""
    config = yaml.safe_load((ROOT / "deploy" / "collector" / name).read_text())
    listeners = {"grpc": free_address(), "http": free_address()}
    for protocol, address in listeners.items():
        config["receivers"]["otlp"]["protocols"][protocol]["endpoint"] = address
    config["exporters"]["otlp_grpc"]["endpoint"] = to
    if transport != "grpc":
        encoding = "json" if transport == "http-json" else "proto"
        changes = {"endpoint": f"http://{to}", "encoding": encoding}
        config["exporters"] = {"otlp_http": config["exporters"]["otlp_grpc"] | changes}
        for pipeline in config["service"]["pipelines"].values():
            pipeline["exporters"] = ["otlp_http"]
    with running_collector(config):
        yield listeners


@contextmanager
def chain(transport, backend, *flags):
    """Gives a function that sends to the front Collector, and the sidecar."""
    protocol = transport.removesuffix("-json")
    with ExitStack() as stack:
        behind = stack.enter_context(shipped("behind.yaml", backend.address))
        url = f"{protocol}://{behind[protocol]}"
        sidecar = stack.enter_context(Sidecar("--export", url, "--hold", "200ms", *flags))
        front = stack.enter_context(shipped("front.yaml", getattr(sidecar, protocol), transport))
        channel = stack.enter_context(grpc.insecure_channel(front["grpc"]))

        def send(signal, message):
            export = channel.unary_unary(f"/{GRPC_SERVICES[signal]}/Export")
            export(message.SerializeToString(), timeout=30)

        yield send, sidecar


def calls(batch, count=100):
    sketches = []
    for name in (f"{batch}-{number}" for number in range(count)):
        attributes = {"text": "é" * 100, "number": -(2**62), "flag": True, "list": ["a", "b"]}
        sketches.append(Sketch(f"call {name}", 0, 5, trace=name, attributes=attributes))
        sketches.append(Sketch(f"work {name}", 1, 2, "b", f"call {name}", trace=name))
    message = request(*sketches)
    for span in spans_of(message):
        span.status.SetInParent()  # as the Collector does
    return message


def gauges(batch):
    message = ExportMetricsServiceRequest()
    metrics = message.resource_metrics.add().scope_metrics.add().metrics
    for number in range(100):
        points = metrics.add(name=f"gauge {batch}-{number}").gauge.data_points
        points.add(time_unix_nano=START, as_double=number / 7)
    return message


def lines(batch):
    message = ExportLogsServiceRequest()
    records = message.resource_logs.add().scope_logs.add().log_records
    for number in range(100):
        body = {"string_value": f"line {batch}-{number}"}
        records.add(time_unix_nano=START, body=body, trace_id=b"t" * 16, span_id=b"s" * 8)
    return message


def metrics_of(messages):
    groups = [group for message in messages for group in message.resource_metrics]
    return [metric for group in groups for scope in group.scope_metrics for metric in scope.metrics]


def records_of(messages):
    groups = [group for message in messages for group in message.resource_logs]
    return [
        record for group in groups for scope in group.scope_logs for record in scope.log_records
    ]


def assert_arrive(sent, arrived):
    eventually(lambda: len(arrived()) >= len(sent), 90)
    assert sorted(map(str, arrived())) == sorted(map(str, sent))


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_every_span_metric_and_log_arrives_once_and_unchanged(transport):
    traces, metrics, logs = ([make(n) for n in range(10)] for make in (calls, gauges, lines))
    with GrpcBackend() as backend, chain(transport, backend) as (send, sidecar):
        for signal, messages in {"traces": traces, "metrics": metrics, "logs": logs}.items():
            for message in messages:
                send(signal, message)

        def got(signal, kind):
            return map(kind.FromString, list(backend.received[signal]))

        assert_arrive(spans_of(*traces), lambda: backend.spans)
        assert_arrive(
            metrics_of(metrics), lambda: metrics_of(got("metrics", ExportMetricsServiceRequest))
        )
        assert_arrive(records_of(logs), lambda: records_of(got("logs", ExportLogsServiceRequest)))
        assert sidecar.total("causal_edges_total", scope="cross_clock") == 1000


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_finding_reaches_the_backend(transport):
    with GrpcBackend() as backend, chain(transport, backend) as (send, _):
        send("traces", request(Sketch("work", 1, 2, "b", "call"), Sketch("call", 5, 9)))
        call, work = backend.wait_for(2)
    assert (call.name, work.name) == ("call", "work")
    assert attributes_of(work)["causal.violation"] == "starts-before-parent"


@pytest.mark.parametrize("transport", ["grpc", "http"])
def test_an_outage_pushes_back_through_both_collectors_and_loses_nothing(transport):
    def answer(data, context):
        if down:
            context.abort(grpc.StatusCode.UNAVAILABLE, "down")

    down, sent = True, []
    with (
        GrpcBackend(answer) as backend,
        chain(transport, backend, "--max-memory", "1MiB", "--no-spool") as (send, sidecar),
    ):

        def refused_after_one_more():
            assert len(sent) < 500, "the sidecar never filled"
            sent.append(calls(len(sent), 20))
            send("traces", sent[-1])
            return sidecar.total("causal_spans_refused_total", reason="memory")

        eventually(refused_after_one_more, 60)
        eventually(lambda: backend.calls)
        down = False
        assert_arrive(spans_of(*sent), lambda: backend.spans)


def compressing(exporter, endpoint, compression):
    address = free_address()
    settings = {"endpoint": endpoint, "compression": compression, "tls": {"insecure": True}}
    config = {
        "receivers": {"otlp": {"protocols": {"grpc": {"endpoint": address}}}},
        "exporters": {exporter: settings},
        "service": {"pipelines": {"traces": {"receivers": ["otlp"], "exporters": [exporter]}}},
    }
    return address, running_collector(config)


@pytest.mark.parametrize(
    "compression", ["gzip", "deflate", "zlib", "zstd", "snappy", "x-snappy-framed", "lz4"]
)
def test_every_compression_that_the_collector_has_for_http(compression):
    with GrpcBackend() as backend, Sidecar("--export", backend.url, "--hold=0") as sidecar:
        address, collector = compressing("otlp_http", f"http://{sidecar.http}", compression)
        with collector:
            push(address, [calls(0).SerializeToString()], 10**6)
            assert_arrive(spans_of(calls(0)), lambda: backend.spans)


@pytest.mark.parametrize("compression", ["zstd", "snappy"])
def test_a_compression_that_grpcio_lacks_is_loud(compression):
    with Sidecar() as sidecar:
        address, collector = compressing("otlp_grpc", sidecar.grpc, compression)
        with collector:
            push(address, [calls(0).SerializeToString()] * 5, 1000)
            eventually(lambda: sidecar.total("causal_bad_requests_total", reason="unread") == 5)
        assert "compresses with zstd or snappy" in sidecar.output


@pytest.mark.parametrize("protocol", ["http/protobuf", "http/json"])
def test_the_collector_takes_both_of_our_http_protocols(protocol):
    with GrpcBackend() as backend, shipped("behind.yaml", backend.address) as behind:
        flags = f"--export=c=http://{behind['http']}", f"--export-option=c.protocol={protocol}"
        with Sidecar(*flags, "--export-option=c.compression=gzip", "--hold=0") as sidecar:
            sidecar.send(calls(0).SerializeToString())
            assert_arrive(spans_of(calls(0)), lambda: backend.spans)
