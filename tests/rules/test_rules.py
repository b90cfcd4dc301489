from dataclasses import replace

import pytest

from otel_causal.basics import MS
from otel_causal.spans.model import CLIENT, CONSUMER, PRODUCER, SERVER
from tests.support.spans import START, Sketch, examined, findings, ns, stamp
from tests.support.traffic import Traffic

ASK = Sketch("ask", 0, 40, kind=CLIENT)
PUT = Sketch("put", 0, 2, kind=PRODUCER)
GRID = START // MS * MS
POLL = {"messaging.operation.type": "receive"}
BROWSER = {"browser.platform": "Linux", "host.name": None}
IN_STATE = {"trace_state": f"other=1, causal={stamp('ask', 1)}"}


def answer(start, end, **more):
    return Sketch("answer", start, end, "b", "ask", SERVER, **more)


def take(start, end, **more):
    return Sketch("take", start, end, "b", **{"parent": "put", "kind": CONSUMER} | more)


def received(at, sent=1, sender="put", clock="a"):
    return {"causal.received": [stamp(sender, sent, clock)], "causal.received_at": ns(at)}


def linked(start, end, **more):
    return take(start, end, parent=None, trace="other", links=[("trace", "put")], **more)


HEALTHY = {
    "a call": [ASK, answer(1, 39)],
    "work after the reply": [ASK, answer(1, 900)],
    "a late server that outlasts the call": [ASK, answer(50, 900)],
    "a failed call": [replace(ASK, wire={"status": {"code": 2}}), answer(60, 70)],
    "202": [replace(ASK, attributes={"http.response.status_code": 202}), answer(60, 70)],
    "202 as text": [replace(ASK, attributes={"http.status_code": "202"}), answer(60, 70)],
    "a cancelled RPC": [replace(ASK, attributes={"rpc.grpc.status_code": 1}), answer(60, 70)],
    "a late RPC": [
        replace(ASK, attributes={"rpc.status_code": "DEADLINE_EXCEEDED"}),
        answer(60, 70),
    ],
    "Envoy's cancellation": [replace(ASK, attributes={"canceled": "true"}), answer(60, 70)],
    "Jaeger's FOLLOWS_FROM": [
        ASK,
        answer(60, 70, attributes={"opentracing.ref_type": "follows_from"}),
    ],
    "a detached child": [ASK, Sketch("later", 500, 600, parent="ask")],
    "a slow queue": [PUT, take(9000, 9001)],
    "a long poll": [PUT, take(-9000, 3, attributes=POLL)],
    "a long poll, older conventions": [
        PUT,
        take(-9000, 3, attributes={"messaging.operation": "receive"}),
    ],
    "a long poll with a stamp": [take(-9000, 3, attributes=POLL | received(2))],
    "a link added late": [PUT, linked(-9000, 3)],
    "a link's stamp, received after the start": [linked(-9000, 3, attributes=received(2))],
    "a cold start": [ASK, answer(-900, 30, attributes={"faas.coldstart": True})],
    "a page load": [ASK, Sketch("documentLoad", -80, 500, "b", "ask", resource=BROWSER)],
    "a child on whole milliseconds": [ASK, answer(0, 9, wire={"start_time_unix_nano": GRID})],
    "a root on whole milliseconds": [
        Sketch("root", 0, 50, kind=SERVER, wire={"start_time_unix_nano": GRID}),
        replace(ASK, start=1, parent="root"),
        answer(0.5, 9),
    ],
    "a root not yet seen": [replace(ASK, parent="root"), answer(-0.5, 9)],
    "rounding on one host": [ASK, Sketch("inner", -0.9, 5, parent="ask")],
    "a retry under the same id": [replace(ASK, start=90, end=130), ASK, answer(1, 39)],
    "an orphan": [answer(-50, -40)],
    "a loop of parents": [Sketch("x", 0, 1, parent="y"), Sketch("y", 0, 1, parent="x")],
    "its own parent": [Sketch("x", 0, 1, parent="x")],
    "no end": [ASK, answer(1, 0, wire={"end_time_unix_nano": 0})],
    "no start": [ASK, answer(0, 9, wire={"start_time_unix_nano": 0})],
    "a malformed stamp": [take(-5, 3, attributes={"causal.received": ["2-what"]})],
    "a local child's inherited state": [answer(-5, 9, wire=IN_STATE | {"flags": 0x100})],
    "a shifted span's raw stamp": [take(-5, 3, attributes=received(-5) | {"causal.shift_ns": 0})],
    "a smaller HLC alone": [
        replace(ASK, attributes={"causal.hlc.start": "f" * 16}),
        answer(1, 39, attributes={"causal.hlc.start": "1" * 16}),
    ],
}

