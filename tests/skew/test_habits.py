"""Instrumentation that looks like skew is excused, and real skew under it is not."""

import math
import random

import pytest

import otel_causal
from otel_causal.basics import MS, SECOND, US
from tests.support.clocks import clocks_of, wrong
from tests.support.fleets import Fleet, curve, linked, wandering
from tests.support.running import run
from tests.support.spans import shifts_in
from tests.support.traffic import Traffic, steady


def fleet_with(links, ahead_ms=0, tick=0):
    fleet = Fleet(1, [*linked("a b c"), *links], {"x-0": steady(ahead_ms)})
    fleet.ticks["x-0"] = tick
    return fleet


def habits_of(fleet, **options):
    report = otel_causal.check(fleet.requests(), **options)
    return [(habit.kind, habit.operation or habit.tick_ns) for habit in report.habits]


def assert_healthy(fleet, status="ok"):
    assert otel_causal.check(fleet.requests()).status == status
    repaired = [request.SerializeToString() for request in otel_causal.repair(fleet.requests())]
    assert not any(shifts_in(*repaired).values())


@pytest.mark.parametrize("route", ["c x a", "x a", "c x"])
@pytest.mark.parametrize("tick", [4 * MS, 7_812_500, 10 * MS, 15_600_100, SECOND])
def test_a_tick_is_learned_and_excused(tick, route):
    fleet = fleet_with(linked(route, work=600), tick=tick)
    assert habits_of(fleet) == [("tick", tick)]
    assert_healthy(fleet)


@pytest.mark.parametrize("route", ["x a", "c x"])
@pytest.mark.parametrize("count", [3, 4, 6, 8])
def test_a_few_calls_are_enough_to_show_a_tick(count, route):
    for seed in range(5):
        fleet = Fleet(seed, [*linked("a b c", count=40), *linked(route, count=count)])
        fleet.ticks = {"x-0": 15_625 * US}
        assert wrong(clocks_of(fleet)) == {}, seed


def test_a_coarse_clock_that_is_also_wrong_is_named():
    clocks = clocks_of(fleet_with(linked("c x a"), -60, 15_625 * US))
    assert wrong(clocks) == {"x-0": "behind"}
    assert clocks["x-0"].offset == pytest.approx(-60 * MS, abs=500 * US)


def test_a_given_resolution_overrides_the_tick():
    fleet = fleet_with(linked("c x a"), tick=10 * MS)
    report = otel_causal.check(fleet.requests(), resolution_ns={"x": MS})
    assert report.violations
    assert "tick" not in {habit.kind for habit in report.habits}


def test_traffic_that_a_timer_paces_has_no_tick():
    traffic = Traffic(1, {"b-0": steady(-5)})
    for number in range(200):
        traffic.call("a-0", "b-0", 100 * MS * traffic.random.randrange(3 * number, 3 * number + 3))
    assert habits_of(traffic) == []


@pytest.mark.parametrize("latency_us", [100, 50_000])
@pytest.mark.parametrize("work_us", [1500, 200_000])
def test_a_span_that_starts_at_its_poll_is_judged_by_its_end(latency_us, work_us):
    fleet = fleet_with(linked("c x", kind="polled", out=latency_us, work=work_us))
    assert habits_of(fleet) == [("backdated", "polled from c-0")]
    assert_healthy(fleet)


def test_a_backdated_consumer_that_is_also_behind_is_named():
    assert wrong(clocks_of(fleet_with(linked("c x", kind="polled"), -50))) == {"x-0": "behind"}


@pytest.mark.parametrize("latency_us", [100, 20_000])
def test_a_long_consumer_on_a_wrong_clock_is_not_taken_for_backdated(latency_us):
    fleet = fleet_with(linked("c x", kind="message", out=latency_us, work=500_000), -30)
    assert habits_of(fleet) == []
    assert wrong(clocks_of(fleet)) == {"x-0": "behind"}


