"""Log lines for people: each new kind of trouble once, and never a flood."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Sequence

from otel_causal.basics import SECOND
from otel_causal.processor.window import Shortfall
from otel_causal.report import clock_words, words
from otel_causal.report.limiter import Limiter
from otel_causal.rules.tally import Tally, label
from otel_causal.skew.survey import Survey
from otel_causal.spans.model import Violation
from otel_causal.spans.table import Table

log = logging.getLogger(__name__)

_PATIENCE_AT_FIRST, _PATIENCE_ONCE_SEEING = 5, 300
_MOST_FINDINGS = 10


class Explainer:
    def __init__(self, now: Callable[[], float]) -> None:
        self._violations = Limiter(50, 600, now)
        self._small = Limiter(5, 3600, now)
        self._verdicts = Limiter(50, 600, now)
        self._refusals = Limiter(5, 60, now)
        self._advice = Limiter(20, 3600, now)
        self._blindness = Limiter(1, 3600, now)
        self._shortfalls = Limiter(2, 3600, now)
        self._now = now
        self._patience = _PATIENCE_AT_FIRST
        self._blind_since: float | None = None

    def explain(self, violations: Iterable[Violation], survey: Survey) -> None:
        kinds = {(v.rule, label(v.cause.origin), label(v.effect.origin)): v for v in violations}
        for kind, violation in kinds.items():
            is_small = survey.is_small(violation)
            if is_small and self._small.allows(kind):
                log.info("Under --threshold, so it pages nobody: %s", words.sentence(violation))
            elif not is_small and self._violations.allows(kind):
                meaning = words.MEANINGS[violation.category]
                told = words.sentence(violation)
                log.warning("New kind of violation, %s: %s %s", violation.rule, told, meaning)

    def note_survey(self, survey: Survey, before: Survey) -> None:
        is_open = any(clock.is_wrong for clock in survey.clocks.values())
        unheard = is_open and clock_words.unheard_reference(survey)
        if unheard and self._verdicts.allows(unheard):
            log.warning("%s", unheard)
        for name, clock in survey.clocks.items():
            old = before.clocks.get(name)
            was = (old.is_wrong, old.is_blamed) if old else (False, False)
            is_new = (clock.is_wrong, clock.is_blamed) != was
            if is_new and self._verdicts.allows((name, clock.verdict)):
                told = clock_words.explanation(clock)
                level = logging.WARNING if clock.is_wrong else logging.INFO
                log.log(level, "Clock %s is now %s: %s", name, clock.verdict, told)

    def refusing(self, cause: str) -> None:
        if self._refusals.allows(cause):
            log.warning("Refusing new requests, for their senders to retry: %s.", cause)

    def note_shortfall(self, flag: str, shortfall: Shortfall) -> None:
        actual = shortfall.at(self._now())
        if actual < shortfall.wanted and self._shortfalls.allows(flag):
            log.warning(
                "%s is cut to %s for want of memory, so spans that come later than that may go"
                " unordered or unjudged. If yours do, raise --max-memory.",
                flag,
                words.duration(actual * SECOND),
            )

    def note_table(self, table: Table) -> None:
        if new := [service for service in table.unnamed if self._advice.allows((service,))]:
            log.warning("%s", words.unnamed_clocks(new))

    def note_traffic(self) -> None:
        if self._blind_since is None:
            self._blind_since = self._now()

    def note_tally(self, tally: Tally, survey: Survey) -> None:
        """Say so when spans have been leaving for a while with nothing to judge clocks by."""
        if tally.hops or survey.clocks:
            self._blind_since, self._patience = None, _PATIENCE_ONCE_SEEING
        elif self._blind_since is not None and self._now() - self._blind_since >= self._patience:
            self._blind_since = None
            if self._blindness.allows("blind"):
                log.warning("%s", words.NO_CROSS_CLOCK_EDGE)


def findings(violations: Sequence[Violation]) -> list[str]:
    told = [f"{v.rule}: {words.sentence(v)}" for v in violations[:_MOST_FINDINGS]]
    if len(violations) > _MOST_FINDINGS:
        told.append(f"... and {words.counted(len(violations) - _MOST_FINDINGS, 'more violation')}.")
    return told
