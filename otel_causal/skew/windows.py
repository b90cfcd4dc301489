"""Solve each window of time by itself, to find the clocks that stay with the majority."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from otel_causal.basics import MS, SECOND
from otel_causal.skew.arcs import LOOSE, Arcs, estimate
from otel_causal.skew.vote import agreed
from otel_causal.spans.kernels import Column, factorize, least_in, medians_in

_MOST_WINDOWS, _ARCS_A_WINDOW, _SHORTEST_WINDOW = 32, 24, 2 * SECOND  # arcs for a typical pair


class Ties(NamedTuple):
    """The pairs of clocks that have traffic both ways. The last three have a row a window."""

    first: Column
    second: Column
    estimate: Column
    room: Column  # half the round trip; below zero if one of the two moved within the window
    is_fresh: Column  # or else the values are a nearby window's


class Windows:
    """Clocks that ties join form a group, and offsets compare only within a group."""

    def __init__(self, arcs: Arcs, votes: Column, threshold: float) -> None:
        count = len(votes)
        firsts, pair = factorize(
            np.minimum(arcs.first, arcs.second) * count + np.maximum(arcs.first, arcs.second)
        )
        self.ways = 2 * pair + (arcs.first > arcs.second)  # for each arc, its ordered pair
        self.times = _true_times(arcs, self.ways, firsts, count)
        self.edges = _edges(self.times, len(firsts))
        self.window = self.of(self.times)
        self.ties = ties = self._ties(arcs, firsts, threshold)
        ends = np.append(ties.first, ties.second)
        # How closely each clock's best tie holds it.
        self.blur = least_in(ends, np.tile(np.median(np.abs(ties.room), axis=0), 2), count)
        self.group, self.offsets = _fitted(ties, count)  # the group is -1 for a clock with no tie
        self._centre(votes, threshold)

    def of(self, times: Column) -> Column:
        return self.edges[1:-1].searchsorted(times)

    def least(self, values: Column) -> Column:
        """By window and ordered pair."""
        shape = len(self.edges) - 1, (self.ways.max() | 1) + 1
        cells = self.window * shape[1] + self.ways
        return least_in(cells, values, shape[0] * shape[1]).reshape(shape)

    def _ties(self, arcs: Arcs, firsts: Column, threshold: float) -> Ties:
        near, tight = (self.least(np.where(arcs.kind == k, np.inf, arcs.near)) for k in (-1, LOOSE))
        is_known = np.isfinite(near)
        tied = is_known.any(axis=0).reshape(-1, 2).all(axis=1).nonzero()[0]
        self.is_tied = np.isin(self.ways // 2, tied)  # for each arc
        is_loose, near = filled(near < tight, is_known), filled(near, is_known)
        there, back = 2 * tied, 2 * tied + 1
        leaning = is_loose[:, back].astype(int) - is_loose[:, there]
        guess = estimate(near[:, there], near[:, back], leaning, threshold / 2)
        if len(rows := np.isfinite(arcs.exit).nonzero()[0]):
            # Halving the trips would take a slow rank for a clock that is ahead.
            cells = self.window[rows] * len(firsts) + self.ways[rows] // 2
            exits = arcs.exit[rows] * (1 - self.ways[rows] % 2 * 2)
            exits = medians_in(cells, exits, len(near) * len(firsts)).reshape(len(near), -1)
            exits = filled(exits, np.isfinite(exits))[:, tied]
            guess = np.where(np.isnan(exits), guess, exits)
        ends = np.sort([arcs.first[firsts[tied]], arcs.second[firsts[tied]]], axis=0)
        room = (near[:, there] + near[:, back]) / 2
        return Ties(ends[0], ends[1], guess, room, is_known[:, there] & is_known[:, back])

    def _centre(self, votes: Column, threshold: float) -> None:
        """Put each group's majority at zero."""
        is_present = np.zeros(self.offsets.shape, bool)
        window, tie = self.ties.is_fresh.nonzero()
        is_present[window, self.ties.first[tie]] = is_present[window, self.ties.second[tie]] = True
        for members in self.members():
            offsets, weights = (
                self.offsets[:, members],
                votes[members] * (1 + is_present[:, members]),
            )
            # A clock that is held too loosely to tell the sides apart has no say.
            weights /= np.where(self.blur[members] > np.ptp(offsets, axis=1)[:, None], 100, 1)
            self.offsets[:, members] -= agreed(offsets, weights, threshold)[0][:, None]

    def members(self) -> list[Column]:
        return [(self.group == group).nonzero()[0] for group in range(self.group.max() + 1)]

    def restless(self, threshold: float) -> Column:
        """For each clock, whether it left the majority or moved within some window."""
        ties, offsets = self.ties, self.offsets
        is_off = (np.abs(offsets) > threshold).any(axis=0)
        error = np.abs(offsets[:, ties.second] - offsets[:, ties.first] - ties.estimate)
        is_strained = (error - ties.room > threshold / 2).any(axis=0)
        ends = np.append(ties.first, ties.second)
        strained, all_ = (
            np.bincount(ends, w, len(is_off)) for w in (np.tile(is_strained, 2), None)
        )
        share = (strained + strained**2 / 1000) / all_.clip(1)
        left = is_strained & ~is_off[ties.first] & ~is_off[ties.second]
        is_off[np.where(share[ties.first] > share[ties.second], ties.first, ties.second)[left]] = 1
        return np.asarray(is_off)