@pytest.mark.parametrize("kind", ["polled", "queued"])
@pytest.mark.parametrize("count", [5, 8, 12])
def test_too_few_edges_to_show_a_habit_blame_nobody(kind, count):
    assert wrong(clocks_of(fleet_with(linked("c x", kind=kind, count=count)))) == {}


def test_one_late_server_is_a_violation_and_no_habit():
    fleet = fleet_with(linked("c x", count=20, work=20))
    sorted(fleet.work[-39::2], key=lambda server: server.start)[9].fault = 80 * MS
    report = otel_causal.check(fleet.requests())
    assert (report.habits, len(report.violations)) == ([], 1)


def test_queued_work_is_no_call():
    fleet = fleet_with(linked("c x", kind="queued"))
    assert habits_of(fleet) == [("queued", "queued from c-0")]
    assert_healthy(fleet)
    assert clocks_of(fleet)["x-0"].basis == "unbounded"


@pytest.mark.parametrize(
    ("wait", "status"),  # a wait of seconds could hide a wrong clock
    [(lambda t: 5 + 2500 * math.sin(t / 39), "unknown"), (lambda t: 1000 - t % 1 * 1000, "ok")],
)
def test_nor_is_a_smooth_backlog_or_a_worker_that_wakes_each_second(wait, status):
    fleet = fleet_with(linked("c x", kind="queued", count=700))
    for job in (work for work in fleet.work if work.host == "x-0"):
        start = job.parent.start + curve(wait)(job.parent.start) + fleet.random.randrange(200 * US)
        job.start, job.end = start, start + job.end - job.start
    assert ("queued", "queued from c-0") in habits_of(fleet)
    assert_healthy(fleet, status)


def test_a_server_that_mostly_works_after_its_reply_is_still_found_ahead():
    fleet = fleet_with(linked("c x", kind="lingering", work=100, count=900), 50)
    assert (habits_of(fleet), wrong(clocks_of(fleet))) == ([], {"x-0": "ahead"})


@pytest.mark.parametrize("count", [6, 12, 25])
@pytest.mark.parametrize("kind", ["lingering", "outliving"])
def test_a_few_calls_to_servers_that_work_on_contradict_nothing(kind, count):
    for seed in range(12):
        errors = {f"{name}-0": wandering(random.Random(f"{seed}{name}")) for name in "abcd"}
        clocks = clocks_of(Fleet(seed, linked("a b c d", kind=kind, count=count), errors)).values()
        assert not any(clock.is_wrong or clock.basis == "contradictory" for clock in clocks), seed


def test_thinning_a_busy_hop_makes_up_no_habit():
    busy = Fleet(
        1, linked("web login", kind="lingering", work=300, back=1, count=30_000), seconds=600
    )
    for server in busy.work[1::2]:
        server.end += busy.random.randrange(2 * MS)
    busy.errors["login-0"] = steady(-5)
    assert habits_of(busy) == []


def test_calls_to_a_clock_that_keeps_jumping_are_not_taken_for_queued_work():
    fleet = fleet_with(linked("c x", count=60, work=20_000))
    fleet.errors["x-0"] = curve(lambda t: 500 * (t // 12 % 2))
    assert habits_of(fleet) == []


@pytest.mark.parametrize("route", ["c x", "x c"])
def test_nor_are_calls_that_a_step_back_has_shuffled(route):
    fleet = fleet_with(linked(route, work=200))
    fleet.errors["x-0"] = curve(lambda t: -30_000 * (t > 60))
    assert (habits_of(fleet), wrong(clocks_of(fleet))) == ([], {"x-0": "behind"})


def test_the_terminal_says_what_was_learned(tmp_path):
    links = [*linked("c x", kind="queued"), *linked("c y", kind="polled"), *linked("x a")]
    text = run("check", fleet_with(links, tick=4 * MS).write(tmp_path / "in")).stdout
    assert "x on x-0 reads its clock only every 4.00 ms." in text
    assert '"polled from c-0" of y starts when it begins to wait' in text
    assert '"queued from c-0" of x is queued work' in text
