"""The median and the p99 of each stage and each hop."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from otel_causal.basics import US
from otel_causal.latency import gaps
from otel_causal.latency.requests import CORRECTED, Requests, requests_in
from otel_causal.processor.memory import Rows
from otel_causal.skew.survey import Survey
from otel_causal.spans import table
from otel_causal.spans.kernels import Column, Records, factorize, hashed, places_in, rows_by_group

Kind = Literal["stage", "request", "reply", "message", "first-token", "whole"]

MOST_ROWS = 200
_HOPS: dict[int, Kind] = {gaps.REQUEST: "request", gaps.REPLY: "reply", gaps.MESSAGE: "message"}
_PHASES = {table.QUEUE: "queue", table.PREFILL: "prefill", table.DECODE: "decode"}
_TURNS = {"queue": 0, "prefill": 1, "stage": 2}  # of rows that begin together
_LEAST_DOUBT = 5  # thresholds: bounds allow each clock a little wander, however good it is


class Figure(NamedTuple):
    reported: int
    corrected: int | None  # None if it still runs backwards
    low: int
    high: int | None  # None if nothing bounds it
    is_uncertain: bool


@dataclass
class Row:
    kind: Kind
    service: str  # of a hop, where it leads
    operation: str
    source: str | None  # the service from which a hop comes
    phase: str | None  # the part of the operation that an attribute times
    count: int
    median: Figure
    p99: Figure
    share: float  # of the time of the requests that have it
    total: float
    begins: float  # typically, within its request


@dataclass
class Latency:
    whole: Row | None
    rows: list[Row]  # in the order in which a request meets them
    first_tokens: list[Row]
    more_rows: int = 0
    left_out: int = 0  # requests


class _Lengths(NamedTuple):
    """Measurements. Those with the same key make a row."""

    key: Column
    span: Column  # that names it
    first: Column  # the moments between which it lies
    second: Column
    values: Column  # as reported and as corrected
    unsure: Column  # the part of a stage's time that may be a wait for another


def latency_of(rows: Rows, survey: Survey) -> Latency:
    requests, left_out = requests_in(rows, survey)
    if not len(requests.spans):
        return Latency(None, [], [])
    cutter = _Cutter(requests, rows, survey.threshold)
    found, more = cutter.stages_and_hops()
    found.sort(key=lambda row: (row.begins, _TURNS.get(row.phase or row.kind, -1)))
    return Latency(cutter.whole(), found, cutter.first_tokens(), more, left_out)


class _Cutter:
    def __init__(self, requests: Requests, rows: Rows, threshold: int) -> None:
        self._requests, self._labels, self._threshold = requests, rows.labels, threshold
        self._timed = places_in(requests.spans["serial"], rows.timings["serial"])
        self._timings: Records = rows.timings[self._timed >= 0]
        self._timed = self._timed[self._timed >= 0]
        self._extent = requests.end[requests.last] - requests.start

    def _between(self, key: Column, span: Column, first: Column, second: Column) -> _Lengths:
        times = self._requests.times
        return _Lengths(
            key, span, first, second, times[:, second] - times[:, first], np.zeros(len(key))
        )

    def whole(self) -> Row:
        roots = np.unique(self._requests.root)
        lengths = self._between(0 * roots, roots, 2 * roots, 2 * self._requests.last[roots] + 1)
        return self._row("whole", lengths, np.arange(len(roots)))

    def first_tokens(self) -> list[Row]:
        """From the start of the whole request, which may be on another clock."""
        requests, is_wanted = self._requests, self._timings["kind"] == table.FIRST_TOKEN
        spans, ns = self._timed[is_wanted], self._timings["ns"][is_wanted]
        lengths = self._between(
            requests.operation[spans], spans, 2 * requests.root[spans], 2 * spans
        )
        lengths = lengths._replace(values=lengths.values + ns)
        return [self._row("first-token", lengths, rows) for rows in _largest(lengths)[0]]

    def stages_and_hops(self) -> tuple[list[Row], int]:
        """The largest, and how many more there are."""
        found, count = list[Row](), 0
        for kind, phase, lengths in self._measurements():
            groups, all_ = _largest(lengths)
            found += [self._row(kind, lengths, rows, phase) for rows in groups]
            count += all_
        # A span that only encloses others has no time of its own.
        kept = [row for row in found if row.source is not None or row.p99.reported >= US]
        kept.sort(key=lambda row: -row.total)
        return kept[:MOST_ROWS], count - len(found) + len(kept[MOST_ROWS:])

    def _measurements(self) -> Iterator[tuple[Kind, str | None, _Lengths]]:
        requests = self._requests
        kind, owner, first, second = gaps.gaps_in(requests)
        ends = requests.service[first // 2], requests.service[second // 2]
        lengths = self._between(hashed(*ends, requests.operation[owner]), owner, first, second)
        is_call = (kind == gaps.REQUEST) | (kind == gaps.REPLY)
        requests.note_trips(first[is_call], second[is_call])
        for number, name in _HOPS.items():
            yield name, None, _Lengths(*(column[..., kind == number] for column in lengths))
        yield from self._stages(_Lengths(*(column[..., kind == gaps.OWN] for column in lengths)))

    def _stages(self, pieces: _Lengths) -> Iterator[tuple[Kind, str | None, _Lengths]]:
        """The phases that attributes time, and what is left of each span's own time."""

        def of(spans: Column, values: Column) -> _Lengths:
            key = self._requests.operation[spans]
            return self._between(key, spans, 2 * spans, 2 * spans)._replace(values=values)

        count = len(self._requests.spans)
        own = np.array(
            [np.bincount(pieces.span, row.clip(0), count) for row in pieces.values], float
        )
        for number, phase in _PHASES.items():
            is_phase = self._timings["kind"] == number
            spans, ns = self._timed[is_phase], self._timings["ns"][is_phase]
            own[:, spans] -= ns
            yield "stage", phase, of(spans, np.array([ns, ns]))
        is_unsure = self._requests.may_await(pieces.span, pieces.first // 2) & (
            pieces.first % 2 == 1
        )
        unsure = np.bincount(pieces.span, pieces.values[CORRECTED] * is_unsure, count)
        rest = of(spans := np.unique(pieces.span), own[:, spans].clip(0))
        yield "stage", None, rest._replace(unsure=unsure[spans])

    def _row(self, kind: Kind, lengths: _Lengths, rows: Column, phase: str | None = None) -> Row:
        requests = self._requests
        _, span, first, second, values, unsure = (column[..., rows] for column in lengths)
        shorter, longer = requests.doubts(first // 2, second // 2)
        columns = np.array(
            [*values, values[CORRECTED] - shorter - unsure, values[CORRECTED] + longer]
        )
        median, p99 = np.quantile(columns, [0.5, 0.99], axis=1, method="inverted_cdf").tolist()
        source, service = (
            requests.origins[requests.origin[m[0] // 2]].service for m in (first, second)
        )
        roots, total = requests.root[span], values[CORRECTED].clip(0).sum()
        begins = requests.times[CORRECTED, first] - requests.start[roots]
        if phase == "decode":  # which ends its span
            begins = requests.end[span] - values[CORRECTED] - requests.start[roots]
        return Row(
            kind,
            service,
            self._labels.values[requests.spans["name"][span[0]]].decode(errors="replace"),
            source if kind in _HOPS.values() else None,
            phase,
            len(rows),
            self._figure(*median),
            self._figure(*p99),
            total / max(1, self._extent[np.unique(roots)].sum()),
            total,
            float(np.median(begins)),
        )

    def _figure(self, reported: float, corrected: float, low: float, high: float) -> Figure:
        low, is_possible = max(0, low), corrected >= -self._threshold
        doubt = max(corrected - low, high - corrected) if is_possible else np.inf
        return Figure(
            round(reported),
            round(max(0, corrected)) if is_possible else None,
            round(low),
            round(high) if low <= high < np.inf else None,
            doubt > max(_LEAST_DOUBT * self._threshold, corrected / 10),
        )


def _largest(lengths: _Lengths) -> tuple[list[Column], int]:
    """The measurements of the rows that take the most time, and how many rows there are in all."""
    firsts, row = factorize(lengths.key)
    kept = (-np.bincount(row, np.abs(lengths.values[CORRECTED]))).argsort(kind="stable")[:MOST_ROWS]
    place = np.full(len(firsts), len(kept))
    place[kept] = np.arange(len(kept))
    return rows_by_group(place[row], len(kept))[: len(kept)], len(firsts)
