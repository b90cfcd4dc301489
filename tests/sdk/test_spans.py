import asyncio
import re
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry import propagate, trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import SpanLimits

import otel_causal
from tests.sdk.support import (
    SECOND,
    Recorder,
    headers_with,
    hlc,
    stamp_from,
    stamp_in,
    stamped,
)


def link_to(stamp):
    return trace.Link(
        trace.get_current_span(propagate.extract(headers_with(stamp))).get_span_context()
    )


def test_a_child_lies_within_its_parent(recorder):
    otel_causal.instrument()
    with recorder.tracer.start_as_current_span("parent"):
        recorder.one()
    child, parent = map(hlc, recorder.spans)
    assert parent[0] < child[0] < child[1] < parent[1]


@pytest.mark.parametrize(
    ("variable", "resource", "name", "added"),
    [
        ("rack 1", {"host.name": "h"}, "rack_1", {"causal.clock": "rack 1"}),
        ("", {"causal.clock": "c", "k8s.node.name": "n"}, "c", {}),
    ],
)
def test_span_and_stamp_name_the_same_clock(monkeypatch, variable, resource, name, added):
    monkeypatch.setenv("OTEL_CAUSAL_CLOCK", variable)
    otel_causal.instrument()
    recorder = Recorder(resource)
    with recorder.tracer.start_as_current_span("send"):
        propagate.inject(headers := {})
    attributes = recorder.spans[0].attributes
    assert {key: value for key, value in attributes.items() if ".hlc." not in key} == added
    assert stamp_in(headers).clock == name


def sent_by(resource):
    """The stamp, and the span as OTLP."""
    recorder = Recorder(resource)
    with recorder.tracer.start_as_current_span("send"):
        propagate.inject(headers := {})
    return stamp_in(headers), encode_spans(recorder.spans).SerializeToString()


@pytest.mark.parametrize(
    ("resource", "name"),
    [
        ({"k8s.node.name": "node-7", "host.name": "pod-1"}, "node-7"),
        ({"host.name": "localhost", "hostname": "ip-10-0-1-23"}, "ip-10-0-1-23"),
        ({"host.id": "i"}, socket.gethostname()),
    ],
)
def test_a_name_that_was_not_chosen_is_known_only_where_its_spans_are_seen(resource, name):
    otel_causal.instrument()
    (stamp, _), (again, another_span) = sent_by(resource), sent_by(resource)
    assert re.fullmatch("anon-[0-9a-f]{12}", stamp.clock)
    assert again.clock == stamp.clock != sent_by({"host.name": "another"})[0].clock
    receiver, early = (
        Recorder({"host.name": "b"}),
        stamp._replace(sent_ns=stamp.sent_ns + 9 * SECOND),
    )
    receiver.one(context=propagate.extract(headers_with(early._replace(span_id=7))))
    received = encode_spans(receiver.spans).SerializeToString()
    for sources, told in (([received], stamp.clock), ([received, another_span], name)):
        assert [one.cause_clock for one in otel_causal.check(sources).violations] == [told]


def test_only_the_receiving_span_records_the_stamp(recorder):
    otel_causal.instrument()
    stamp, before = stamp_from(ahead_ns=SECOND), time.time_ns()
    context = propagate.extract(headers_with(stamp))
    with recorder.tracer.start_as_current_span("backdated", context, start_time=1) as span:
        child = recorder.one(links=[trace.Link(span.get_span_context())])
    assert span.attributes["causal.received"] == (str(stamp),)
    assert before <= span.attributes["causal.received_at"] <= time.time_ns()
    assert hlc(span)[0] > stamp.hlc
    assert "causal.received" not in child.attributes


def test_links_give_the_latest_stamp_of_each_clock(recorder):
    otel_causal.instrument()
    stamps = stamp_from("a"), stamp_from("a", -SECOND), stamp_from("b")
    span = recorder.one(links=[link_to(stamp) for stamp in stamps])
    assert span.attributes["causal.received"] == (str(stamps[0]), str(stamps[2]))


def test_a_stamp_far_ahead_is_evidence_only(recorder):
    otel_causal.instrument()
    stamp = stamp_from(ahead_ns=3600 * SECOND)
    span = recorder.one(links=[link_to(stamp)])
    assert span.attributes["causal.received"] == (str(stamp),)
    assert hlc(span)[1] < stamp.hlc


@pytest.mark.parametrize("text", ["junk", "1-zz", f"2{str(stamp_from())[1:]}"], ids=range(3))
def test_a_bad_stamp_costs_nothing(recorder, text):
    otel_causal.instrument()
    span = recorder.one(context=propagate.extract(headers_with(text)))
    assert (stamped(span), span.parent.span_id) == (True, 7)
    assert "causal.received" not in span.attributes


@pytest.mark.parametrize("at_creation", [True, False])
def test_a_full_span_keeps_both_its_attributes_and_the_stamp(at_creation):
    otel_causal.instrument()
    recorder = Recorder(span_limits=SpanLimits(max_span_attribute_length=8))
    stamp, own = stamp_from(), {f"key{number}": number for number in range(128)}
    span = recorder.tracer.start_span(
        "full", attributes=own if at_creation else None, links=[link_to(stamp)]
    )
    if not at_creation:
        span.set_attributes(own)
    span.end()
    [span] = recorder.spans
    assert own.items() <= dict(span.attributes).items()
    assert (span.dropped_attributes, len(span.attributes["causal.hlc.end"])) == (0, 16)
    assert span.attributes["causal.received"] == (str(stamp),)


def test_a_second_end_changes_nothing(recorder):
    otel_causal.instrument()
    span = recorder.tracer.start_span("twice")
    span.end(end_time=5)
    first = hlc(span)
    span.end()
    assert (hlc(span), span.end_time, len(recorder.spans)) == (first, 5, 1)


def test_threads_and_tasks_get_distinct_values(recorder):
    otel_causal.instrument()

    async def task():
        with recorder.tracer.start_as_current_span("task"):
            await asyncio.sleep(0)

    async def tasks():
        await asyncio.gather(*(task() for _ in range(200)))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: asyncio.run(tasks()), range(4)))
    assert len({value for span in recorder.spans for value in hlc(span)}) == 1600
