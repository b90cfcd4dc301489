"""Every clock's offset at every moment, once the verdicts are in.

A clock that is not accused is taken as steady. Each accused one gets a track, fitted to its bounds
with clocks that are known by then: the steady ones if they hold it closely, or else tracked ones.
"""

from __future__ import annotations

import numpy as np

from otel_causal.skew.episodes import Episodes
from otel_causal.skew.offsets import Offsets
from otel_causal.skew.track import CEILING, FLOOR, Fences, Track, fit_track
from otel_causal.spans.kernels import Column, grouped


class Estimates:
    """An *end* is a bound's first clock, or after all those its second."""

    def __init__(self, episodes: Episodes, steady: Offsets, is_accused: Column) -> None:
        self.steady, self._threshold, hops = steady, episodes.threshold, episodes.hops
        self.tracks: dict[int, Track] = {}
        self.fences: dict[int, Fences] = {}  # to which each track was fitted
        self._bounds = bounds = hops.bounds._replace(gap=episodes.gaps)
        clock = np.append(bounds.first, bounds.second)
        self._readings = np.append(bounds.first_time, bounds.second_time)
        self._order = grouped(clock)
        self._starts = np.append(0, np.bincount(clock, minlength=hops.clocks).cumsum())
        # At each end: its clock's offset, or NaN if that is not known, and how far off that may be.
        self._offset = np.where(is_accused, np.nan, steady.certain)[clock]
        self._doubt, self._is_tracked = np.zeros(len(clock)), np.zeros(len(clock), bool)

    def fit(self, clocks: list[int]) -> list[int]:
        """Outwards from the known clocks. Returns those that could not be given a track."""
        waiting = sorted(clocks, key=lambda clock: self.steady.room[clock])
        while len(left := [clock for clock in waiting if not self._fit(clock)]) < len(waiting):
            waiting = left
        return waiting

    def _fit(self, clock: int) -> bool:
        fences = self.fences_of(clock, with_tracked=False)
        track = fit_track(fences, self._threshold)
        if not track or np.median(track.room) > self._threshold:
            more = self.fences_of(clock, with_tracked=True)
            closer = fit_track(more, self._threshold) if len(more.time) > len(fences.time) else None
            if closer and (not track or np.median(closer.room) < np.median(track.room)):
                track, fences = closer, more
        if track:
            self.follow(clock, track, fences)
        return track is not None

    def follow(self, clock: int, track: Track, fences: Fences) -> None:
        self.tracks[clock], self.fences[clock], ends = track, fences, self._ends(clock)
        # A steady clock is known beyond its fences, and others only within their pieces.
        margin = np.inf if len(track.start) == 1 else self._threshold + track.room.max()
        piece, self._offset[ends] = track.read(self._readings[ends], min(margin, 2.0**62))
        self._doubt[ends], self._is_tracked[ends] = track.width[piece], True

    def fences_of(self, clock: int, with_tracked: bool) -> Fences:
        """What the known clocks say of this one."""
        count, bounds = len(self._bounds.gap), self._bounds
        peer = (self._ends(clock) + count) % (2 * count)
        is_known = np.isfinite(self._offset[peer] + bounds.gap[peer % count])
        peer = peer[is_known & (with_tracked | ~self._is_tracked[peer])]
        times = self._readings[peer] - self._offset[peer]
        peer, times = peer[order := times.argsort(kind="stable")], times[order]
        row, sign = peer % count, np.where(peer < count, CEILING, FLOOR)
        limit, trip = (
            of[row] + sign * self._offset[peer] for of in (bounds.likely_gap, bounds.trip)
        )
        return Fences(times, sign, limit + self._doubt[peer], trip, bounds.kind[row])

    def has_just_moved(self, clock: int) -> bool:
        """Whether its latest fences are too few for a piece, and do not fit the last one."""
        track = self.tracks.get(clock)
        if not track or not track.is_fitted:
            return False
        fences = self.fences[clock]
        excess = fences.sign * track.at(fences.time) - fences.limit
        return bool((excess[fences.time > track.end[-1]] > self._threshold).any())

    def residual(self) -> Column:
        """The gaps once the tracks are taken off their clocks; infinite where one is unknown."""
        first, second = np.where(self._is_tracked, self._offset, 0).reshape(2, -1)
        return np.nan_to_num(self._bounds.gap + first - second, nan=np.inf, posinf=np.inf)

    def _ends(self, clock: int) -> Column:
        return self._order[self._starts[clock] : self._starts[clock + 1]]
