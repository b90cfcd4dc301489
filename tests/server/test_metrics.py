from dataclasses import replace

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
