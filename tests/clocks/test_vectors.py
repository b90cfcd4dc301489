"""Holds the implementation to the vectors that docs/stamp.md publishes for other SDKs."""

import json
from pathlib import Path

import pytest
from opentelemetry import trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from otel_causal.clocks.hybrid import HybridClock
from otel_causal.clocks.stamp import Stamp, parse_stamp, stamp_name
from otel_causal.sdk.propagator import CausalPropagator

DOCS = Path(__file__).parents[2] / "docs"
VECTORS = json.loads((DOCS / "stamp-vectors.json").read_bytes())


def vectors(*groups):
    cases = [case for group in groups for case in VECTORS[group]]
    return pytest.mark.parametrize("case", cases, ids=[case["about"] for case in cases])


def stamp_of(case):
    return Stamp(*(int(case[key], 16) for key in ("hlc", "sent_ns", "span_id")), case["clock"])


@vectors("stamps")
def test_writing(case):
    assert str(stamp_of(case)) == case["text"]


@vectors("stamps", "read_only")
def test_reading(case):
    assert parse_stamp(case["text"]) == stamp_of(case)


@vectors("malformed")
def test_malformed_stamps_are_refused(case):
    assert parse_stamp(case["text"]) is None


@vectors("names")
def test_names(case):
    assert stamp_name(case["name"]) == case["in_stamp"]


@vectors("hlc")
def test_the_clock(case):
    clock = HybridClock(lambda: int(step["now"], 16))
    for step in case["steps"]:
        if "merge" in step:
            clock.merge(int(step["merge"], 16))
        else:
            assert clock.tick() == int(step["tick"], 16)


@vectors("tracestate")
def test_the_place_in_tracestate(case):
    state = trace.TraceState.from_header([case["before"]])
    span = trace.NonRecordingSpan(trace.SpanContext(1, 2, is_remote=False, trace_state=state))
    propagator = CausalPropagator(TraceContextTextMapPropagator())
    propagator.inject(headers := {}, trace.set_span_in_context(span))
    stamp = parse_stamp(headers["tracestate"].split(",")[0].removeprefix("causal="))
    assert stamp.span_id == 2
    assert headers["tracestate"] == case["after"].replace("STAMP", str(stamp))


def test_the_pages_example_is_a_vector():
    assert f"causal={VECTORS['stamps'][0]['text']}\n" in (DOCS / "stamp.md").read_text("utf-8")
