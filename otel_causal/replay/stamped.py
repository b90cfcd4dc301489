"""The order that replay-clock readings give, as few edges rather than a comparison of all pairs."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from operator import itemgetter
from typing import NamedTuple

from otel_causal.clocks.replay import Reading, ReplayStamp
from otel_causal.replay.partial_order import PartialOrder, Times
from otel_causal.spans.model import Violation

_FAULTS = {
    "too-large": "a reading was too large for tracestate",
    "index-clash": "two processes share an index, or one restarted",
    "mixed-parameters": "processes use different skew bounds or epoch lengths",
    "skew-exceeded": "clocks differ by more than the skew bound",
}


def why_unusable(
    readings: dict[int, Reading], faults: Iterable[str], violations: Iterable[Violation]
) -> str | None:
    found = set(faults)
    if len({(reading.skew_ns, reading.epoch_ns) for reading in readings.values()}) > 1:
        found.add("mixed-parameters")
    runs = {(reading.process, reading.incarnation) for reading in readings.values()}
    if len(runs) > len({process for process, _ in runs}):
        found.add("index-clash")
    bound = min((reading.skew_ns for reading in readings.values()), default=None)
    if bound is not None and any(v.category == "skew" and v.by_ns > bound for v in violations):
        found.add("skew-exceeded")
    return " and ".join(_FAULTS.get(fault, fault) for fault in sorted(found)) or None


def add_readings(order: PartialOrder, readings: dict[int, Reading]) -> None:
    stamps = {event: reading.stamp for event, reading in readings.items()}
    own = {event: r.stamp.entries[r.process] for event, r in readings.items()}
    streams: dict[int, list[int]] = defaultdict(list)
    for event in sorted(readings, key=own.__getitem__):
        streams[readings[event].process].append(event)
    _add_known(order, streams, stamps, own)
    # Whatever lies a whole skew bound back precedes, known or not.
    order.require_by_value(
        Times.in_one_frame((stamp.mx + stamp.eps for stamp in stamps.values()), stamps),
        Times.in_one_frame((stamp.mx for stamp in stamps.values()), stamps),
        "replay-clock",
    )
    _add_laggards(order, streams, stamps, own)


def _add_known(
    order: PartialOrder,
    streams: dict[int, list[int]],
    stamps: dict[int, ReplayStamp],
    own: dict[int, tuple[int, int]],
) -> None:
    """From the latest event of each process that a reading names, where that is news."""
    entries = {process: [own[event] for event in stream] for process, stream in streams.items()}
    for process, stream in streams.items():
        for previous, event in pairwise(stream):
            order.require(previous, event, "replay-clock")
        known: set[tuple[int, tuple[int, int]]] = set()
        for event in stream:
            before, known = known, set(stamps[event].entries.items())
            for other, entry in known - before:
                if other != process and (count := bisect_right(entries.get(other, ()), entry)):
                    order.require(streams[other][count - 1], event, "replay-clock")


def _add_laggards(
    order: PartialOrder,
    streams: dict[int, list[int]],
    stamps: dict[int, ReplayStamp],
    own: dict[int, tuple[int, int]],
) -> None:
    """An event on a slow clock drops out of later readings before it is a whole bound back.

    A reading that follows it still names its leader, the process with its highest entry.
    """
    by_leader = _laggards_by_leader(streams, stamps, own)
    highests = {leader: [found.highest for found in led] for leader, led in by_leader.items()}
    for owner, stream in streams.items():
        follows: dict[int, int] = defaultdict(int)  # by process: how many of its events
        for event in _with_news(owner, stream, stamps):
            stamp = stamps[event]
            floor = stamp.mx - stamp.eps
            for leader in stamp.entries.keys() & by_leader.keys():
                first = bisect_left(highests[leader], (floor, 0))
                last = bisect_right(highests[leader], stamp.entries[leader])
                for _, epoch, process, place, other in by_leader[leader][first:last][::-1]:
                    if epoch < floor and follows[process] < place and stamps[other].precedes(stamp):
                        follows[process] = place
                        order.require(other, event, "replay-clock")


def _with_news(process: int, stream: list[int], stamps: dict[int, ReplayStamp]) -> Iterator[int]:
    """Leaves out the events that know no more of other processes than the one before."""
    before = None
    for event in stream:
        known = stamps[event].mx, {**stamps[event].entries, process: None}
        if known != before:
            yield event
        before = known


class _Laggard(NamedTuple):
    highest: tuple[int, int]
    epoch: int
    process: int
    place: int  # among its process's events, from 1
    event: int


def _laggards_by_leader(
    streams: dict[int, list[int]], stamps: dict[int, ReplayStamp], own: dict[int, tuple[int, int]]
) -> dict[int, list[_Laggard]]:
    found = defaultdict(list)
    for process, stream in streams.items():
        for place, event in enumerate(stream, 1):
            if (epoch := own[event][0]) < stamps[event].mx:
                leader, highest = max(stamps[event].entries.items(), key=itemgetter(1))
                found[leader].append(_Laggard(highest, epoch, process, place, event))
    return {leader: sorted(led) for leader, led in found.items()}
