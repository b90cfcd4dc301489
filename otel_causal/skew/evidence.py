"""A sample of the edges between processes. Any sample is sound evidence, so it can be thinned."""

from __future__ import annotations

from collections.abc import Iterable
from copy import copy
from typing import NamedTuple

import numpy as np

from otel_causal.basics import SECOND
from otel_causal.clocks.stamp import names_a_machine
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
    places_in,
    ranks,
)
from otel_causal.spans.model import Origin

# Times are as the two clocks read them, before any repair.
ROW = np.dtype(
    [
        ("cause", "i8"),  # a process's key
        ("effect", "i8"),
        ("operation", "i8"),  # the hash of the effect's name
        ("trace_high", "<u8"),  # the effect's trace, for a witness to be looked up by
        ("trace_low", "<u8"),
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
        ("has_reply_code", "?"),
        ("is_shared", "?"),  # its client had other servers too
    ],
    align=True,
)
# A row's kinds. A MESSAGE is received at the effect's start and a DELIVERY at some later time.
# An EXCHANGE is a call by which a probe, or another `serve`, measures its clock against `serve`'s.
# In an ARRIVAL, a span ended at `sent`, and reached `serve`, which is the effect, at `received`.
DELIVERY, MESSAGE, CALL, EXCHANGE, COLLECTIVE, ARRIVAL = range(6)

STEEPEST = 0.12  # of drifts. chrony slews by up to a twelfth, and Linux by a tenth

_FIRST_ROWS = 24
_SHORTEST_SLICE, _LONGEST_SLICE = 29, 38  # in bits: half a second, and five minutes
_WHOLE_SECONDS, _BASELINE_SECONDS, _FEWEST_ROWS = 120, 3600, 48
_DOUBTED_SHARE = 16  # how many rows a hop with a violation keeps, for each that another does
_LATEST_ROWS, _LONGEST_DELAY = 8, 60 * SECOND


class Sample(NamedTuple):
    """Rows by process pair, operation and time. Their processes are now places in `origins`."""

    rows: Records
    origins: list[Origin]
    names: dict[int, bytes]
    is_partial: bool = False


class Evidence:
    def __init__(self, most_clocks: int, most_rows: int) -> None:
        self.now = 0.0  # set by a caller that lets evidence age, from a monotonic clock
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
            self.is_partial, rows = True, _without(rows, refused)
        # A burst may be all that a hop ever has, so its first rows stay whatever their times.
        series = series_of(rows)
        is_first = ~is_in(series, self._series)
        self._series = np.append(self._series, distinct(series[is_first]))
        is_first[is_first] = ranks(factorize(series[is_first])[1]) < _FIRST_ROWS
        self._parts.append(_thinned(rows, self._bits, is_first))
        self._count += len(self._parts[-1])
        if self._count > self._most_rows:
            self._keep(self._shrunk(joined(self._parts)))

    def drained(self) -> Evidence:
        """Move everything into a new one, which another thread may then absorb."""
        taken = copy(self)
        self.clear()
        return taken

    def absorb(self, news: Evidence, remember: float, epoch: int) -> None:
        """`epoch` is what our own wall clock read when `now` was zero, which dates arrivals."""
        fresh = joined(news._parts)
        fresh["received"][fresh["kind"] == ARRIVAL] += epoch
        self.now, self.is_partial = news.now, news.is_partial
        self.names |= news.names
        self._origins |= news._origins
        fresh = _thinned(fresh, self._bits, ranks(_hops(fresh)) < _FIRST_ROWS)
        rows = self._of_the_latest_clocks(joined([*self._parts, fresh]))
        rows = _without_the_postdated(_aged(rows, self.now, remember))
        self._keep(self._shrunk(rows) if len(rows) > self._most_rows else rows)
        if self._bits > _SHORTEST_SLICE and 4 * self._count < self._most_rows:
            self._bits -= 1

    def _of_the_latest_clocks(self, rows: Records) -> Records:
        """Past the limit, the clocks that have been silent for longest make room."""
        if len({origin.clock for origin in self._origins.values()}) <= self._most_clocks:
            return rows
        keys = np.array([*self._origins], np.int64)
        clock = factorize(np.array([hash(one.clock) for one in self._origins.values()]))[1]
        ends = clock[places_in(keys, np.append(rows["cause"], rows["effect"]))]
        silence = least_in(ends, self.now - np.tile(rows["seen"], 2), clock.max() + 1)
        self.is_partial = True
        return _without(rows, keys[np.isin(clock, silence.argsort()[self._most_clocks :])].tolist())

    def _shrunk(self, rows: Records) -> Records:
        """Longer slices keep the tightest rows. With too many hops for that, each keeps its
        latest few, and those that may be witnesses keep more."""
        room = self._most_rows * 3 // 4
        while len(rows) > room and self._bits < _LONGEST_SLICE and _can_be_thinned(rows):
            self._bits += 1
            hop = _hops(rows)
            rows = _thinned(rows, self._bits, _is_doubted(rows, hop) & (_newer(hop) < _FIRST_ROWS))
        if len(rows) <= room:
            return rows
        hop = _hops(rows)
        share = np.where(_is_doubted(rows, hop), _DOUBTED_SHARE, 1)
        return rows.take(np.sort((_newer(hop) / share).argsort(kind="stable")[:room]))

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
        cause, effect = (places_in(keys, rows[end]) for end in ("cause", "effect"))
        order = rows["sent"].argsort(kind="stable")
        order = order[grouped(factorize(series_of(rows)[order])[1])]
        rows = rows.take(order)
        rows["cause"], rows["effect"] = cause[order], effect[order]
        return Sample(rows, origins, dict(self.names), self.is_partial)


