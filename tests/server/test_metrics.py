from dataclasses import replace

import pytest

from otel_causal.spans.model import CLIENT, SERVER
from tests.support.spans import Sketch, trace_id, wire
from tests.support.stepped import Stepped

ASK = Sketch("ask", 0, 40, kind=CLIENT)
TIMELY = Sketch("answer", 1, 30, "b", "ask", SERVER)


def call(trace, start=1, **server):
    return wire(replace(ASK, trace=trace), replace(TIMELY, trace=trace, start=start, **server))


def health(sidecar):
    return [sample.value for sample in sidecar.samples("causal_health")]


def test_health_is_absent_then_follows_skew_then_is_absent_again():
    with Stepped(hold=0) as sidecar:
        for data, wait, expected in [
            (call("one host", host="a"), 1, []),
            (call("healthy"), 1, [1]),
            (call("skewed", -5), 1, [0]),
            (call("healthy again"), 61, [1]),
            (b"", 61, []),
        ]:
            sidecar.take(data)
            sidecar.advance(wait)
            assert health(sidecar) == expected


def test_unnamed_clocks_are_never_healthy_and_the_log_says_what_to_set(caplog):
    with Stepped(hold=0) as sidecar:
        sidecar.take(call("t", resource={"host.name": None}))
        sidecar.advance(1)
        assert health(sidecar) == []
        assert sidecar.total("causal_unnamed_spans_total", service="on-b") == 1
    assert "on-b name no machine" in caplog.text
    assert "host.name" in caplog.text


def test_the_log_says_when_no_edge_joins_two_clocks(caplog):
    with Stepped(hold=0) as sidecar:
        sidecar.take(call("t", host="a"))
        sidecar.advance(1)
        sidecar.advance(10)
    assert "No edge joins two clocks" in caplog.text


def test_a_browsers_clock_spoils_no_health_and_is_no_label():
    with Stepped(hold=0) as sidecar:
        sidecar.take(call("servers") + call("page", -5, host="x", resource={"device.id": "x"}))
        sidecar.advance(1)
        assert health(sidecar) == [1]
        assert sidecar.total("causal_violations_total", **{"class": "device"}) == 1
        assert [s.labels["clock"] for s in sidecar.samples("causal_hop_violations_total")] == ["b"]


def test_a_zero_precedes_the_first_violation_which_has_an_exemplar():
    labels = {"service": "on-b", "rule": "starts-before-parent", "class": "skew"}
    with Stepped(hold=0) as sidecar:
        sidecar.take(call("healthy"))
        sidecar.advance(1)
        assert [s.value for s in sidecar.samples("causal_violations_total", **labels)] == [0]
        sidecar.take(call("skewed", -5))
        sidecar.advance(1)
        (sample,) = sidecar.samples("causal_violations_total", **labels)
        assert (sample.value, sample.exemplar.labels["trace_id"]) == (1, trace_id("skewed").hex())


def test_labels_are_capped_and_expire_and_the_log_does_not_flood(caplog):
    with Stepped(hold=0, max_series=20) as sidecar:
        sidecar.take(b"".join(call(f"t{n}", -5, host=f"h{n}") for n in range(300)))
        sidecar.advance(1)
        assert len(sidecar.samples("causal_hop_violations_total")) == 21
        assert sidecar.total("causal_hop_violations_total") == 300
        assert sidecar.total("causal_hop_violations_total", clock="_other") == 280
        sidecar.advance(1000)
        sidecar.metrics.expire()
        assert sidecar.samples("causal_hop_violations_total") == []
    assert caplog.text.count("New kind of violation") == 50


def test_lateness_is_counted_from_the_first_span_of_the_trace():
    with Stepped() as sidecar:
        for sketch, wait in [(ASK, 4), (TIMELY, 6), (None, 15), (replace(TIMELY, name="late"), 10)]:
            sidecar.take(wire(sketch) if sketch else b"")
            sidecar.advance(wait)
        buckets = sidecar.samples("causal_span_lateness_seconds_bucket")
        counts = {sample.labels["le"]: sample.value for sample in buckets}
        assert [counts[le] for le in ("0.1", "3.0", "5.0", "20.0", "30.0")] == [1, 1, 2, 2, 3]
        assert sidecar.total("causal_span_lateness_seconds_sum") == 4 + 25


def test_the_hold_and_the_memory_in_effect_are_shown():
    def in_effect():
        return sidecar.total("causal_hold_seconds"), sidecar.total("causal_remember_seconds")

    with Stepped(max_memory=2**16) as sidecar:
        assert in_effect() == (10, 300)
        arrived = {}
        for number in range(600):
            sidecar.take(call(str(number)))
            arrived[trace_id(str(number))] = sidecar.now
            sidecar.advance(0.1)
        held, remembered = in_effect()
        assert held == pytest.approx(sidecar.now - arrived[sidecar.spans[-1].trace_id], abs=0.5)
        assert 1 < held < 5 < remembered < 50
        sidecar.advance(10)
        sidecar.advance(61)
        assert in_effect() == (10, 300)
