"""What one sender does, within the limits or past them, costs no other sender anything."""

import gzip
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from otel_causal.spans.encode import LARGEST_REQUEST, count_records
from otel_causal.spans.schema import GRPC_SERVICES
from tests.support import awkward
from tests.support.awkward import BARE, MIB, nested, of_records
from tests.support.running import GrpcBackend, Sidecar, Switchable, eventually
from tests.support.spans import Sketch, wire

WORK = wire(Sketch("work", 0, 1))
LOG = b"\n\x06\x12\x04\x12\x02\x10\x09"


@pytest.fixture(scope="module")
def limited():
    with Sidecar("--max-records=1000") as sidecar:
        yield sidecar


PAST_A_LIMIT = {
    "spans": (of_records(*[BARE] * 1000), {}, "over 1,000 resources, scopes and records"),
    "scopes": (gzip.compress(b"\n\2\x12\0" * 2 * MIB), awkward.GZIP, "over 1,000 resources"),
    "fields": (awkward.hollow(1, 3 * MIB), {}, "a record has over 4,000 fields"),
    "resource": (
        wire(Sketch("a", 0, 1, resource={"x": "x" * MIB})),
        {},
        "a resource and its scope",
    ),
    "json": (awkward.json_spans(200), awkward.JSON, "over 4,000 brackets and commas"),
}


@pytest.mark.parametrize(("body", "headers", "cause"), PAST_A_LIMIT.values(), ids=PAST_A_LIMIT)
def test_past_a_limit_a_request_is_refused_with_that_limit(limited, body, headers, cause):
    reply = limited.post(body, **headers)
    assert (reply.status_code, cause in reply.text) == (413, True)
    assert limited.post(of_records(*[BARE] * 990)).ok


def test_a_record_that_is_too_deep_or_corrupt_is_rejected_alone(tmp_path):
    with Sidecar("--export", f"file:{tmp_path}/out") as sidecar:
        reply = sidecar.send(of_records(nested(40), nested(60), BARE + b"\x4a\x7f", BARE))
        partial = ExportTraceServiceResponse.FromString(reply).partial_success
        assert (partial.rejected_spans, "nested too deeply" in partial.error_message) == (2, True)
        assert sidecar.post(of_records(nested(60))).status_code == 400
        assert sidecar.total("causal_spans_refused_total", reason="corrupt") == 2
        assert sidecar.stop() == 0
    assert (tmp_path / "out").read_text().count('"bare"') == 2


@pytest.mark.parametrize("compression", [None, grpc.Compression.Gzip, grpc.Compression.Deflate])
def test_a_large_request_is_judged_whole_and_leaves_in_pieces(compression):
    padding = {"x": "x" * 10_000}
    early = [Sketch(f"s{n}", -5, 1, "b", "root", attributes=padding) for n in range(1000)]
    with GrpcBackend() as backend, Sidecar("--export", backend.url, "--hold=1h") as sidecar:
        sidecar.send(wire(*early, Sketch("root", 0, 9)), compression=compression)
        assert sidecar.stop() == 0
    assert sum(b"causal.violation" in span.SerializeToString() for span in backend.spans) == 1000
    assert max(map(len, backend.received["traces"])) <= LARGEST_REQUEST


def stall(stack, sidecar, size):
    """An HTTP upload that stops short."""
    host, port = sidecar.http.split(":")
    connection = stack.enter_context(socket.create_connection((host, int(port)), 30))
    head = "POST /v1/traces HTTP/1.1\r\nHost: a\r\nContent-Type: application/x-protobuf\r\n"
    with suppress(OSError):
        connection.sendall(f"{head}Content-Length: {size + 1}\r\n\r\n".encode() + bytes(size))
    return connection


def stall_over_grpc(stack, sidecar, **options):
    """A call that sends its headers and no message."""
    done = threading.Event()
    stack.callback(done.set)
    export = sidecar.channel.stream_unary(f"/{GRPC_SERVICES['traces']}/Export")
    return export.future(iter(done.wait, True), timeout=60, **options)


def test_an_upload_has_a_deadline():
    with Sidecar("--upload-timeout=300ms") as sidecar, ExitStack() as stack:
        assert b" 503 " in stall(stack, sidecar, 10).recv(99)
        assert stall_over_grpc(stack, sidecar).code() == grpc.StatusCode.UNAVAILABLE
        assert sidecar.total("causal_bad_requests_total", reason="stalled") == 2


def test_stalled_uploads_give_way_to_small_requests():
    with Sidecar("--max-memory=8MiB", "--max-request=4MiB") as sidecar, ExitStack() as stack:
        small = stall(stack, sidecar, 10)
        for _ in range(10):
            stall(stack, sidecar, 3 * MIB)
            assert sidecar.post(WORK).ok
        eventually(lambda: sidecar.total("causal_bad_requests_total", reason="crowded") >= 6)
        small.sendall(b"\0")
        assert b" 400 " in small.recv(99)  # it was read to its end


def test_stalled_calls_lose_their_turn():
    with Sidecar("--upload-timeout=1h") as sidecar, ExitStack() as stack:
        calls = [stall_over_grpc(stack, sidecar) for _ in range(5)]
        eventually(lambda: sum(call.done() for call in calls) == 4)
        with ThreadPoolExecutor(50) as pool:
            assert set(pool.map(sidecar.send, [WORK] * 200)) == {b""}


def test_the_token_is_checked_before_the_body_is_read():
    with Sidecar(env={"OTEL_CAUSAL_TOKEN": "secret"}) as sidecar, ExitStack() as stack:
        assert b" 401 " in stall(stack, sidecar, 10).recv(99)
        assert stall_over_grpc(stack, sidecar).code() == grpc.StatusCode.UNAUTHENTICATED


@pytest.mark.parametrize("spooled", [False, True])
def test_logs_that_cannot_leave_do_not_stop_spans(tmp_path, spooled):
    flags = "--hold=0", "--max-memory=1MiB", *["--spool", tmp_path, "--max-spool=2MiB"] * spooled
    with Switchable(down=True) as dead, GrpcBackend() as live:
        env = {"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}
        for name, backend in (("LOGS_", dead), ("", live)):
            env[f"OTEL_EXPORTER_OTLP_{name}ENDPOINT"] = f"http://{backend.address}"
        with Sidecar(*flags, env=env) as sidecar:
            for size in (5000, 100):
                eventually(lambda: not sidecar.post(LOG * size, "logs").ok)  # noqa: B023
            assert sidecar.post(WORK * 1000).ok
            eventually(lambda: sum(map(count_records, live.received["traces"][:])) == 1000)
