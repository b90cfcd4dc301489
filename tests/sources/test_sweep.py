"""Every trace of a period is fetched, or else a sample that is spread and said to be one."""

import asyncio
import random
from collections import Counter

import pytest

import otel_causal
from otel_causal import Backend
from otel_causal.basics import MS, SECOND
from otel_causal.replay import load
from tests.support.backends import JaegerOnCassandra, Tempo
from tests.support.spans import START, Sketch, spans_of, trace_id, wire
from tests.support.traffic import Traffic, steady

HOUR = 3600 * SECOND
PERIOD = {"since_ns": START - HOUR, "until_ns": START + HOUR}


def singles(times_ms, host="a", spans=1):
    return [
        wire(
            *(
                Sketch(f"{host} {n} {k}", at, at + 1, host, trace=f"{host} {n}")
                for k in range(spans)
            )
        )
        for n, at in enumerate(times_ms)
    ]


@pytest.mark.parametrize("has_v2", [True, False])
def test_tempo_gives_the_report_of_the_file(has_v2):
    requests = Traffic(1, {"cart-0": steady(-25)}).run(Traffic.shop, 200).requests()
    with Tempo(requests, has_v2) as tempo:
        found, expected = otel_causal.check(tempo.url, **PERIOD), otel_causal.check(requests)
    assert found.summary.startswith("cart-0 is 2")
    assert (found.spans, found.clocks, found.caveats) == (
        expected.spans,
        expected.clocks,
        expected.caveats,
    )
    assert (found.fetched[0].backend, found.fetched[0].is_sample) == ("tempo", False)
    assert 1 <= tempo.most_flying <= 4


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("server", [Tempo, JaegerOnCassandra])
def test_every_trace_is_found_however_they_crowd(server, seed):
    draw = random.Random(seed)
    # Whole seconds and milliseconds fall on the ends of searches.
    bursts = [
        draw.choice([0, 1000, draw.uniform(-3e6, 3e6)]) - START % SECOND / MS for _ in range(3)
    ]
    requests = []
    for host in "abc":
        width = draw.choice([0, 3, 2000, 300_000])
        times = [draw.choice(bursts) + draw.randint(0, width) for _ in range(draw.randint(1, 90))]
        requests += singles(times, host, spans=draw.choice([1, 4, 11]))
    with server(requests) as backend:
        found = otel_causal.check(Backend(backend.url, max_traces=len(requests)), **PERIOD)
    assert (found.traces, found.fetched[0].is_sample) == (len(requests), False)
    assert found.spans == otel_causal.check(requests).spans