def own_origin(clock: str) -> Origin:
    """An instance of `serve`, as a process on that clock."""
    return Origin("otel-causal serve", clock, names_a_machine(clock), process=1, resolution=0)


def series_of(rows: Records) -> Column:
    """A key for the edges of one operation from one process to another."""
    return hashed(rows["cause"], rows["effect"], rows["operation"], rows["kind"])


def _hops(rows: Records) -> Column:
    return factorize(hashed(rows["cause"], rows["effect"], rows["kind"]))[1]


def _newer(hop: Column) -> Column:
    """How many rows of its hop came after each."""
    return np.bincount(hop)[hop] - 1 - ranks(hop)


def _is_doubted(rows: Records, hop: Column) -> Column:
    return np.bincount(hop, rows["violations"])[hop] > 0


def _without(rows: Records, processes: list[int]) -> Records:
    return rows[~np.isin(rows["cause"], processes) & ~np.isin(rows["effect"], processes)]


def _aged(rows: Records, now: float, remember: float) -> Records:
    """Two minutes stay whole. A thin hop keeps more, and a one-way hop also its first rows,
    as the past with which to compare it. A hop that is silent for `remember` is forgotten."""
    hop, age = _hops(rows), now - rows["seen"]
    is_baseline = (ranks(hop) < _FEWEST_ROWS) & (rows["kind"] <= MESSAGE)
    is_lasting = (is_baseline | (_newer(hop) < _FEWEST_ROWS)) & (age < _BASELINE_SECONDS)
    is_heard = least_in(hop, age)[hop] <= remember
    return rows.compress(((age < _WHOLE_SECONDS) | is_lasting) & is_heard)


def _without_the_postdated(rows: Records) -> Records:
    """A row that one of its clocks dates long after those that came later would pass for the
    present for ever. Time was set back since, or its batch was misdated."""
    hop = _hops(rows)
    is_latest, is_postdated = _newer(hop) < _LATEST_ROWS, np.zeros(len(rows), bool)
    for reading in (rows["sent"], rows["received"]):
        present = -least_in(hop[is_latest], -reading[is_latest])
        is_postdated |= reading > present[hop] + _LONGEST_DELAY
    return rows.compress(~is_postdated)


def _can_be_thinned(rows: Records) -> bool:
    """Longer slices would leave hops that have few rows without their witnesses."""
    return bool(len(rows) > _LATEST_ROWS * (_hops(rows).max() + 1))


def _thinned(rows: Records, bits: int, spared: Column | bool = False) -> Records:
    """From each slice of time, the first row, the quickest trip there and the quickest back."""
    firsts, group = factorize(hashed(series_of(rows), rows["sent"] >> bits))
    has_reply = (rows["kind"] >= CALL) & (rows["kind"] <= EXCHANGE) & ~rows["is_shared"]
    back = np.where(has_reply, rows["cause_end"] - rows["effect_end"], 2**62)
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
