"""`check --trace`: why does this trace look wrong?"""

import json
import re

import pytest

import otel_causal
from otel_causal.basics import MS, SECOND
from tests.support.backends import Tempo
from tests.support.running import run
from tests.support.spans import START, Sketch, trace_id, wire
from tests.support.traffic import Traffic, steady, stepping


def through(traffic, host, wanted=True, after=0, before=10**6):
    """A whole trace of the shop that passes through this host, or that does not."""
    passing = {work.trace_id for work in traffic.work if work.host == host}
    roots = (work for work in traffic.work if work.host.startswith("web") and not work.parent)
    within = (work.trace_id for work in roots if after < work.start / SECOND < before)
    return next(trace.hex() for trace in within if (trace in passing) == wanted)


def answer(source, trace):
    return otel_causal.check(source, trace=trace).trace.summary.removeprefix(f"Trace {trace} ")


def test_a_trace_is_explained_by_its_clocks_as_they_were_at_its_time():
    traffic = Traffic(1, {"cart-1": stepping(0, 60, -20)}).run(Traffic.shop, 500)
    spans = traffic.requests()
    told = answer(spans, through(traffic, "cart-1", after=80))
    assert told.startswith("looks wrong because of a wrong clock. cart-1 is 20.0 ms behind")
    for trace in (through(traffic, "cart-1", before=40), through(traffic, "cart-1", False, 80)):
        assert answer(spans, trace).startswith("has no effect before its cause")
        assert "cart-1" not in answer(spans, trace)
    call = wire(Sketch("call", 0, 9, "web-0"), Sketch("work", 3, 4, "cart-0", "call"))
    assert answer([spans, call], trace_id("trace").hex()).endswith("and its clocks agree.")


def test_a_wrong_clock_is_named_though_it_inverts_nothing_in_this_trace():
    traffic = Traffic(1, {"cart-1": steady(-20)}).run(Traffic.shop, 300)
    slow = wire(Sketch("call", 0, 90, "web-0"), Sketch("work", 30, 40, "cart-1", "call"))
    told = answer([slow, traffic.requests()], trace_id("trace").hex())
    assert "drawn at the wrong time. cart-1 is 20.0 ms behind" in told


@pytest.mark.parametrize(
    ("child", "told"),
    [
        (Sketch("work", 6, 7, "b", "call"), "does not vouch for a, b."),
        (Sketch("work", 6, 7, "a", "call"), "all its spans are on one clock, a."),
        (Sketch("work", 1, 7, "a", "call"), "has 1 violation. One clock is involved"),
        (Sketch("work", 1, 7, "b", "call"), "by up to 4.00 ms between a and b, but the other"),
    ],
)
def test_a_trace_by_itself_blames_and_clears_no_clock(child, told):
    assert told in answer(wire(Sketch("call", 5, 9), child), trace_id("trace").hex())


def test_a_backend_gives_the_minutes_around_the_trace_as_evidence():
    traffic = Traffic(1, {"cart-1": steady(-20)}).run(Traffic.shop, 600, seconds=1200)
    trace = through(traffic, "cart-1", after=600)
    with Tempo(traffic.requests()) as tempo:
        text = run("check", "--from", tempo.url, "--trace", trace.upper()).stdout
        early = "--since", START, "--until", START + 300 * SECOND
        found = json.loads(
            run("check", "--from", tempo.url, "--trace", trace, *early, "--format=json").stdout
        )
        (fetched,) = otel_causal.check(tempo.url, trace=trace).fetched
    assert text.startswith(f"Trace {trace} looks wrong because of a wrong clock. cart-1 is")
    assert round((fetched.until_ns - fetched.since_ns) / SECOND) == 240
    assert {violation["blamed_clock"] for violation in found["trace"]["violations"]} == {"cart-1"}


def test_a_clock_s_worst_is_not_told_as_its_present():
    def error(true):
        return -900 * MS if true < 100 * SECOND else -20 * MS * (true > 200 * SECOND)

    spans = Traffic(1, {"cart-1": error}).run(Traffic.shop, 900, seconds=300).requests()
    summary = otel_causal.check(spans).summary
    assert re.match(r"cart-1 was 900.0 ms behind.* It is now 20.0 ms behind", summary)
