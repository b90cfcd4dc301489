"""From an accepted request to the exporters' queues."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from itertools import count
from typing import NamedTuple

from otel_causal.processor.window import SPAN_COST, Receipt, Release, Window, cost_of
from otel_causal.rules.order import causal_order
from otel_causal.rules.trace import Judged
from otel_causal.server.clock_metrics import ClockMetrics
from otel_causal.server.explainer import Explainer
from otel_causal.server.exporters.queue import Exporters
from otel_causal.server.metrics import Metrics
from otel_causal.server.watch import Watch
from otel_causal.settings import Settings
from otel_causal.spans.annotate import annotate
from otel_causal.spans.decode import Decoded, Decoder
from otel_causal.spans.encode import (
    LARGEST_REQUEST,
    Payload,
    Run,
    count_records,
    grouped,
    in_order,
    pack,
    runs_of,
)
from otel_causal.spans.model import Span, Violation
from otel_causal.spans.schema import WHOLE, Response, Signal, parse
from otel_causal.spans.shift import shift
from otel_causal.stragglers.live import Jobs

_BAD_IDS = "a trace id must be 16 bytes and a span id 8, and neither may be zero"
_TICK = 0.1


class Busy(Exception):
    """No room now. The sender keeps the request and tries again."""

    retry_after = 2


class Accepted(NamedTuple):
    rejected: int = 0  # spans with bad ids

    def as_protobuf(self) -> bytes:
        partial = {"rejected": self.rejected, "reason": _BAD_IDS.encode()}
        return Response(partial=partial).SerializeToString() if self.rejected else b""

    def as_json(self) -> dict[str, object]:
        partial = {"rejectedSpans": str(self.rejected), "errorMessage": _BAD_IDS}
        return {"partialSuccess": partial} if self.rejected else {}


class Request(NamedTuple):
    """Decoded and sound, but not yet taken."""

    signal: Signal
    data: bytes
    decoded: Decoded | None  # None for what is forwarded as it is
    payloads: list[Payload]

    @property
    def cost(self) -> int:
        return len(self.data) + (cost_of(self.decoded) if self.decoded else 0)

    @property
    def accepted(self) -> Accepted:
        return Accepted(len(self.decoded.bad_spans) if self.decoded else 0)


Accept = Callable[[Signal, bytes], Awaitable[Accepted]]


class Pipeline:
    def __init__(
        self,
        settings: Settings,
        exporters: Exporters,
        metrics: Metrics,
        now: Callable[[], float] = time.monotonic,
    ) -> None:
        self.accepting = True
        self.window = Window(settings, now)
        self.watch = Watch(settings, self.window.judge, now)
        metrics.registry.register(ClockMetrics(self.watch, settings.max_series))
        self.jobs = Jobs(settings, now)
        metrics.registry.register(self.jobs)
        self._budget, self._repairs = settings.max_memory, settings.repair
        self._decoder = Decoder(settings.quirks)
        self._exporters = exporters
        self._metrics = metrics
        self._explainer = Explainer(now)

    async def accept(self, signal: Signal, data: bytes) -> Accepted:
        """Take a request whole, or raise Busy or InputError and take none of it."""
        self.refuse_if_stopping(signal, data)
        if not self.has_room(len(data)):
            raise self.refusal(signal, data, "memory", "the memory budget is full")
        return self.take(signal, data)

    def refuse_if_stopping(self, signal: Signal, data: bytes) -> None:
        if not self.accepting:
            raise self.refusal(signal, data, "shutdown", "the sidecar is shutting down")

    def refusal(self, signal: Signal, data: bytes, reason: str, message: str) -> Busy:
        if signal == "traces":
            self._metrics.refused.add((reason,), count_records(data))
        self._explainer.refusing(message)
        return Busy(message)

    def has_room(self, size: int) -> bool:
        used = self.window.cost + self._exporters.cost
        return not used or used + size <= self._budget

    def take(self, signal: Signal, data: bytes, receipt: Receipt | None = None) -> Accepted:
        request = self.prepare(signal, data)
        self.count(request)
        self.admit(request, receipt)
        return request.accepted

    def prepare(self, signal: Signal, data: bytes) -> Request:
        if signal == "traces" and self._can_hold(data):
            return Request(signal, data, self._decoder.decode(data), [])
        return Request(signal, data, None, _untouched(signal, data))

    def _can_hold(self, data: bytes) -> bool:
        room = self._budget // 2 - len(data)
        smallest_span = 30
        return (
            len(data) // smallest_span * SPAN_COST <= room
            or count_records(data) * SPAN_COST <= room
        )

    def count(self, request: Request) -> None:
        if request.decoded:
            self._metrics.record_request(request.decoded)
            self._explainer.note_request(request.decoded)
            self.watch.note_request(request.decoded)
            self.jobs.add(request.decoded.collectives)
        elif request.signal == "traces":
            spans = sum(records for _, records in request.payloads)
            self._metrics.received.add((), spans)
            self._metrics.unanalysed.add(("too_large",), spans)

    def admit(self, request: Request, receipt: Receipt | None) -> None:
        """Call `receipt` once every exporter has all of the request."""
        if request.decoded is None:
            self._exporters.put(request.signal, request.payloads, [receipt] if receipt else [])
            return
        self.window.add(request.decoded.spans, request.cost, receipt)
        while self.window.is_full and (release := self.window.release()):
            self._forward(release)

    async def run(self) -> None:
        for tick in count():
            await asyncio.sleep(_TICK)
            await self.flush()
            if tick % 600 == 0:
                self._metrics.expire()

    async def flush(self, everything: bool = False) -> None:
        while release := self.window.release(everything):
            self._forward(release)
            await asyncio.sleep(0)  # let the receivers answer between releases
        tally = self.window.judge.take_tally()
        self._metrics.record_tally(tally)
        self._explainer.note_tally(tally)
        self.watch.note_tally(tally)

    def _forward(self, release: Release) -> None:
        healthy: list[Span] = []
        reordered: list[Run] = []
        found: list[Violation] = []
        for judged in release.judged:
            trace, spans, violations = judged
            if self._repairs:
                self._repair(judged)
            if violations:
                ordered = causal_order(trace, spans)
                annotate(ordered, violations)
                reordered += in_order(ordered)
                found += violations
            else:
                healthy += spans
        runs = grouped(healthy) + reordered
        self._exporters.put("traces", list(pack(runs)), release.receipts, found)
        if found:
            self.watch.note_traces([judged for judged in release.judged if judged.violations])
        self.window.remember(release.judged)
        self._metrics.unanalysed.add(("error",), release.unanalysed)
        self._metrics.record_violations(found)
        self._explainer.explain(found)
        if runs:
            self._explainer.note_traffic()

    def _repair(self, judged: Judged) -> None:
        outcome = self.watch.repairer.repair(judged)
        if outcome != "untouched":
            self._metrics.repairs.add((outcome,))
        if shifts := judged.trace.shifts:
            for span in judged.spans:
                by = 0 if span.implausible else shifts.get(span.origin.clock, 0)
                shift(span, by, by + (span.shift or 0))


def _untouched(signal: Signal, data: bytes) -> list[Payload]:
    if len(data) > LARGEST_REQUEST:
        payloads = list(pack(runs_of(data)))
    else:
        payloads = [(data, count_records(data))] if data else []
    for piece, _ in payloads:
        parse(WHOLE[signal], piece)  # garbage would spoil the batch that it joined
    return payloads
