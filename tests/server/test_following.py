"""`serve --from`, with a stand-in for Tempo, and with its polls brought forward."""

import sys
import time
from dataclasses import replace

import pytest

from otel_causal.basics import SECOND
from tests.support.backends import Tempo, stored
from tests.support.running import GrpcBackend, Sidecar, eventually, free_address, run
from tests.support.sending import request_of
from tests.support.spans import ASK, EARLY, START, Sketch, wire

HASTY = [
    sys.executable,
    "-c",
    "from otel_causal.server import following; following.POLL_SECONDS = 1\n"
    "from otel_causal.cli import main; main()",
]


def ago(seconds, *sketches):
    by = (time.time_ns() - seconds * SECOND - START) // 10**6
    return wire(*(replace(one, start=one.start + by, end=one.end + by) for one in sketches))


def following(backend, *flags, **options):
    return Sidecar("--from", backend.url, *flags, command=HASTY, **options)


def polls(backend):
    return sum(route.endswith("/values") for route, _, _ in backend.requests)


def after_more_polls(backend):
    before = polls(backend)
    eventually(lambda: polls(backend) > before + 2)


def test_a_span_that_is_stored_late_is_judged_and_none_is_counted_twice():
    ask, early = ago(100, ASK), ago(100, replace(EARLY, start=-7000))
    with Tempo([ask]) as tempo, following(tempo) as sidecar:
        eventually(lambda: sidecar.total("causal_spans_received_total") == 1)
        tempo.traces = stored([ask, early, ago(200, Sketch("stored late", 0, 1, trace="other"))])
        eventually(lambda: sidecar.total("causal_violations_total") == 1)
        after_more_polls(tempo)
        assert sidecar.total("causal_spans_received_total") == 3


def test_the_sample_is_bounded_and_reaches_every_service():
    traces = [ago(35, Sketch("s", 0, 1, f"h{n % 60}", trace=f"t{n}")) for n in range(1200)]
    with Tempo(traces) as tempo, following(tempo, "--sample=400") as sidecar:
        eventually(lambda: polls(tempo) > 3, 60)
        assert sidecar.total("causal_backend_up") == 1
    routes = [route for route, _, _ in tempo.requests]
    starts = [at for at, route in enumerate(routes) if route.endswith("/values")]
    one_poll = routes[starts[1] : starts[2]]
    assert sum("/traces/" in route for route in one_poll) == 100
    assert one_poll.count("/api/search") <= 50
    assert len({query["q"] for _, query, _ in tempo.requests if "q" in query}) == 60


def test_a_backend_that_cannot_be_read_is_no_all_clear_and_recovers():
    with Tempo([]) as tempo, following(tempo, "--header=X-Key: a-secret") as sidecar:
        eventually(lambda: sidecar.total("causal_backend_up") == 1)
        assert sidecar.get("/clocks").json()["summary"] == f"Waiting for traces from {tempo.url}."
        tempo.fault = lambda request: (401, b"bad key a-secret")
        eventually(lambda: sidecar.total("causal_backend_up") == 0)
        summary = sidecar.get("/clocks").json()["summary"]
        assert summary.startswith(f"Nothing is being watched, since {tempo.url} cannot be read")
        tempo.fault = lambda request: None
        eventually(lambda: "can be read again" in sidecar.output)
        assert "a-secret" not in summary + sidecar.output


def test_it_sends_no_span_anywhere_and_takes_none():
    with GrpcBackend() as backend, Tempo([ago(40, ASK)]) as tempo:
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": backend.url}
        with following(tempo, env=env) as sidecar:
            eventually(lambda: sidecar.total("causal_spans_received_total") == 1)
            assert sidecar.post(request_of("traces", "sent")).status_code == 404
            assert (sidecar.stop(), backend.calls) == (0, 0)


@pytest.mark.parametrize(
    ("flags", "told"),
    [
        (["--export=console"], "does not go with --export"),
        (["--from=jaeger:16686"], "with http://"),
    ],
)
def test_what_it_cannot_do_stops_start_up(flags, told):
    listeners = [f"--{name}={free_address()}" for name in ("grpc", "http", "metrics")]
    done = run("serve", *listeners, f"--from=http://{free_address()}", *flags)
    assert (done.returncode, told in done.stderr) == (2, True)


def test_a_service_that_cannot_be_read_is_named_and_the_others_are_watched():
    traces = [ago(35, Sketch("s", 0, 1, host, trace=host)) for host in "abc"]
    names = sorted(name for trace in stored(traces).values() for name in trace.services)
    tempo = Tempo(
        traces, fault=lambda asked: f'"{names[1]}"' in asked.query.get("q", "") and (500, b"no")
    )
    with tempo, following(tempo, *(f"--service={name}" for name in [*names, "typo"])) as sidecar:
        eventually(lambda: sidecar.total("causal_spans_received_total") == 2)
        assert sidecar.total("causal_backend_up") == 1
        eventually(lambda: f"The traces of {names[1]} cannot be read" in sidecar.output)
        assert "knows no service named typo" in sidecar.get("/clocks").json()["summary"]
