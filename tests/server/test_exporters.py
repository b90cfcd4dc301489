import json
import time

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from yarl import URL

from otel_causal.connections import proxy_for
from otel_causal.server.status import retry_trailers
from otel_causal.spans.encode import count_records
from otel_causal.spans.json_format import from_json
from otel_causal.spans.model import CLIENT, SERVER
from tests.support.running import GrpcBackend, HttpBackend, Sidecar, eventually, run
from tests.support.spans import Sketch, wire

SKEWED = wire(Sketch("ask", 0, 40, kind=CLIENT), Sketch("an\x1b[2J", -7, 30, "b", "ask", SERVER))
Code = grpc.StatusCode


def exporting(*urls):
    return Sidecar("--hold=1ms", *(word for url in urls for word in ("--export", url)))


def test_several_exporters_get_everything_and_sigterm_drains(tmp_path):
    capture = tmp_path / "new folder" / "out.jsonl"
    with GrpcBackend() as over_grpc, HttpBackend() as over_http:
        urls = over_grpc.url, over_http.url, f"file:{capture}", "console"
        with Sidecar("--hold", "1h", *(f"--export={url}" for url in urls)) as sidecar:
            sidecar.send(SKEWED)
            assert sidecar.stop() == 0
            assert 'starts-before-parent: "an\\x1b[2J" on b starts 7.00 ms' in sidecar.output
            assert "\x1b" not in sidecar.output
        assert len(over_grpc.spans) == 2
        assert over_http.spans == over_grpc.spans
    assert len(json.loads(run("check", capture, "--format", "json").stdout)["violations"]) == 1


def test_with_no_exporter_findings_are_printed():
    with exporting() as sidecar:
        sidecar.send(SKEWED)
        eventually(lambda: "\nstarts-before-parent: " in sidecar.output)
        assert "spans go no further" in sidecar.output


@pytest.mark.parametrize(
    ("code", "trailers"),
    [(Code.UNAVAILABLE, ()), (Code.RESOURCE_EXHAUSTED, retry_trailers(8, "slow down", 1))],
)
def test_grpc_retries_what_the_specification_says(code, trailers):
    def answer(data, context):
        if backend.calls < 3:
            context.set_trailing_metadata(trailers)
            context.abort(code, "not now")

    with GrpcBackend(answer) as backend, exporting(backend.url) as sidecar:
        sidecar.send(SKEWED)
        assert len(backend.wait_for(2)) == 2


def test_http_retries_no_sooner_than_it_is_told():
    times = []

    def answer(data, request):
        times.append(time.monotonic())
        return {1: (429, {"Retry-After": "1"}), 2: (502, {})}.get(len(times))

    with HttpBackend(answer) as backend, exporting(f"{backend.url}/v1/traces") as sidecar:
        sidecar.send(SKEWED)
        assert len(backend.wait_for(2)) == 2
        assert times[1] - times[0] >= 1


PARTIAL = ExportTraceServiceResponse(partial_success={"rejected_spans": 1, "error_message": "old"})
FINAL = {
    "invalid": (GrpcBackend, lambda d, c: c.abort(Code.INVALID_ARGUMENT, "no good"), 2, "no good"),
    "quota": (GrpcBackend, lambda d, c: c.abort(Code.RESOURCE_EXHAUSTED, "quota"), 2, "quota"),
    "partial": (GrpcBackend, lambda d, c: PARTIAL.SerializeToString(), 1, "old"),
    "500": (HttpBackend, lambda d, r: (500, {}), 2, "HTTP 500"),
    "redirect": (HttpBackend, lambda d, r: (302, {"Location": "/login"}), 2, "HTTP 302"),
}


@pytest.mark.parametrize(("kind", "answer", "lost", "reason"), FINAL.values(), ids=FINAL)
def test_a_final_refusal_is_counted_logged_and_not_retried(kind, answer, lost, reason):
    with (
        kind(answer) as backend,
        Sidecar("--export", backend.url, "--hold=0", "--park=never") as sidecar,
    ):
        sidecar.send(SKEWED)
        eventually(lambda: sidecar.total("causal_spans_rejected_total") == lost)
        assert sidecar.total("causal_spans_exported_total") == 2 - lost
        assert reason in sidecar.output
        assert sidecar.stop() == 0
        assert backend.calls == (3 if reason == "no good" else 1)  # together, and each alone


