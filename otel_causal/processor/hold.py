"""Requests as their bytes, in the order of arrival. One is opened only to edit a span in it."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate

import numpy as np

from otel_causal.processor.memory import ROW_COST
from otel_causal.spans.encode import LARGEST_REQUEST, Payload, Run, pack, runs_of
from otel_causal.spans.kernels import Column
from otel_causal.spans.model import Span
from otel_causal.spans.request import Request

Receipt = Callable[[], None]

_REQUEST_COST, _RUN_COST = 300, 500


def cost_of(request: Request) -> int:
    """What holding it takes, in bytes."""
    size = len(request.data or b"") or sum(len(one) for _, run in request.runs for one in run)
    return size + ROW_COST * request.spans + _RUN_COST * len(request.runs) + _REQUEST_COST


class Held:
    __slots__ = ("_data", "_runs", "_starts", "arrived", "cost", "receipt", "spans")

    def __init__(self, request: Request, arrived: float, receipt: Receipt | None) -> None:
        self._data = request.data
        self._runs = request.runs if request.data is None else []
        self._starts: list[int] = []
        self.arrived, self.receipt = arrived, receipt
        self.spans, self.cost = request.spans, cost_of(request)

    def runs(self) -> list[Run]:
        """Opens it. A span that has been taken out is left as no bytes."""
        if self._data is not None:
            self._runs, self._data = runs_of(self._data), None
        return self._runs

    def place_of(self, index: int) -> tuple[Run, int]:
        if not self._starts:
            self._starts = [0, *accumulate(len(records) for _, records in self.runs())]
        run = bisect_right(self._starts, index) - 1
        return self._runs[run], index - self._starts[run]

    def payloads(self) -> Iterable[Payload]:
        if self._data is not None and len(self._data) <= LARGEST_REQUEST:
            return [(self._data, self.spans)] if self.spans else []
        return pack((envelope, list(filter(None, records))) for envelope, records in self.runs())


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
        for span, (envelope, records), index in self._places(spans):
            span.envelope, span.raw = envelope, records[index]

    def put_back(self, spans: list[Span]) -> None:
        for span, (_, records), index in self._places(spans):
            records[index] = span.raw

    def take_out(self, spans: list[Span]) -> None:
        for _, (_, records), index in self._places(spans):
            records[index] = b""

    def _places(self, spans: list[Span]) -> Iterator[tuple[Span, Run, int]]:
        """Of those that are still held."""
        for span in spans:
            if (number := bisect_right(self._firsts, span.serial) - 1) >= 0:
                yield span, *self.requests[number].place_of(span.serial - self._firsts[number])
