"""The findings of a running `serve`, and its page."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from otel_causal.basics import SECOND
from otel_causal.latency.analysis import latency_of
from otel_causal.latency.data import for_a_page
from otel_causal.processor.capture import Findings
from otel_causal.processor.window import Window
from otel_causal.report.history import History
from otel_causal.report.page import render_page
from otel_causal.report.page_data import page_data
from otel_causal.report.verdict import headline_of
from otel_causal.report.words import duration
from otel_causal.rules.judgement import Judgement
from otel_causal.rules.tally import Tally
from otel_causal.server.recent import Recent
from otel_causal.server.worst import WorstTraces
from otel_causal.settings import Settings
from otel_causal.skew.evidence import Sample
from otel_causal.skew.survey import Survey

_SPANS_TIMED = 20_000  # for the page
_CHARTED_SECONDS = 100  # of the two minutes for which evidence stays whole


class Outlook(NamedTuple):
    """What a source of evidence adds to the findings."""

    blind_spots: Sequence[str] = ()  # sentences, any of which rules out an all-clear
    notes: Sequence[str] = ()
    waiting: str | None = None  # what for, while there are no spans
    trace_url: str | None = None


class LiveReport:
    def __init__(self, settings: Settings, window: Window, now: Callable[[], float]) -> None:
        self.recent = Recent(settings, now)
        self.outlooks: list[Callable[[], Outlook]] = []
        self._settings, self._window, self._now = settings, window, now
        self._sample = window.processor.evidence.sample()
        self._worst, self._history = WorstTraces(settings.remember / SECOND, now), History()

    def note_violations(self, judgement: Judgement) -> None:
        self._worst.note(judgement, self._window.repairer)

    def note_survey(self, sample: Sample, survey: Survey, before: Survey) -> None:
        self._sample = sample
        self._history.add(sample, survey, self._now() - _CHARTED_SECONDS)
        for name in {incident.clock for incident in survey.incidents if not incident.lasts}:
            if _is_blamed(name, survey) and not _is_blamed(name, before):
                self._worst.forget(name)  # or its last incident's traces would hide this one's

    def findings(self) -> Findings:
        tally, settings = self.recent.total(), self._settings
        outlooks = [outlook() for outlook in self.outlooks]
        links = [settings.trace_url, *(one.trace_url for one in outlooks)]
        return Findings(
            spans=tally.spans,
            traces=None,
            tally=tally,
            unnamed=sorted(self.recent.unnamed),
            survey=self._window.survey,
            sample=self._sample,
            trace_url=next(filter(None, links), None),
            max_shift=settings.max_shift,
            waiting=self._waiting_for(tally, outlooks),
            blind_spots=[told for one in outlooks for told in one.blind_spots],
            notes=[told for one in outlooks for told in one.notes],
        )

    def _waiting_for(self, tally: Tally, outlooks: list[Outlook]) -> str | None:
        settings = self._settings
        if not tally.spans:
            told = f"Waiting for spans, on {settings.grpc} (gRPC) and {settings.http} (HTTP)."
            return next((one.waiting for one in outlooks if one.waiting), told)
        if not tally.hops and self.recent.seconds_of_traffic < settings.hold / SECOND + 1:
            hold = duration(settings.hold)
            return f"Waiting to judge the first traces, which are held for {hold} (--hold)."
        return None

    def page_maker(self) -> Callable[[], str]:
        """It has its own copy of what may change, so that a thread can run it."""
        findings = self.findings()
        data = page_data(
            findings, self._worst.witnesses, self._history.bars(), self._history.tracks
        )
        rows = self._window.processor.memory.latest(_SPANS_TIMED)
        rows = rows._replace(labels=rows.labels.frozen())
        headline = headline_of(findings)

        def page() -> str:
            data["latency"] = for_a_page(latency_of(rows, findings.survey), findings.link)
            return render_page(headline, data, ["report", "latency"])

        return page


def _is_blamed(name: str, survey: Survey) -> bool:
    return name in survey.clocks and survey.clocks[name].is_blamed
