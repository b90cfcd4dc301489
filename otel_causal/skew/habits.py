"""Learn what instrumentation does that looks like skew.

Skew moves all of a clock's operations alike, and both ends of a span alike. A habit does not.
Each test compares an edge with its neighbours in time, so a wrong clock passes for no habit.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from otel_causal.basics import MS, SECOND
from otel_causal.rules.habits import Habits
from otel_causal.skew.evidence import CALL, MESSAGE, OVERRUN, Sample, series_of
from otel_causal.spans.kernels import Column, factorize, grouped, hashed, medians_in, run_starts

_SHORTEST_TICK, _LONGEST_TICK = 0.9 * MS, 1.1 * SECOND
_USUAL_TICKS = [MS, 4 * MS, 10 * MS, 15.625 * MS, SECOND]
_FEWEST_READINGS = 10


class Learned(NamedTuple):
    """The habits, and then what they say of each process and of each row of the sample."""

    habits: Habits
    ticks: Column
    is_backdated: Column
    is_queued: Column
    lingers: Column  # the server works on after it has replied


def learn(sample: Sample) -> Learned:
    series = _Series(sample)
    ticks = _ticks(sample, series)
    rows, habits = sample.rows, Habits()
    for origin, tick in zip(sample.origins, ticks.tolist(), strict=True):
        if tick:
            habits.ticks[origin.clock, origin.service] = tick
    blur = rows["cause_resolution"] + rows["effect_resolution"].astype(float)
    blur += ticks[rows["cause"]] + ticks[rows["effect"]]
    waited = (rows["cause_end"] - rows["sent"]).astype(float)
    backdated = series.backdated()
    queued = series.disagree(waited + blur, (CALL, OVERRUN)) & series.are_unrelated(waited)
    lingering = series.disagree(waited - series.length + blur, (CALL,))
    for found, chosen in ((habits.backdated, backdated), (habits.queued, queued)):
        for effect, name in rows[["effect", "operation"]][series.firsts[chosen]].tolist():
            found.add((sample.origins[effect].service, sample.names.get(name, b"")))
    return Learned(habits, ticks, *(of[series.operation] for of in (backdated, queued, lingering)))


class _Series:
    """Each operation's edges from one process to another, in order. Tests are by operation."""

    def __init__(self, sample: Sample) -> None:
        self._rows = rows = sample.rows
        services = np.array([hash(origin.service) for origin in sample.origins], np.int64)
        self.firsts, self.operation = factorize(hashed(services[rows["effect"]], rows["operation"]))
        keys = series_of(rows)
        self.follows = np.append(False, keys[1:] == keys[:-1])[: len(rows)]
        self.gap = (rows["received"] - rows["sent"]).astype(float)
        self.length = (rows["effect_end"] - rows["received"]).astype(float)

    def change(self, values: Column) -> Column:
        return np.diff(values, prepend=values[:1])

    def _count(self, values: Column) -> Column:
        return np.bincount(self.operation, values, len(self.firsts))

    def backdated(self) -> Column:
        """A span that starts when its wait began is the longer, the earlier it starts."""
        is_own = np.isin(self._rows["kind"], (MESSAGE, OVERRUN)) & (self.length >= 0)
        pairs = (self.follows & is_own & np.roll(is_own, 1)).nonzero()[0]
        start, length = (self._scaled(self.change(v), pairs) for v in (self.gap, self.length))
        together, *squares = map(self._count, (start * length, start**2, length**2))
        correlation = together / np.sqrt(squares[0] * squares[1]).clip(1e-9)
        sigmas = together / np.sqrt(self._count((start * length) ** 2)).clip(1e-9)
        starts_early, ends_early = (
            self._count(is_own & (gap < 0)) > 0 for gap in (self.gap, self.gap + self.length)
        )
        # Less is convincing if the effect is strong, or if no end is early, as skew makes some.
        needed = np.where(~ends_early & (correlation < -0.2), 3.3, 5.5) / (1 + 1.5 * abs(correlation))
        found: Column = starts_early & (sigmas < -needed)
        return found

    def _scaled(self, values: Column, rows: Column) -> Column:
        """In these rows, against their operation's usual size and with no outliers; else zero."""
        operation, found = self.operation[rows], np.zeros(len(values))
        usual = medians_in(operation, np.abs(values[rows]), len(self.firsts))[operation]
        found[rows] = (values[rows] / (1.5 * usual + 1)).clip(-2, 2)
        return found

    def disagree(self, allowed: Column, kinds: tuple[int, ...]) -> Column:
        """Whether calls often arrive later than both their neighbours, by more than is allowed.
        A drift or a step makes no such peaks."""
        is_between = self.follows & np.roll(self.follows, -1) & np.isin(self._rows["kind"], kinds)
        neighbours = np.maximum(np.roll(self.gap, 1), np.roll(self.gap, -1))
        peaks = self._count(is_between & (self.gap - neighbours > allowed))
        found: Column = (peaks >= 3) & (peaks > 0.03 * self._count(is_between))
        return found

    def are_unrelated(self, waited: Column) -> Column:
        """Whether the server's time explains nothing of the client's."""
        is_pair = self.follows & np.isin(self._rows["kind"], (CALL, OVERRUN))
        rest, whole = (
            np.abs(self.change(times)) * is_pair for times in (waited - self.length, waited)
        )
        found: Column = self._count(np.sign(rest - 0.75 * whole)) > 0
        return found


