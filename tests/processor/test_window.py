import pkgutil
import random
from collections import Counter, defaultdict
from dataclasses import replace

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

import otel_causal
from otel_causal.basics import MS, SECOND
from otel_causal.processor.memory import SPANS_AT_ONCE, Memory
from otel_causal.processor.window import Window
from otel_causal.settings import Settings
from otel_causal.spans.encode import runs_of
from otel_causal.spans.model import CONSUMER
from otel_causal.spans.request import read_request
from tests.support import awkward
from tests.support.spans import (
    ASK,
    EARLY,
    PHONE,
    Sketch,
    attributes_of,
    examined,
    ns,
    request,
    shifts_in,
    span_id,
    spans_of,
    stamp,
    wire,
)
from tests.support.stepped import Stepped, verdicts
from tests.support.traffic import Traffic, steady

TIMELY = replace(EARLY, start=1)


def flagged(sidecar):
    return [span.name for span in sidecar.spans if "causal.violation" in attributes_of(span)]


def test_a_healthy_trace_leaves_byte_for_byte_with_its_unknown_fields():
    message = request(ASK, TIMELY)
    group = message.resource_spans[0]
    for part in (group, group.resource, group.scope_spans[0], group.scope_spans[0].spans[0]):
        part.MergeFromString(b"\xa0\x06\x07")
    data = message.SerializeToString().replace(b"answer", b"an\xffwer")  # not even UTF-8
    with Stepped() as sidecar:
        sidecar.take(data)
        sidecar.advance(9)
        assert sidecar.batches == []
        sidecar.advance(1)
        assert runs_of(sidecar.batches[0]) == runs_of(data)


def test_a_violating_trace_leaves_in_order_with_its_witness():
    with Stepped() as sidecar:
        sidecar.take(wire(Sketch("query", -6, -5, "b", "answer"), EARLY))
        sidecar.take(wire(ASK))
        sidecar.advance(10)
        assert [span.name for span in sidecar.spans] == ["ask", "answer", "query"]
        assert [attributes_of(span) for span in sidecar.spans] == [
            {"causal.order": 0},
            {
                "causal.violation": "starts-before-parent",
                "causal.violation.class": "skew",
                "causal.violation.by_ns": 7 * MS,
                "causal.violation.cause_span_id": span_id("ask").hex(),
                "causal.violation.cause_clock": "a",
                "causal.order": 1,
            },
            {"causal.order": 2},
        ]


def test_the_hlc_breaks_ties_before_wall_time():
    def sibling(name, start, hlc):
        return Sketch(name, start, 9, parent="ask", attributes={"causal.hlc.start": hlc})

    with Stepped() as sidecar:
        sidecar.take(wire(ASK, EARLY, sibling("second", 1, f"{7:016x}"), sibling("first", 2, 6)))
        sidecar.advance(10)
        assert [span.name for span in sidecar.spans][:3] == ["ask", "first", "second"]


def test_a_link_that_closes_a_loop_gives_way_to_the_parent():
    with Stepped() as sidecar:
        sidecar.take(wire(EARLY, replace(ASK, links=[("trace", "answer")])))
        sidecar.advance(10)
        assert [span.name for span in sidecar.spans] == ["ask", "answer"]


def test_chained_sidecars_never_repeat_a_key():
    with Stepped() as first, Stepped() as second:
        first.take(wire(ASK, EARLY))
        first.advance(10)
        second.take(first.batches[0])
        second.advance(10)
        assert second.spans == first.spans


@pytest.mark.parametrize("cause_first", [True, False])
@pytest.mark.parametrize("relation", ["parent", "link"])
def test_whichever_end_comes_second_is_judged(cause_first, relation):
    effect = EARLY
    if relation == "link":
        effect = Sketch("answer", -9, -7, "b", None, CONSUMER, "other", [("trace", "ask")])
    with Stepped() as sidecar:
        for sketch in (ASK, effect) if cause_first else (effect, ASK):
            sidecar.take(wire(sketch))
            sidecar.advance(60)
        first, second = map(attributes_of, sidecar.spans)
        assert first == {}
        assert second["causal.violation.by_ns"] == 7 * MS
        expected = None if cause_first else span_id("answer").hex()
        assert second.get("causal.violation.effect_span_id") == expected
        assert sidecar.total("causal_edges_total") == sidecar.total("causal_violations_total") == 1


