"""Metrics and logs get the same care as spans, and none of the three stops another."""

import sys
import threading

import pytest

from tests.support.running import GrpcBackend, HttpBackend, eventually
from tests.support.sending import request_of, serving

IMPATIENT = [
    sys.executable,
    "-c",
    "from otel_causal.server.exporters import signals; signals._PROOF_SECONDS = 0\n"
    "from otel_causal.cli import main; main()",
]


def failing_logs(status, healed):
    return HttpBackend(
        lambda data, request: request.path == "/v1/logs" and not healed.is_set() and (status, {})
    )


@pytest.mark.parametrize("status", [401, 404, 500])
@pytest.mark.parametrize("signal", ["metrics", "logs"])
def test_what_a_backend_declines_is_kept_until_it_is_mended(signal, status):
    healed = threading.Event()
    backend = HttpBackend(lambda *_: not healed.is_set() and (status, {}))
    with backend, serving(backend) as sidecar:
        assert sidecar.post(request_of(signal, "one"), signal).ok
        eventually(lambda: sidecar.total("causal_exporter_failing", signal=signal) == 1)
        healed.set()
        eventually(lambda: backend.holds("one", signal))


@pytest.mark.parametrize("room", [["--max-spool=8MiB"], ["--no-spool", "--max-memory=8MiB"]])
def test_logs_that_cannot_be_delivered_stop_neither_metrics_nor_spans(room):
    large = "x" * 50_000
    with failing_logs(503, threading.Event()) as backend, serving(backend, *room) as sidecar:
        assert not all(sidecar.post(request_of("logs", large), "logs").ok for _ in range(200))
        for signal in ("metrics", "traces"):
            assert sidecar.post(request_of(signal, large), signal).ok
        eventually(lambda: backend.holds(large, "metrics") and backend.holds(large))


def shown_to_lack_logs(sidecar):
    assert sidecar.post(request_of("logs", "first"), "logs").ok
    eventually(lambda: sidecar.total("causal_exporter_failing"))
    assert sidecar.post(request_of("logs", "second"), "logs").ok  # as yet it may be a wrong URL
    sidecar.post(request_of("traces", "span"))


def test_senders_are_told_if_no_backend_takes_logs_and_nothing_acknowledged_is_lost():
    with (
        failing_logs(404, healed := threading.Event()) as backend,
        serving(backend, command=IMPATIENT) as sidecar,
    ):
        shown_to_lack_logs(sidecar)
        eventually(lambda: sidecar.post(request_of("logs", "third"), "logs").status_code == 404)
        assert sidecar.total("causal_exporter_failing") == sidecar.total("causal_queue_bytes") == 0
        healed.set()
        eventually(lambda: backend.holds("first", "logs") and backend.holds("second", "logs"))
        assert sidecar.post(request_of("logs", "fourth"), "logs").ok


def test_a_backend_for_traces_alone_is_spared_the_logs_that_another_takes():
    with (
        failing_logs(404, threading.Event()) as jaeger,
        GrpcBackend() as other,
        serving(jaeger, "--export", other.url, command=IMPATIENT) as sidecar,
    ):
        shown_to_lack_logs(sidecar)
        eventually(lambda: sidecar.total("causal_passthrough_rejected_total") == 2)
        assert sidecar.post(request_of("logs", "third"), "logs").ok
        assert sidecar.stop() == 0
    assert all(other.holds(text, "logs") for text in ("first", "second", "third"))


def test_a_backend_that_took_logs_before_a_restart_is_not_taken_to_lack_them(tmp_path):
    healed = threading.Event()
    with failing_logs(404, healed) as flaky, GrpcBackend() as other:
        flags = "--export", other.url, "--spool", tmp_path
        healed.set()
        with serving(flaky, *flags) as sidecar:
            assert sidecar.post(request_of("logs", "before"), "logs").ok
            assert sidecar.stop() == 0
        healed.clear()
        with serving(flaky, *flags, command=IMPATIENT) as sidecar:
            shown_to_lack_logs(sidecar)
            calls = flaky.calls
            eventually(lambda: flaky.holds("span") and flaky.calls > calls + 2)
            healed.set()
            eventually(lambda: flaky.holds("first", "logs") and flaky.holds("second", "logs"))