def _ticks(sample: Sample, series: _Series) -> Column:
    """By process. Only those at an end of an edge that looks wrong are worth the search."""
    rows, origins = sample.rows, sample.origins
    own = (rows["kind"] <= CALL).nonzero()[0]
    is_wrong = (series.gap < 0) | (rows["kind"] == CALL) & (rows["cause_end"] < rows["received"])
    services = factorize(np.array([hash((o.clock, o.service)) for o in origins], np.int64))[1]
    ends = np.append(rows["cause"][own], rows["effect"][own])
    is_doubted = np.bincount(services[ends], np.tile(is_wrong[own], 2), len(origins)) > 0
    is_doubted[services[[origin.resolution is not None for origin in origins]]] = False
    chosen = is_doubted[services[ends]].nonzero()[0]
    chosen = chosen[grouped(services[ends[chosen]])]
    readings = np.append(rows["sent"][own], rows["received"][own])
    jumps = np.tile((np.abs(series.change(series.gap)) * series.follows)[own], 2)
    ticks = np.zeros(len(origins), np.int64)
    for some in np.split(chosen, run_starts(services[ends[chosen]]))[1:]:
        tick = _tick(readings[some])
        # Traffic that is paced by a timer lies on a grid too, but its gaps do not jump.
        ticks[services[ends[some[0]]]] = tick * ((jumps[some] > tick / 4).mean() > 0.02)
    return ticks[services]


def _tick(readings: Column) -> int:
    """The coarsest grid on which nearly all of these lie, or zero."""
    steps = np.sort(np.diff(np.unique(readings[:2000]))).astype(float)
    steps = steps[steps < 100 * SECOND]
    if len(steps) < _FEWEST_READINGS:
        return 0
    spacings = np.diff(steps, prepend=0)
    guesses = np.sort(spacings[spacings > _SHORTEST_TICK])[:3, None] / np.arange(1, 4)
    ticks = np.append(guesses, _USUAL_TICKS)[:, None]
    for count in (len(steps) // 4 + 1, len(steps)):  # the short steps count their ticks surely
        multiples = (steps[:count] / ticks).round()
        refined = np.median(steps[:count] / multiples.clip(1), axis=1, keepdims=True)
        ticks = np.where(multiples.all(axis=1, keepdims=True), refined, ticks)
    off = np.abs(steps / ticks - (steps / ticks).round())
    is_grid = ((off < 0.005) & (steps > ticks / 2)).mean(axis=1) > 0.9
    is_grid &= (ticks[:, 0] > _SHORTEST_TICK) & (ticks[:, 0] < _LONGEST_TICK)
    return round(ticks[is_grid].max(initial=0))