def test_a_stamp_and_its_late_parent_count_once():
    with Stepped(hold=0) as sidecar:
        for sketch in (replace(EARLY, attributes={"causal.received": [stamp("ask", 1)]}), ASK):
            sidecar.take(wire(sketch))
            sidecar.advance(1)
        assert sidecar.total("causal_edges_total") == sidecar.total("causal_violations_total") == 1


def test_what_is_remembered_expires_and_its_open_edges_are_counted():
    with Stepped(remember=60 * SECOND) as sidecar:
        sidecar.take(wire(replace(EARLY, links=[("never", "seen")])))
        sidecar.advance(10)
        sidecar.advance(61)
        assert sidecar.total("causal_unresolved_edges_total") == 2
        assert sidecar.total("causal_unresolved_links_total") == 1
        assert sidecar.total("causal_remembered_bytes") == 0


def test_a_small_budget_bounds_the_window_and_loses_nothing():
    traffic = Traffic(1).run(Traffic.shop, 300)
    with Stepped(max_memory=2**18) as sidecar:
        for data in traffic.requests():
            sidecar.take(data)
            sidecar.advance(0)
            assert sidecar.total("causal_held_bytes") <= 3 * 2**16
        assert sidecar.total("causal_remembered_bytes") <= 3 * 2**16
        sidecar.advance(10)
        assert len(sidecar.spans) == len(traffic.work)


@pytest.mark.parametrize("seed", range(10))
def test_output_is_a_causal_order_of_exactly_the_input_however_it_is_batched(seed):
    draw = random.Random(seed)
    errors = {"cart-0": steady(-9), "stock-1": steady(60), "mailer-2": steady(-30)}
    traffic = Traffic(seed, errors, stamped=seed % 2).run(Traffic.shop, 40)
    works = draw.sample(traffic.work, len(traffic.work))
    requests = []
    with Stepped() as sidecar:
        while works:
            size = draw.randint(1, 60)
            requests.append(traffic.request(works[:size]))
            works = works[size:]
            sidecar.take(requests[-1])
            sidecar.advance(draw.choice([0, 0, 4, 11]) if seed >= 5 else 0)
        sidecar.advance(10)
    sent = spans_of(*map(ExportTraceServiceRequest.FromString, requests))
    assert Counter(map(_without_annotations, sidecar.spans)) == Counter(
        span.SerializeToString() for span in sent
    )
    assert sidecar.total("causal_edges_total") == examined(*requests).tally.edges
    assert sidecar.total("causal_violations_total") > 0
    parents = {work.span_id: work.parent for work in traffic.work}
    left_at = {span.span_id: index for index, span in enumerate(sidecar.spans)}
    for leaving in _parts(sidecar.spans):
        place = {span.span_id: index for index, span in enumerate(leaving)}
        for span in leaving:
            ancestor = parents[span.span_id]
            # A chain of parents can be followed only through spans that have arrived.
            while ancestor and left_at[ancestor.span_id] <= left_at[leaving[-1].span_id]:
                assert place.get(ancestor.span_id, -1) < place[span.span_id]
                ancestor = ancestor.parent


def _without_annotations(span):
    kept = [a for a in span.attributes if not a.key.startswith("causal.")]
    span.ClearField("attributes")
    span.attributes.extend(kept)
    return span.SerializeToString()


def _parts(spans):
    """The ranked spans of each trace that left together."""
    parts = defaultdict(list)
    for span in spans:
        rank = attributes_of(span).get("causal.order")
        if rank == 0:
            parts[span.trace_id].append([])
        if rank is not None:
            assert rank == len(parts[span.trace_id][-1])
            parts[span.trace_id][-1].append(span)
    return [part for of_trace in parts.values() for part in of_trace]


