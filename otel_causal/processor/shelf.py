"""Records that are looked up by key and forgotten by age, at no more than their own size.

It is a log-structured merge: each addition is a sorted run, a lookup searches every run, and
forgetting drops the oldest run whole.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from otel_causal.spans.kernels import Column, Records, joined, matches

# No run grows past this share of the shelf, so that forgetting one loses little.
_FEWEST_RUNS = 16
_SMALL_RUN = 2**10


class _Run(NamedTuple):
    keys: Column  # sorted
    records: Records
    # Its records are about spans with serials from the one up to the other.
    oldest: int
    until: int


class Found:
    """Copies of the records that some queries matched."""

    def __init__(self, kind: np.dtype[Any], hits: list[tuple[Records, Column, Column]]) -> None:
        self._hits = hits
        self.records = joined([np.zeros(0, kind), *(run.take(at) for run, at, _ in hits)])
        self.queries = np.concatenate([np.arange(0), *(queries for _, _, queries in hits)])

    def write_back(self, field: str, values: Column) -> None:
        start = 0
        for run, at, _ in self._hits:
            run[field][at] = values[start : start + len(at)]
            start += len(at)


class Shelf:
    """Sorted runs, oldest first. Neighbours of like size merge, which keeps them few."""

    def __init__(self, kind: np.dtype[Any]) -> None:
        self._kind = kind
        self._runs: list[_Run] = []
        self.count = 0

    @property
    def cost(self) -> int:
        return self.count * (self._kind.itemsize + 8)

    @property
    def parts(self) -> list[Records]:
        return [run.records for run in self._runs]

    @property
    def oldest(self) -> tuple[int, int] | None:
        """The serials that the oldest run covers."""
        return self._runs[0][2:] if self._runs else None

    def add(self, keys: Column, records: Records, oldest: int, until: int) -> None:
        if not len(keys):
            return
        order = keys.argsort()
        self._runs.append(_Run(keys[order], records.take(order), oldest, until))
        self.count += len(keys)
        while (index := self._mergeable()) is not None:
            self._runs[index : index + 2] = [_merged(*self._runs[index : index + 2])]

    def _mergeable(self) -> int | None:
        largest = self.count // _FEWEST_RUNS
        for index, (older, newer) in enumerate(pairwise(len(run.keys) for run in self._runs)):
            if older + newer <= largest and older <= max(2 * newer, _SMALL_RUN):
                return index
        return None

    def find(self, low: Column, high: Column | None = None, since: int = 0) -> Found:
        """By key, or by a range of keys. Runs that end before the serial `since` are skipped."""
        if not len(low) or not (runs := [run for run in self._runs if run.until > since]):
            return Found(self._kind, [])
        order = low.argsort()  # sorted queries stay in the cache
        low, high = low[order], (low if high is None else high)[order]
        hits = ((run.records, *matches(run.keys, low, high)) for run in runs)
        return Found(self._kind, [(run, at, order[q]) for run, q, at in hits if len(at)])

    def forget(self, until: int) -> list[Records]:
        """Drop the runs that are wholly before this serial, and return their records."""
        gone = [run.records for run in self._runs if run.until <= until]
        self._runs = [run for run in self._runs if run.until > until]
        self.count -= sum(map(len, gone))
        return gone

    def keep(self, choose: Callable[[Records], Column]) -> None:
        for index, run in enumerate(self._runs):
            kept = choose(run.records)
            self._runs[index] = run._replace(
                keys=run.keys[kept], records=run.records.compress(kept)
            )
        self.count = sum(len(run.keys) for run in self._runs)


def _merged(older: _Run, newer: _Run) -> _Run:
    keys = np.concatenate([older.keys, newer.keys])
    order = keys.argsort(kind="stable")  # which finds the two sorted halves
    records = joined([older.records, newer.records]).take(order)
    return _Run(
        keys[order], records, min(older.oldest, newer.oldest), max(older.until, newer.until)
    )
