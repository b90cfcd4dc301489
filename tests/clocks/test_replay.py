"""The replay clock against true vector clocks, on seeded histories."""

import random
import string
from itertools import permutations
from typing import NamedTuple

import pytest
from opentelemetry.trace import TraceState

from otel_causal.clocks.replay import Reading, ReplayStamp, pack, parse_reading, unpack

SKEW, EPOCH = 1000, 100
EPS = SKEW // EPOCH
SEEDS = range(20)


class Event(NamedTuple):
    process: int
    vector: tuple[int, ...]
    reading: int
    highest: int  # the highest clock reading in its past
    stamp: ReplayStamp

    def caused(self, other):
        return self is not other and self.vector[self.process] <= other.vector[self.process]


def history(seed, spread=SKEW, step=0, length=120):
    """Clocks lie `spread` apart, and now and then jump by up to `step` either way."""
    chance = random.Random(seed)
    count, gap = chance.randint(2, 8), chance.choice([30, 100, 400])
    offsets = [0, spread, *(chance.randint(0, spread) for _ in range(count - 2))]
    latest = [Event(p, (0,) * count, 0, 0, ReplayStamp(0, {}, EPS)) for p in range(count)]
    now, events = 10**9, []
    for _ in range(length):
        now += chance.randint(0, gap)
        process = chance.randrange(count)
        if chance.random() < 0.1:
            offsets[process] += chance.randint(-step, step)
        # Any recent event may be a send, so messages are also lost, repeated and reordered.
        message = chance.choice(events[-12:]) if events and chance.random() < 0.4 else None
        latest[process] = follow(latest[process], now + offsets[process], message)
        events.append(latest[process])
    return events


def follow(last, reading, message):
    heard = message or last
    vector = list(map(max, last.vector, heard.vector))
    vector[last.process] += 1
    stamp = last.stamp.advance(last.process, reading // EPOCH, message and message.stamp)
    highest = max(reading, last.highest, heard.highest)
    return Event(last.process, tuple(vector), reading, highest, stamp)


def pairs(**clocks):
    return (pair for seed in SEEDS for pair in permutations(history(seed, **clocks), 2))


CLOCKS = [{}, {"spread": 20 * SKEW}, {"step": SKEW}, {"step": 50 * SKEW, "spread": 5 * SKEW}]


@pytest.mark.parametrize("clocks", CLOCKS)
def test_a_cause_precedes_its_effect_whatever_the_clocks_do(clocks):
    causal = [(e.stamp, f.stamp) for e, f in pairs(**clocks) if e.caused(f)]
    assert len(causal) > 10_000
    assert all(e.precedes(f) and not f.precedes(e) for e, f in causal)


def test_events_far_apart_are_ordered():
    far = [(e, f) for e, f in pairs() if f.highest - e.highest > SKEW + EPOCH]
    assert sum(not e.caused(f) for e, f in far) > 1000
    assert all(e.stamp.precedes(f.stamp) for e, f in far)


def test_concurrent_events_that_could_have_swapped_stay_unordered():
    """f could have come first if no clock in its past had to lead e's by more than that."""
    close = [
        (e.stamp, f.stamp)
        for e, f in pairs()
        if f.highest - e.reading <= SKEW - EPOCH and not (e.caused(f) or f.caused(e))
    ]
    assert len(close) > 1000
    assert not any(e.precedes(f) for e, f in close)


def test_within_the_bound_no_order_is_against_real_time():
    for seed in SEEDS:
        stamps = [event.stamp for event in history(seed)]
        assert not any(f.precedes(e) for at, f in enumerate(stamps) for e in stamps[:at])


@pytest.mark.parametrize("clocks", CLOCKS)
def test_it_is_a_strict_partial_order(clocks):
    for seed in range(5):
        stamps = [event.stamp for event in history(seed, **clocks)]
        after = [{at for at, f in enumerate(stamps) if e.precedes(f)} for e in stamps]
        for at, later in enumerate(after):
            assert at not in later
            assert all(after[other] <= later for other in later)


def test_the_documented_example():
    start = ReplayStamp(0, {}, 5)
    a, d = start.advance(0, 50), start.advance(2, 44)
    named = {"a": a, "b": a.advance(0, 50), "c": start.advance(1, 48, a), "d": d}
    named["g"] = d.advance(2, 45)
    ordered = {x + y for x, y in permutations(named, 2) if named[x].precedes(named[y])}
    assert ordered == {"ab", "ac", "da", "db", "dc", "dg"}
    assert named["c"] == ReplayStamp(50, {0: (50, 1), 1: (48, 1)}, 5)
    assert (
        str(Reading(500_000, 100_000, 1, 0xABC, named["c"]))
        == "1.7a120.186a0.1.abc.MgAAAAAAAAQDAAAAAAAAAAAE"
    )


@pytest.mark.parametrize("clocks", CLOCKS)
def test_every_stamp_survives_packing(clocks):
    stamps = [event.stamp for seed in SEEDS for event in history(seed, **clocks)]
    assert [unpack(pack(stamp), EPS) for stamp in stamps] == stamps


@pytest.mark.parametrize("processes", [[0], [63, 64], range(100), [5, 4031], [65535]])
def test_text_is_legal_in_tracestate_and_reads_back(processes):
    entries = {process: (17 * 10**12 - process % 11, process + 1) for process in processes}
    reading = Reading(SKEW, EPOCH, processes[0], 2**48 - 1, ReplayStamp(17 * 10**12, entries, EPS))
    state = TraceState.from_header([f"causal-replay={reading}"])
    assert {parse_reading(state["causal-replay"])} == {reading}


def test_damaged_text_is_refused_or_reads_as_a_usable_stamp():
    chance, refused = random.Random(0), 0
    for event in history(0) * 20:
        text = list(str(Reading(SKEW, EPOCH, event.process, 1, event.stamp)))
        at = chance.randrange(len(text))
        text[at : at + chance.randint(0, 3)] = chance.choices(string.printable + "é", k=at % 3)
        reading = parse_reading("".join(text))
        refused += reading is None
        assert reading is None or parse_reading(str(reading)) == reading
    assert refused > 1000


@pytest.mark.parametrize(
    "text", [None, 7, "", "2.a.1.0.0.AA", "1.a.0.0.0.AA", "1.a.1.0.0.A", "1.a.1.0.0." + "_" * 9000]
)
def test_other_values_are_refused(text):
    assert parse_reading(text) is None
