"""Learn what instrumentation does that looks like skew, so that every bound is honest.

There is one idea here: a wrong clock moves everything that it stamps alike. An operation whose
times move in any other way is at fault itself, and loses the bound that cannot be trusted.

- A clock moves neighbouring calls alike. Where no offset fits one call and the next, the client
  did not wait: the work was *queued*, and its replies bound nothing.
- A clock moves both ends of a span alike. Where the start moves and the end stays, the span is
  *backdated*, and only its end is a bound.
- A clock moves all of its process's operations alike. Where the others refute one of them,
  `Habitual.refute` gives that one the habit that explains it.

A doubt is enough to withhold a bound. It takes more to report a habit, and to excuse violations.
In between, the clocks are neither blamed nor cleared.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from otel_causal.basics import MS
from otel_causal.rules.habits import Habits
from otel_causal.skew.evidence import CALL, EXCHANGE, MESSAGE, Sample
from otel_causal.skew.ticks import ticks_of
from otel_causal.spans.kernels import (
    Column,
    factorize,
    grouped,
    hashed,
    least_in,
    marked,
    medians_in,
)
from otel_causal.spans.model import Origin

_FIELDS = "cause", "effect", "operation", "kind", "sent", "received", "cause_end", "effect_end"
_FEWEST_SHOWN = 3  # edges that look wrong, for a habit to be reported
_FEWEST_IN_A_SERIES = 6  # rarer names, such as those with ids in them, are judged together
_FEWEST_FOR_DRIFT = 12
_ZIGZAG_SHARE = 0.03  # a clock that steps or turns leaves fewer calls out of line than this
_SURE = 3  # standard errors
# How well two changes agree in direction runs from -1 to 1.
_SOMEWHAT_OPPOSED, _PLAINLY_OPPOSED, _UNRELATED = -0.25, -0.6, 0.1
_FEWEST_FOR_UNRELATED = 100
_VERY_COARSE = 5 * MS


class Trust(NamedTuple):
    """What each row of the sample can be held to."""

    start: Column  # or else only its end follows its cause
    reply: Column
    at_all: Column


class Habitual:
    """The habits of one sample. A *series* is one operation's edges from one machine to another."""

    def __init__(self, sample: Sample, threshold: int) -> None:
        self._sample, self._threshold = sample, threshold
        # Each field is read many times, which is quicker from a column of its own.
        self.columns = rows = {name: sample.rows[name].copy() for name in _FIELDS}
        services = np.array([hash(origin.service) for origin in sample.origins], np.int64)
        self._firsts, self._operation = factorize(
            hashed(services[rows["effect"]], rows["operation"])
        )
        self.series = _series_of(rows, sample.origins)
        self._gap = (rows["received"] - rows["sent"]).astype(float)
        self._length = (rows["effect_end"] - rows["received"]).astype(float)
        self._waited = (rows["cause_end"] - rows["sent"]).astype(float)
        self._is_call = rows["kind"] == CALL
        self._before = _previous(self.series, rows["sent"])

        self._is_early = (self._gap < 0) & (rows["kind"] <= CALL)
        self._is_late = self._is_call & (self._gap > self._waited)
        doubted = (self._is_early | self._is_late).nonzero()[0]
        processes = marked(
            len(services), np.append(rows["cause"][doubted], rows["effect"][doubted])
        )
        self.ticks = ticks_of(sample, processes, np.abs(self._change(self._gap)))
        blur = self.ticks[rows["cause"]] + self.ticks[rows["effect"]]
        self._blur = blur + sample.rows["cause_resolution"] + sample.rows["effect_resolution"]
        self.fits = self._length <= self._waited + blur  # the server's span in its client's
        # A very coarse client seems to fit any short job, and hides how a queue's wait varies.
        tick = self.ticks[rows["cause"]] + sample.rows["cause_resolution"]
        self._outlasts = self.fits & ((tick < _VERY_COARSE) | (self._waited > tick))

        self.habits, self._is_excused = Habits(), np.zeros(len(self._gap), bool)
        for origin, tick in zip(sample.origins, self.ticks.tolist(), strict=True):
            if tick:
                self.habits.ticks[origin.clock, origin.service] = tick
        self.trust = self._learn()

    def _learn(self) -> Trust:
        rows = self._sample.rows
        is_shared = self._is_call & (rows["is_shared"] | self._has_a_twin())
        is_answered = self._is_call & (rows["has_reply_code"] | self._outlasts) & ~is_shared
        is_backdated, is_misplaced = self._backdated()
        is_queued = self._queued(is_answered) | (self._share(self.series, is_shared) > 1 / 2)
        is_answered &= ~is_queued & ~is_backdated
        return Trust(~is_backdated, is_answered | (rows["kind"] == EXCHANGE), ~is_misplaced)

    def refute(self, starts: Column, replies: Column) -> bool:
        """Given the rows whose start or whose reply other bounds contradict. True if that shows
        a new habit: it is the rule for the operation, and no chance or faulty span."""
        is_start, is_reply = (marked(len(self._gap), rows) for rows in (starts, replies))
        is_start &= (self._gap + self._length >= 0) & self.trust.at_all
        is_backdated = self._share(self._operation, is_start) > 1 / 2
        is_queued = self._share(self._operation, is_reply) > 1 / 2
        self._report(self.habits.backdated, is_backdated & is_start)
        self._report(self.habits.queued, is_queued & is_reply)
        start, reply, at_all = self.trust
        self.trust = Trust(start & ~is_backdated, reply & ~is_queued & ~is_backdated, at_all)
        return bool(is_backdated.any() or is_queued.any())

    def in_doubt(self) -> Column:
        """The pairs of processes whose early starts are withheld, but not excused."""
        is_open = ~self.trust.start & ~self._is_excused & self._is_early
        is_open &= self._gap + self._blur < -self._threshold
        is_open &= np.bincount(self.series, is_open)[self.series] >= _FEWEST_SHOWN
        return np.array([self.columns["cause"][is_open], self.columns["effect"][is_open]])

    def _has_a_twin(self) -> Column:
        """Servers that came too far apart to be judged together still have their client's times."""
        rows, trace = self.columns, self._sample.rows["trace_low"]
        client = factorize(hashed(rows["cause"], trace, rows["sent"], rows["cause_end"]))[1]
        return np.bincount(client, self._is_call)[client] > 1

    def _queued(self, is_answered: Column) -> Column:
        rows = self.columns
        # A clock that is set back shuffles its edges, so ask in the other clock's order too.
        is_odd = is_answered & self._zigzags(self._before)
        if is_odd.any():
            is_odd &= self._zigzags(_previous(self.series, rows["received"]))
        is_unrelated = self._is_call & self._ignores_its_server()
        is_queued = (self._share(self.series, is_odd) > _ZIGZAG_SHARE) | is_unrelated
        is_queued |= self._are_too_few_to_follow(is_answered)
        is_usual = self._share(self._operation, is_queued) > 1 / 2
        # No queue makes a server start before its client. That takes a clock.
        is_clear = self._share(self.series, self._gap + self._blur < -self._threshold) == 0
        is_shown = is_usual & is_clear & self._is_late & (is_odd | is_unrelated)
        return is_queued | self._report(self.habits.queued, is_shown)

    def _zigzags(self, before: Column) -> Column:
        """The calls that need more of an offset than both their neighbours allow, or less."""
        after = np.arange(len(before))
        after[before[before != after]] = after[before != after]
        slack = (self._blur + self._threshold / 2) / 2
        most, least = self._gap + slack, self._gap - self._waited - slack
        above = least - np.maximum(most[before], most[after])
        below = np.minimum(least[before], least[after]) - most
        # Around a step the neighbours differ too, and by more.
        return np.maximum(above, below) > np.abs(self._gap[before] - self._gap[after]) / 2

    def _are_too_few_to_follow(self, is_answered: Column) -> Column:
        """A few jobs may wait longer and longer by chance, so one offset must fit them all."""
        slack, is_few = self._blur + self._threshold, np.bincount(self.series) < _FEWEST_FOR_DRIFT
        most = least_in(self.series, self._gap + slack)
        least = -least_in(self.series, np.where(is_answered, self._waited - self._gap, np.inf))
        return (is_few & (least > most))[self.series]

    def _ignores_its_server(self) -> Column:
        """A steady backlog moves neighbouring calls alike. But without a reply's code, a client
        shows that it waited only by lasting longer when its server or the trip there does."""
        is_asked = self._is_call & ~self._sample.rows["has_reply_code"]
        is_asked &= self._share(self.series, self._is_late) > 0
        for part in (self._length, self._gap):
            agreement, count = self._agreement(self.series, self._waited, part, is_asked)
            is_asked &= (agreement < _UNRELATED) & (count >= _FEWEST_FOR_UNRELATED)
        return is_asked

    def _backdated(self) -> tuple[Column, Column]:
        """A span that starts when its wait began is the longer, the earlier it starts. If it is
        a server that fits in its client, then the client is the one that is out of place."""
        is_timed = self._is_call | (self._sample.rows["kind"] == MESSAGE)
        is_timed &= self._length >= 0
        is_moved = is_timed & (np.abs(self._change(self._gap)) > self._blur + self._threshold)
        is_doubted = self._share(self.series, is_moved) > 1 / 4
        agreement, count = self._agreement(self.series, self._gap, self._length, is_moved)
        is_inside = self._share(self.series, self._is_call & self.fits) > 1 / 2
        is_misplaced = is_doubted & is_inside & (agreement < _PLAINLY_OPPOSED)
        is_misplaced &= agreement * np.sqrt(count) < -_SURE
        is_misplaced &= self._share(self.series, self._is_early) > 0
        is_own = is_doubted & ~is_inside
        is_backdated = is_own & ((agreement < _SOMEWHAT_OPPOSED) | self._are_early_if_long())
        agreement, count = self._agreement(self._operation, self._gap, self._length, is_moved)
        is_shown = is_own & self._is_early & (agreement * np.sqrt(count) < -_SURE)
        is_backdated |= self._report(self.habits.backdated, is_shown)
        return is_backdated & (self._sample.rows["effect_end"] != 0), is_misplaced

    def _are_early_if_long(self) -> Column:
        """A queue's own wait may drown that out. But then the few early spans are long ones."""
        is_short = (
            self._length <= medians_in(self.series, self._length, len(self._gap))[self.series]
        )
        early = self._share(self.series, self._is_early)
        is_few = (early > 0) & (early < 1 / 4)
        return is_few & (self._share(self.series, self._is_early & is_short) == 0)

    def _report(self, habit: set[tuple[str, bytes]], is_shown: Column) -> Column:
        """Give it to each operation in which enough rows show it. Returns all rows of those."""
        has_it = np.bincount(self._operation, is_shown, len(self._firsts)) >= _FEWEST_SHOWN
        rows, origins, names, _ = self._sample
        for effect, name in rows[["effect", "operation"]][self._firsts[has_it]].tolist():
            habit.add((origins[effect].service, names.get(name, b"")))
        self._is_excused |= has_it[self._operation]
        return has_it[self._operation]

    def _agreement(
        self, group: Column, one: Column, other: Column, chosen: Column
    ) -> tuple[Column, Column]:
        """For each row's group: how well two changes agree in direction, and in how many rows."""
        signs, rows = np.zeros(len(group)), chosen.nonzero()[0]
        before = self._before[rows]
        signs[rows] = np.sign(one[rows] - one[before]) * np.sign(other[rows] - other[before])
        count = np.bincount(group, signs != 0)
        return (np.bincount(group, signs) / count.clip(1))[group], count[group]

    def _change(self, values: Column) -> Column:
        return values - values[self._before]

    @staticmethod
    def _share(group: Column, is_so: Column) -> Column:
        """For each row, of how much of its group it is so."""
        return (np.bincount(group, is_so) / np.bincount(group))[group]


def _series_of(rows: dict[str, Column], origins: list[Origin]) -> Column:
    machines = np.array([hash((o.clock, o.service)) for o in origins], np.int64)
    hop = hashed(machines[rows["cause"]], machines[rows["effect"]], rows["kind"])
    series = factorize(hashed(hop, rows["operation"]))[1]
    if (is_rare := np.bincount(series)[series] < _FEWEST_IN_A_SERIES).any():
        machines = np.array([hash(origin.clock) for origin in origins], np.int64)
        hop = hashed(machines[rows["cause"]], machines[rows["effect"]], rows["kind"])
        series = factorize(np.where(is_rare, hop, series.astype(np.uint64)))[1]
    return series


def _previous(series: Column, readings: Column) -> Column:
    """For each row, the one before it in its series. The first has itself."""
    order = readings.argsort(kind="stable")
    order = order[grouped(series[order])]
    before = np.arange(len(order))
    follows = np.diff(series[order]) == 0
    before[order[1:][follows]] = order[:-1][follows]
    return before
