"""The bounds that are shown with each clock: shortest paths to and from a right one.

That *reference* is the centre of the clock's group. A clock with no traffic both ways borrows the
centre of the largest group that it meets.

The tracks are taken off their clocks first. A path uses what each hop kept all through a capture,
or in `serve` lately. Clocks wander between one edge and the next, so the threshold is added.
"""

from __future__ import annotations

import math

import numpy as np

from otel_causal.basics import SECOND
from otel_causal.skew.episodes import Episodes
from otel_causal.skew.estimates import Estimates
from otel_causal.skew.hops import PARTS
from otel_causal.skew.survey import Clock
from otel_causal.spans.kernels import Column, components, least_in, least_of_each, marked

RECENT_SECONDS = 20
_FEWEST_RECENT = 4 * PARTS
_WIDEST_OK = SECOND


class Ranges:
    """Each column has a value for each clock."""

    def __init__(
        self, episodes: Episodes, estimates: Estimates, is_right: Column, is_live: bool
    ) -> None:
        self._hops, self._threshold = episodes.hops, episodes.threshold
        self._estimates, self._is_live = estimates, is_live
        self._has_ties = np.isfinite(estimates.steady.offset)
        self._reference = self._references(is_right)
        lengths, unexplained = self._lengths()
        is_own = self._reference == np.arange(self._hops.clocks)
        self._below, self._above = self._distances(lengths) + self._threshold * ~is_own

        # A reference is as sure as the best of the clocks that are measured against it.
        doubts = np.maximum(self._below, self._above)
        best = least_in(self._reference[~is_own], doubts[~is_own], len(doubts))
        doubts = np.where(is_own, best, doubts)
        self.is_unbounded = doubts >= _WIDEST_OK
        # A hop of it runs backwards even beside the tracks, and its own bounds do not clear it.
        self.is_unexplained = (unexplained > 0) & (unexplained <= doubts)

    def give(self, clocks: list[Clock]) -> None:
        tracks = self._estimates.tracks
        offsets = [(clock.offset or 0) if n in tracks else 0 for n, clock in enumerate(clocks)]
        columns = self._reference.tolist(), self._below.tolist(), self._above.tolist()
        for number, (reference, below, above) in enumerate(zip(*columns, strict=True)):
            clock, middle = clocks[number], offsets[number] - offsets[reference]
            clock.reference, low, high = clocks[reference].id, middle - below, middle + above
            if self._is_live and self._estimates.has_just_moved(number):
                low, high = -math.inf, math.inf
            elif low <= 0 <= high and (clock.is_blamed or math.isinf(high - low)):
                low, high = self._by_its_witness(clock) or _unless_blamed(clock, low, high)
            clock.low, clock.high = (
                round(one) if math.isfinite(one) else None for one in (low, high)
            )

    def _by_its_witness(self, clock: Clock) -> tuple[float, float] | None:
        """Bounds through a loose path would seem to clear it, so change its reference."""
        for witness in clock.witnesses:
            least = min(max(witness.by - self._threshold, 0), abs(clock.offset or math.inf))
            if clock.id == witness.ahead:
                clock.reference = witness.behind
                return least, math.inf
            if clock.id == witness.behind:
                clock.reference = witness.ahead
                return -math.inf, -least
        return None

    def _references(self, is_right: Column) -> Column:
        hops, centre = self._hops, self._estimates.steady.centre
        ends = np.column_stack([hops.first, hops.second])
        part, peers = components(ends, hops.clocks), np.bincount(ends.ravel(), None, hops.clocks)
        merits = peers, np.bincount(centre)[centre], centre == np.arange(hops.clocks), is_right
        best = least_of_each(part, -np.lexsort(merits).argsort())  # the last merit counts most
        return np.where(self._has_ties, centre, best[part[best].searchsorted(part)])

    def _lengths(self) -> tuple[Column, Column]:
        """Each hop's, and for each clock the most by which a hop of it still runs backwards."""
        hops, unexplained = self._hops, np.zeros(self._hops.clocks)
        # A track, too, may be a threshold off.
        left = Episodes(hops, self._estimates.residual(), 2 * self._threshold)
        lengths = hops.kept(left.gaps, np.arange(len(hops.first)), *self._periods()).gap.clip(0)
        for episode in (one for one in left.all if one.lasts or not self._is_live):
            ends, size = [episode.ahead, episode.behind], -np.median(left.gaps[episode.rows])
            lengths[episode.hop], unexplained[ends] = np.inf, np.maximum(unexplained[ends], size)
        return lengths, unexplained

    def _periods(self) -> tuple[Column, Column]:
        hops = self._hops
        firsts, lasts = hops.starts[:-1], hops.starts[1:] - 1
        start, end = hops.time[firsts], hops.time[lasts]
        if self._is_live:
            enough = hops.time[np.maximum(lasts - _FEWEST_RECENT, firsts)]
            start = np.minimum(enough, end - RECENT_SECONDS * SECOND)
        return start, end

    def _distances(self, lengths: Column) -> Column:
        """A row for the way to each clock's reference, and one for the way from it."""
        hops, centre = self._hops, self._estimates.steady.centre
        distances = np.full((2, hops.clocks), np.inf)
        in_a_group, anywhere = centre[hops.first] == centre[hops.second], slice(None)
        for wanted, used in ((self._has_ties, in_a_group), (~self._has_ties, anywhere)):
            starts = np.where(marked(hops.clocks, self._reference[wanted]), 0, np.inf)
            ends = hops.first[used], hops.second[used]
            for row, way in zip(distances, (ends[::-1], ends), strict=True):
                row[wanted] = _shortest(starts, *way, lengths[used])[wanted]
        return distances


def _unless_blamed(clock: Clock, low: float, high: float) -> tuple[float, float]:
    """No bounds are better than those that would seem to contradict the verdict."""
    return (-math.inf, math.inf) if clock.is_blamed else (low, high)


def _shortest(values: Column, sources: Column, targets: Column, steps: Column) -> Column:
    """Bellman-Ford. No step is below zero, so it ends."""
    values, before = values.copy(), None
    while before is None or (values != before).any():
        before = values.copy()
        np.minimum.at(values, targets, values[sources] + steps)
    return values