@pytest.mark.parametrize("server", [Tempo, JaegerOnCassandra])
def test_a_sample_is_spread_over_time_and_has_the_quiet_service(server):
    busy = singles([*range(0, 600_000, 1000), *range(900_000, 901_500)], "busy")
    with server(busy + singles(range(7, 600_000, 60_000), "quiet")) as backend:
        source = Backend(backend.url, max_traces=250)
        spans = spans_of(*otel_causal.repair(source, **PERIOD))
        report = otel_causal.check(source, **PERIOD)
    assert (len(spans), report.fetched[0].is_sample) == (250, True)
    assert "a sample of 250 traces" in report.caveats[0]
    assert {trace_id(f"quiet {n}") for n in range(10)} <= {span.trace_id for span in spans}
    fifths = Counter((span.start_time_unix_nano - START) // (120 * SECOND) for span in spans)
    assert min(fifths[n] for n in range(5)) >= 15


@pytest.mark.parametrize("cap", [10, 20, 100])
def test_every_trace_is_found_though_the_backend_quietly_lowers_the_limit(cap):
    def lower(request):
        request.query["limit"] = min(int(request.query.get("limit", 0)), cap)

    with JaegerOnCassandra(singles(range(-3_000_000, 3_000_000, 3000)), fault=lower) as jaeger:
        found = otel_causal.check(jaeger.url, **PERIOD)
    assert (found.traces, found.fetched[0].missing) == (2000, [])


@pytest.mark.parametrize("cap", [10**6, 256, 100])
def test_searches_end_though_the_backend_ignores_their_period(cap):
    def ignore(request):
        limit = min(int(request.query.get("limit", 0)), cap)
        request.query |= {"start": START // SECOND - 9, "end": START // SECOND + 9, "limit": limit}

    with Tempo(singles(range(300)), fault=ignore) as tempo:
        found = otel_causal.check(tempo.url, **PERIOD)
    assert found.traces == min(cap, 300)
    assert "however short the period" in found.caveats[0]
    assert len(tempo.requests) < 2000


def test_a_burst_among_many_services_is_read_whole_from_a_long_period():
    requests = [data for host in range(80) for data in singles([1, 2, 3], f"h{host}")]
    with Tempo(requests) as tempo:
        found = otel_causal.check(tempo.url, since_ns=START - 99 * HOUR, until_ns=START + HOUR)
    assert (found.traces, found.fetched[0].missing) == (240, [])


def test_a_period_longer_than_tempo_allows_is_cut():
    with Tempo(singles([0, -20 * 24 * 3_600_000])) as tempo:
        found = otel_causal.check(tempo.url, since_ns=START - 720 * HOUR, until_ns=START + HOUR)
    assert found.traces == 2


def test_a_service_s_name_stays_text_in_traceql():
    name = 'a"} || {"\\é🙂'
    with Tempo(singles([0], name) + singles([0], "b")) as tempo:
        assert otel_causal.check(Backend(tempo.url, services=f"on-{name}"), **PERIOD).traces == 1


def test_an_answer_that_is_too_large_is_asked_for_in_parts():
    requests = singles(range(0, 100_000, 1000), spans=3)
    with JaegerOnCassandra(requests) as jaeger:
        found = otel_causal.check(Backend(jaeger.url, max_answer=3000), **PERIOD)
    assert (found.traces, found.fetched[0].missing) == (100, [])


@pytest.mark.parametrize("server", [Tempo, JaegerOnCassandra])
def test_a_trace_that_is_too_large_is_said_to_be_missing(server):
    with server(singles([0, 5000]) + singles([2500], "b", spans=99)) as backend:
        found = otel_causal.check(Backend(backend.url, max_answer=3000), **PERIOD)
    assert found.traces == 2
    assert len(backend.requests) < 300
    assert "--max-answer" in found.caveats[0]


ONE = trace_id("a 1").hex()
GAPS = {
    "it listed but did not give": lambda r: r.route.endswith(ONE) and (404, b""),
    f"could not be read, such as trace {ONE}: not OTLP JSON": lambda r: (
        r.route.endswith(ONE) and (200, {"trace": {"resourceSpans": [5]}})
    ),
    "did not finish the search": lambda r: (
        "on-a" in r.query.get("q", "") and (200, {"metrics": {"completedJobs": 1, "totalJobs": 3}})
    ),
}


@pytest.mark.parametrize(("told", "fault"), GAPS.items(), ids=range(3))
def test_what_a_backend_leaves_out_is_reported(told, fault):
    with Tempo(singles([0, 5000]), fault=fault) as tempo:
        found = otel_causal.check(tempo.url, **PERIOD)
    assert told in found.caveats[0]
    assert told in found.fetched[0].missing[0]


def test_a_trace_that_tempo_cuts_short_is_reported():
    with Tempo(singles([0, 5000])) as tempo:
        tempo.partial.add(ONE)
        assert "1 that it marked as PARTIAL" in otel_causal.check(tempo.url, **PERIOD).caveats[0]


def test_an_all_clear_says_that_it_is_of_a_sample_and_is_withheld_if_traces_are_missing():
    with Tempo(Traffic(1).run(Traffic.shop, 60).requests()) as tempo:
        whole = otel_causal.check(tempo.url, **PERIOD)
        sample = otel_causal.check(Backend(tempo.url, max_traces=50), **PERIOD)
        tempo.partial.add(next(iter(tempo.traces)))
        partial = otel_causal.check(tempo.url, **PERIOD)
    assert [(one.status, one.summary.partition(":")[0]) for one in (whole, sample, partial)] == [
        ("ok", "No violations"),
        ("ok", "No violations in this sample"),
        ("unknown", "Cannot tell"),
    ]


def test_a_limit_that_no_answer_fits_ends_the_searches():
    jaeger = JaegerOnCassandra(singles(range(0, 3_000_000, 1000), spans=9))
    with jaeger, pytest.raises(otel_causal.InputError, match="--max-answer"):
        otel_causal.check(Backend(jaeger.url, max_answer=500), **PERIOD)
    assert len(jaeger.requests) < 600


def test_replay_says_when_it_has_only_a_sample():
    with Tempo(singles(range(9))) as tempo:
        history = load(Backend(tempo.url, max_traces=3), **PERIOD)
    assert len(history.events) == 6
    assert "a sample of 3 traces" in history.caveats[0]


def test_it_works_where_a_loop_already_runs_as_in_a_notebook():
    async def cell():
        return otel_causal.check(tempo.url, **PERIOD)

    with Tempo(singles([0])) as tempo:
        assert asyncio.run(cell()).traces == 1