def chain_that_ends_early(depth):
    chain = [
        Sketch(f"s{n}", n / 1000, 200, "ab"[2 * n // depth], f"s{n - 1}" if n else None)
        for n in range(depth)
    ]
    chain[-1].start = -5
    return chain


def test_the_deepest_trace_that_is_judged_at_once_leaves_in_order():
    chain = chain_that_ends_early(SPANS_AT_ONCE)
    with Stepped() as sidecar:
        sidecar.take(wire(*reversed(chain)))
        sidecar.advance(10)
        assert [span.name for span in sidecar.spans] == [sketch.name for sketch in chain]


def test_a_trace_100_000_deep_is_delivered_and_flagged():
    chain = chain_that_ends_early(100_000)
    with Stepped() as sidecar:
        sidecar.take(wire(*reversed(chain)))
        sidecar.advance(10)
        assert sorted(span.name for span in sidecar.spans) == sorted(one.name for one in chain)
        assert flagged(sidecar) == [chain[-1].name]
        assert max(map(len, sidecar.batches)) < 4 * 2**20


@pytest.mark.parametrize("stage", ["scan", "judge"])
def test_a_fault_of_ours_costs_only_the_analysis(stage, monkeypatch):
    with Stepped() as sidecar:
        with monkeypatch.context() as patch:
            patch.setattr(Memory, {"scan": "add", "judge": "scene"}[stage], lambda *_: 1 / 0)
            sidecar.take(wire(ASK, EARLY))
            sidecar.advance(10)
        assert sidecar.batches == [wire(ASK, EARLY)]
        assert sidecar.total("causal_spans_unanalysed_total", reason="error") == 2
        sidecar.take(wire(replace(ASK, trace="next"), replace(EARLY, trace="next")))
        sidecar.advance(10)
        assert sidecar.total("causal_violations_total") == 1


def test_an_absurd_earlier_shift_loses_no_span():
    early = replace(EARLY, attributes={"causal.shift_ns": "-99999999999999999999"})
    with Stepped(repair=True) as sidecar:
        sidecar.take(wire(replace(ASK, resource=PHONE), early))
        sidecar.advance(10)
        assert [span.name for span in sidecar.spans] == ["ask", "answer"]
        assert sidecar.total("causal_repairs_total", outcome="repaired") == 1


def test_a_large_resource_is_not_repeated_for_each_of_its_scopes():
    message = request(replace(ASK, resource={"large": "x" * 10**5}), EARLY)
    scopes = message.resource_spans[0].scope_spans
    for number in range(200):
        scopes.add(spans=spans_of(request(Sketch(f"n{number}", 0, 1, trace=str(number)))))
        scopes[-1].scope.name = str(number)
    with Stepped() as sidecar:
        sidecar.take(message.SerializeToString())
        sidecar.advance(10)
        assert len(sidecar.spans) == 202
        assert sum(map(len, sidecar.batches)) < 2 * message.ByteSize()


@pytest.mark.parametrize("kib", [40, 70, 100, 130, 160, 400])
def test_however_short_memory_is_each_edge_is_judged_or_counted(kib, caplog):
    with Stepped(hold=3 * SECOND, max_memory=kib * 2**10) as sidecar:
        for sketch in (EARLY, ASK):
            for first in range(0, 600, 50):
                sidecar.take(wire(*(replace(sketch, trace=str(first + n)) for n in range(50))))
                sidecar.advance(0.05)
        sidecar.advance(3)
        sidecar.advance(301)
        missed = sidecar.total("causal_unresolved_edges_total")
        assert sidecar.total("causal_violations_total") + missed == 600
        assert not missed or "--remember is cut to" in caplog.text


def test_summaries_make_room_for_a_backlog():
    window = Window(Settings(hold=0, max_memory=2**16))
    for number in range(600):
        window.processor.add(read_request(wire(replace(ASK, trace=str(number)))), 0)
        window.scan()
        window.release(0)
    assert window.processor.memory.cost > 5 * 2**13
    window.release(0, queued=2**16)
    assert 2 * 2**13 < window.processor.memory.cost <= 3 * 2**13


def test_a_fault_in_packing_a_violating_trace_loses_no_span(monkeypatch):
    monkeypatch.setattr("otel_causal.processor.window.pack", lambda *_: 1 / 0)
    with Stepped() as sidecar:
        sidecar.take(wire(ASK, EARLY))
        sidecar.advance(10)
        assert [span.name for span in sidecar.spans] == ["ask", "answer"]


@pytest.mark.parametrize(
    "stage", ["memory.Memory.add", "processor.Judgement", "window.witnesses", "window.shift"]
)
def test_a_fault_on_one_request_leaves_it_as_it_came_and_the_others_judged(stage, monkeypatch):
    def failing(*arguments):
        first = arguments[stage.endswith("add")]
        spans = getattr(first, "spans", first if isinstance(first, list) else [first])
        ends = spans["end"].tolist() if hasattr(spans, "dtype") else [span.end for span in spans]
        return 1 / 0 if ns(33) in ends else real(*arguments)

    real = pkgutil.resolve_name(path := f"otel_causal.processor.{stage}")
    monkeypatch.setattr(path, failing)
    requests = [
        wire(replace(ASK, trace=str(end), resource=PHONE), replace(EARLY, trace=str(end), end=end))
        for end in range(20, 36)
    ]
    with Stepped(repair=True) as sidecar:
        for data in requests:
            sidecar.take(data)
        sidecar.advance(10)
        assert requests[13] in b"".join(sidecar.batches)
        assert len(sidecar.spans) == 32
        assert sidecar.total("causal_spans_unanalysed_total", reason="error") == 2
        assert sidecar.total("causal_violations_total") == 15


def test_a_fault_in_encoding_forwards_the_request_as_it_came(monkeypatch):
    monkeypatch.setattr("otel_causal.processor.window.within_limit", lambda *_: 1 / 0)
    with Stepped() as sidecar:
        sidecar.take(wire(ASK, TIMELY))
        sidecar.advance(10)
        assert sidecar.batches == [wire(ASK, TIMELY)]


def test_a_trace_that_takes_turns_between_large_resources_repeats_neither():
    with Stepped() as sidecar:
        sidecar.take(data := awkward.volley(400, padding=100_000))
        sidecar.advance(10)
    assert sorted(attributes_of(span)["causal.order"] for span in sidecar.spans) == [*range(400)]
    assert sum(map(len, sidecar.batches)) < 2 * len(data)


def test_a_span_with_too_many_fields_to_read_in_good_time_is_forwarded_unanalysed():
    with Stepped() as sidecar:
        sidecar.take(dense := awkward.hollow(1, 450_000))
        sidecar.take(wire(ASK, EARLY))
        sidecar.advance(10)
        assert dense in b"".join(sidecar.batches)
        assert sidecar.total("causal_spans_unanalysed_total", reason="too_large") == 1
        assert sidecar.total("causal_violations_total") == 1


@pytest.mark.parametrize(("shape", "clocks"), [(awkward.star, 1), (awkward.relay, 2999)])
def test_a_trace_across_thousands_of_hosts_is_repaired(shape, clocks):
    repaired = [request.SerializeToString() for request in otel_causal.repair(shape(3000))]
    assert sum(map(bool, shifts_in(*repaired).values())) == clocks
    assert examined(*repaired).violations == []


def test_a_trace_too_large_to_judge_at_once_is_judged_in_parts(monkeypatch):
    monkeypatch.setattr("otel_causal.processor.memory.SPANS_AT_ONCE", 10)
    children = [replace(EARLY, name=f"child {number}") for number in range(100)]
    with Stepped() as sidecar:
        for sketches in (children[:20], children[20:70], [*children[70:], ASK]):
            sidecar.take(wire(*sketches))
            sidecar.advance(1)
        left = [sidecar.advance(seconds) or len(sidecar.spans) for seconds in (7, 1, 1)]
        assert left == [20, 70, 101]
        assert sidecar.total("causal_violations_total") == len(flagged(sidecar)) == 100


@pytest.mark.parametrize("spans", [3, 300, 12_000])
def test_spans_that_share_an_id_stop_neither_the_rules_nor_the_verdicts(spans):
    traffic = Traffic(1, {"price-1": steady(5)}).run(Traffic.shop, 200)
    with Stepped(hold=0) as sidecar:
        for data in (awkward.twins(spans), *traffic.requests()):
            sidecar.take(data)
        sidecar.advance(1, survey=True)
        assert len(sidecar.spans) == spans + len(traffic.work)
        assert verdicts(sidecar)["price-1"] == "ahead"
    assert examined(awkward.twins(spans)).spans == spans
