"""What a rank's other spans, or its kernels, say about its time between collectives."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from statistics import median_low

import numpy as np

from otel_causal.spans.kernels import Column, Records, factorize, hashed, rows_by_group
from otel_causal.stragglers.diagnosis import Longer, Part
from otel_causal.stragglers.timeline import Timeline, lower_medians

_MOST_KINDS, _MOST_PEERS = 3, 16


class Work:
    def __init__(self, records: Records, timeline: Timeline) -> None:
        self._timeline, ranks = timeline, timeline.ranks
        records = records[np.isin(records["rank"], ranks)]
        # A capture may have been given twice.
        keys = hashed(*(records[field] for field in ("rank", "start", "end", "name")))
        records = records.take(factorize(keys)[0])
        self.is_recorded = bool(len(records))
        self._own = [
            records[r] for r in rows_by_group(ranks.searchsorted(records["rank"]), len(ranks))
        ]
        self._events = rows_by_group(timeline.rank)
        self._time = timeline.time + timeline.parts["offset"][timeline.part]  # by the rank's clock

    def without_idling(self) -> Column:
        """The work, if time in no span, beyond the usual, was a wait that nobody marked."""
        timeline, covered = self._timeline, np.zeros(len(self._time))
        for rank, events in enumerate(self._events):
            start, end = self._times(rank)
            entries = np.sort(self._time[events][timeline.is_entry[events]])
            # A span around a collective, such as a whole step's, says nothing of what is in it.
            is_plain = entries.searchsorted(start, "right") >= entries.searchsorted(
                end - (end - start) / 20
            )
            is_plain |= self._own[rank]["is_kernel"]
            so_far, until = coverage(start[is_plain], end[is_plain]), self._time[events]
            covered[events] = so_far(until) - so_far(until - timeline.work[events])
        covered = np.where(timeline.is_entry, covered, timeline.work)
        totals = timeline.table(timeline.cell, rest := (timeline.work - covered).clip(0))
        usual = 2 * lower_medians(totals, axis=1)[:, None]
        found: Column = covered + timeline.scaled(rest, usual, totals > usual)
        return found

    def _times(self, rank: int) -> tuple[Column, Column]:
        own, zero = self._own[rank], self._timeline.zero
        return (own["start"] - zero).astype(float), (own["end"] - zero).astype(float)

    def longer(self, ranks: Column, peers: Column, extra: float, names: list[str]) -> list[Longer]:
        """The kinds of work that make up the `extra` time of these ranks, the starkest first."""
        own, usual = (self._typical(some) for some in (ranks, peers))
        kinds = [Longer(names[name], time, usual[name]) for name, time in own.items() if usual]
        kinds = [kind for kind in kinds if kind.time - kind.usual >= extra / 10]
        found: list[Longer] = []
        # A span that only encloses the slow work is less stark, and is not needed.
        for kind in sorted(kinds, key=lambda kind: kind.usual / kind.time)[:_MOST_KINDS]:
            if sum(one.time - one.usual for one in found) < 0.75 * extra:
                found.append(kind)
        return found

    def slow_part(self, ranks: Column, peers: Column, extra: float) -> Part | None:
        """The GPU, if longer kernels make up most of the `extra` time. Otherwise it stood idle."""
        if not len(peers) or not all(self._own[r]["is_kernel"].any() for r in (ranks[0], peers[0])):
            return None
        own, usual = (self._typical(some).total() for some in (ranks, peers))
        return "gpu" if own - usual >= extra / 2 else "host"

    def _typical(self, ranks: Column) -> Counter[int]:
        totals = [self._by_name(rank) for rank in ranks[:: len(ranks) // _MOST_PEERS + 1].tolist()]
        names = {name for one in totals for name in one}
        return Counter({name: median_low(one[name] for one in totals) for name in names})

    def _by_name(self, rank: int) -> Counter[int]:
        """Time a step, less that in which the rank stood still."""
        timeline, events, own = self._timeline, self._events[rank], self._own[rank]
        time, (start, end) = self._time[events], self._times(rank)
        stood_still = coverage(time[:-1] + timeline.work[events[1:]], time[1:])
        start, end = (
            side.clip(time.min() - timeline.work[events[0]], time.max()) for side in (start, end)
        )
        lengths = end - start - (stood_still(end) - stood_still(start)) * ~own["is_kernel"]
        names, name = np.unique(own["name"], return_inverse=True)
        totals = np.bincount(name, lengths) / len(timeline.steps)
        return Counter(dict(zip(names.tolist(), totals.astype(int).tolist(), strict=True)))


def coverage(starts: Column, ends: Column) -> Callable[[Column], Column]:
    """A function that gives how much of the time up to some moments lies in these intervals."""
    order = starts.argsort()
    ends = np.maximum.accumulate(np.maximum(starts, ends)[order])
    starts = np.maximum(starts[order], np.append(-np.inf, ends[:-1]))[: len(ends)]
    totals = (ends - starts).cumsum()
    moments, so_far = np.c_[starts, ends].ravel(), np.c_[totals - (ends - starts), totals].ravel()
    return lambda times: np.interp(times, moments, so_far) if len(ends) else np.zeros(times.shape)
