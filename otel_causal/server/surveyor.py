"""Keep a survey of the clocks up to date, off the receive path."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace

from cachetools import TTLCache

from otel_causal.basics import SECOND
from otel_causal.processor.window import Window
from otel_causal.server.exchange import Exchanges
from otel_causal.server.faults import Faults
from otel_causal.server.incidents import Ledger
from otel_causal.settings import Settings
from otel_causal.skew.evidence import Evidence, Sample
from otel_causal.skew.solve import solve
from otel_causal.skew.survey import Survey
from otel_causal.skew.time_services import Claim, TimeServices
from otel_causal.spans.model import Violation

_SHORTEST_PAUSE, _LONGEST_PAUSE, _CALM_PAUSE = 1, 7, 3  # the last is added while nothing is new
_CLAIMS_KEPT = 900 * SECOND
_RECENT_SECONDS = 90  # that a violation waits for a verdict


class Surveyor:
    """`on_survey` is given each new survey's sample, the survey, and the one before."""

    def __init__(
        self,
        settings: Settings,
        window: Window,
        exchanges: Exchanges,
        faults: Faults,
        on_survey: Callable[[Sample, Survey, Survey], None],
        now: Callable[[], float],
        wall_ns: Callable[[], int],
    ) -> None:
        self.at_fault: set[str] = set()  # blamed clocks that have caused violations
        self.claims: list[tuple[str, Claim]] = []  # of time services, since the last survey
        self._settings, self._window, self._exchanges = settings, window, exchanges
        self._faults, self._on_survey, self._now, self._wall_ns = faults, on_survey, now, wall_ns
        # The solving thread owns these three.
        self._evidence = window.processor.evidence.drained()
        self._ledger = Ledger(settings.spool)
        self._time_services = TimeServices()
        self._blank, self._took = window.survey, 0.0
        self._unexplained = asyncio.Event()
        self._unblamed = TTLCache[tuple[str, str, str], Violation](
            settings.max_series, _RECENT_SECONDS, now
        )
        window.adopt(self._with_no_evidence())

    @property
    def survey(self) -> Survey:
        return self._window.survey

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
            claims, self.claims = self.claims, []
            sample, survey = await asyncio.to_thread(self._solve, evidence.drained(), claims, epoch)
            self._on_survey(sample, survey, self.survey)
        if survey is None:  # the same evidence would fail again, for as long as it was kept
            self._evidence.clear()
            survey = self._with_no_evidence()
        self._blame_earlier_violations(survey)
        self.at_fault &= survey.paging
        self._window.adopt(survey)

    def _blame_earlier_violations(self, survey: Survey) -> None:
        """They are what the verdict came from, and no more may come for a while."""
        earlier = dict(self._unblamed)
        survey.blame([*earlier.values()])
        for key, violation in earlier.items():
            if violation.blamed:
                self.at_fault.add(violation.blamed)
                self._unblamed.pop(key, None)

    def _solve(
        self, news: Evidence, claims: list[tuple[str, Claim]], epoch: int
    ) -> tuple[Sample, Survey]:
        began, settings = time.thread_time(), self._settings
        self._evidence.absorb(news, settings.remember / SECOND, epoch)
        sample = self._evidence.sample()
        self._time_services.add(claims)
        self._time_services.forget(self._wall_ns() - _CLAIMS_KEPT)
        judging = settings.threshold, settings.reference, settings.ignore
        survey = solve(sample, *judging, self.survey, self._time_services)
        self._took = time.thread_time() - began
        self._ledger.update(survey, self._wall_ns(), news.now)
        survey.incidents = self._ledger.incidents
        self._ledger.save()
        return sample, survey

    def _with_no_evidence(self) -> Survey:
        return replace(self._blank, incidents=self._ledger.incidents)

    def note_violations(self, violations: Iterable[Violation]) -> None:
        latest = {}
        for violation in violations:
            if violation.blamed:
                self.at_fault.add(violation.blamed)
                continue
            if not self._unexplained.is_set() and self.survey.matters(violation):
                self._unexplained.set()
            if not self.survey.is_small(violation):
                latest[*violation.hop, violation.rule] = violation
        self._unblamed.update(latest)
