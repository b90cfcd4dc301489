"""What the gaps prove: shortest paths over them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from heapq import heapify, heappop, heappush
from typing import NamedTuple

from otel_causal.skew.arcs import Arcs
from otel_causal.skew.evidence import Pair

_Lengths = dict[str, dict[str, int]]


class Limits(NamedTuple):
    """By clock; a clock is absent where nothing bounds it on that side."""

    lowest: dict[str, int]
    highest: dict[str, int]


class Bounds:
    def __init__(self, arcs: Arcs, offsets: dict[str, int]) -> None:
        self._forward: _Lengths = defaultdict(dict)
        self._backward: _Lengths = defaultdict(dict)
        for (first, second), arc in arcs.items():
            self._forward[first][second] = self._backward[second][first] = arc.low
        # Arcs that had to go, because no offsets satisfy them together with the rest.
        self.impossible: list[Pair] = []
        self._feasible = self._relax(arcs, offsets)

    def against(self, sources: Iterable[str], within: Collection[str] | None = None) -> Limits:
        """The tightest bound on each clock's offset against any one of the sources."""
        sources = list(sources)
        below = self._distances(sources, self._backward, -1, within)
        above = self._distances(sources, self._forward, 1, within)
        return Limits({clock: -length for clock, length in below.items()}, above)

    def _distances(
        self, sources: list[str], lengths: _Lengths, sign: int, within: Collection[str] | None
    ) -> dict[str, int]:
        """Dijkstra. Measured from offsets that satisfy every gap, no length is negative."""
        feasible, found = self._feasible, {}
        frontier = [(-sign * feasible.get(clock, 0), 0, clock) for clock in sources]
        heapify(frontier)
        while frontier:
            _, length, clock = heappop(frontier)
            if clock not in found:
                found[clock] = length
                for peer, step in lengths[clock].items():
                    if peer not in found and (within is None or peer in within):
                        total = length + step
                        heappush(frontier, (total - sign * feasible[peer], total, peer))
        return found

    def _relax(self, arcs: Arcs, offsets: dict[str, int]) -> dict[str, int]:
        """Bellman-Ford from the fitted offsets, breaking each negative cycle at its worst arc."""
        feasible = {clock: offsets.get(clock, 0) for pair in arcs for clock in pair}
        lowered_by: dict[str, str] = {}
        changed = dict.fromkeys(feasible)
        while changed:
            current, changed = changed, {}
            for clock in current:
                for peer, gap in self._forward[clock].items():
                    if feasible[clock] + gap < feasible[peer]:
                        feasible[peer], lowered_by[peer] = feasible[clock] + gap, clock
                        changed[peer] = None
            for cycle in _cycles(lowered_by, changed):
                first, second = min(
                    cycle,
                    key=lambda p: arcs[p].low + offsets.get(p[0], 0) - offsets.get(p[1], 0),
                )
                del self._forward[first][second], self._backward[second][first], lowered_by[second]
                self.impossible.append((first, second))
        return feasible


def _cycles(lowered_by: dict[str, str], starts: Iterable[str]) -> list[list[Pair]]:
    found, reached_from = [], {}
    for start in starts:
        clock, path = start, []
        while clock in lowered_by and clock not in reached_from:
            reached_from[clock] = start
            path.append(clock)
            clock = lowered_by[clock]
        if path and reached_from.get(clock) == start:
            found.append([(lowered_by[member], member) for member in path[path.index(clock) :]])
    return found
