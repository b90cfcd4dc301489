import pytest

from otel_causal.basics import MS, US
from tests.support.jobs import Job, request
from tests.support.spans import Sketch, examined, findings, wire
from tests.support.stepped import Stepped


def part(rank, start, end, operation="all_reduce", **more):
    marks = {"job": "j", "group": "g", "operation": operation, "sequence": 1, "rank": rank}
    marks |= {"world_size": 3, "completes": True} | more
    attributes = {f"causal.collective.{key}": value for key, value in marks.items()}
    return Sketch(
        f"r{rank}", start, end, f"h{rank}", trace=f"t{rank}{start}", attributes=attributes
    )


def staggered(**marks):
    """Each rank leaves before the next one enters."""
    return [part(rank, 10 * rank, 10 * rank + 5, **marks) for rank in range(3)]


@pytest.mark.parametrize(
    ("marks", "flagged"),
    [
        ({}, {"r0": "r2", "r1": "r2"}),
        ({"operation": "barrier"}, {"r0": "r2", "r1": "r2"}),
        ({"completes": False}, {}),
        ({"operation": "broadcast", "root": 0}, {}),
        ({"operation": "broadcast", "root": 1}, {"r0": "r1"}),
        ({"operation": "broadcast"}, {}),
        ({"operation": "reduce", "root": 2}, {}),
        ({"operation": "reduce", "root": 1}, {"r1": "r2"}),
        ({"operation": "all_to_all"}, {}),
        ({"operation": "all_to_all", "dense": True}, {"r0": "r2", "r1": "r2"}),
        ({"operation": "send"}, {}),
    ],
)
def test_each_operation_gives_only_the_constraints_that_it_has(marks, flagged):
    violations = findings(*staggered(**marks)).violations
    assert {v.effect.name: v.cause.name for v in violations} == flagged
    assert all((v.rule, v.category) == ("ends-before-cause", "skew") for v in violations)


@pytest.mark.parametrize(
    ("marks", "flagged"),
    [({}, 1), ({"peer": 2}, 0), ({"sequence": 2}, 0), ({"group": "h"}, 0), ({"pending": True}, 0)],
)
def test_a_receive_ends_after_its_own_send_began(marks, flagged):
    pair = part(0, 10, 15, "send", peer=1), part(1, 0, 5, "recv", **{"peer": 0} | marks)
    assert [(v.cause.name, v.effect.name) for v in findings(*pair).violations] == flagged * [
        ("r0", "r1")
    ]


def test_a_send_need_not_wait_for_its_receiver():
    assert not findings(part(0, 0, 5, "send", peer=1), part(1, 10, 15, "recv", peer=0)).violations


def test_a_job_that_restarts_under_its_name_raises_no_alarm():
    runs = [part(rank, at, at + 5) for at in (0, 600_000) for rank in range(3)]
    assert findings(*runs).violations == []
    for in_order in (runs, runs[::-1]):
        with Stepped(hold=0) as sidecar:
            for sketch in in_order:
                sidecar.take(wire(sketch))
                sidecar.advance(1)
            assert sidecar.total("causal_violations_total") == 0


@pytest.mark.parametrize("backwards", [False, True])
def test_ranks_that_arrive_one_by_one_are_still_judged(backwards):
    with Stepped(hold=0) as sidecar:
        for sketch in staggered()[:: -1 if backwards else 1]:
            sidecar.take(wire(sketch))
            sidecar.advance(1)
        assert sidecar.total("causal_violations_total") == 2
        sidecar.advance(400)
        assert sidecar.total("causal_remembered_bytes") == 0


def clocks_of(job):
    found = examined(request(job.spans))
    return found, {c.id: c for c in found.survey.clocks.values() if c.is_wrong}


def test_a_slow_rank_is_no_wrong_clock_and_enqueues_raise_nothing():
    for job in (Job(slow_ms={20: 40}), Job(slow_ms={20: 40}, completes=False)):
        found, wrong = clocks_of(job)
        assert (found.violations, wrong) == ([], {})


@pytest.mark.parametrize(("ms", "basis"), [(30, "proven"), (-30, "proven"), (4, "likely")])
def test_exits_give_the_estimate_and_alone_make_a_verdict_likely(ms, basis):
    found, wrong = clocks_of(Job(ahead_ms={5: ms}, slow_ms={20: 10}))
    assert (list(wrong), wrong["node-5"].basis) == (["node-5"], basis)
    assert wrong["node-5"].offset == pytest.approx(ms * MS, abs=50 * US)
    assert bool(found.violations) == (basis == "proven")


def test_a_small_offset_of_a_good_rank_is_not_passed_on():
    rounds = [
        part(rank, 100 * n + ms + 0.3, 100 * n + ms + 5, sequence=n, world_size=5)
        for n in range(9)
        for rank, ms in enumerate([0.2, 0, 0, 30, 0])
    ]
    assert findings(*rounds).survey.clocks["h3"].offset == pytest.approx(30 * MS, abs=10 * US)


def test_one_late_exit_moves_no_estimate():
    rounds = [
        part(rank, 100 * n + 0.3, 100 * n + 5 + 0.8 * (rank == 1 and n == 4), sequence=n)
        for n in range(9)
        for rank in range(3)
    ]
    assert {clock.offset for clock in findings(*rounds).survey.clocks.values()} == {0}
