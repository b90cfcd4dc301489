import gzip
import json
import zlib
from functools import partial

import cramjam
import grpc
import pytest
import requests
import zstandard
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from tests.support.running import GrpcBackend, Sidecar, Switchable, eventually
from tests.support.spans import Sketch, document, request, spans_of, wire

JSON = "application/json"
WORK = Sketch("wörk", 0, 5, attributes={"n": 7})
ZERO_ID = Sketch("bad", 0, 5, wire={"span_id": bytes(8)})


@pytest.fixture(scope="module")
def shared():
    with GrpcBackend() as backend, Sidecar("--export", backend.url, "--hold", "0") as sidecar:
        yield sidecar, backend


@pytest.fixture
def pair(shared):
    for received in shared[1].received.values():
        received.clear()
    return shared


PACKINGS = [
    ("zlib", zlib.compress),
    ("snappy", cramjam.snappy.compress_raw),
    ("snappy", cramjam.snappy.compress),
    ("x-snappy-framed", cramjam.snappy.compress),
    ("lz4", cramjam.lz4.compress),
]


def post_packed(name, pack, sidecar, sketch=WORK):
    return sidecar.post(bytes(pack(wire(sketch))), Content_Encoding=name)


WAYS = {
    "grpc": lambda s: s.send(wire(WORK)),
    "grpc gzip": lambda s: s.send(wire(WORK), compression=grpc.Compression.Gzip),
    "http": lambda s: s.post(wire(WORK)),
    "http gzip": lambda s: s.post(gzip.compress(wire(WORK)), Content_Encoding="gzip"),
    "http deflate": lambda s: s.post(zlib.compress(wire(WORK)), Content_Encoding="deflate"),
    "http zstd": lambda s: s.post(zstandard.compress(wire(WORK)), Content_Encoding="zstd"),
    **{
        f"http {name} by {pack.__name__}": partial(post_packed, name, pack)
        for name, pack in PACKINGS
    },
    "json": lambda s: s.post(json.dumps(document(WORK)), content_type=f"{JSON}; charset=utf-8"),
}


@pytest.mark.parametrize("send", WAYS.values(), ids=WAYS)
def test_every_way_in_delivers_the_same_span(pair, send):
    sidecar, backend = pair
    send(sidecar)
    assert backend.wait_for(1) == spans_of(request(WORK))


def test_metrics_and_logs_pass_through_untouched(pair):
    sidecar, backend = pair
    metrics = ExportMetricsServiceRequest(
        resource_metrics=[{"scope_metrics": [{"metrics": [{"name": "m"}]}]}]
    ).SerializeToString()
    sidecar.send(metrics, "metrics")
    record = {"traceId": "ab" * 16, "body": {"stringValue": "hello"}}
    logs = {"resourceLogs": [{"scopeLogs": [{"logRecords": [record]}]}]}
    assert sidecar.post(json.dumps(logs), "logs", JSON).json() == {}
    assert eventually(lambda: backend.received["metrics"]) == [metrics]
    got = ExportLogsServiceRequest.FromString(eventually(lambda: backend.received["logs"])[0])
    assert got.resource_logs[0].scope_logs[0].log_records[0].trace_id == b"\xab" * 16


def test_a_span_with_bad_ids_is_rejected_alone(pair):
    sidecar, backend = pair
    partial = ExportTraceServiceResponse.FromString(sidecar.send(wire(ZERO_ID, WORK)))
    assert partial.partial_success.rejected_spans == 1
    assert "span id" in partial.partial_success.error_message
    sent = document(ZERO_ID, WORK)
    sent["resourceSpans"][0]["scopeSpans"][0]["spans"][0]["spanId"] = "not hex"
    reply = sidecar.post(json.dumps(sent), content_type=JSON).json()
    assert reply["partialSuccess"]["rejectedSpans"] == "1"
    assert [span.name for span in backend.wait_for(2)] == ["wörk"] * 2


