"""Clocks that move, in fleets whose good clocks wander."""

import math
import random
from statistics import quantiles

import pytest

import otel_causal
from otel_causal.basics import MS, SECOND
from tests.support.clocks import clocks_of, wrong
from tests.support.fleets import Fleet, curve, linked, wandering
from tests.support.spans import START, shifts_in
from tests.support.traffic import steady, stepping

SHAPES = {
    "oscillates": (lambda t: 50 + 2 * math.sin(t / 4), [(0, None)]),
    "flaps": (lambda t: -60 if t // 8 % 2 else -6, [(0, None)]),
    "runs slow": (lambda t: -10 * t, [(0, None)]),
    "is set back again and again": (lambda t: 100 + t % 25 * 50, [(0, None)]),
    "is slewed out": (lambda t: min(900, max(0, 900 - (t - 30) * 83)), [(0, 41)]),
    "is fixed": (lambda t: -40 * (t < 70), [(0, 70)]),
    "is an hour off twice": (lambda t: 3_600_000 * (20 < t < 30 or t > 90), [(20, 30), (90, None)]),
}
ROUTES = {"a chain": ["a b x c d"], "a hub": ["x a", "x b", "x c"], "a leaf": ["a b x", "a c"]}


def fleet_with(shapes, routes, seed=1):
    draw, links = random.Random(seed), linked(*routes, count=700)
    hosts = sorted({host for link in links for host in (link.source, link.target)})
    return Fleet(seed, links, {h: wandering(draw, shapes.get(h, lambda t: 0)) for h in hosts})


def seconds(at_ns):
    return at_ns and pytest.approx((at_ns - START) / SECOND, abs=2)


@pytest.mark.parametrize("routes", ROUTES.values(), ids=ROUTES)
@pytest.mark.parametrize(("shape", "incidents"), SHAPES.values(), ids=SHAPES)
def test_it_is_named_alone_dated_and_repaired(shape, incidents, routes):
    fleet = fleet_with({"x-0": shape}, routes)
    report = otel_causal.check(requests := fleet.requests())
    assert [clock.id for clock in report.clocks if clock.verdict != "ok"] == ["x-0"]
    assert [(seconds(i.from_ns), seconds(i.until_ns)) for i in report.incidents] == incidents
    peak = max((shape(tenth / 10) for tenth in range(1200)), key=abs)
    assert report.incidents[0].peak_ns / MS == pytest.approx(peak, rel=0.03)
    assert ("It has been right since" in report.summary) == (incidents[-1][1] is not None)

    shifts = shifts_in(*(request.SerializeToString() for request in otel_causal.repair(requests)))
    errors = [abs(shifts[w.span_id] + fleet.error(w)) for w in fleet.work if w.host == "x-0"]
    assert quantiles(errors, n=20)[18] < MS
    assert max(abs(shifts[work.span_id]) for work in fleet.work if work.host != "x-0") <= MS


def test_a_rack_that_steps_together_is_named_together():
    rack = dict.fromkeys(["x-0", "y-0", "z-0"], lambda t: 5000 * (t > 80))
    clocks = clocks_of(fleet_with(rack, ["f e a b c d x y z", "x z"]))
    assert wrong(clocks) == dict.fromkeys(rack, "ahead")
    assert all(seconds(clocks[host].incidents[0].start) == 80 for host in rack)


def test_two_clocks_that_are_wrong_in_turn_are_both_named():
    shapes = {"a-0": lambda t: 30 * (t < 50), "b-0": lambda t: -70 * (t > 70)}
    assert wrong(clocks_of(fleet_with(shapes, ["a b c a"]))) == {"a-0": "ahead", "b-0": "behind"}


def test_a_swing_within_one_window_is_found():
    swing = curve(lambda t: 30 * (50 < t < 52) - 30 * (52 <= t < 54))
    quiet = [link for n in range(40) for link in linked(f"a q{n}", count=6)]
    clocks = clocks_of(Fleet(1, [*linked("a x b a", count=400), *quiet], {"x-0": swing}))
    assert list(wrong(clocks)) == ["x-0"]


def test_contradictions_spoil_no_neighbour_and_move_nothing():
    draw = random.Random(1)
    errors = {"x-0": lambda true: draw.choice([-20, 0, 20]) * MS, "c-0": steady(9)}
    fleet = Fleet(1, linked("a x b", "a b c", "a d", work=20_000), errors)
    faults = {work: fleet.error(work) for work in fleet.work}
    fleet.error = faults.get
    report = otel_causal.check(fleet.requests())
    assert {c.id: c.basis for c in report.clocks if c.verdict != "ok"} == {
        "c-0": "proven",
        "x-0": "contradictory",
    }
    shifts = shifts_in(*(r.SerializeToString() for r in otel_causal.repair(fleet.requests())))
    assert {work.host for work in fleet.work if shifts[work.span_id]} == {"c-0"}


def test_what_a_wrong_clock_did_unseen_is_not_laid_on_the_clock_behind_it():
    errors = {"x-0": curve(lambda t: 50 + 400 * (60 < t < 64))}
    fleet = Fleet(1, [*linked("a b c x"), *linked("x y", count=900)], errors)
    unseen = [w for w in fleet.work if w.host == "x-0" and w.parent and 60 < w.start / SECOND < 64]
    fleet.work = [work for work in fleet.work if work not in unseen[1:-1]]
    fleet.work[-1].fault = -5 * SECOND  # so that y is measured against x
    assert wrong(clocks_of(fleet)) == {"x-0": "ahead"}


def test_nor_is_what_it_did_between_its_few_calls():
    errors = {"x-0": curve(lambda t: 50 + 2 * math.sin(t / 2))}
    for seed in range(8):
        links = [*linked("a b c"), *linked("c x", count=30, work=9000), *linked("x y", count=900)]
        assert "y-0" not in wrong(clocks_of(Fleet(seed, links, errors)))


def test_a_sink_that_steps_ahead_has_a_bound_that_allows_for_it():
    links = [*linked("a b c"), *linked("a x", kind="message")]
    clock = clocks_of(Fleet(1, links, {"x-0": stepping(0, 60, 3000)}))["x-0"]
    assert (clock.verdict, clock.low) == ("unknown", None)
    assert 3000 * MS < clock.high < 3005 * MS
