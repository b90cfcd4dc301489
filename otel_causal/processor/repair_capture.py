"""Repair a whole capture, in which every trace is known before any has to move."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from otel_causal.processor.capture import Findings
from otel_causal.rules.rules import RECEIVED_BEFORE_SENT, Comparison
from otel_causal.rules.trace import Trace
from otel_causal.skew.repair import Outcome, Repairer
from otel_causal.spans.model import Span


def take_back_shifts(spans: Iterable[Span]) -> dict[Span, int]:
    """Restore the times that the clocks read, so that a second repair sees what the first did."""
    earlier = {}
    for span in spans:
        if span.shift is not None:
            earlier[span] = span.shift
            span.start -= span.shift if span.start else 0
            span.end -= span.shift if span.end else 0
            span.shift = None
    return earlier


class CaptureRepair:
    def __init__(self, findings: Findings, cap: int, earlier: dict[Span, int]) -> None:
        self._traces, self._earlier = findings.judge.graph.traces, earlier
        repairer = Repairer(findings.judge.graph, findings.survey, cap)
        self._outcomes: dict[Trace, Outcome] = {}
        self._between_traces: list[Comparison] = []
        self._cross_clock: list[Comparison] = []
        for judged in findings.judged:
            trace, spans, violations = judged
            was_repaired = bool(earlier) and all(span in earlier for span in spans)
            if violations or was_repaired or any(span.links or span.collective for span in spans):
                found = [c for c in repairer.comparisons(trace, spans) if _is_of(c, trace)]
                self._cross_clock += [c for c in found if c.slack < 0]
                self._between_traces += [c for c in found if c.cause.trace_id != trace.trace_id]
                if was_repaired and all(map(self._holds, found)):
                    trace.shifts = {span.origin.clock: earlier[span] for span in spans}
                    continue
            self._outcomes[trace] = repairer.repair(judged)
        self._undo_harm()

    def shift(self, span: Span) -> int | None:
        """The span's whole shift from what its clock read; None if it is to carry no mark."""
        trace = self._traces.get(span.trace_id)
        if trace and trace.shifts and self._outcomes.get(trace) == "repaired":
            return 0 if span.implausible else trace.shifts.get(span.origin.clock, 0)
        return self._earlier.get(span)

    @property
    def counts(self) -> Counter[Outcome]:
        return Counter(self._outcomes.values())

    @property
    def cross_clock_violations_left(self) -> int:
        broken = {c for c in (*self._cross_clock, *self._between_traces) if not self._holds(c)}
        return len({(c.cause.span_id, c.effect) for c in broken})

    def _holds(self, comparison: Comparison) -> bool:
        if comparison.rule == RECEIVED_BEFORE_SENT:  # raw, and judged only on an unmarked span
            return comparison.slack >= 0 or self.shift(comparison.effect) is not None
        first, second = (self.shift(span) or 0 for span in comparison.spans)
        return comparison.slack + second - first >= 0

    def _undo_harm(self) -> None:
        """A trace that could not move may break its link to one that did. Then neither moves."""
        sound = [c for c in self._between_traces if c.slack >= 0]
        while harmed := [c for c in sound if not self._holds(c)]:
            ends = {self._traces[span.trace_id] for c in harmed for span in c.spans}
            moved = [trace for trace in ends if self._outcomes.get(trace) == "repaired"]
            if not moved:
                return
            self._outcomes.update(dict.fromkeys(moved, "unsatisfiable"))


def _is_of(comparison: Comparison, trace: Trace) -> bool:
    return comparison.effect.trace_id == trace.trace_id
