"""Requests as their bytes, in the order of arrival. One is opened only to edit a span in it."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterator

import numpy as np

from otel_causal.processor.memory import ROW_COST
from otel_causal.spans.encode import Payload
from otel_causal.spans.kernels import Column
from otel_causal.spans.model import Span
from otel_causal.spans.opened import Opened
from otel_causal.spans.request import Request

Receipt = Callable[[], None]

_REQUEST_COST, _RUN_COST = 300, 500


def cost_of(request: Request) -> int:
    """What holding it takes, in bytes."""
    runs = len(request.records.counts)
    return len(request.data) + ROW_COST * request.spans + _RUN_COST * runs + _REQUEST_COST


class Held:
    __slots__ = ("_content", "arrived", "cost", "receipt", "spans")

    def __init__(self, request: Request, arrived: float, receipt: Receipt | None) -> None:
        self._content: bytes | Opened = request.data
        self.arrived, self.receipt = arrived, receipt
        self.spans, self.cost = request.spans, cost_of(request)

    def open(self) -> Opened:
        if isinstance(self._content, bytes):
            self._content = Opened(self._content)
        return self._content

    def close(self) -> Payload:
        """What is left of it. No span can be edited after this."""
        if isinstance(self._content, Opened):
            self.spans -= len(self._content.taken)
            self._content = self._content.close()
        return self._content, self.spans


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
        for span, request, index in self._places(spans):
            span.envelope, span.raw = request.get(index)

    def put_back(self, spans: list[Span]) -> None:
        for span, request, index in self._places(spans):
            request.put(index, span.raw)

    def take_out(self, spans: list[Span]) -> None:
        for _, request, index in self._places(spans):
            request.taken.append(index)

    def _places(self, spans: list[Span]) -> Iterator[tuple[Span, Opened, int]]:
        """Of those that are still held."""
        for span in spans:
            if (number := bisect_right(self._firsts, span.serial) - 1) >= 0:
                yield span, self.requests[number].open(), span.serial - self._firsts[number]
