"""Hold traces for a while, judge them, and remember them for the spans that come late."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from cachetools import TTLCache

from otel_causal.basics import SECOND
from otel_causal.processor.judge import Judge
from otel_causal.rules.trace import Judged, Trace
from otel_causal.settings import Settings
from otel_causal.spans.decode import Decoded
from otel_causal.spans.model import CLIENT, Span

log = logging.getLogger(__name__)

# What Python spends beyond the wire bytes, rounded up from measurement.
SPAN_COST = 500
_TRACE_COST = 1200
_BUDGET_A_SLICE = 8000  # a slice of evidence takes up to a fifth of this
_NO_ENVELOPE = b"", b""

Receipt = Callable[[], None]


def cost_of(decoded: Decoded) -> int:
    return SPAN_COST * (len(decoded.spans) + decoded.extras)


class _Arrival(NamedTuple):
    due: float
    begun: list[Trace]
    cost: int
    receipt: Receipt | None


class Release(NamedTuple):
    judged: list[Judged]
    # Of requests whose every span is in this release or an earlier one.
    receipts: list[Receipt]
    unanalysed: int


class _Generation(NamedTuple):
    """Traces that left together. One cache entry for each trace would cost more than judging."""

    number: int
    traces: list[Trace]
    cost: int


class _Memory(TTLCache[int, _Generation]):
    """Tells the judge to forget what expires or is pushed out."""

    def __init__(self, judge: Judge, budget: int, ttl: float, now: Callable[[], float]) -> None:
        super().__init__(budget, ttl, now, getsizeof=lambda entry: min(entry.cost, budget))
        self._judge = judge

    def popitem(self) -> tuple[int, _Generation]:
        number, generation = super().popitem()
        self._forget(generation)
        return number, generation

    def expire(self, time: Any = None) -> list[tuple[int, _Generation]]:
        expired = list(super().expire(time))
        for _, generation in expired:
            self._forget(generation)
        return expired

    def _forget(self, generation: _Generation) -> None:
        for trace in generation.traces:
            if trace.generation == generation.number and not trace.pending:
                self._judge.forget(trace)


class Window:
    """Traces leave in the order of their first spans, which is what makes receipts cheap."""

    def __init__(self, settings: Settings, now: Callable[[], float]) -> None:
        self.judge = Judge(
            settings.max_clocks, settings.max_memory // _BUDGET_A_SLICE, settings.repair
        )
        self.cost = 0
        self._now = now
        self._hold = settings.hold / SECOND
        self._budget = settings.max_memory // 2
        self._arrivals: deque[_Arrival] = deque()
        self._memory = _Memory(self.judge, self._budget, settings.remember / SECOND, now)
        self._generations = 0

    def add(self, spans: list[Span], cost: int, receipt: Receipt | None = None) -> None:
        begun = self.judge.graph.add(spans)
        cost += _TRACE_COST * len(begun)
        self._arrivals.append(_Arrival(self._now() + self._hold, begun, cost, receipt))
        self.cost += cost

    @property
    def is_full(self) -> bool:
        return self.cost > self._budget

    def release(self, everything: bool = False) -> Release | None:
        """The next few traces that are due. A full window lets them go early."""
        traces: list[Trace] = []
        receipts, freed, now = [], 0, self._now()
        while self._arrivals and freed < min(self._budget // 8 + 1, 2**23):
            if not (everything or self.is_full or self._arrivals[0].due <= now):
                break
            arrival = self._arrivals.popleft()
            traces += arrival.begun
            receipts += [arrival.receipt] if arrival.receipt else []
            freed += arrival.cost or 1
            self.cost -= arrival.cost
        if not freed:
            self._memory.expire()
            return None
        return self._judge(traces, receipts)

    def _judge(self, traces: list[Trace], receipts: list[Receipt]) -> Release:
        self.judge.evidence.now = self._now()
        pending = [trace.pending for trace in traces]
        try:
            return Release(self.judge.judge(traces), receipts, 0)
        except Exception:  # a fault of ours must not cost the user a span
            log.exception("Could not analyse %d traces; forwarding them.", len(traces))
        for trace in traces:
            trace.pending, trace.copies = [], None
        unjudged = [Judged(trace, spans, []) for trace, spans in zip(traces, pending, strict=True)]
        return Release(unjudged, receipts, sum(map(len, pending)))

    def remember(self, judged: list[Judged]) -> None:
        """Keep a summary of spans that have been encoded."""
        self._generations += 1
        traces, self.judge.placeholders = self.judge.placeholders, []
        kept = 0
        traces += [part.trace for part in judged]
        for span in [span for part in judged for span in part.spans]:
            span.envelope = _NO_ENVELOPE
            if span.kind == CLIENT:  # a late server span may yet ask how the call ended
                kept += len(span.raw)
            else:
                span.raw = b""
        cost = kept + _TRACE_COST * len(traces)
        for trace in traces:
            trace.generation = self._generations
            cost += SPAN_COST * (len(trace.by_id) + len(trace.waiting or ()))
        if cost > self._budget:  # one endless trace must not outgrow the budget
            for trace in traces:
                if not trace.pending:
                    self.judge.forget(trace)
        elif traces:
            self._memory[self._generations] = _Generation(self._generations, traces, cost)
