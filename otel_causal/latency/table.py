"""A row for each stage and each hop: its share of the time, its median and its p99."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from otel_causal.latency.lengths import KINDS, MESSAGE, PHASES, REPLY, REQUEST, STAGE, WHOLE
from otel_causal.latency.requests import Requests
from otel_causal.spans.kernels import Column, Records, distinct, factorize, hashed, rows_by_group

MOST_ROWS = 200
_LEAST_DOUBT = 5  # thresholds: bounds allow each clock a little wander, however good it is
_NOTICEABLE = 0.1  # of a figure


class Place(NamedTuple):
    """Where time goes."""

    kind: str  # one of KINDS
    service: str  # of a hop, where it leads
    operation: str
    source: str | None = None  # the service from which a hop comes
    phase: str | None = None


class Figure(NamedTuple):
    reported: int
    corrected: int
    low: int
    high: int | None  # None if nothing bounds it
    is_uncertain: bool
    is_distorted: bool  # as reported


class Row(NamedTuple):
    place: Place
    spans: int
    requests: int
    total: float
    median: Figure
    p99: Figure


class Table:
    """Lengths, each in the row of its place."""

    def __init__(self, requests: Requests, lengths: Records, threshold: int) -> None:
        self.lengths, self._requests, self._threshold = lengths, requests, threshold
        span, kind = lengths["span"], lengths["kind"]
        is_hop = (kind != STAGE) & (kind <= MESSAGE)
        operation = requests.operation[span] * (kind != WHOLE)
        peer = requests.service[requests.cause[span]] * is_hop
        self._firsts, self.row = factorize(hashed(kind, lengths["phase"], operation, peer))
        # Rounding to milliseconds can leave a small row below zero.
        self.totals = np.bincount(self.row, lengths["corrected"], len(self._firsts)).clip(0)

    def place(self, row: int) -> Place:
        requests, first = self._requests, self.lengths[self._firsts[row]]
        span, kind = int(first["span"]), int(first["kind"])
        own, causes = requests.service_of(span), requests.service_of(requests.cause[span])
        ends = {REQUEST: (own, causes), MESSAGE: (own, causes), REPLY: (causes, own)}
        service, source = ends.get(kind, (own, None))
        phase = PHASES.get(int(first["phase"]))
        return Place(KINDS[kind], service, requests.name_of(span), source, phase)

    def largest(self) -> list[Row]:
        kept = (-self.totals).argsort(kind="stable")[:MOST_ROWS]
        rank = np.full(len(self.totals), len(kept))
        rank[kept] = np.arange(len(kept))
        members = rows_by_group(rank[self.row], len(kept))
        return [self.summed(self.place(row), members[n]) for n, row in enumerate(kept.tolist())]

    def summed(self, place: Place, members: Column) -> Row:
        own = self.lengths.take(members)
        corrected = own["corrected"]
        columns = own["reported"], corrected, corrected - own["shorter"], corrected + own["longer"]
        median, p99 = np.quantile(columns, [0.5, 0.99], axis=1, method="inverted_cdf").tolist()
        requests = len(distinct(self._requests.root[own["span"]]))
        total = max(float(corrected.sum()), 0)
        return Row(place, len(own), requests, total, self._figure(*median), self._figure(*p99))

    def _figure(self, reported: float, corrected: float, low: float, high: float) -> Figure:
        is_distorted = self.is_distorted(reported, corrected)
        corrected, low, high = (max(0, ns) for ns in (corrected, low, high))
        doubt = max(corrected - low, high - corrected)
        return Figure(
            round(reported),
            round(corrected),
            round(low),
            round(high) if high < np.inf else None,
            doubt > max(_LEAST_DOUBT * self._threshold, _NOTICEABLE * corrected),
            is_distorted,
        )

    def is_distorted(self, reported: float, corrected: float) -> bool:
        return abs(reported - corrected) > max(self._threshold, _NOTICEABLE * corrected)
