"""The real Jaeger, in memory and on loopback."""

import json
import random
import tempfile
from contextlib import contextmanager

import grpc
import requests
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from otel_causal.basics import SECOND
from otel_causal.spans.schema import GRPC_SERVICES
from tests.interop import programs
from tests.interop.daemons import running
from tests.interop.tags import kind_of, resource_tags, span_tags
from tests.support.encodings import DELIMITED, VARINT, Encoder
from tests.support.running import free_address


class Jaeger:
    def __init__(self):
        self.otlp, self.api = free_address(), free_address()

    def send(self, *exports):
        """With no batching or queue, spans are stored by the time this returns."""
        with grpc.insecure_channel(self.otlp) as channel:
            export = channel.unary_unary(f"/{GRPC_SERVICES['traces']}/Export")
            for data in exports:
                export(data, timeout=60)

    def get(self, path, **query):
        reply = requests.get(f"http://{self.api}{path}", query, timeout=60)
        assert reply.ok, reply.text
        return reply.json()

    def traces(self, trace_ids, **query):
        """One reply for them all, from the API that Jaeger's UI reads."""
        ids = sorted({trace_id.hex() for trace_id in trace_ids})
        parts = [ids[first : first + 100] for first in range(0, len(ids), 100)]
        replies = [self.get("/api/traces", traceID=part, **query) for part in parts]
        return {"data": [trace for reply in replies for trace in reply["data"]]}


def spans_in(reply):
    spans = [span for trace in reply["data"] or [] for span in trace["spans"]]
    return {bytes.fromhex(span["spanID"]): span for span in spans}


def _config(jaeger, max_adjustment, store):
    query = {
        "storage": {"traces": "spans"},
        "http": {"endpoint": jaeger.api},
        "grpc": {"endpoint": free_address()},
        "max_clock_skew_adjust": max_adjustment,
    }
    storage = {"backends": {"spans": store or {"memory": {"max_traces": 100_000}}}}
    pipeline = {"receivers": ["otlp"], "exporters": ["jaeger_storage_exporter"]}
    return {
        "receivers": {"otlp": {"protocols": {"grpc": {"endpoint": jaeger.otlp}}}},
        "exporters": {"jaeger_storage_exporter": {"trace_storage": "spans"}},
        "extensions": {"jaeger_storage": storage, "jaeger_query": query},
        "service": {
            "extensions": ["jaeger_storage", "jaeger_query"],
            "pipelines": {"traces": pipeline},
            "telemetry": {"metrics": {"level": "none"}},
        },
    }


@contextmanager
def running_jaeger(max_adjustment="0s", store=None):
    """Its clock skew adjuster is off at 0s, which is Jaeger's default."""
    jaeger = Jaeger()
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        json.dump(_config(jaeger, max_adjustment, store), file)
        file.flush()
        # It traces its own queries, and would send those to whatever has port 4317.
        itself = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{jaeger.otlp}"}
        with running([programs.jaeger(), "--config", file.name], "Everything is ready", itself):
            yield jaeger


class OldJaeger(Jaeger):
    """1.31 takes no OTLP, so it is sent Jaeger's own protobuf, and stores it in its own time."""

    def send(self, *exports):
        with grpc.insecure_channel(self.otlp) as channel:
            post = channel.unary_unary("/jaeger.api_v2.CollectorService/PostSpans")
            for data in exports:
                for group in ExportTraceServiceRequest.FromString(data).resource_spans:
                    post(_bytes(1, _batch(group)), timeout=60)


_field = Encoder(random.Random(0), 0).field


def _bytes(number, *parts):
    return _field(number, DELIMITED, b"".join(parts))


def _tags(number, tags):
    pairs = ((_bytes(1, key.encode()), _bytes(3, text.encode())) for key, text in tags.items())
    return b"".join(_bytes(number, *pair) for pair in pairs)


def _time(number, ns):
    return _bytes(number, _field(1, VARINT, ns // SECOND), _field(2, VARINT, ns % SECOND))


def _batch(group):
    tags = resource_tags(group)
    process = _bytes(2, _bytes(1, tags.pop("service.name").encode()), _tags(2, tags))
    return b"".join(_span(span) for scope in group.scope_spans for span in scope.spans) + process


def _span(span):
    causes = [(span.trace_id, span.parent_span_id, 0)] * bool(span.parent_span_id)
    causes += [(link.trace_id, link.span_id, 1) for link in span.links]
    return _bytes(
        1,
        *(_bytes(1, span.trace_id), _bytes(2, span.span_id), _bytes(3, span.name.encode())),
        *(_bytes(4, _bytes(1, t), _bytes(2, s), _field(3, VARINT, kind)) for t, s, kind in causes),
        _time(6, span.start_time_unix_nano),
        _time(7, span.end_time_unix_nano - span.start_time_unix_nano),
        _tags(8, span_tags(span) | {"span.kind": kind_of(span).lower()}),
    )


@contextmanager
def running_old_jaeger(max_adjustment="0s"):
    jaeger, agent = OldJaeger(), free_address(for_udp=True)
    listeners = ["admin.http", "collector.http-server", "http-server", "query.grpc-server"]
    flags = {f"{name}.host-port": free_address() for name in listeners} | {
        "collector.grpc-server.host-port": jaeger.otlp,
        "reporter.grpc.host-port": jaeger.otlp,
        "query.http-server.host-port": jaeger.api,
        "processor.jaeger-compact.server-host-port": agent,
        "processor.jaeger-binary.server-host-port": free_address(for_udp=True),
        "processor.zipkin-compact.server-host-port": free_address(for_udp=True),
        "collector.queue-size": 1_000_000,
        "query.max-clock-skew-adjustment": max_adjustment,
    }
    command = [programs.jaeger_1(), *(f"--{name}={value}" for name, value in flags.items())]
    itself = dict(zip(("JAEGER_AGENT_HOST", "JAEGER_AGENT_PORT"), agent.split(":"), strict=True))
    with running(command, '"status":"ready"', itself):
        yield jaeger
