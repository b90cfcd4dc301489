"""Learn what instrumentation does that looks like skew.

Skew moves all of a clock's operations alike, and both ends of a span alike. A habit does not.
Each test compares an edge with its neighbours in time, so a wrong clock passes for no habit.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from otel_causal.basics import MS
from otel_causal.rules.habits import Habits
from otel_causal.skew.evidence import CALL, EXCHANGES, MESSAGE, OVERRUN, STEEPEST, Sample, series_of
from otel_causal.skew.ticks import ticks_of
from otel_causal.spans.kernels import Column, factorize, hashed, marked, medians_in

# A test's results. A hint is enough to withhold blame, but not to excuse a violation.
_HINTED, _SHOWN = 1, 2
_FEW_EDGES = 50


class Learned(NamedTuple):
    """The habits, and what is shown or hinted of each process and of each row of the sample."""

    habits: Habits
    ticks: Column
    is_backdated: Column
    is_answered: Column
    lingers: Column  # the server works on after it has replied


def learn(sample: Sample) -> Learned:
    rows, origins, series = sample.rows, sample.origins, _Series(sample)
    ticks = ticks_of(sample, series.doubted, np.abs(series.rise))
    habits = Habits(
        {(o.clock, o.service): int(t) for o, t in zip(origins, ticks, strict=True) if t}
    )
    blur = ticks[rows["cause"]] + ticks[rows["effect"]]
    trips = series.waited - series.length
    fits = (rows["kind"] == CALL) | series.is_call & (trips + blur >= 0)
    blur = blur + rows["cause_resolution"] + rows["effect_resolution"]
    backdated = series.backdated(blur, fits)
    if (queued := series.queued(blur)).any():
        # A clock that is set back shuffles its edges, so ask in the other clock's order too.
        order = np.lexsort((rows["received"], series.number))
        queued = np.minimum(queued, _Series(sample._replace(rows=rows[order])).queued(blur[order]))
    lingering = series.disagree(trips + blur, fits) + series.often(trips + blur < -MS / 2)
    for found, results in ((habits.backdated, backdated), (habits.queued, queued)):
        shown = rows[["effect", "operation"]][series.firsts[results == _SHOWN]].tolist()
        found.update(
            (origins[effect].service, sample.names.get(name, b"")) for effect, name in shown
        )
    early, waits, lingers = (of[series.operation] > 0 for of in (backdated, queued, lingering))
    return Learned(habits, ticks, early, fits & ~waits & ~early, lingers)


class _Series:
    """Each operation's edges from one process to another, in order. Results are by operation."""

    def __init__(self, sample: Sample) -> None:
        self._rows = rows = sample.rows
        services = np.array([hash(origin.service) for origin in sample.origins], np.int64)
        self.firsts, self.operation = factorize(hashed(services[rows["effect"]], rows["operation"]))
        # An exchange of times is a call that is known to be answered.
        is_span = services[rows["effect"]] != hash(EXCHANGES)
        self.is_call = ((rows["kind"] == CALL) | (rows["kind"] == OVERRUN)) & is_span
        self.gap = (rows["received"] - rows["sent"]).astype(float)
        self.length = (rows["effect_end"] - rows["received"]).astype(float)
        self.waited = (rows["cause_end"] - rows["sent"]).astype(float)
        self.follows = _change(series_of(rows)) == 0
        self.follows[:1] = False
        self.number = series = (~self.follows).cumsum()
        rise, took = _change(self.gap), _change(rows["sent"])
        timed = (self.follows & (took > 0)).nonzero()[0]
        drift = np.nan_to_num(medians_in(series[timed], rise[timed] / took[timed], len(series) + 1))
        self.rise = np.where(
            self.follows, rise - drift.clip(-STEEPEST, STEEPEST)[series] * took, 0
        )  # of the gap, less drift
        # A habit matters only to a process that is at an end of some edge that looks wrong.
        self.is_late = self.is_call & (rows["cause_end"] < rows["received"])
        wrong = rows[(rows["kind"] <= CALL) & (self.gap < 0) | self.is_late]
        self.doubted = marked(len(services), np.append(wrong["cause"], wrong["effect"]))

    def _sum(self, values: Column) -> Column:
        return np.bincount(self.operation, values, len(self.firsts))

    def backdated(self, blur: Column, fits: Column) -> Column:
        """A span that starts when its wait began is the longer, the earlier it starts."""
        rows, is_answered = self._rows, self._sum(fits - 0.15) > 0
        is_own = (self.is_call | (rows["kind"] == MESSAGE)) & (self.length >= 0)
        is_own &= ~is_answered[self.operation]
        is_own &= self.doubted[rows["cause"]] | self.doubted[rows["effect"]]
        pairs = (self.follows & is_own & np.roll(is_own, 1) & (abs(self.rise) > blur)).nonzero()[0]
        start, length = self._scaled(self.rise, pairs), self._scaled(_change(self.length), pairs)
        opposed, count = -self._sum(start * length), self._sum(start != 0)
        strength = opposed / np.sqrt(self._sum(start**2) * self._sum(length**2)).clip(1e-9)
        sigmas = opposed / np.sqrt(self._sum((start * length) ** 2)).clip(1e-9)
        # Less is convincing if the effect is strong, or if no end is early, as skew makes some.
        is_plain = (strength > 0.2) & (self._sum(is_own & (self.gap + self.length < 0)) == 0)
        needed = np.where(is_plain, 3.3, 5.5) / (1 + 1.5 * abs(strength)) + 5 / count.clip(1)
        # Keeping the quickest trips relates starts and lengths a little by itself.
        is_shown = (sigmas > needed) & (strength > 0.1)
        return np.where(is_shown, _SHOWN, (strength > 0.3) & (self._sum(is_own) < _FEW_EDGES))

    def _scaled(self, values: Column, rows: Column) -> Column:
        """In these rows, against their operation's usual size and with no outliers; else zero."""
        operation, found = self.operation[rows], np.zeros(len(values))
        usual = medians_in(operation, np.abs(values[rows]), len(self.firsts))[operation]
        found[rows] = (values[rows] / (1.5 * usual + 1)).clip(-2, 2)
        return found

    def disagree(self, allowed: Column, chosen: Column) -> Column:
        """Whether calls often arrive later than both their neighbours, by more than is allowed.
        A step makes no such peak."""
        is_between = self.follows & np.roll(self.follows, -1) & chosen
        peaks = self._sum(is_between & (np.minimum(self.rise, -np.roll(self.rise, -1)) > allowed))
        return np.where(peaks > 0.03 * self._sum(is_between), _HINTED + (peaks >= 3), 0)

    def often(self, is_so: Column) -> Column:
        """Whether it is so of a quarter of the calls."""
        return self._sum((is_so - 0.25) * self.is_call) > 0

    def queued(self, blur: Column) -> Column:
        """Its calls disagree, and the server's time explains nothing of the client's. Or they
        agree, as in a backlog, but it is plain that the client waits for neither trip nor work."""
        rest, whole = np.abs(_change(self.waited - self.length)), np.abs(_change(self.waited))
        is_unrelated = self._sum(np.sign(rest - 0.75 * whole) * (self.follows & self.is_call)) > 0
        is_plain = self._sum(self.is_late) >= 3
        for part in (_change(self.length), self.rise):
            is_plain &= self._most_passed_on(part, blur, is_plain) < 0.3
        return np.where(
            is_plain, _SHOWN, self.disagree(self.waited + blur, self.is_call) * is_unrelated
        )

    def _most_passed_on(self, changes: Column, blur: Column, wanted: Column) -> Column:
        """The share of these changes that the client's time follows, plus three standard errors."""
        is_own = self.follows & self.is_call & wanted[self.operation] & (abs(changes) > blur)
        changes = changes * (is_own & (abs(self._scaled(changes, is_own.nonzero()[0])) < 2))
        products, squares = changes * _change(self.waited), self._sum(changes**2)
        most = self._sum(products) + 3 * np.sqrt(self._sum(products**2))
        return np.where(self._sum(changes != 0) >= 20, most / squares.clip(1), np.inf)


def _change(values: Column) -> Column:
    return np.diff(values, prepend=values[:1])
