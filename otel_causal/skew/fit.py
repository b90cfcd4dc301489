"""One steady offset for each clock, fitted to all two-way pairs at once."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection
from heapq import heappop, heappush
from statistics import median_low
from typing import NamedTuple

from otel_causal.skew.arcs import Arcs, estimate

_SWEEPS = 4


class _Tie(NamedTuple):
    """What one peer says: this clock's offset is the peer's plus `value`."""

    peer: str
    value: int
    low: int
    high: int
    weight: float


class Fit(NamedTuple):
    offsets: dict[str, int]
    # Clocks joined by two-way traffic. Offsets compare only within a group.
    groups: list[list[str]]


def fit(arcs: Arcs, threshold: int, reference: str | None) -> Fit:
    ties = _ties(arcs)
    found = Fit({}, [])
    for clock in sorted(ties):
        if clock not in found.offsets:
            offsets = _along_strongest_ties(clock, ties)
            for _ in range(_SWEEPS):
                for member in offsets:
                    offsets[member] = _least_deviation(ties[member], offsets)
            zero = offsets[reference] if reference in offsets else _majority(offsets, threshold)
            found.offsets.update({member: offset - zero for member, offset in offsets.items()})
            found.groups.append(sorted(offsets))
    return found


def _ties(arcs: Arcs) -> dict[str, list[_Tie]]:
    ties = defaultdict(list)
    for (first, second), there in arcs.items():
        back = arcs.get((second, first))
        if first < second and back and there.low + back.low >= 0:
            value, low, high, trusted = estimate(there, back)
            # Capped, so that one busy pair cannot outvote all the others.
            weight = min(there.edges + back.edges + len(there.exits) + len(back.exits), 100) * (
                1 if trusted else 0.01
            )
            ties[second].append(_Tie(first, value, low, high, weight))
            ties[first].append(_Tie(second, -value, -high, -low, weight))
    return ties


def _along_strongest_ties(start: str, ties: dict[str, list[_Tie]]) -> dict[str, int]:
    """A maximum spanning tree. Moving one clock at a time could never carry a whole rack across."""
    offsets: dict[str, int] = {}
    frontier = [(0.0, start, 0)]
    while frontier:
        _, clock, offset = heappop(frontier)
        if clock not in offsets:
            offsets[clock] = offset
            for tie in ties[clock]:
                if tie.peer not in offsets:
                    heappush(frontier, (-tie.weight, tie.peer, offset - tie.value))
    return offsets


def _least_deviation(ties: list[_Tie], offsets: dict[str, int]) -> int:
    """The weighted median of what the peers say, within their bounds if those agree."""
    votes = sorted([(offsets[tie.peer] + tie.value, tie.weight) for tie in ties])
    remaining = sum([tie.weight for tie in ties]) / 2
    chosen = votes[-1][0]
    for value, weight in votes:
        remaining -= weight
        if remaining <= 0:
            chosen = value
            break
    low = max([offsets[tie.peer] + tie.low for tie in ties])
    high = min([offsets[tie.peer] + tie.high for tie in ties])
    return min(max(chosen, low), high) if low <= high else chosen


def _majority(offsets: dict[str, int], threshold: int) -> int:
    """The middle of the clocks that agree, if they are most; else the middle of all."""
    values = sorted(offsets.values())
    ranges = ((start, bisect_right(values, v + threshold)) for start, v in enumerate(values))
    start, end = max(ranges, key=lambda found: found[1] - found[0])
    return median_low(values[start:end] if 2 * (end - start) > len(values) else values)


def settled(offsets: dict[str, int], peers: Collection[str], threshold: int) -> dict[str, int]:
    """The peers' offsets, with those too small to matter taken for noise."""
    found = {peer: offsets.get(peer, 0) for peer in peers}
    return {peer: offset if abs(offset) > threshold else 0 for peer, offset in found.items()}
