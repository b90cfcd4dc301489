"""From an accepted request to the exporters' queues."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from otel_causal.basics import SECOND
from otel_causal.processor.hold import Receipt, cost_of
from otel_causal.processor.window import Release, Window
from otel_causal.rules.tally import Tally
from otel_causal.server.clock_metrics import ClockMetrics
from otel_causal.server.exchange import Exchanges
from otel_causal.server.explainer import Explainer
from otel_causal.server.exporters.queue import Exporters
from otel_causal.server.metrics import Metrics
from otel_causal.server.watch import Watch
from otel_causal.server.window_metrics import WindowMetrics
from otel_causal.settings import Settings
from otel_causal.spans.encode import Payload, count_records, within_limit
from otel_causal.spans.request import Request, read_request
from otel_causal.spans.scan import BYTES_AT_ONCE
from otel_causal.spans.schema import WHOLE, Response, Signal, parse
from otel_causal.stragglers.live import Jobs

_BAD_IDS = "a trace id must be 16 bytes and a span id 8, and neither may be zero"
# Judging costs much the same for few spans as for thousands, so a long hold takes longer steps.
_SHORTEST_TICK, _LONGEST_TICK, _TICKS_A_HOLD = 0.1, 0.5, 2
_EXPIRY_SECONDS = 60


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


class Prepared(NamedTuple):
    """Checked and sound, but not yet taken."""

    signal: Signal
    data: bytes
    traces: Request | None  # None for metrics and logs
    payloads: list[Payload] | None  # of what is forwarded without analysis

    @property
    def cost(self) -> int:
        return cost_of(self.traces) if self.traces else len(self.data)

    @property
    def accepted(self) -> Accepted:
        return Accepted(len(self.traces.bad_spans) if self.traces else 0)


Accept = Callable[[Signal, bytes], Awaitable[Accepted]]


class Pipeline:
    def __init__(
        self,
        settings: Settings,
        exporters: Exporters,
        metrics: Metrics,
        exchanges: Exchanges,
        now: Callable[[], float] = time.monotonic,
        wall_ns: Callable[[], int] = time.time_ns,
    ) -> None:
        self.accepting = True
        self.window = Window(settings)
        self.watch = Watch(settings, self.window, exchanges, now, wall_ns)
        self.jobs = Jobs(settings, now)
        self._window_metrics = WindowMetrics(self.window, now)
        clock_metrics = ClockMetrics(self.watch, settings.max_series)
        for collector in (clock_metrics, self.jobs, self._window_metrics):
            metrics.registry.register(collector)
        self._settings, self._now = settings, now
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
        return not used or used + size <= self._settings.max_memory

    def take(self, signal: Signal, data: bytes, receipt: Receipt | None = None) -> Accepted:
        request = self.prepare(signal, data)
        self.count(request)
        self.admit(request, receipt)
        return request.accepted

    def prepare(self, signal: Signal, data: bytes) -> Prepared:
        if signal != "traces":
            return Prepared(signal, data, None, _untouched(signal, data))
        request = read_request(data)
        if cost_of(request) > self.window.budget:
            return Prepared(signal, data, request, within_limit(*request.layout.edited()))
        return Prepared(signal, data, request, None)

    def count(self, request: Prepared) -> None:
        if request.traces:
            self._metrics.received.add((), request.traces.spans)
            if request.traces.bad_spans:
                self._metrics.refused.add(("bad_id",), len(request.traces.bad_spans))
            if request.payloads:
                self._metrics.unanalysed.add(("too_large",), request.traces.spans)

    def admit(self, request: Prepared, receipt: Receipt | None) -> None:
        """Call `receipt` once every exporter has all of the request."""
        if request.traces is None or request.payloads is not None:
            receipts = [receipt] if receipt else []
            self._exporters.put(request.signal, request.payloads or [], receipts)
            return
        self.window.add(request.traces, self._now(), receipt)
        if self.window.processor.unscanned >= BYTES_AT_ONCE:
            self._scan()
        while self.window.is_full:
            self._release(self._now())

    async def run(self) -> None:
        tick = self._settings.hold / SECOND / _TICKS_A_HOLD
        expired = self._now()
        while True:
            await asyncio.sleep(min(max(tick, _SHORTEST_TICK), _LONGEST_TICK))
            await self.flush()
            if self._now() - expired > _EXPIRY_SECONDS:
                expired = self._now()
                self._metrics.expire()

    async def flush(self, everything: bool = False) -> None:
        now = self._now()  # read once, or steady traffic would keep this loop judging crumbs
        self._release(now, everything)
        while self.window.count_due(now, everything):
            await asyncio.sleep(0)  # let the receivers answer between releases
            self._release(now, everything)
        processor = self.window.processor
        tally, processor.tally = processor.tally, Tally()
        self._metrics.record_tally(tally)
        self._explainer.note_shortfall("--hold", self.window.holding)
        self._explainer.note_shortfall("--remember", self.window.remembering)
        self._explainer.note_tally(tally, self.watch.survey)
        self.watch.note_tally(tally)

    def _scan(self) -> None:
        for table in self.window.scan():
            self._metrics.record_table(table)
            self._explainer.note_table(table)
            self.watch.note_table(table)
            self.jobs.add(table.collectives)

    def _release(self, now: float, everything: bool = False) -> None:
        self._scan()
        self._forward(self.window.release(now, everything, self._exporters.cost))

    def _forward(self, release: Release) -> None:
        self._exporters.put("traces", release.payloads, release.receipts, release.violations)
        if release.judged:
            self.watch.note_violations(release.judged.judgement)
            self._window_metrics.record_lateness(release.judged.lateness)
        for outcome, count in release.repairs.items():
            self._metrics.repairs.add((outcome,), count)
        self._metrics.record_violations(release.violations, self.watch.survey)
        self._explainer.explain(release.violations, self.watch.survey)
        if release.payloads:
            self._explainer.note_traffic()


def _untouched(signal: Signal, data: bytes) -> list[Payload]:
    payloads = within_limit(data, count_records(data))
    for piece, _ in payloads:
        parse(WHOLE[signal], piece)  # garbage would spoil the batch that it joined
    return payloads
