import json
import random
from dataclasses import replace
from itertools import combinations, permutations

import pytest

from otel_causal.basics import InputError
from otel_causal.replay.history import Replay, chosen_traces, load
from otel_causal.spans.model import CLIENT, CONSUMER, PRODUCER, SERVER
from tests.support.histories import stamped_spans
from tests.support.running import run
from tests.support.spans import Sketch, captured, ns, stamp, trace_id, wire
from tests.support.traffic import Traffic, drifting, steady, stepping


def history(*sketches, **options):
    capture = captured(wire(*sketches), for_repair=True)
    findings = capture.examine()
    return Replay(chosen_traces(capture, options.pop("trace", None)), findings, **options)


def key(event):
    return event.name, event.kind


def is_possible(replay, events):
    walk = replay.walk()
    for event in events:
        walk.take(event)
    return True


def small_history(seed):
    """Four spans, some related, and the pairs of events that this orders."""
    draw, sketches, pairs = random.Random(seed), [], set()
    for number in range(4):
        name, earlier = f"s{number}", [sketch.name for sketch in sketches]
        parent, link = (draw.choice([None, *earlier]) for _ in range(2))
        host, start = draw.choice("abc"), 10 * number
        links = [("trace", link)] if link else []
        end = start + draw.choice([3, 14.5, 27.25])
        sketches.append(Sketch(name, start, end, host, parent, SERVER, links=links))
        pairs |= {((name, "start"), (name, "end"))}
        pairs |= {((parent, "start"), (name, "start"))} if parent else set()
        pairs |= {((link, "start"), (name, "end"))} if link else set()
    times = {
        (s.name, kind): (s.host, getattr(s, kind)) for s in sketches for kind in ("start", "end")
    }
    pairs |= {
        (a, b)
        for a, b in permutations(times, 2)
        if times[a][0] == times[b][0] and times[a] < times[b]
    }
    return sketches, pairs


def brute_force(events, pairs):
    for order in permutations(events):
        if all(order.index(a) < order.index(b) for a, b in pairs):
            yield order


@pytest.mark.parametrize("seed", range(25))
def test_orders_relations_and_properties_equal_brute_force(seed):
    sketches, pairs = small_history(seed)
    capture = captured(wire(*sketches), for_repair=True)
    judged = capture.examine()
    judged.survey.clocks.clear()  # so that no measured bound adds to the pairs
    replay = Replay(chosen_traces(capture, None), judged)
    expected = set(brute_force(list(map(key, replay.events)), pairs))
    listed = [tuple(map(key, order)) for order in replay.orders()]
    assert (set(listed), len(listed), replay.count()) == (expected, len(expected), len(expected))
    assert tuple(map(key, replay.order(seed))) in expected

    def status(holds):
        results = {holds({event: at for at, event in enumerate(order)}) for order in expected}
        return "not-ruled-out" if len(results) == 2 else "holds" if True in results else "broken"

    for a, b in combinations(replay.events, 2):
        names = {"holds": "before", "broken": "after", "not-ruled-out": "concurrent"}
        assert (
            replay.relation(a, b).order
            == names[status(lambda at, a=a, b=b: at[key(a)] < at[key(b)])]
        )

    def apart(at):
        two = combinations([sketch.name for sketch in sketches], 2)
        return all(at[a, "end"] < at[b, "start"] or at[b, "end"] < at[a, "start"] for a, b in two)

    overlap, before = replay.never_overlap("s*"), replay.always_before("s0", "s3")
    assert overlap.status == replay.check(lambda state: len(state.open) < 2).status == status(apart)
    assert before.status == status(lambda at: at["s0", "end"] < at["s3", "start"])
    if overlap.status != "holds":
        shown = set(map(key, overlap.counterexample))
        assert is_possible(replay, overlap.counterexample)
        assert all(key(e) in shown and (e.name, "end") not in shown for e in overlap.witnesses)
    if before.status != "holds":
        assert is_possible(replay, before.counterexample)
        assert ("s0", "end") not in map(key, before.counterexample)


@pytest.mark.parametrize("seed", range(6))
def test_the_true_order_of_ordinary_traces_is_possible(tmp_path, seed):
    errors = {"cart-0": steady(-7), "web-1": steady(90_000), "stock-2": steady(0.6)}
    errors |= [{}, {"price-0": drifting(2, 400)}, {"price-0": stepping(0, 10, -40)}][seed % 3]
    traffic = Traffic(seed, errors, stamped=seed % 2).run(Traffic.shop, 400, seconds=20)
    replay = load(traffic.write(tmp_path / "traffic"))
    works = {work.span_id.hex(): work for work in traffic.work}

    def true_time(event):
        work = works[event.span_id]
        return work.end if event.kind == "end" else work.start, event.kind != "start", event.index

    assert is_possible(replay, sorted(replay.events, key=true_time))
    first, last = (replay.event(f"start:id={traffic.work[n].span_id.hex()}") for n in (0, -1))
    assert replay.relation(first, last).order == "before"


def test_measured_bounds_order_what_wall_clocks_get_wrong():
    calls = [
        sketch
        for n in range(10)
        for sketch in (
            Sketch("ask", 100 * n, 100 * n + 3, kind=CLIENT, trace=f"t{n}"),
            Sketch("answer", 100 * n + 51, 100 * n + 52, "b", "ask", SERVER, f"t{n}"),
        )
    ]
    on_a, on_b = Sketch("on a", 1040, 1041), Sketch("on b", 1060, 1061, "b", trace="other")
    replay = history(*calls, on_a, on_b)
    relation = replay.relation(replay.event("end:on b"), replay.event("start:on a"))
    assert (relation.order, [step.reason for step in relation.steps]) == ("before", ["bounds"])