def test_a_bad_stamp_costs_no_span(pair):
    sidecar, backend = pair
    sketch = Sketch("x", 0, 1, parent="p", attributes={"causal.received": ["1-zz"]})
    assert sidecar.send(wire(sketch)) == b""
    assert backend.wait_for(1) == spans_of(request(sketch))
    assert sidecar.total("causal_bad_stamps_total") == 1


@pytest.mark.parametrize("signal", ["traces", "metrics", "logs"])
def test_garbage_is_refused_with_its_cause(pair, signal):
    sidecar, _ = pair
    with pytest.raises(grpc.RpcError) as refusal:
        sidecar.send(b"\n\xffgarbage", signal)
    assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert "not an OTLP protobuf request" in refusal.value.details()
    reply = sidecar.post(b"\n\xffgarbage", signal)
    assert reply.status_code == 400
    assert "not an OTLP protobuf request" in Status.FromString(reply.content).message


@pytest.mark.parametrize(
    ("body", "headers", "status", "cause"),
    [
        ('{"resourceSpans": [', {}, 400, "not valid JSON"),
        ('{"resourceSpans": 3}', {}, 400, "resourceSpans: expected a list"),
        ("[]", {}, 400, "expected an object"),
        ("[" * 100_000, {}, 400, "not valid JSON"),
        ("{}", {"Content_Encoding": "gzip"}, 400, "not valid gzip"),
        ("{}", {"Content_Encoding": "br"}, 415, "Content-Encoding"),
        ("{}", {"content_type": "text/plain"}, 415, "Content-Type"),
    ],
    ids=range(7),
)
def test_bad_http_is_refused_with_its_cause(pair, body, headers, status, cause):
    reply = pair[0].post(body, **{"content_type": JSON} | headers)
    assert reply.status_code == status
    assert cause in reply.json()["message"]


def test_an_empty_request_succeeds_and_the_probes_answer(pair):
    sidecar, _ = pair
    assert sidecar.send(b"") == b""
    assert sidecar.post(b"").status_code == 200
    assert [sidecar.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 200]


def test_every_compression_stops_at_the_limit_and_names_damage():
    large = Sketch("large", 0, 1, attributes={"x": "x" * 5 * 2**20})
    for limit, status in (("1MiB", 413), ("6MiB", 200)):
        with Sidecar("--max-request", limit) as sidecar:
            for name, pack in PACKINGS:
                assert post_packed(name, pack, sidecar, large).status_code == status, name
                reply = sidecar.post(bytes(pack(wire(WORK)))[:-20], Content_Encoding=name)
                assert (reply.status_code, f"not valid {name}" in reply.text) == (400, True)


def test_the_grpc_health_check_needs_no_token_and_follows_readiness():
    with Switchable(down=True) as backend:  # noqa: SIM117
        with Sidecar("--export", backend.url, env={"OTEL_CAUSAL_TOKEN": "t"}) as sidecar:
            check = sidecar.channel.unary_unary("/grpc.health.v1.Health/Check")
            assert check(b"") == b"\x08\x01"
            sidecar.post(wire(WORK), Authorization="Bearer t")
            sidecar.process.terminate()
            eventually(lambda: check(b"") == b"\x08\x02")


def test_only_named_origins_may_send_from_a_browser(pair):
    def preflight(sidecar, origin):
        headers = {"Origin": origin, "Access-Control-Request-Headers": "content-type"}
        reply = requests.options(f"http://{sidecar.http}/v1/traces", headers=headers, timeout=30)
        return reply.ok and reply.headers["Access-Control-Allow-Origin"]

    shop = "https://shop.example.com"
    assert not preflight(pair[0], shop)
    with Sidecar("--cors-origin", "https://*.example.com/") as sidecar:
        assert preflight(sidecar, shop) == shop
        assert not preflight(sidecar, f"{shop}.test")
        assert sidecar.post(b"\xff", Origin=shop).headers["Access-Control-Allow-Origin"] == shop
