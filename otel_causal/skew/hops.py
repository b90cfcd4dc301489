"""The bounds in order of hop and time. A *hop* is all the bounds from one clock to another.

A bound holds at its own moment, but a path joins bounds from different moments, and a clock on
the way may have moved in between. So a path uses only what each hop *kept* for a whole period.
That is no tighter than each third of the hop's bounds showed, and it leaves room for all that
the way back showed. If the two clocks moved apart within the period, it is loose by that much.
A hop with no way back to show that is cut finer, into parts of a few bounds each.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from otel_causal.basics import MS, SECOND
from otel_causal.skew.bounds import Bounds, some
from otel_causal.spans.kernels import Column, factorize, grouped, least_in, places_in, run_starts

PARTS, _MOST_PARTS, _BOUNDS_A_PART = 3, 32, 6
_PAUSE = 30 * SECOND  # a hop that is silent for less has not ceased
_LONGEST_LULL = 10  # nor has one that is silent for so many of its usual spacings


class Kept(NamedTuple):
    """For each of some hops, in a period of its own."""

    gap: Column  # the bound that held all through; NaN if the hop has none from then
    back: Column  # the tightest on the way back; infinite if there is none


class Hops:
    """Hops are numbered in order of their `first` clock, and then their `second`."""

    def __init__(self, bounds: Bounds, clocks: int) -> None:
        self.clocks = clocks
        keys = bounds.first * clocks + bounds.second
        firsts, hop = factorize(keys)
        ways, numbers = np.unique(keys[firsts], return_inverse=True)
        hop = numbers[hop]
        self.least = least_in(hop, bounds.gap)
        self.first, self.second = np.divmod(ways, max(clocks, 1))
        self.back = places_in(ways, self.second * clocks + self.first)  # -1 if there is none
        is_first_truer = self._is_first_truer()
        time = np.where(is_first_truer[hop], bounds.first_time, bounds.second_time)
        by_time = time.argsort()
        places = grouped(hop[by_time])
        order = by_time[places]
        self.bounds, self.hop, self.time = some(bounds, order), hop[order], time[order]
        self.starts = np.append(run_starts(self.hop), len(order))  # each hop's rows, and the end
        self._times, self._keys = time[by_time], self.hop * (len(order) + 1) + places

    def _is_first_truer(self) -> Column:
        """Each hop is dated by whichever of its clocks is less at odds with its peers."""
        ends, odds = np.append(self.first, self.second), np.log1p(-self.least.clip(max=0) / MS)
        odds = np.maximum(odds, np.append(odds, 0)[self.back])
        total = np.bincount(ends, np.tile(odds, 2), self.clocks)
        mean = total / np.bincount(ends, minlength=self.clocks).clip(1)
        rank = np.lexsort((total, mean.round(1))).argsort()
        return rank[self.first] < rank[self.second]

    def during(self, hops: Column, start: Column, end: Column) -> tuple[Column, Column]:
        """The first row of each hop in its period, and the row after its last. -1 has none.
        `hops` may have several rows, which then share the periods."""
        base = hops * (len(self.time) + 1)
        return (
            self._keys.searchsorted(base + self._times.searchsorted(start)),
            self._keys.searchsorted(base + self._times.searchsorted(end, "right")),
        )

    def was_alive(self, hops: Column, start: Column, end: Column) -> Column:
        """Whether each hop might have had bounds in its period, had there been more traffic."""
        born, gone = self.time[self.starts[hops]], self.time[self.starts[hops + 1] - 1]
        is_seen = (start <= self._times[-1]) & (self._times[0] <= end)
        return is_seen & (born - _PAUSE <= start) & (end <= gone + _PAUSE)

    def was_in_use(self, hops: Column, moment: Column) -> Column:
        """Whether each hop had its usual traffic at its moment, as far as its bounds can show."""
        first, last = self.starts[hops], self.starts[hops + 1] - 1
        after = self.during(hops, moment, moment)[0].clip(first, last)
        lull = self.time[after] - self.time[(after - 1).clip(first)]
        spacing = (self.time[last] - self.time[first]) / (last - first).clip(1)
        is_within = (self.time[first] - spacing <= moment) & (moment <= self.time[last] + spacing)
        return is_within & (lull <= np.maximum(_PAUSE, _LONGEST_LULL * spacing))

    def kept(self, gaps: Column, hops: Column, start: Column, end: Column) -> Kept:
        """The tightest bound that each hop can be said to have held from `start` to `end`."""
        firsts, lasts = self.during(np.array([hops, self.back[hops]]), start, end)
        (first, last), back = (firsts[0], lasts[0]), (firsts[1], lasts[1])
        finer = ((last - first) // _BOUNDS_A_PART).clip(PARTS, _MOST_PARTS)
        parts = np.minimum(np.where(back[1] > back[0], PARTS, finer), (last - first).clip(0))
        query = np.arange(len(hops)).repeat(parts)
        part = np.arange(len(query)) - (parts.cumsum() - parts)[query]
        cuts = (first[query] + (last - first)[query] * n // parts[query] for n in (part, part + 1))
        loosest = -least_in(query, -least_between(gaps, *cuts), len(hops))
        room = least_between(gaps, *back)
        return Kept(np.where(parts > 0, np.maximum(loosest, -room), np.nan), room)


def least_between(values: Column, first: Column, last: Column) -> Column:
    """The least of values[first:last] for each pair; infinite where that is empty."""
    least, filled = np.full(len(first), np.inf), (last > first).nonzero()[0]
    # reduceat also reduces from each range's end to the next one's start, so put them in order.
    filled = filled[first[filled].argsort()]
    if len(filled):
        edges = np.column_stack([first[filled], last[filled] - 1]).ravel()
        least[filled] = np.minimum(
            np.minimum.reduceat(values, edges), values[edges[1::2]].repeat(2)
        )[::2]
    return least
