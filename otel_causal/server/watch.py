"""Keep a survey of the clocks up to date, off the receive path."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from cachetools import TTLCache

from otel_causal.basics import SECOND
from otel_causal.latency.table import latency_of
from otel_causal.latency.words import for_a_page
from otel_causal.processor.capture import Findings
from otel_causal.processor.window import Window
from otel_causal.report import clock_words
from otel_causal.report.history import History
from otel_causal.report.limiter import Limiter
from otel_causal.report.page import render_page
from otel_causal.report.page_data import page_data
from otel_causal.report.verdict import finding_of
from otel_causal.report.words import duration
from otel_causal.rules.judgement import Judgement
from otel_causal.rules.tally import Tally
from otel_causal.server.exchange import Exchanges
from otel_causal.server.faults import Faults
from otel_causal.server.incidents import Ledger
from otel_causal.server.worst import WorstTraces
from otel_causal.settings import Settings
from otel_causal.skew.evidence import Evidence, Sample
from otel_causal.skew.solve import solve
from otel_causal.skew.survey import Survey
from otel_causal.spans.table import Table

log = logging.getLogger(__name__)

_SHORTEST_PAUSE, _LONGEST_PAUSE, _CALM_PAUSE = 1, 7, 3  # the last is added while nothing is new
_TALLY_PERIODS = 5
_LEAD_SECONDS = 30
_SPANS_TIMED = 20_000  # for the page, which is made on the event loop
_CHARTED_SECONDS = 100  # of the two minutes for which evidence stays whole


class Watch:
    def __init__(
        self,
        settings: Settings,
        window: Window,
        exchanges: Exchanges,
        faults: Faults,
        now: Callable[[], float],
        wall_ns: Callable[[], int],
    ) -> None:
        self._settings, self._window, self._exchanges = settings, window, exchanges
        self._faults, self._now, self._wall_ns = faults, now, wall_ns
        self._memory = settings.remember / SECOND
        # The solving thread owns these two.
        self._evidence = window.processor.evidence.drained()
        self._ledger = Ledger(settings.spool)
        self._sample = self._evidence.sample()
        self.survey, self._took = self._blank(), 0.0
        self.at_fault: set[str] = set()  # blamed clocks that have caused violations
        self._unexplained = asyncio.Event()
        self.leads: TTLCache[str, int] = TTLCache(settings.max_series, _LEAD_SECONDS, now)
        # The page's totals cover the last `remember`, in a few periods that expire in turn.
        self._tallies: TTLCache[int, Tally] = TTLCache(_TALLY_PERIODS + 1, self._memory, now)
        self._unnamed: TTLCache[str, None] = TTLCache(100, self._memory, now)
        self._worst, self._history = WorstTraces(self._memory, now), History()
        self._first_span_at = 0.0  # since there were none
        self._telling = Limiter(50, 600, now)

    async def run(self) -> None:
        while True:
            await self.refresh()
            # Spend at most a tenth of the time on this, unless the fleet is huge.
            await asyncio.sleep(min(max(10 * self._took, _SHORTEST_PAUSE), _LONGEST_PAUSE))
            if self.survey.clocks:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._unexplained.wait(), _CALM_PAUSE)
            self._unexplained.clear()

    async def refresh(self) -> None:
        survey = None
        with self._faults.contained("estimate the clocks' offsets"):
            evidence = self._window.processor.evidence
            evidence.now = self._now()
            self._exchanges.add_to(evidence)
            epoch = self._wall_ns() - round(evidence.now * SECOND)
            self._sample, survey = await asyncio.to_thread(self._solve, evidence.drained(), epoch)
            self._tell_changes(survey)
            self._history.add(self._sample, survey, evidence.now - _CHARTED_SECONDS)
        if survey is None:  # the same evidence would fail again, for as long as it was kept
            self._evidence.clear()
            survey = self._blank()
        self.survey = survey
        self.at_fault &= survey.paging
        self._window.adopt(survey)

    def _solve(self, news: Evidence, epoch: int) -> tuple[Sample, Survey]:
        began = time.thread_time()
        self._evidence.absorb(news, self._memory, epoch)
        sample, settings = self._evidence.sample(), self._settings
        survey = solve(sample, settings.threshold, settings.reference, settings.ignore, self.survey)
        self._took = time.thread_time() - began
        self._ledger.update(survey, self._wall_ns(), news.now)
        survey.incidents = self._ledger.incidents
        try:
            self._ledger.save()
        except OSError as error:
            if self._telling.allows("saving"):
                log.warning("Could not store the incidents: %s.", error.strerror)
        return sample, survey

    def _blank(self) -> Survey:
        threshold, ignored = self._settings.threshold, frozenset(self._settings.ignore)
        references = tuple(one.clock for one in self._settings.reference)
        return Survey(threshold, references, ignored, incidents=self._ledger.incidents)

    def _tell_changes(self, survey: Survey) -> None:
        is_open = any(clock.is_wrong for clock in survey.clocks.values())
        if (
            is_open
            and (unheard := clock_words.unheard_reference(survey))
            and self._telling.allows(unheard)
        ):
            log.warning("%s", unheard)
        for clock in survey.clocks.values():
            before = self.survey.clocks.get(clock.id)
            was = (before.is_wrong, before.is_blamed) if before else (False, False)
            if clock.is_blamed and not was[1] and _was_wrong_before(clock.id, survey):
                self._worst.forget(clock.id)  # or that incident's traces would hide this one's
            if (clock.is_wrong, clock.is_blamed) != was and self._telling.allows(
                (clock.id, clock.verdict)
            ):
                told = clock_words.explanation(clock)
                level = logging.WARNING if clock.is_wrong else logging.INFO
                log.log(level, "Clock %s is now %s: %s", clock.id, clock.verdict, told)

    def note_table(self, table: Table) -> None:
        if not any(tally.spans for tally in self._tallies.values()):
            self._first_span_at = self._now()
        self._tally().spans += len(table.spans)
        self._unnamed.update(dict.fromkeys(table.unnamed))
        for clock, lead in table.leads.items():
            if lead >= self.leads.get(clock, 0):
                self.leads[clock] = lead

    def note_tally(self, tally: Tally) -> None:
        self._tally().absorb(tally, self._settings.max_series)

    def _tally(self) -> Tally:
        period = int(self._now() * _TALLY_PERIODS / max(self._memory, 1))
        return self._tallies.setdefault(period, Tally())

    def note_violations(self, judgement: Judgement) -> None:
        for violation in (one for found in judgement.violations.values() for one in found):
            if violation.blamed:
                self.at_fault.add(violation.blamed)
            elif not self._unexplained.is_set() and self.survey.matters(violation):
                self._unexplained.set()
        self._worst.note(judgement, self._window.repairer)

    def findings(self) -> Findings:
        tally, settings = Tally(), self._settings
        for period in list(self._tallies.values()):
            tally.absorb(period, settings.max_series)
        return Findings(
            spans=tally.spans,
            traces=None,
            tally=tally,
            unnamed=sorted(self._unnamed),
            survey=self.survey,
            sample=self._sample,
            trace_url=settings.trace_url,
            max_shift=settings.max_shift,
            waiting=self._waiting_for(tally),
        )

    def _waiting_for(self, tally: Tally) -> str | None:
        settings = self._settings
        if not tally.spans:
            return f"Waiting for spans, on {settings.grpc} (gRPC) and {settings.http} (HTTP)."
        if not tally.hops and self._now() - self._first_span_at < settings.hold / SECOND + 1:
            hold = duration(settings.hold)
            return f"Waiting to judge the first traces, which are held for {hold} (--hold)."
        return None

    def page(self) -> str:
        findings = self.findings()
        data = page_data(
            findings, self._worst.witnesses, self._history.bars(), self._history.tracks
        )
        rows = self._window.processor.memory.latest(_SPANS_TIMED)
        data["latency"] = for_a_page(latency_of(rows, self.survey))
        return render_page(finding_of(findings), data, ["report", "latency"])


def _was_wrong_before(clock: str, survey: Survey) -> bool:
    return any(one.clock == clock and not one.lasts for one in survey.incidents)
