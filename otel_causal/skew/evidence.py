"""A sample of the edges between processes. Any sample is sound evidence, so it can be thinned."""

from __future__ import annotations

from collections.abc import Iterable
from copy import copy
from typing import NamedTuple

import numpy as np

from otel_causal.spans.kernels import (
    Column,
    Records,
    distinct,
    factorize,
    grouped,
    hashed,
    is_in,
    joined,
    least_in,
    marked,
    ranks,
)
from otel_causal.spans.model import Origin

# Times are as the two clocks read them, before any repair.
ROW = np.dtype(
    [
        ("cause", "i8"),  # a process's key
        ("effect", "i8"),
        ("operation", "i8"),  # the hash of the effect's name
        ("sent", "i8"),
        ("received", "i8"),
        ("cause_end", "i8"),
        ("effect_end", "i8"),
        ("seen", "f8"),  # by `Evidence.now`
        ("cause_resolution", "f4"),
        ("effect_resolution", "f4"),
        ("edges", "u4"),  # how many it stands for
        ("violations", "u4"),
        ("kind", "u1"),
    ],
    align=True,
)
# A row's kinds. A MESSAGE is received at the effect's start and a DELIVERY at some later time.
# An OVERRUN would be an answered CALL, but that its server's span is the longer one.
# In an ARRIVAL, the cause's newest span ended at `sent` and reached us at `received`.
DELIVERY, MESSAGE, OVERRUN, CALL, COLLECTIVE, ARRIVAL = range(6)

EXCHANGES = "otel-causal serve"  # the service whose calls they are
STEEPEST = 0.12  # of drifts. chrony slews by up to a twelfth, and Linux by a tenth

_FIRST_ROWS = 24
_SHORTEST_SLICE = 29  # in bits: half a second
_WHOLE_SECONDS, _BASELINE_SECONDS, _FEWEST_ROWS = 120, 3600, 48


class Sample(NamedTuple):
    """Rows by process pair, operation and time. Their processes are now places in `origins`."""

    rows: Records
    origins: list[Origin]
    names: dict[int, bytes]
    is_partial: bool = False


