"""Every clock's offset at every moment: the majority's by windows, and a track for each other."""

from __future__ import annotations

import numpy as np

from otel_causal.basics import US
from otel_causal.skew.arcs import LOOSE, REPLY, Arcs
from otel_causal.skew.track import LEAST_MARKS, Marks, Track, corroborated, fit_track
from otel_causal.skew.windows import Windows
from otel_causal.spans.kernels import Column, grouped


class Fleet:
    """Clocks are numbers here. An *end* is an arc's first clock, or after all those its second."""

    def __init__(self, arcs: Arcs, votes: Column, threshold: int) -> None:
        self.arcs, self.votes, self.threshold = arcs, votes, threshold
        self.tolerance = max(threshold / 2, 50 * US)
        self.windows = windows = Windows(arcs, votes, 2 * self.tolerance)
        self.tracks: dict[int, tuple[Track, Marks]] = {}
        self.unexplained = np.zeros(len(votes), bool)

        self.clock = np.append(arcs.first, arcs.second)
        is_edge = np.tile(~np.isin(arcs.kind, (REPLY, LOOSE)), 2)
        self.edges = np.bincount(self.clock, is_edge, len(votes))
        self._peer = np.append(arcs.second, arcs.first)
        self._readings = np.append(arcs.first_time, arcs.second_time)
        self._ends = np.split(grouped(self.clock), np.bincount(self.clock).cumsum())
        # At each end, its clock's offset and the bounds on that; NaN while they are not known.
        self.offset, self.low, self.high = np.full((3, len(self.clock)), np.nan)
        self.is_steady = (windows.group >= 0) & ~windows.restless(2 * self.tolerance)
        self.hold_still(self.is_steady)
        self._follow_the_rest()

    def hold_still(self, clocks: Column) -> None:
        """Take these as right. Their offsets, if too small to matter, are taken for noise."""
        ends = clocks[self.clock].nonzero()[0]
        offsets = self.windows.offsets[self.windows.of(self._readings[ends]), self.clock[ends]]
        offsets[np.abs(offsets) < self.tolerance / 2] = 0
        self.offset[ends] = offsets
        self.low[ends], self.high[ends] = offsets.clip(max=0), offsets.clip(min=0)

    def forget(self, clocks: Column) -> None:
        """Measure nothing more against these."""
        self.low[clocks[self.clock]] = self.high[clocks[self.clock]] = np.nan

    def follow(self, clock: int, track: Track, marks: Marks) -> None:
        self.tracks[clock], ends = (track, marks), self._ends[clock]
        piece, offsets = track.read(self._readings[ends], self.tolerance + track.room.max())
        self.offset[ends] = offsets
        self.low[ends], self.high[ends] = offsets - track.below[piece], offsets + track.above[piece]

    def marks(self, clock: int, within_group: bool = False) -> Marks:
        """What the clocks that are known say of this one."""
        count, group = len(self.arcs.gap), self.windows.group
        peer = (self._ends[clock] + count) % (2 * count)
        is_known = ~np.isnan(self.low[peer])
        if within_group:
            is_known &= group[self.clock[peer]] == group[clock]
        times = (self._readings[peer] - self.offset[peer])[is_known]
        peer = peer[is_known][order := times.argsort(kind="stable")]
        arc, sign = peer % count, np.where(peer < count, 1, -1)
        at_most, likely = (
            np.where(sign > 0, self.high[peer], -self.low[peer]),
            sign * self.offset[peer],
        )
        gap, bound, near, exits, kind = (column[arc] for column in self.arcs[:5])
        limits = gap + at_most, bound + at_most, near + likely, exits + likely
        return corroborated(Marks(*limits, kind, sign, times[order]))

    def _follow_the_rest(self) -> None:
        """Outwards from the majority, so that a clock is measured only against known ones."""
        windows = self.windows
        is_waiting = (windows.group >= 0) & ~self.is_steady
        is_tied = np.tile(windows.is_tied, 2)
        support = np.bincount(self._peer, is_tied & self.is_steady[self.clock], len(is_waiting))
        restlessness = np.abs(windows.offsets).mean(axis=0) / self.votes - self.votes
        while is_waiting.any():
            clock = int((support * is_waiting).argmax())
            if not is_waiting[clock] or not support[clock]:  # start afresh, from the stillest
                clock = int(np.where(is_waiting, restlessness, np.inf).argmin())
                windows.offsets[:, clock], self.is_steady[clock] = 0, True
                self.hold_still(np.arange(len(is_waiting)) == clock)
            elif track := fit_track(marks := self.marks(clock, within_group=True), self.tolerance):
                self.follow(clock, track, marks)
            else:
                self.unexplained[clock] = np.bincount(marks.sign > 0, None, 2).min() > LEAST_MARKS
            is_waiting[clock] = False
            if self.is_steady[clock] or clock in self.tracks:
                ends = self._ends[clock]
                np.add.at(support, self._peer[ends[is_tied[ends]]], 1)

    def by_window(self) -> Column:
        """Each clock's offset in the middle of each window; NaN if it has none."""
        edges = self.windows.edges
        offsets = np.where(self.is_steady, self.windows.offsets, np.nan)
        for clock, (track, _) in self.tracks.items():
            offsets[:, clock] = track.at((edges[1:] + edges[:-1]) / 2)
        return offsets
