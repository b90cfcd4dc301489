"""From an accepted request to the exporters' queues."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable

from otel_causal.basics import SECOND, InputError
from otel_causal.processor.hold import cost_of
from otel_causal.processor.receipt import Receipt
from otel_causal.processor.window import Release, Window
from otel_causal.rules.tally import Tally
from otel_causal.server.clock_metrics import ClockMetrics
from otel_causal.server.exchange import Exchanges
from otel_causal.server.explainer import Explainer, findings
from otel_causal.server.exporters.exporters import Exporters
from otel_causal.server.live_report import LiveReport
from otel_causal.server.metrics import Metrics
from otel_causal.server.surveyor import Surveyor
from otel_causal.server.tenants import Stream
from otel_causal.server.window_metrics import WindowMetrics
from otel_causal.settings import Settings
from otel_causal.skew.evidence import Sample
from otel_causal.skew.survey import Survey
from otel_causal.spans.encode import Payload, count_records, within_limit
from otel_causal.spans.pieces import Limits, Piece, Pieces, cut
from otel_causal.spans.scan import BYTES_AT_ONCE
from otel_causal.spans.schema import Signal
from otel_causal.stragglers.live import Jobs

# Judging costs much the same for few spans as for thousands, so a long hold takes longer steps.
_SHORTEST_TICK, _LONGEST_TICK, _TICKS_A_HOLD = 0.1, 0.5, 2
_EXPIRY_SECONDS = 60
_LONG_WORK = 400_000  # bytes, after which the receivers get a turn


class Busy(Exception):
    """No room now. The sender keeps the request and tries again."""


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
        self.report = LiveReport(settings, self.window, now)
        self.surveyor = Surveyor(
            settings, self.window, exchanges, metrics.faults, self._note_survey, now, wall_ns
        )
        self.jobs = Jobs(settings, now)
        self._window_metrics = WindowMetrics(self.window, now)
        clock_metrics = ClockMetrics(self.surveyor, self.report.recent, settings.max_series)
        for collector in (clock_metrics, self.jobs, self._window_metrics):
            metrics.registry.register(collector)
        self._settings, self._now = settings, now
        self._exporters = exporters
        self._metrics, self._contained = metrics, metrics.faults.contained
        self._explainer = Explainer(now)

    def prepare(self, signal: Signal, data: bytes, limits: Limits) -> Pieces:
        """Raises InputError. It changes nothing, so it may run on a thread."""
        with self._contained("check a request", but=InputError):
            return cut(signal, data, limits)
        return Pieces(signal, [Piece(data, count_records(data))])

    async def accept(self, request: Pieces, receipt: Receipt | None = None) -> None:
        """Take a request whole, or raise Busy and take none of it."""
        self.refuse_if_stopping(request)
        if not self.has_room(Stream(request.signal, request.tenant), request.size):
            told = "the memory budget is full"
            raise self.refusal(request.signal, request.records, "memory", told)
        await self.admit(request, receipt or Receipt())

    def refuse_if_stopping(self, request: Pieces) -> None:
        if not self.accepting:
            told = "the sidecar is shutting down"
            raise self.refusal(request.signal, request.records, "shutdown", told)

    def refusal(self, signal: Signal, records: int, reason: str, message: str) -> Busy:
        if signal == "traces":
            self._metrics.refused.add((reason,), records)
        self._explainer.refusing(message)
        return Busy(message)

    def has_no_place_for(self, signal: Signal) -> bool:
        return bool(self._settings.from_) or self._exporters.all_lack(signal)

    def make_room(self, arriving: int) -> None:
        """For requests on their way in. Those that stall must not squeeze out all else."""
        self.window.arriving = min(arriving, self._settings.max_memory // 4)

    def has_room(self, stream: Stream, size: int) -> bool:
        if self._exporters.is_over_its_share(stream, size):
            return False
        used = self.window.cost + self._exporters.cost
        return not used or used + max(size, self.window.arriving) <= self._settings.max_memory

    async def admit(self, request: Pieces, receipt: Receipt) -> None:
        """The receipt is settled once every exporter has all of the request."""
        for piece in request.pieces:
            began = time.monotonic()
            self._admit(Stream(request.signal, request.tenant), piece, receipt.share())
            if len(piece.data) > _LONG_WORK:
                self._scan()
                await _let_others_work(began)
        receipt.settle()

    def _admit(self, stream: Stream, piece: Piece, receipt: Receipt) -> None:
        if stream.signal != "traces":
            self._exporters.put(stream, self._other_signal(stream.signal, piece), receipt)
            return
        if piece.traces is None or cost_of(piece.traces) > self.window.budget:
            if piece.records:
                reason = "too_large" if piece.traces else "error"
                self._metrics.unanalysed.add((reason,), piece.records)
            self._exporters.put(stream, [(piece.data, piece.records)] * bool(piece.data), receipt)
            return
        self.window.processor.add(piece.traces, self._now(), stream.tenant, receipt)
        if self.window.processor.unscanned >= BYTES_AT_ONCE:
            self._scan()
        while self.window.is_full:
            self._release(self._now())

    def _other_signal(self, signal: Signal, piece: Piece) -> list[Payload]:
        with self._contained("move logs or exemplars"):
            if (moved := self.window.repaired(signal, piece.data)).records:
                return within_limit(moved.request, piece.records)
        return [(piece.data, piece.records)] * bool(piece.data)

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
        while True:
            began = time.monotonic()
            self._release(now, everything)
            if not self.window.count_due(now, everything):
                break
            await _let_others_work(began)
        processor = self.window.processor
        tally, processor.tally = processor.tally, Tally()
        with self._contained("count what was judged"):
            self._metrics.record_tally(tally)
            self._explainer.note_shortfall("--hold", self.window.holding)
            self._explainer.note_shortfall("--remember", self.window.remembering)
            self._explainer.note_tally(tally, self.window.survey)
            self.report.recent.note_tally(tally)

    def _scan(self) -> None:
        for table in self.window.scan():
            with self._contained("count what was read"):
                self._metrics.record_table(table)
                self._explainer.note_table(table)
                self.report.recent.note_table(table)
                self.jobs.add(table, self.window.processor.memory.labels)

    def _release(self, now: float, everything: bool = False) -> None:
        self._scan()
        release = self.window.release(now, everything, self._exporters.cost)
        found = self._report(release)
        for tenant, payloads, receipt in release.leaving:
            self._exporters.put(Stream("traces", tenant), payloads, receipt, found)
            found = []

    def _note_survey(self, sample: Sample, survey: Survey, before: Survey) -> None:
        self._explainer.note_survey(survey, before)
        self.report.note_survey(sample, survey, before)

    def _report(self, release: Release) -> list[str]:
        """Returns the findings, as the console prints them."""
        with self._contained("report violations"):
            for outcome, traces in release.repairs.items():
                self._metrics.repairs.add((outcome,), traces)
            self._metrics.record_violations(release.violations, self.window.survey)
            self._explainer.explain(release.violations, self.window.survey)
            self.surveyor.note_violations(release.violations)
            for judged in release.judged:
                self._explainer.note_traffic()
                self._window_metrics.record_lateness(judged.lateness)
                self.report.note_violations(judged.judgement)
            return findings(release.violations)
        return []


async def _let_others_work(began: float) -> None:
    """An answer takes several turns of the loop, so after a long step one turn is not enough."""
    took = time.monotonic() - began
    await asyncio.sleep(took / 10 if took > _SHORTEST_TICK else 0)
