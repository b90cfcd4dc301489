import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from otel_causal.clocks.hybrid import MAX_LEAD_NS, HybridClock, LockedClock

NOW = 1_800_000_000 * 10**9 + 0x1234
SECOND = 10**9


def test_a_tick_is_the_wall_time_with_a_counter_in_the_low_bits():
    clock = HybridClock(lambda: NOW)
    assert [clock.tick() - (NOW & ~0xFFFF) for _ in range(3)] == [0, 1, 2]


@pytest.mark.parametrize(("lead", "used"), [(MAX_LEAD_NS, True), (MAX_LEAD_NS + 10**6, False)])
def test_a_remote_value_is_used_only_within_the_lead(lead, used):
    clock = HybridClock(lambda: NOW)
    clock.merge(NOW + lead)
    assert clock.tick() == (NOW + lead + 1 if used else NOW & ~0xFFFF)


@pytest.mark.parametrize(("step_back", "reset"), [(59 * SECOND, False), (61 * SECOND, True)])
def test_the_clock_outlasts_a_small_step_back_and_resets_after_a_large_one(step_back, reset):
    clock = HybridClock(iter([NOW, NOW - step_back]).__next__)
    first = clock.tick()
    assert clock.tick() == ((NOW - step_back) & ~0xFFFF if reset else first + 1)


@pytest.mark.parametrize("seed", range(100))
def test_a_cause_gets_a_smaller_value_than_its_effect(seed):
    rng = random.Random(seed)
    now = NOW
    offsets = [0, MAX_LEAD_NS, *(rng.randrange(MAX_LEAD_NS) for _ in range(4))]
    clocks = [HybridClock(lambda host=host: now + offsets[host]) for host in range(len(offsets))]
    latest, in_flight = [0] * len(clocks), []
    for _ in range(1000):
        now += rng.choice([0, 0, 1, 1000, 10**6, rng.randrange(10 * SECOND)])
        host = rng.randrange(len(clocks))
        causes = [latest[host]]
        if in_flight and rng.random() < 0.6:
            causes.append(in_flight.pop(rng.randrange(len(in_flight))))
            clocks[host].merge(causes[-1])
        if rng.random() < 0.05:  # a clock steps, either way
            offsets[host] = rng.randrange(MAX_LEAD_NS)
        latest[host] = clocks[host].tick()
        assert latest[host] > max(causes)
        if rng.random() < 0.6:
            in_flight.append(latest[host])


def test_threads_never_share_a_value():
    clock = HybridClock(lambda: NOW)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            runs = list(pool.map(lambda _: [clock.tick() for _ in range(5000)], range(4)))
    finally:
        sys.setswitchinterval(interval)
    assert len({value for run in runs for value in run}) == 20_000
    assert all(run == sorted(run) for run in runs)


def test_nor_do_they_share_one_if_they_may_change_places_after_any_line():
    def give_way(frame, event, argument):
        time.sleep(0)
        return give_way

    clock = LockedClock(lambda: NOW)
    with ThreadPoolExecutor(4, initializer=sys.settrace, initargs=[give_way]) as pool:
        runs = list(pool.map(lambda _: [clock.tick() for _ in range(200)], range(4)))
    assert len({value for run in runs for value in run}) == 800
