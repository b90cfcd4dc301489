"""Decide what to change in the traces of one answer, and change it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from otel_causal import attributes as names
from otel_causal.processor.capture import Capture
from otel_causal.proxy.periods import PERIOD
from otel_causal.proxy.records import Stored
from otel_causal.repairs.repairer import Repairer, Shifts
from otel_causal.report import repair_words
from otel_causal.rules.trace import Trace
from otel_causal.settings import Settings
from otel_causal.skew.survey import Survey
from otel_causal.spans.kernels import Column
from otel_causal.spans.model import CLIENT, Origin, Span


class Edit(NamedTuple):
    span: Span
    by: int
    note: str


class Batch(NamedTuple):
    """The traces that lie in one period."""

    start: int
    traces: Column
    origins: set[Origin]


class Plan:
    def __init__(self, requests: Iterable[bytes], settings: Settings) -> None:
        self._capture = Capture(settings)
        for request in requests:
            self._capture.add(request)
        self._capture.close()
        self.batches = [Batch(*found) for found in self._capture.by_period(PERIOD)]

    def edits(self, batch: Batch, survey: Survey) -> list[Edit]:
        """For every span of each trace that moves, and for one span of each that should."""
        processor, moved = self._capture.processor, dict[int, Shifts]()
        processor.habits = survey.habits
        repairer = Repairer(survey, self._capture.settings.max_shift, moved)
        judgement = processor.revisit(batch.traces)
        edits: list[Edit] = []
        for trace in judgement.traces(repairer.candidates(judgement)):
            repairer.repair(trace)
            edits += _edits_of(trace, moved.get(trace.key, {}), repairer)
        return edits

    def failures(self, batch: Batch, note: str) -> list[Edit]:
        traces = self._capture.processor.revisit(batch.traces).traces(range(len(batch.traces)))
        return [Edit(trace.spans[0], 0, note) for trace in traces]


def _edits_of(trace: Trace, shifts: Shifts, repairer: Repairer) -> Iterator[Edit]:
    survey = repairer.survey
    if any(shifts.values()):
        notes = repair_words.Notes(survey)
        for span in trace.spans:
            by = repairer.shift_in(shifts, span)
            yield Edit(span, by, notes.of(span.origin, by) if by else "")
    elif left := [violation for violation in trace.violations if survey.matters(violation)]:
        worst = max(left, key=lambda violation: violation.by_ns)
        why = repair_words.why_unrepaired(trace, worst, repairer)
        yield Edit(worst.effect, 0, f"otel-causal did not repair this trace: {why}.")


def apply(edits: list[Edit], spans: list[Stored]) -> None:
    by_id = defaultdict(list)
    for edit in edits:
        by_id[_identity(edit.span)].append(edit)
    moving = {edit.span.trace for edit in edits if edit.by}
    for stored in spans:
        if sharers := by_id.get(_identity(stored)):
            span, by, note = max(sharers, key=lambda edit: _likeness(edit.span, stored))
            if span.trace in moving:
                stored.move(by)
            if by:
                stored.set(names.SHIFT_NS, by + round(span.shift))
            if note:
                stored.note(note)


def note_each_trace(spans: list[Stored], note: str) -> None:
    """On the span that starts first, for an answer that could not be judged at all."""
    latest_first = sorted(spans, key=lambda stored: -stored.start)
    for stored in {stored.trace_id: stored for stored in latest_first}.values():
        stored.note(note)


def _identity(span: Span | Stored) -> tuple[bytes, bytes]:
    """In Zipkin, some of a trace's spans may have only the low half of its id."""
    return span.trace_id[8:], span.span_id


def _likeness(span: Span, stored: Stored) -> tuple[bool, bool, bool]:
    """In Zipkin a client and its server may share an id. A record that fits both is the first's."""
    return span.origin.service == stored.service, span.start == stored.start, span.kind == CLIENT
