"""Seeded fleets of every shape. `python -m tests.bench.verdicts` tries many more."""

import pytest

from tests.support.clocks import clocks_of, wrong
from tests.support.fleets import Fleet, linked, random_fleet, rough_fleet, watched


@pytest.mark.parametrize("awkward", [False, True])
def test_no_good_clock_is_blamed_and_nearly_every_wrong_one_is(awkward):
    named = faults = 0
    for seed in range(60):
        fleet = random_fleet(seed, awkward=awkward)
        blamed = {name for name, clock in clocks_of(fleet).items() if clock.is_blamed}
        assert blamed <= fleet.faults.keys(), seed
        named, faults = named + len(blamed), faults + len(fleet.faults)
    assert named >= 0.9 * faults


@pytest.mark.parametrize(("seed", "awkward"), [(10_245, False), (10_012, True), (50_240, True)])
def test_a_clock_that_jumps_about_does_not_vouch_across_one_way_hops(seed, awkward):
    fleet = random_fleet(seed, awkward=awkward)
    blamed = {name for name, clock in clocks_of(fleet).items() if clock.is_blamed}
    assert blamed
    assert blamed <= fleet.faults.keys()


def test_two_wrong_neighbours_that_disagree_do_not_get_a_third_clock_blamed():
    assert not clocks_of(random_fleet(40_005))["core9-0"].is_blamed


@pytest.mark.parametrize(("seed", "host"), [(20_477, "queued-0"), (20_637, "polled-0")])
def test_a_habit_that_a_tick_or_a_long_queue_hides_blames_nobody(seed, host):
    assert not clocks_of(random_fleet(seed, awkward=True))[host].is_blamed


def test_a_clock_whose_early_starts_may_be_a_habit_is_not_cleared():
    assert clocks_of(rough_fleet(21_442))["core3-0"].basis == "unproven"


def test_nor_is_one_blamed_where_links_are_thin_or_loose():
    named = 0
    for seed in range(200):
        fleet = rough_fleet(seed)
        blamed = {name for name, clock in clocks_of(fleet).items() if clock.is_blamed}
        assert blamed <= fleet.faults.keys(), seed
        named += len(blamed)
    assert named > 135  # in most of the others, the trips could hide the offset


@pytest.mark.parametrize("count", [60, 100, 300])
@pytest.mark.parametrize("wait_us", [10_000, 50_000])
def test_queues_that_vary_by_chance_are_no_moving_clock(wait_us, count):
    for seed in range(25):
        fleet = Fleet(seed, linked("a b c d e", kind="message", count=count, out=wait_us))
        assert wrong(clocks_of(fleet)) == {}, seed


@pytest.mark.parametrize("seed", range(20))
def test_a_healthy_fleet_has_no_wrong_clock(seed):
    assert wrong(clocks_of(random_fleet(seed, faulty=False, awkward=seed % 2))) == {}


@pytest.mark.parametrize(("faulty", "fleets"), [(False, 8), (True, 24)])
def test_live_no_good_clock_is_ever_blamed_and_the_bounds_hold(faulty, fleets):
    blamed, held, windows = zip(
        *(watched(random_fleet(n, faulty)) for n in range(fleets)), strict=True
    )
    assert not any(blamed)
    assert sum(held) >= 0.98 * sum(windows) > 1500  # a step shows only after a few edges
