"""Requests as their bytes, in the order of arrival."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from otel_causal.processor.memory import ROW_COST
from otel_causal.processor.receipt import Receipt
from otel_causal.spans.kernels import Column
from otel_causal.spans.layout import Layout
from otel_causal.spans.model import Span
from otel_causal.spans.pieces import Tenant
from otel_causal.spans.request import Request

_REQUEST_COST, _RUN_COST, _SPAN_COST = 800, 300, ROW_COST + 8


def cost_of(request: Request) -> int:
    """What holding it takes, in bytes."""
    runs = len(request.layout.envelopes)
    return request.layout.size + _SPAN_COST * request.spans + _RUN_COST * runs + _REQUEST_COST


class Held(NamedTuple):
    layout: Layout
    spans: int
    cost: int
    arrived: float
    tenant: Tenant
    receipt: Receipt


class Hold:
    def __init__(self) -> None:
        self.requests: list[Held] = []
        self.cost = 0
        self._firsts: list[int] = []  # the serial of each request's first span

    def add(self, request: Held, first_serial: int) -> None:
        self.requests.append(request)
        self._firsts.append(first_serial)
        self.cost += request.cost

    def pop(self, count: int) -> list[Held]:
        gone = self.requests[:count]
        del self.requests[:count], self._firsts[:count]
        self.cost -= sum([request.cost for request in gone])
        return gone

    def arrivals(self, serials: Column) -> Column:
        """Zero for a span whose request is not held."""
        count = bisect_right(self._firsts, serials.max(initial=0))
        times = np.array([0.0, *(request.arrived for request in self.requests[:count])])
        return times[np.array(self._firsts[:count], int).searchsorted(serials, "right")]

    def add_bytes(self, spans: list[Span]) -> None:
        for span, layout, index in self._places(spans):
            span.envelope, span.raw = layout.get(index)

    def put_back(self, spans: list[Span]) -> None:
        for span, layout, index in self._places(spans):
            layout.put(index, span.raw)

    def _places(self, spans: list[Span]) -> Iterator[tuple[Span, Layout, int]]:
        """Of those that are still held."""
        for span in spans:
            if (number := bisect_right(self._firsts, span.serial) - 1) >= 0:
                yield span, self.requests[number].layout, span.serial - self._firsts[number]

    def places_of(self, serials: Column) -> list[tuple[Held, int]]:
        """Each held span's request, and its index there."""
        firsts = np.array(self._firsts[: bisect_right(self._firsts, serials.max())])
        numbers = firsts.searchsorted(serials, "right") - 1
        requests = [self.requests[number] for number in numbers.tolist()]
        return list(zip(requests, (serials - firsts[numbers]).tolist(), strict=True))
