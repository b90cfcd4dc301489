"""Every clock's offset at every moment: the majority's by windows, and a track for each other."""

from __future__ import annotations

import numpy as np

from otel_causal.basics import US
from otel_causal.skew.arcs import Arcs
from otel_causal.skew.track import (
    LEAST_MARKS,
    Marks,
    Track,
    corroborated,
    fit_track,
    without_replies,
)
from otel_causal.skew.windows import Windows
from otel_causal.spans.kernels import Column, rows_by_group


class Fleet:
    """Clocks are numbers here. An *end* is an arc's first clock, or after all those its second."""

    def __init__(self, arcs: Arcs, votes: Column, threshold: int) -> None:
        self.arcs, self.votes = arcs, votes
        self.threshold = max(threshold, 100 * US)  # below which an offset is the trips' own noise
        self.tolerance = self.threshold / 2
        self.windows = windows = Windows(arcs, votes, self.threshold)
        self.tracks: dict[int, tuple[Track, Marks]] = {}
        self.unexplained = np.zeros(len(votes), bool)
        self.is_steady = (windows.group >= 0) & ~windows.restless(self.threshold)
        self.clock = np.append(arcs.first, arcs.second)  # at each end
        self._readings = np.append(arcs.first_time, arcs.second_time)
        self._ends = rows_by_group(self.clock, len(votes))
        # At each end, its clock's offset and the bounds on that; NaN while they are not known.
        self.offset, self.low, self.high = np.full((3, len(self.clock)), np.nan)
        self._room, self._source = np.zeros(len(self.clock)), np.arange(len(self.clock))
        small = (3 * windows.blurs).clip(max=self.tolerance / 2)
        self._is_noise = (abs(windows.offsets) < small) | (windows.blurs > self.threshold)
        self._hold_still(self.is_steady[self.clock].nonzero()[0])
        self._follow_the_rest()

    def hold_loners_still(self) -> None:
        """Those with only one-way hops, which no window places."""
        self._hold_still((self.windows.group[self.clock] < 0).nonzero()[0])

    def _hold_still(self, ends: Column) -> None:
        """Take these as right. Their offsets, if small or blurred, are taken for noise."""
        cells = self.windows.of(self._readings[ends]) * len(self.votes) + self.clock[ends]
        offsets = np.where(self._is_noise.take(cells), 0, self.windows.offsets.take(cells))
        self.offset[ends] = offsets
        self.low[ends], self.high[ends] = offsets.clip(max=0), offsets.clip(min=0)

    def follow(self, clock: int, track: Track, marks: Marks) -> None:
        self.tracks[clock], ends = (track, marks), self._ends[clock]
        piece, offsets = track.read(self._readings[ends], self.tolerance + track.room.max())
        times = self._readings[ends] - offsets
        # Whatever is measured against it between a few of its own marks is one witness.
        self._source[ends] = marks.source.take(marks.time.searchsorted(times) // 4 * 4, mode="clip")
        self.offset[ends], self._room[ends] = offsets, track.room[piece]
        self.low[ends] = offsets - track.below[piece]
        self.high[ends] = offsets + track.above[piece]

    def distrust(self, clock: int) -> None:
        """Measure nothing more against it."""
        self.low[self._ends[clock]] = self.high[self._ends[clock]] = np.nan

    def marks(self, clock: int, within_group: bool = False) -> Marks:
        """What the clocks that are known say of this one."""
        peer, group = self._across(self._ends[clock]), self.windows.group
        is_foreign = within_group & (group[self.clock[peer]] != group[clock])
        peer = peer[~np.isnan(self.low[peer]) & ~is_foreign]
        times = self._readings[peer] - self.offset[peer]
        peer, count = peer[order := times.argsort(kind="stable")], len(self.arcs.gap)
        sign = np.where(peer < count, 1, -1)
        most, likely = (
            np.where(sign > 0, self.high[peer], -self.low[peer]),
            sign * self.offset[peer],
        )
        gap, bound, near, ends, kind = (column[peer % count] for column in self.arcs[:5])
        limits = gap + most, bound + most, near + likely + self._room[peer], ends + likely
        return corroborated(
            Marks(*limits, kind, sign, times[order], self.clock[peer], self._source[peer])
        )

    def _across(self, ends: Column) -> Column:
        return (ends + len(self.arcs.gap)) % len(self.clock)

    def _follow_the_rest(self) -> None:
        """Outwards from the majority, along the closest ties, so that each clock is measured
        only against known ones. Where none is known, the stillest is taken as right."""
        windows, weights = self.windows, np.tile(self.windows.weights, 2)
        is_waiting = (windows.group >= 0) & ~self.is_steady
        peers = np.append(self.arcs.second, self.arcs.first)
        support = np.bincount(peers, weights * self.is_steady[self.clock], len(is_waiting))
        restlessness = np.abs(windows.offsets).mean(axis=0) / self.votes - self.votes
        while is_waiting.any():
            if (support * is_waiting).any():
                is_known = self._measure(clock := int((support * is_waiting).argmax()))
            else:
                clock = int(np.where(is_waiting, restlessness, np.inf).argmin())
                windows.offsets[:, clock] = 0
                self.is_steady[clock] = is_known = True
                self._hold_still(self._ends[clock])
            is_waiting[clock] = False
            np.add.at(support, peers[self._ends[clock]], weights[self._ends[clock]] * is_known)

    def _measure(self, clock: int) -> bool:
        marks = self.marks(clock, within_group=True)
        track = fit_track(marks, self.tolerance)
        if track := track or fit_track(marks := without_replies(marks), self.tolerance):
            self.follow(clock, track, marks)
        else:
            self.unexplained[clock] = np.bincount(marks.sign > 0, None, 2).min() > LEAST_MARKS
        return bool(track)