@pytest.mark.parametrize("drain", ["300ms", "1h"])
def test_a_shutdown_gives_up_at_its_limit_or_a_second_signal_and_says_so(drain):
    backend = GrpcBackend(lambda data, context: context.abort(Code.UNAVAILABLE, "down"))
    with backend, Sidecar("--export", backend.url, "--no-spool", "--drain", drain) as sidecar:
        sidecar.send(SKEWED)
        if drain == "1h":
            sidecar.process.terminate()
            eventually(lambda: sidecar.get("/readyz").status_code == 503)
        assert sidecar.stop() == 1
        assert "Gave up with 2 spans" in sidecar.output


def test_an_http_exporter_aimed_at_grpc_is_told_so():
    with GrpcBackend() as backend, exporting(f"http://{backend.address}") as sidecar:
        sidecar.send(SKEWED)
        eventually(lambda: "use grpc://" in sidecar.output)


def test_a_line_torn_by_a_kill_is_dropped_at_the_next_start(tmp_path):
    capture = tmp_path / "out.jsonl"
    capture.write_text('{}\n{"resourceSpans":[{"reso')
    with exporting(f"file:{capture}") as sidecar:
        sidecar.send(SKEWED)
        sidecar.stop()
    assert json.loads(run("check", capture, "--format", "json").stdout)["spans"] == 2


def from_variables(**variables):
    return Sidecar("--hold=0", env={f"OTEL_EXPORTER_OTLP_{k}": v for k, v in variables.items()})


@pytest.mark.parametrize(
    ("endpoint", "dialled"),
    [
        ("https://127.0.0.1", "grpcs://127.0.0.1:443"),
        ("https://127.0.0.1/", "grpcs://127.0.0.1:443"),
        ("https://[::1]:7/", "grpcs://[::1]:7"),
        ("http://127.0.0.1", "grpc://127.0.0.1:4317"),
    ],
)
def test_an_endpoint_is_dialled_as_the_sdks_would(endpoint, dialled):
    with from_variables(ENDPOINT=endpoint, PROTOCOL="grpc") as sidecar:  # and is sent nothing
        eventually(lambda: f"Exporting to {dialled}." in sidecar.output)


def test_a_dns_endpoint():
    with GrpcBackend() as backend:  # noqa: SIM117
        with from_variables(ENDPOINT=f"dns:///{backend.address}", INSECURE="true") as sidecar:
            sidecar.send(SKEWED)
            assert len(backend.wait_for(2)) == 2


def test_json_over_http_and_its_partial_success():
    reply = json.dumps({"partialSuccess": {"rejectedSpans": "1", "errorMessage": "too old"}})

    def answer(data, request):
        kinds.append(request.headers["Content-Type"])
        return 200, {"Content-Type": "application/json"}, reply.encode()

    kinds = []
    with HttpBackend(answer) as backend:  # noqa: SIM117
        with from_variables(ENDPOINT=backend.url, PROTOCOL="http/json") as sidecar:
            sidecar.send(SKEWED)
            eventually(lambda: sidecar.total("causal_spans_rejected_total") == 1)
    assert kinds == ["application/json"]
    assert count_records(from_json("traces", json.loads(backend.received["traces"][0]))) == 2


def test_the_http_exporter_goes_through_a_proxy():
    asked = []
    with HttpBackend(lambda data, request: asked.append(request.path)) as proxy:
        env = {"http_proxy": proxy.url, "no_proxy": "other.test"}
        with Sidecar("--hold=0", "--export=http://backend.test:4318", env=env) as sidecar:
            sidecar.send(SKEWED)
            assert len(proxy.wait_for(2)) == 2
    assert asked == ["http://backend.test:4318/v1/traces"]


@pytest.mark.parametrize(
    ("host", "is_proxied"),
    [
        ("backend.test", True),
        ("10.9.0.1", True),
        ("10.1.2.3", False),
        ("tempo.svc.test", False),
        ("localhost", False),
        ("127.0.0.2", False),
    ],
)
def test_which_hosts_are_reached_through_the_proxy(monkeypatch, host, is_proxied):
    variables = {"HTTPS_PROXY": "proxy.test:3128", "NO_PROXY": ".svc.test, 10.1.0.0/16"}
    monkeypatch.setattr("os.environ", variables)
    assert proxy_for(URL(f"https://{host}")) == (
        URL("http://proxy.test:3128") if is_proxied else None
    )
    assert proxy_for(URL(f"http://{host}")) is None
