"""Solve each window of time by itself, to find the clocks that stay with the majority."""

from __future__ import annotations

from collections import defaultdict
from math import prod
from typing import NamedTuple

import numpy as np

from otel_causal.basics import MS, SECOND
from otel_causal.skew.arcs import EXIT, LOOSE, Arcs, estimate
from otel_causal.skew.vote import agreed
from otel_causal.spans.kernels import (
    Column,
    components,
    factorize,
    least_in,
    marked,
    medians_in,
    rows_by_group,
)

_MOST_WINDOWS, _ARCS_A_WINDOW, _SHORTEST_WINDOW = 32, 24, 2 * SECOND  # arcs for a typical pair


class Ties(NamedTuple):
    """The pairs of clocks that have traffic both ways. All but `ends` have a row a window."""

    ends: Column  # the two clocks of each
    estimate: Column  # of the second's offset less the first's
    there: Column  # the quickest trip, which that cannot exceed
    back: Column
    is_fresh: Column  # or else the values are a nearby window's

    @property
    def room(self) -> Column:
        """Half the round trip; below zero if one of the two moved within the window."""
        half: Column = (self.there + self.back) / 2
        return half


class Windows:
    """Clocks that ties join form a group, and offsets compare only within a group."""

    def __init__(self, arcs: Arcs, votes: Column, threshold: float) -> None:
        count = len(votes)
        low, high = np.minimum(arcs.first, arcs.second), np.maximum(arcs.first, arcs.second)
        firsts, pair = factorize(low * count + high)
        pairs = np.column_stack([low[firsts], high[firsts]])
        self.ways = 2 * pair + (arcs.first > arcs.second)  # for each arc, its ordered pair
        self.times = _true_times(arcs, least_in(pair, arcs.bound), pairs, count)
        self.edges = _edges(self.times, len(pairs))
        self._shape = len(self.edges) - 1, 2 * len(pairs)
        self.cells = self.of(self.times) * self._shape[1] + self.ways
        tied, self.ties = self._ties(arcs, pairs, threshold)
        room = np.abs(self.ties.room)
        # For each arc, how closely its tie holds; zero if it is in none.
        self.weights = np.bincount(tied, 1 / (np.median(room, axis=0) + MS), len(pairs))[pair]
        # How closely each clock's best tie holds it, by window and as a rule.
        self.blurs = np.array([least_in(self.ties.ends.ravel(), r.repeat(2), count) for r in room])
        self.blur = np.sort(self.blurs, axis=0)[len(room) // 2]
        self.group, self.offsets = _fitted(self.ties, count)  # a clock with no tie is in group -1
        # Where a group is evenly divided, the side that is at odds with other groups loses.
        ends = np.array([arcs.first, arcs.second])[:, arcs.gap < -threshold]
        at_odds = marked(count, ends[:, np.diff(self.group[ends], axis=0)[0] != 0])
        self._centre(votes * (1 - at_odds / 10), threshold)

    def of(self, times: Column) -> Column:
        return self.edges[1:-1].searchsorted(times)

    def least(self, values: Column) -> Column:
        """Of the arcs' values, by window and ordered pair."""
        return least_in(self.cells, values, prod(self._shape)).reshape(self._shape)

    def _ties(self, arcs: Arcs, pairs: Column, threshold: float) -> tuple[Column, Ties]:
        near = self.least(arcs.near)
        is_loose = near < self.least(np.where(arcs.kind == LOOSE, np.inf, arcs.near))
        is_known = np.isfinite(near)
        tied = np.nonzero(is_known.any(axis=0).reshape(-1, 2).all(axis=1))[0]
        is_loose, near = filled(is_loose, is_known), filled(near, is_known)
        there, back = 2 * tied, 2 * tied + 1
        leaning = is_loose[:, back].astype(int) - is_loose[:, there]
        guess = estimate(near[:, there], near[:, back], leaning, threshold / 2)
        if len(rows := (arcs.kind == EXIT).nonzero()[0]):
            # Halving the trips would take a slow rank for a clock that is ahead.
            exits = arcs.ends[rows] * (1 - self.ways[rows] % 2 * 2)
            exits = medians_in(self.cells[rows] // 2, exits, near.size // 2).reshape(len(near), -1)
            exits = filled(exits, np.isfinite(exits))[:, tied]
            guess = np.where(np.isnan(exits), guess, exits)
        is_fresh = is_known[:, there] & is_known[:, back]
        return tied, Ties(pairs[tied], guess, near[:, there], near[:, back], is_fresh)

    def _centre(self, votes: Column, threshold: float) -> None:
        """Put each group's majority at zero."""
        weights, (window, tie) = (
            np.tile(votes, (len(self.offsets), 1)),
            self.ties.is_fresh.nonzero(),
        )
        weights[window[:, None], self.ties.ends[tie]] *= 2
        for members in rows_by_group(self.group + 1)[1:]:
            offsets = self.offsets[:, members]
            # A clock that is held too loosely to tell the sides apart has hardly a say.
            say = np.where(self.blur[members] > np.ptp(offsets, axis=1)[:, None], 0.01, 1)
            zeros = agreed(offsets, weights[:, members] * say, threshold)[0]
            self.offsets[:, members] -= zeros[:, None]
        self._centre_islands(weights, threshold)

    def _centre_islands(self, weights: Column, threshold: float) -> None:
        """A loose tie hides the offset of the clock at its end, so that all behind it seem off.
        Put an island's own majority at zero, as far as its ties to others allow."""
        is_tight = np.median(self._slack(slice(None)).max(axis=0), axis=0) < 2 * threshold
        island = components(self.ties.ends[is_tight], len(self.group))
        first, second = island[self.ties.ends.T]
        for number in np.unique(island[abs(self.offsets).max(axis=0) > threshold]).tolist():
            outward = ((first == number) != (second == number)).nonzero()[0]
            if not len(outward):
                continue
            slack = self._slack(outward).clip(0) + threshold / 2
            up, down = np.where(first[outward] == number, slack, slack[::-1]).min(axis=2)[..., None]
            offsets = self.offsets[:, members := island == number]
            is_allowed = (-down <= offsets) & (offsets <= up)
            nearness = 0.1 / (1 + abs(offsets) / threshold)  # of equals, the one that moves least
            say = is_allowed * (weights[:, members] + nearness)
            zeros = agreed(offsets, say, threshold)[0] * is_allowed.any(axis=1)
            self.offsets[:, members] -= zeros[:, None]

    def _slack(self, ties: Column | slice) -> Column:
        """How far each tie's second clock could move ahead, and how far behind, by window."""
        apart = np.diff(self.offsets[:, self.ties.ends[ties]])[..., 0]
        return np.array([self.ties.there[:, ties] - apart, self.ties.back[:, ties] + apart])

    def restless(self, threshold: float) -> Column:
        """For each clock, whether it left the majority, or may have moved within some window."""
        ties, (first, second) = self.ties, self.ties.ends.T
        is_off = np.abs(self.offsets).max(axis=0) > threshold
        error = np.abs(self.offsets[:, second] - self.offsets[:, first] - ties.estimate)
        is_strained = (error - ties.room).max(axis=0) > threshold / 2
        share = _share(ties.ends, is_strained, len(is_off))
        likelier = np.where(share[first] > share[second], first, second)
        is_off[likelier[is_strained & ~is_off[first] & ~is_off[second]]] = True
        return is_off


def _share(pairs: Column, values: Column, count: int) -> Column:
    """For each clock, the mean over its pairs. Of equals, the one with more pairs is the higher."""
    totals = np.bincount(pairs.ravel(), values.repeat(2), count)
    return totals / np.bincount(pairs.ravel(), minlength=count).clip(1) + totals / 1000


def filled(values: Column, is_known: Column) -> Column:
    """Each gap in a column takes the last value above it, or else the first below."""
    source = np.maximum.accumulate(np.where(is_known, np.arange(len(values))[:, None], -1))
    return np.take_along_axis(values, np.where(source < 0, is_known.argmax(axis=0), source), 0)


def _true_times(arcs: Arcs, least: Column, pairs: Column, count: int) -> Column:
    """Each arc is dated by whichever of its clocks is less at odds with its peers."""
    order = _share(pairs, np.log1p(-least.clip(max=0) / MS), count).argsort(kind="stable").argsort()
    return np.where(order[arcs.first] < order[arcs.second], arcs.first_time, arcs.second_time)


def _edges(times: Column, pairs: int) -> Column:
    """Windows follow the traffic: each has an equal share of it."""
    count = min(_MOST_WINDOWS, len(times) // (_ARCS_A_WINDOW * pairs))
    count = max(1, min(count, int(np.ptp(times) // _SHORTEST_WINDOW)))
    return np.sort(times)[np.linspace(0, len(times) - 1, count + 1).astype(int)]


def _fitted(ties: Ties, count: int) -> tuple[Column, Column]:
    """Each clock's group, and its offsets. Without a loop, every estimate can hold at once."""
    peers = defaultdict(list)
    for tie, (first, second) in enumerate(ties.ends.tolist()):
        peers[first].append((second, tie, 1))
        peers[second].append((first, tie, -1))
    group, offsets, groups = [-1] * count, np.zeros((len(ties.estimate), count)), 0
    for start in (clock for clock in sorted(peers) if group[clock] < 0):
        group[start], reached, groups = groups, [start], groups + 1
        for clock in reached:
            for peer, tie, sign in peers[clock]:
                if group[peer] < 0:
                    group[peer] = group[clock]
                    offsets[:, peer] = offsets[:, clock] + sign * ties.estimate[:, tie]
                    reached.append(peer)
    has_loops = len(ties.ends) > len(peers) - groups
    return np.array(group), _least_deviations(ties, count) if has_loops else offsets


def _least_deviations(ties: Ties, count: int) -> Column:
    """Weighted L1, solved as its dual: a flow round the ties, whose prices are the offsets."""
    import highspy  # 14 MiB, which a sidecar that sees no loop can spare

    solver, size = highspy.Highs(), len(ties.ends)  # type: ignore[no-untyped-call]
    for option in (("output_flag", False), ("presolve", "off"), ("threads", 1)):
        solver.setOptionValue(*option)
    balance, flows, each = np.zeros(count), np.zeros(size), np.arange(size, dtype=np.int32)
    solver.addRows(count, balance, balance, 0, each[:0], each[:0], flows[:0])
    ends = ties.ends.ravel().astype(np.int32)
    solver.addCols(size, flows, flows, flows, 2 * size, 2 * each, ends, np.tile([-1.0, 1], size))
    weights = np.where(ties.is_fresh, 1, 0.1) / (np.abs(ties.room) / MS + 0.1).clip(max=1000)
    offsets = []
    for estimates, limits in zip(ties.estimate / MS, weights, strict=True):
        solver.changeColsCost(size, each, estimates)
        solver.changeColsBounds(size, each, -limits, limits)
        solver.clearSolver()  # the last window's basis is a worse start than none
        solver.run()
        offsets.append(solver.getSolution().row_dual)
    return np.array(offsets) * MS
