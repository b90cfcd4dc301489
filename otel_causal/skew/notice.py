"""Which clocks would have noticed an offset. The others say nothing by agreeing."""

from __future__ import annotations

import math

import numpy as np

from otel_causal.skew.fleet import Fleet
from otel_causal.spans.kernels import Column, marked

_MOST_HOPS = 64
_QUICK_SHARE = 0.03  # of a hop's trips; fewer may be servers that end after their replies


class Notice:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet, arcs, ways = fleet, fleet.arcs, fleet.windows.ways
        first, second = fleet.offset.reshape(2, -1)
        self._slack = np.where(fleet.windows.weights, arcs.near - second + first, np.inf)
        self._ends = np.zeros((2, ways.max() + 1), int)
        self._ends[:, ways] = arcs.first, arcs.second
        self._always: dict[int, Column] = {}

    def voters(self, accused: int, offset: float) -> Column:
        """Its witnesses, and those that would have noticed, then, if these were off instead."""
        track, marks = self._fleet.tracks[accused]
        witnesses = np.append(marks.peer[marks.near < -self._fleet.tolerance], accused)
        shown, times = np.clip(-marks.near.min(), 1, abs(offset)), self._fleet.windows.times
        is_constant = (track.at(marks.time) / offset > 0.5).all()
        then = None if is_constant else track.covers(times) & (track.at(times) / offset > 0.5)
        return self.moved_with(witnesses, -math.copysign(shown, offset), then)

    def moved_with(self, clocks: Column, by: float, among: Column | None = None) -> Column:
        """For each clock, whether its arcs would drag it along if these clocks moved so far."""
        size = math.floor(4 * math.log2(abs(by)))  # in steps, so that many clocks share the work
        if among is None and size not in self._always:
            self._always[size] = self._taut(size, slice(None))
        taut = self._always[size] if among is None else self._taut(size, among)
        follower, leader = taut if by > 0 else taut[::-1]
        is_moved = marked(len(self._fleet.votes), clocks)
        for _ in range(_MOST_HOPS):
            if not len(more := follower[is_moved[leader] & ~is_moved[follower]]):
                break
            is_moved[more] = True
        return is_moved

    def _taut(self, size: int, among: Column | slice) -> Column:
        """The ends of the hops whose quick trips leave no room for an offset of this size."""
        is_quick = self._slack[among] < 0.8 * 2 ** (size / 4)
        excess = np.bincount(self._fleet.windows.ways[among], is_quick - _QUICK_SHARE)
        return self._ends[:, (excess > 0).nonzero()[0]]
