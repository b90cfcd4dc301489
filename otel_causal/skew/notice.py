"""Which clocks would have noticed an offset. The others say nothing by agreeing."""

from __future__ import annotations

import math

import numpy as np

from otel_causal.skew.fleet import Fleet
from otel_causal.spans.kernels import Column, marked

_MOST_HOPS = 64
_QUICK_SHARE = 0.03  # of a hop's trips; fewer may be servers that end after their replies


class Notice:
    def __init__(self, fleet: Fleet, limits: Column) -> None:
        """`limits` has one for each arc. Only the clocks that are placed by now take part."""
        self._fleet, arcs, ways = fleet, fleet.arcs, fleet.windows.ways
        first, second = fleet.offset.reshape(2, -1)
        self._slack = limits - second + first
        self._ends = np.zeros((2, ways.max() + 1), int)
        self._ends[:, ways] = arcs.first, arcs.second
        self._always: dict[int, Column] = {}

    def voters(self, accused: int, offset: float) -> Column:
        """Its witnesses, and those that would have noticed, then, if these were off instead."""
        marks = self._fleet.tracks[accused][1]
        witnesses = np.append(marks.peer[marks.near < -self._fleet.tolerance], accused)
        shown = math.copysign(np.clip(-marks.near.min(), 1, abs(offset)), offset)
        return self.moved_with(witnesses, -shown, self._while_off(accused, offset))

    def tells_apart(self, clock: int, offset: float, others: Column, ahead: float) -> bool:
        """Whether it and the others, which it leads by `ahead`, could not meet halfway."""
        then = self._while_off(clock, offset)
        own = self.moved_with(np.array([clock]), -ahead / 2, then)
        return bool((own & self.moved_with(others, ahead / 2, then)).any())

    def _while_off(self, clock: int, offset: float) -> Column | None:
        """The arcs of the time at which it was off by about so much; None if it always was."""
        (track, marks), times = self._fleet.tracks[clock], self._fleet.windows.times
        sign, half = np.sign(offset), abs(offset) / 2
        if (sign * track.at(marks.time) > half).all():
            return None
        return track.covers(times) & (sign * track.at(times) > half)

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