@pytest.mark.parametrize("seed", range(8))
def test_readings_give_exactly_the_replay_clocks_order(seed):
    sketches, stamps = stamped_spans(seed, 5, 30, gap_us=[20, 150][seed % 2])
    replay = history(*sketches)
    assert replay.caveats == []
    for a, b in permutations(replay.events, 2):
        assert (replay.relation(a, b).order == "before") == stamps[key(a)].precedes(stamps[key(b)])


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"causal.replay.fault": "skew-exceeded"}, "skew bound"),
        ({"causal.replay.end": "?"}, "malformed"),
    ],
)
def test_a_faulty_replay_clock_is_reported_and_not_used(attributes, cause):
    sketches, _ = stamped_spans(1, 2, 2, 5000)
    replay = history(*sketches, Sketch("odd", 0, 1, "c", attributes=attributes))
    assert cause in replay.caveats[0]
    assert replay.relation(replay.event("start:s0"), replay.event("end:odd")).order == "concurrent"


def test_a_stamp_orders_what_its_sender_did_before_sending():
    received = {"causal.received": [stamp("put", 5)], "causal.received_at": ns(-20)}
    replay = history(
        Sketch("put", 0, 9, kind=PRODUCER),
        Sketch("write", 1, 2, trace="other"),
        Sketch("take", -20, -10, "b", "put", CONSUMER, attributes=received),
    )
    steps = replay.relation(replay.event("end:write"), replay.event("start:take")).steps
    assert [step.reason for step in steps] == ["process", "message"]


HOLDS = [
    Sketch(f"hold {n}", 10 * n, 10 * n + 5, "ab"[n % 2], trace=f"t{n}", attributes=attributes)
    for n, attributes in enumerate({"lock": "x", "token": token} for token in (9, 10, 11))
]
OTHER_LOCK = Sketch("hold y", 0, 30, "c", attributes={"lock": "y", "token": 10})


def test_a_declared_attribute_settles_a_lock_that_leaves_no_edge():
    assert history(*HOLDS).never_overlap("lock=x").status == "not-ruled-out"
    assert history(*HOLDS, order_by="token").never_overlap("lock=x").status == "holds"
    both = history(*HOLDS, OTHER_LOCK, order_by="token", per="lock")
    assert both.never_overlap("name=hold*,service=on-*").status == "holds"
    with pytest.raises(InputError, match=r"no order fits.*declared ordering attribute"):
        history(HOLDS[0], replace(HOLDS[2], attributes={"token": 1}), order_by="token")


def test_a_predicate_is_unknown_at_its_cap(tmp_path):
    (tmp_path / "in").write_bytes(wire(*HOLDS, OTHER_LOCK))
    replay = load(tmp_path / "in")
    assert replay.check(lambda state: True, cap=5).status == "unknown"
    assert replay.check(lambda state: True).status == "holds"
    assert replay.count(cap=5) is None


def command(tmp_path, *flags, sketches=HOLDS, stdin=b""):
    (tmp_path / "in").write_bytes(wire(*sketches))
    return run("replay", tmp_path / "in", *flags, stdin=stdin)


def test_the_command_answers_each_question(tmp_path):
    def answer(*flags):
        return json.loads(command(tmp_path, *flags, "--format=json").stdout)

    assert [e["name"] for e in answer()["order"]][::2] == ["hold 0", "hold 1", "hold 2"]
    assert len(answer("--trace", trace_id("t1").hex().upper())["order"]) == 2
    assert answer("--count")["count"] == len(answer("--list")["orders"]) == 15
    assert answer("--ask", "end:hold 2", "start:hold 0")["relation"] == "after"
    done = command(tmp_path, "--never-overlap", "lock=x")
    assert (done.returncode, done.stdout[:13]) == (1, "Not ruled out")
    assert command(tmp_path, "--before", "hold 0", "hold 2").returncode == 0
    stepped = command(tmp_path, "--step", stdin=b"1\nb\n2\nnine\nq\n").stdout
    assert "not one of the choices" in stepped
    assert "start   hold 1" in stepped.splitlines()[-1]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--trace", "abc"], "no trace abc among the 3 traces"),
        (["--never-overlap", "lease"], "no span matches 'lease'; the names here are hold 0"),
        (["--ask", "start:hold*", "end:hold 0"], "3 spans match"),
        (["--never-overlap", "lock=x", "--per", "trace"], "nothing to compare"),
        (["--order-by", "lock"], "must be a number"),
        (["--order-by", "fence"], "no span has the ordering attribute fence"),
    ],
)
def test_unusable_questions_name_their_cause(tmp_path, flags, cause):
    done = command(tmp_path, *flags)
    assert (done.returncode, cause in done.stderr) == (2, True)


def test_contradictory_evidence_is_spelled_out(tmp_path):
    done = command(tmp_path, sketches=[Sketch("up", 10, 20), Sketch("down", 0, 5, parent="up")])
    assert done.returncode == 2
    assert "a parent starts before its child" in done.stderr
    assert "one process's clock says so" in done.stderr
    assert run("replay", tmp_path / "in", "--ignore-times").returncode == 0


def test_times_that_check_would_allow_are_replayed_with_a_caveat():
    replay = history(Sketch("up", 10, 20), Sketch("down", 9.98, 15, parent="up"))
    assert replay.relation("start:up", "start:down").order == "before"
    assert "under 1 ms" in replay.caveats[0]
