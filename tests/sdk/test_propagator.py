import time

import pytest
from opentelemetry import baggage, propagate, trace
from opentelemetry.propagators.textmap import Setter
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF
from opentelemetry.trace import TraceState

import otel_causal
from tests.sdk.support import SECOND, Recorder, headers_with, hlc, stamp_from, stamp_in


def relay(recorder, incoming):
    with recorder.tracer.start_as_current_span("relay", propagate.extract(incoming)):
        propagate.inject(outgoing := {})
    return outgoing


def test_the_stamp_says_who_sent_and_when(recorder):
    otel_causal.instrument()
    stamp = stamp_in(relay(recorder, {}))
    [span] = recorder.spans
    assert (stamp.span_id, stamp.clock) == (span.context.span_id, "here")
    assert span.start_time <= stamp.sent_ns <= span.end_time
    assert hlc(span)[0] < stamp.hlc < hlc(span)[1]


def test_extraction_alone_advances_the_clock(recorder):
    otel_causal.instrument()
    stamp = stamp_from(ahead_ns=hlc(recorder.one())[1] - time.time_ns() + SECOND)
    propagate.extract(headers_with(stamp))
    assert hlc(recorder.one())[0] > stamp.hlc


def test_an_appending_carrier_gets_one_header_with_ours_first(recorder):
    class Appending(Setter):
        def set(self, carrier, key, value):
            carrier.append((key, value))

    otel_causal.instrument()
    context = propagate.extract(headers_with(stamp_from(), ",vendor=1"))
    with recorder.tracer.start_as_current_span("relay", context):
        propagate.inject(headers := [], setter=Appending())
    assert [key for key, _ in headers] == ["traceparent", "tracestate"]
    assert headers[1][1].endswith("-here,vendor=1")


def test_a_full_tracestate_gives_up_its_last_member(recorder):
    otel_causal.instrument()
    members = ",".join(f"key{number:03}=1" for number in range(32))
    outgoing = relay(recorder, headers_with("") | {"tracestate": members})
    state = trace.get_current_span(propagate.extract(outgoing)).get_span_context().trace_state
    assert list(state) == ["causal", *(f"key{number:03}" for number in range(31))]


def test_the_stamp_never_takes_tracestate_past_512_characters(recorder):
    otel_causal.instrument()
    stamped = []
    for size in range(1, 256):
        others = f"a={'x' * 256},b={'y' * size}"
        incoming = headers_with("") | {"tracestate": f"causal={stamp_from()},{others}"}
        header = relay(recorder, incoming)["tracestate"]
        assert header.endswith(others)
        stamped += [len(header)] * (header != others)
    assert max(stamped) == 512


def test_a_context_passed_through_keeps_its_senders_stamp():
    otel_causal.instrument()
    incoming = headers_with(stamp_from())
    propagate.inject(outgoing := {}, propagate.extract(incoming))
    assert outgoing == incoming


def test_nothing_is_sent_outside_a_span():
    otel_causal.instrument()
    propagate.inject(headers := {})
    assert (headers, otel_causal.context_to_bytes()) == ({}, b"")


def test_an_unsampled_span_still_sends_a_stamp(recorder):
    otel_causal.instrument()
    assert stamp_in(relay(Recorder(sampler=ALWAYS_OFF), {})).clock == "here"


@pytest.mark.parametrize("how", ["argument", "false", "flase"])
def test_an_edge_service_ignores_and_withholds_stamps(recorder, monkeypatch, how):
    if how == "argument":
        otel_causal.instrument(trust_incoming=False, send_stamps=False)
    else:
        monkeypatch.setenv("OTEL_CAUSAL_TRUST_INCOMING", how)
        monkeypatch.setenv("OTEL_CAUSAL_SEND_STAMPS", how)
    otel_causal.instrument()
    stamp = stamp_from(ahead_ns=50 * SECOND)
    assert relay(recorder, headers_with(stamp, ",vendor=1"))["tracestate"] == "vendor=1"
    [span] = recorder.spans
    assert "causal.received" not in span.attributes
    assert dict(span.context.trace_state) == {"vendor": "1"}
    assert hlc(span)[1] < stamp.hlc


def test_withholding_covers_an_inherited_stamp(recorder):
    otel_causal.instrument(send_stamps=False)
    assert "tracestate" not in relay(recorder, headers_with(stamp_from()))
    assert "causal.received" in recorder.spans[0].attributes


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview])
def test_bytes_carry_span_stamp_and_baggage_without_instrument(recorder, kind):
    with recorder.tracer.start_as_current_span("send") as sender:
        data = otel_causal.context_to_bytes(baggage.set_baggage("tenant", "a"))
    context = otel_causal.context_from_bytes(kind(data))
    remote = trace.get_current_span(context).get_span_context()
    assert (remote.span_id, remote.is_remote) == (sender.context.span_id, True)
    assert remote.trace_state["causal"].endswith("-here")
    assert baggage.get_baggage("tenant", context) == "a"


@pytest.mark.parametrize("data", [b"", b"\xff", b"[1]", b'{"traceparent":5}', b"[" * 9999, None])
def test_unreadable_bytes_give_an_empty_context(data):
    assert otel_causal.context_from_bytes(data) == {}


@pytest.mark.parametrize(
    "headers",
    [[], [""], ["causal=1-a"], ["causal="], ["causal=a b"], ["causal=a,b=c"], ["causal=a", "b=c"],
     ["causal=" + 256 * "a"], ["causal=" + 257 * "a"], ["causal=a\n"], ["causal=é"]],
)  # fmt: skip
def test_tracestate_is_parsed_as_without_the_add_on(headers):
    stock = TraceState.from_header(headers).to_header()
    otel_causal.instrument()
    assert TraceState.from_header(header_list=headers).to_header() == stock
    otel_causal.uninstrument()
    assert TraceState.from_header.__module__.startswith("opentelemetry")