class Evidence:
    def __init__(self, most_clocks: int, most_rows: int) -> None:
        self.now = 0.0  # set by a caller that lets evidence age
        self._most_clocks, self._most_rows = most_clocks, most_rows
        self.clear()

    def clear(self) -> None:
        self.is_partial = False  # some clocks were left out, for being too many
        self.names: dict[int, bytes] = {}  # of operations
        self._origins: dict[int, Origin] = {}
        self._clocks: set[str] = set()
        self._parts, self._count = [np.zeros(0, ROW)], 0
        self._series = np.zeros(0, np.uint64)  # that have had their first rows
        self._bits = _SHORTEST_SLICE

    def add(self, rows: Records, origins: Iterable[Origin]) -> None:
        refused = []
        for origin in origins:
            if origin.clock in self._clocks or len(self._clocks) < self._most_clocks:
                self._clocks.add(origin.clock)
                self._origins[origin.key] = origin
            else:
                refused.append(origin.key)
        if refused:
            self.is_partial = True
            rows = rows[~np.isin(rows["cause"], refused) & ~np.isin(rows["effect"], refused)]
        # A burst may be all that a hop ever has, so its first rows stay whatever their times.
        series = series_of(rows)
        is_first = ~is_in(series, self._series)
        self._series = np.append(self._series, distinct(series[is_first]))
        is_first[is_first] = ranks(factorize(series[is_first])[1]) < _FIRST_ROWS
        self._parts.append(_thinned(rows, self._bits, is_first))
        self._count += len(self._parts[-1])
        if self._count > self._most_rows:
            self._shrink()

    def drained(self) -> Evidence:
        """Move everything into a new one, which another thread may then absorb."""
        taken = copy(self)
        self.clear()
        return taken

    def absorb(self, news: Evidence, remember: float) -> None:
        """Two minutes stay whole. A thin hop keeps more, and a one-way hop also its first rows,
        as the past with which to compare it. A hop that is silent for `remember` is forgotten."""
        self.now, self.is_partial = news.now, news.is_partial
        self.names |= news.names
        self.add(joined(news._parts), news._origins.values())
        rows = joined(self._parts)
        hop = factorize(hashed(rows["cause"], rows["effect"], rows["kind"]))[1]
        age, older = self.now - rows["seen"], ranks(hop)
        is_wanted = np.bincount(hop)[hop] - older <= _FEWEST_ROWS
        is_wanted |= (older < _FEWEST_ROWS) & (rows["kind"] <= MESSAGE)
        is_wanted = (age < _WHOLE_SECONDS) | is_wanted & (age < _BASELINE_SECONDS)
        self._keep(rows.compress(is_wanted & (least_in(hop, age)[hop] <= remember)))
        if self._bits > _SHORTEST_SLICE and 4 * self._count < self._most_rows:
            self._bits -= 1

    def _shrink(self) -> None:
        """Longer slices keep the tightest rows. Past that, there are too many hops for any."""
        rows, room = joined(self._parts), self._most_rows * 3 // 4
        while len(rows) > room and self._bits < 38:
            self._bits += 1
            rows = _thinned(rows, self._bits)
        if len(rows) > room:
            rows = rows.compress(hashed(rows["sent"], rows["effect"]) % len(rows) < room)
        self._keep(rows)

    def _keep(self, rows: Records) -> None:
        self._parts, self._count, self._series = [rows], len(rows), self._series[:0]
        keys = np.unique(np.append(rows["cause"], rows["effect"])).tolist()
        self._origins = {key: self._origins[key] for key in keys}
        self._clocks = {origin.clock for origin in self._origins.values()}
        self.names = {key: self.names.get(key, b"") for key in set(rows["operation"].tolist())}

    def sample(self) -> Sample:
        rows = joined(self._parts)
        # By name, since hashes differ from run to run and results must not.
        origins = sorted(self._origins.values(), key=lambda origin: (origin.clock, origin.service))
        keys = np.array([origin.key for origin in origins], np.int64)
        by_key = keys.argsort()
        cause, effect = (by_key[keys[by_key].searchsorted(rows[s])] for s in ("cause", "effect"))
        order = rows["sent"].argsort(kind="stable")
        order = order[grouped(factorize(series_of(rows)[order])[1])]
        rows = rows.take(order)
        rows["cause"], rows["effect"] = cause[order], effect[order]
        return Sample(rows, origins, dict(self.names), self.is_partial)


def series_of(rows: Records) -> Column:
    """A key for the edges of one operation from one process to another."""
    kinds = np.where(rows["kind"] == OVERRUN, CALL, rows["kind"])
    return hashed(rows["cause"], rows["effect"], rows["operation"], kinds)


def _thinned(rows: Records, bits: int, spared: Column | bool = False) -> Records:
    """From each slice of time, the first row, the quickest trip there and the quickest back."""
    firsts, group = factorize(hashed(series_of(rows), rows["sent"] >> bits))
    back = np.where(rows["kind"] == CALL, rows["cause_end"] - rows["effect_end"], 2**62)
    is_kept = marked(len(rows), firsts) | spared
    for trips in (rows["received"] - rows["sent"], back):
        is_kept[_first_least(group, trips)] = True
    kept = rows.compress(is_kept)
    for count in ("edges", "violations"):
        totals = np.zeros(len(rows), np.uint32)
        totals[firsts] = np.bincount(group, rows[count])
        kept[count] = totals[is_kept]
    return kept


def _first_least(group: Column, values: Column) -> Column:
    rows = (values.astype(float) == least_in(group, values)[group]).nonzero()[0]
    return rows[factorize(group[rows])[0]]
