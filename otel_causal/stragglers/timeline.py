"""Each rank's time, cut at its entries and exits into work, waiting and transfer."""

from __future__ import annotations

import numpy as np

from otel_causal.spans.kernels import (
    Column,
    Records,
    least_in,
    least_of_each,
    marked,
    medians_in,
    run_starts,
)
from otel_causal.stragglers.align import needs_everyone

_WAITS_SAMPLED, _LONGEST_CHAIN, _GOLDEN = 200_000, 64, 0.6180339887
_NOBODY, _UNSEEN = -1, -2  # in place of the rank that another first hears from


class Timeline:
    """An event is an entry or an exit. They stand by rank and then by time, which counts from 0.

    Ranks and steps are places in `ranks` and `steps`. A table has a row for each step and a column
    for each rank, and a cell is a place in such a table when it is laid flat.
    """

    def __init__(self, parts: Records) -> None:
        """The parts are aligned, and stand by round and entry. Each round is sound."""
        self.parts = parts
        self.ranks, self.rank_of = np.unique(parts["rank"], return_inverse=True)
        self.steps, self.step_of = np.unique(parts["step"], return_inverse=True)
        self.shape = len(self.steps), len(self.ranks)
        self.cell_of = self.step_of * len(self.ranks) + self.rank_of
        self.zero = parts["entry"].min()
        self.entry, self.exit = (parts[side] - self.zero + 0.0 for side in ("entry", "exit"))
        self.first = parts["round"].searchsorted(parts["round"])  # the part that entered first
        self.last = parts["round"].searchsorted(parts["round"], "right") - 1
        self._tidy_exits()
        self._arrivals = parts["round"] + 1j * self.entry  # complex numbers sort as pairs do
        self._order_events()
        self._find_work()
        self._find_waits()

    def _tidy_exits(self) -> None:
        """A rank that goes on just before an exit was recorded had left already, or its whole wait
        would pass for work. And clocks align only so well, but no exit precedes its cause."""
        entries = np.append(np.sort(self.rank_of + 1j * self.entry), np.inf)
        nearly_out = self.exit - (self.exit - self.entry) / 20
        following = entries[entries.searchsorted(self.rank_of + 1j * nearly_out)]
        exits = np.where(
            following.real == self.rank_of, following.imag.clip(max=self.exit), self.exit
        )
        causes = np.where(needs_everyone(self.parts), self.entry[self.last], self.entry)
        self.exit = exits.clip(causes + 0.5)

    def _order_events(self) -> None:
        parts, count = self.parts, len(self.parts)
        # What ran behind the rank's work held nothing up, but a receive's data is always needed.
        stops = (parts["ended"] & ((parts["blocked"] > 0) | parts["is_recv"])).nonzero()[0]
        part, time = np.append(np.arange(count), stops), np.append(self.entry, self.exit[stops])
        order = np.lexsort((np.arange(len(part)) < count, time, self.rank_of[part]))
        self.part, self.time, self.is_entry = part[order], time[order], order < count
        self.rank, self.cell = self.rank_of[self.part], self.cell_of[self.part]

    def _find_work(self) -> None:
        """Where a rank's record begins or resumes, all that is known is how late it came."""
        since = np.diff(self.time, prepend=0)
        stood_still = np.where(self.is_entry, 0, self.parts["blocked"][self.part])
        self.work = (since - stood_still).clip(0)
        # Shifted by rank, so that one running maximum serves them all.
        reached = np.maximum.accumulate(self.step_of[self.part] + self.rank * len(self.steps))
        reached = self.steps[reached % len(self.steps)]
        resumes = (np.diff(self.rank, prepend=-1) != 0) | (np.diff(reached, prepend=0) > 1)
        lateness = self.entry - self.entry[self.first]
        self.work[resumes] = lateness[self.part[resumes]]

    def _find_waits(self) -> None:
        """Exits with no work between them end one stop, as after a batch of sends and receives."""
        exits = (~self.is_entry).nonzero()[0]
        part, time = self.part[exits], self.time[exits]
        is_new = self.is_entry[exits - 1] | (self.work[exits] > 0)
        stop, firsts = is_new.cumsum() - 1, exits[is_new]
        began = np.minimum(self.time[firsts - 1] + self.work[firsts], self.time[firsts])
        arrived = self._arrivals.searchsorted(self.parts["round"][part] + 1j * time, "right") - 1
        ready = self.entry[arrived]
        latest = least_of_each(stop, -ready)
        ready_for_all = np.where(ready[latest][stop] <= time, ready[latest][stop], ready)
        self.transfer = np.zeros(len(self.part))
        self.transfer[exits] = (time - np.maximum(began[stop], ready_for_all)).clip(0)
        self._shorten_unseen_waits(exits)
        # For each stop: its start, the end of its waiting, and the part that came last.
        self._stops = self.rank[firsts] + 1j * began
        self._waited_until, self._awaited = ready[latest], arrived[latest]
        self._stopped_until = time[np.append(run_starts(stop), len(stop))[1:] - 1]
        self.waited = self.table(self.cell[firsts], (self._waited_until - began).clip(0))

    def _shorten_unseen_waits(self, exits: Column) -> None:
        """A wait for a rank that sent no data would pass for a transfer, which no fix shortens.
        So it counts only for as long as that operation takes where every rank is seen."""
        part, operation = self.part[exits], self.parts["operation"][self.part[exits]]
        is_whole = (self.last - self.first + 1 >= self.parts["size"])[part]
        usual = medians_in(
            operation[is_whole], self.transfer[exits[is_whole]], operation.max(initial=0) + 1
        )
        unseen = exits[~is_whole]
        self.transfer[unseen] = np.fmin(self.transfer[unseen], usual[operation[~is_whole]])

    def table(self, cells: Column, values: Column | None = None) -> Column:
        """The sum of the values in each cell."""
        return np.bincount(cells, values, self.shape[0] * self.shape[1]).reshape(self.shape)

    def caused_wait(self, real_work: Column) -> Column:
        """By rank. Moments of waiting are sampled, and each is followed from rank to rank, always
        to one that had yet to arrive, until one of them was at work. `real_work` is `work` less
        what is known to be idle time."""
        lengths = (self._waited_until - self._stops.imag).clip(0)
        if not (total := lengths.sum()):
            return np.zeros(len(self.ranks))
        count = max(_WAITS_SAMPLED // 10, min(_WAITS_SAMPLED, 20 * len(lengths)))
        ends, spots = lengths.cumsum(), (np.arange(count) + 0.5) * total / count
        stop = ends.searchsorted(spots).clip(max=len(ends) - 1)
        time, draw = self._waited_until[stop] - (ends[stop] - spots), np.arange(count) * _GOLDEN % 1
        caused, events = np.zeros(len(self.ranks)), self.rank + 1j * self.time
        weights = np.append(
            np.divide(real_work, self.work, np.ones(len(events)), where=self.work > 0), 1
        )
        for _ in range(_LONGEST_CHAIN):
            last = self._awaited[stop]
            first = self._arrivals.searchsorted(self.parts["round"][last] + 1j * time).clip(
                max=last
            )
            choice = draw * (last + 1 - first)
            rank, draw = self.rank_of[first + choice.astype(int)], choice % 1
            stop = self._stops.searchsorted(rank + 1j * time, "right") - 1
            is_stopped = (stop >= 0) & (self._stops.real[stop] == rank)
            is_stopped &= time < self._stopped_until[stop]
            at_work = weights[events.searchsorted(rank + 1j * time)] * ~is_stopped
            caused += np.bincount(rank, at_work, len(caused)) * total / count
            goes_on = is_stopped & (time < self._waited_until[stop])  # or the fabric had it
            stop, time, draw = stop[goes_on], time[goes_on], draw[goes_on]
        return caused

    def scaled(self, values: Column, wanted: Column, cells: Column) -> Column:
        """A value for each event, scaled so that these cells add up to what is wanted."""
        totals = self.table(self.cell, values)
        factors = np.divide(wanted, totals, np.ones(self.shape), where=cells & (totals > 0))
        scaled: Column = values * np.nan_to_num(factors, nan=1).ravel()[self.cell]
        return scaled

    def step_lengths(self) -> Column:
        """From the end of the step before; NaN if that was not seen."""
        ends = -least_in(self.cell_of, -self.exit, self.shape[0] * self.shape[1])
        ends = np.where(np.isfinite(ends), ends, np.nan).reshape(self.shape)
        lengths = np.diff(ends, axis=0, prepend=np.nan)
        lengths[1:][np.diff(self.steps) != 1] = np.nan
        return lower_medians(lengths, axis=1)

    def stages(self) -> Column:
        """By rank, its place in a pipeline. A first stage sends before it has received anything,
        and each of the others hears first from the one before it."""
        parts, count = self.parts, len(self.ranks)
        rows = parts["is_message"].nonzero()[0]
        when = np.where(parts["is_recv"], self.exit, self.entry)[rows]
        rows = rows[least_of_each(self.cell_of[rows], when)]
        peer = self.ranks.searchsorted(parts["peer"][rows]).clip(max=count - 1)
        is_seen = self.ranks[peer] == parts["peer"][rows]
        senders = np.select([~parts["is_recv"][rows], is_seen], [_NOBODY, peer], _UNSEEN)
        before = np.nan_to_num(medians_in(self.rank_of[rows], senders, count), nan=_NOBODY).astype(
            int
        )
        stages, head = np.zeros(count, int), np.arange(count)
        for _ in range(_LONGEST_CHAIN):
            goes_on = before[head] >= 0
            stages, head = stages + goes_on, np.where(goes_on, before[head], head)
        stages[before[head] >= 0] = 0  # a ring has no stages
        # Behind a rank that sent no data, count back from the last stage.
        longest, own = stages.max(), (-least_in(head, -stages)[head]).astype(int)
        return np.where(before[head] == _UNSEEN, stages + longest - own, stages)

    def is_whole(self, doubted: Records) -> Column:
        """A table of whether the rank's work is known. What is missing would pass for work, in
        its own step and in the next."""
        doubted = doubted[
            np.isin(doubted["rank"], self.ranks) & np.isin(doubted["step"], self.steps)
        ]
        cells = self.steps.searchsorted(doubted["step"]) * len(self.ranks)
        cells += self.ranks.searchsorted(doubted["rank"])
        is_spoilt = marked(self.shape[0] * self.shape[1], cells).reshape(self.shape)
        is_spoilt[1:] |= is_spoilt[:-1].copy()
        found: Column = (self.table(self.cell_of) > 0) & ~is_spoilt
        return found


def lower_medians(table: Column, axis: int) -> Column:
    """Of the values that are not NaN; NaN where there are none."""
    middle = (np.isfinite(table).sum(axis, keepdims=True) - 1).clip(0) // 2
    return np.take_along_axis(np.sort(table, axis), middle, axis).squeeze(axis)