# The spans, then the one violation's rule, class and size in ms.
BROKEN = {
    "a server behind": ([ASK, answer(-7, 30)], "starts-before-parent", "skew", 7),
    "by under a millisecond": ([ASK, answer(-0.2, 30)], "starts-before-parent", "skew", 0.2),
    "a server ahead": ([ASK, answer(47, 60)], "starts-after-reply", "likely", 7),
    "an early consumer": ([PUT, take(-3, 5)], "starts-before-parent", "skew", 3),
    "an early poll": ([PUT, take(-90, -4, attributes=POLL)], "ends-before-cause", "skew", 4),
    "a link across traces": ([PUT, linked(-9, -4)], "ends-before-cause", "skew", 4),
    "one host": ([ASK, Sketch("in", -8, 5, parent="ask")], "starts-before-parent", "local", 8),
    "a browser": (
        [replace(ASK, resource=BROWSER), answer(-8, 5)],
        "starts-before-parent",
        "device",
        8,
    ),
    "a step back": ([Sketch("work", 30, 10)], "ends-before-start", "local", 20),
    "a span sent twice": ([ASK, answer(-7, 30), answer(-7, 30)], "starts-before-parent", "skew", 7),
    "every twin contradicted": (
        [ASK, replace(ASK, start=90, end=130), answer(-7, 30)],
        "starts-before-parent",
        "skew",
        7,
    ),
    "halves that share an id": (
        [ASK, Sketch("ask", -7, 30, "b", kind=SERVER), Sketch("in", -6, 9, "b", "ask")],
        "starts-before-parent",
        "skew",
        7,
    ),
    "a stamp alone": ([take(-3, 5, attributes=received(-3))], "received-before-sent", "skew", 4),
    "a stamp and its parent": (
        [PUT, take(-3, 5, attributes=received(-3))],
        "received-before-sent",
        "skew",
        4,
    ),
    "a link's stamp": ([linked(-9, 5, attributes=received(-2))], "received-before-sent", "skew", 3),
    "a span made at its end": (
        [take(-3, 800, attributes=received(800))],
        "received-before-sent",
        "skew",
        4,
    ),
    "a stamp in trace state": (
        [answer(-3, 9, wire=IN_STATE), Sketch("in", -2, 5, "b", "answer", SERVER, wire=IN_STATE)],
        "received-before-sent",
        "skew",
        4,
    ),
    "an old stamp that holds": (
        [PUT, take(-3, 5, attributes=received(-3, sent=-90, sender="upstream"))],
        "starts-before-parent",
        "skew",
        3,
    ),
}


@pytest.mark.parametrize("sketches", HEALTHY.values(), ids=HEALTHY)
def test_no_false_alarm(sketches):
    assert findings(*sketches).violations == []


@pytest.mark.parametrize(("sketches", "rule", "category", "by_ms"), BROKEN.values(), ids=BROKEN)
def test_one_violation_with_its_witness(sketches, rule, category, by_ms):
    for ordered in (sketches, sketches[::-1]):
        found = [(v.rule, v.category, v.by_ns) for v in findings(*ordered).violations]
        assert found == [(rule, category, round(by_ms * MS))]


def test_an_implausible_span_gives_no_other_evidence():
    uptime = Sketch("odd", 0, 9, "b", "ask", wire={"start_time_unix_nano": 5 * 10**12})
    found = findings(ASK, uptime, Sketch("child", 1, 2, "c", "odd"))
    assert [(v.rule, v.effect.name) for v in found.violations] == [("implausible-time", "odd")]
    assert found.tally.edges == 0


def test_a_stamp_is_its_parents_edge_or_one_of_its_own():
    assert findings(PUT, take(3, 5, attributes=received(3))).tally.edges == 1
    assert findings(PUT, take(3, 5, attributes=received(3, sender="upstream"))).tally.edges == 2


def test_a_stamps_name_becomes_an_alias_of_its_senders_clock():
    sender = replace(PUT, resource={"k8s.node.name": "node-1"})
    first = take(-3, 5, attributes=received(-3, clock="pod-7"))
    alone = replace(first, trace="later")
    assert [v.hop for v in findings(sender, first, alone).violations] == [("node-1", "b")] * 2


def test_the_operator_can_describe_instrumentation():
    early = ASK, answer(-12, 30)
    assert not findings(*early, resolution=[("on-b", 16 * MS)]).violations
    assert not findings(*early, backdated=["answer"]).violations
    assert findings(*early, resolution=[("on-b", 11 * MS)]).violations


@pytest.mark.parametrize(
    ("resource", "attributes", "clock", "named"),
    [
        ({"causal.clock": "rack"}, {"causal.clock": "own"}, "own", True),
        ({"causal.clock": "rack", "k8s.node.name": "node"}, {}, "rack", True),
        ({"k8s.node.name": "node"}, {}, "node", True),
        ({}, {"causal.host": "machine"}, "b", True),
        ({"host.name": None, "host.id": "id"}, {"causal.host": "machine"}, "machine", True),
        ({"host.name": "localhost", "host.ip": ["10.0.0.1"]}, {}, "10.0.0.1", True),
        ({"host.name": None, "service.instance.id": "one"}, {}, "one", True),
        ({"host.name": "localhost"}, {}, "on-b", False),
    ],
)
def test_what_names_a_clock(resource, attributes, clock, named):
    (violation,) = findings(ASK, answer(-7, 9, resource=resource, attributes=attributes)).violations
    assert (violation.effect.origin.clock, violation.effect.origin.named) == (clock, named)


@pytest.mark.parametrize("seed", range(8))
def test_true_clocks_give_no_violation(seed):
    traffic = Traffic(seed, stamped=seed % 2).run(Traffic.shop, 200).run(Traffic.pipeline, 50)
    found = examined(*traffic.requests())
    assert found.tally.edges == sum(bool(work.parent or work.link) for work in traffic.work)
    assert found.violations == []