def filled(values: Column, is_known: Column) -> Column:
    """Each gap in a column takes the last value above it, or else the first below."""
    source = np.maximum.accumulate(np.where(is_known, np.arange(len(values))[:, None], -1))
    return np.take_along_axis(values, np.where(source < 0, is_known.argmax(axis=0), source), 0)


def _true_times(arcs: Arcs, ways: Column, firsts: Column, count: int) -> Column:
    """Each arc is dated by whichever of its clocks is less at odds with its peers."""
    worst = least_in(ways // 2, arcs.bound)
    odds = np.tile(np.log1p(-worst.clip(max=0) / MS), 2)
    ends = np.append(arcs.first[firsts], arcs.second[firsts])
    total = np.bincount(ends, odds, count)
    doubt = total / np.bincount(ends, minlength=count).clip(1) + total / 1000
    order = doubt.argsort(kind="stable").argsort()
    return np.where(order[arcs.first] < order[arcs.second], arcs.first_time, arcs.second_time)


def _edges(times: Column, pairs: int) -> Column:
    """Windows follow the traffic: each has an equal share of it."""
    count = min(_MOST_WINDOWS, len(times) // (_ARCS_A_WINDOW * pairs))
    count = max(1, min(count, int(np.ptp(times) // _SHORTEST_WINDOW)))
    return np.sort(times)[np.linspace(0, len(times) - 1, count + 1).astype(int)]


def _fitted(ties: Ties, count: int) -> tuple[Column, Column]:
    """Each clock's group, and its offsets. Without a loop, every estimate can hold at once."""
    peers = defaultdict(list)
    for tie, (first, second) in enumerate(np.column_stack(ties[:2]).tolist()):
        peers[first].append((second, tie, 1))
        peers[second].append((first, tie, -1))
    group, offsets = np.full(count, -1), np.zeros((len(ties.estimate), count))
    for start in sorted(peers):
        reached = [start] if group[start] < 0 else []
        group[reached] = group.max() + 1
        for clock in reached:
            for peer, tie, sign in peers[clock]:
                if group[peer] < 0:
                    group[peer] = group[clock]
                    offsets[:, peer] = offsets[:, clock] + sign * ties.estimate[:, tie]
                    reached.append(peer)
    has_loops = len(ties.first) > len(peers) - (group.max() + 1)
    return group, _least_deviations(ties, count) if has_loops else offsets


def _least_deviations(ties: Ties, count: int) -> Column:
    """Weighted L1, solved as its dual: a flow round the ties, whose prices are the offsets."""
    import highspy  # 14 MiB, which a sidecar that sees no loop can spare

    solver, size = highspy.Highs(), len(ties.first)
    for option in (("output_flag", False), ("presolve", "off"), ("threads", 1)):
        solver.setOptionValue(*option)
    balance, flows, each = np.zeros(count), np.zeros(size), np.arange(size, dtype=np.int32)
    solver.addRows(count, balance, balance, 0, each[:0], each[:0], flows[:0])
    ends = np.column_stack(ties[:2]).ravel().astype(np.int32)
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
