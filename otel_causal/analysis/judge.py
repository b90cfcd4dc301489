"""Judge a trace's new spans against everything seen so far. `serve` and `check` both use this."""

from __future__ import annotations

from typing import NamedTuple

from otel_causal.analysis import rules
from otel_causal.analysis.graph import Edge, Graph
from otel_causal.analysis.tally import Tally
from otel_causal.analysis.trace import Trace
from otel_causal.model import SERVER, YEAR_2000, Span, SpanKey, Violation


class Judged(NamedTuple):
    trace: Trace
    spans: list[Span]
    violations: list[Violation]


class Judge:
    def __init__(self, most_clocks: int = 10_000) -> None:
        self.graph = Graph(most_clocks)
        self.tally = Tally()
        # Traces of which only a link is known. Whoever bounds memory must forget these too.
        self.placeholders: list[Trace] = []

    def judge(self, trace: Trace) -> Judged:
        spans, fresh = trace.pending, trace.fresh
        trace.pending, trace.fresh = [], []
        violations: list[Violation] = []
        if len(trace.by_id) > len(fresh):
            self.tally.late_spans += len(fresh)
        if trace.waiting:
            self._judge_late_causes(trace, fresh, violations)
        for span in fresh if trace.twins else self._pass_the_plain(trace, fresh):
            self._judge_span(span, violations)
        return Judged(trace, spans, violations)

    def take_tally(self) -> Tally:
        taken, self.tally = self.tally, Tally()
        return taken

    def forget(self, trace: Trace) -> None:
        del self.graph.traces[trace.trace_id]
        for effects in (trace.waiting or {}).values():
            self.tally.unresolved += sum(not counted for _, counted in effects)

    def _pass_the_plain(self, trace: Trace, spans: list[Span]) -> list[Span]:
        """Count the edges that plainly hold, without building them; return the other spans."""
        rest = []
        by_id, tally = trace.by_id, self.tally
        for span in spans:
            if span.plain and not span.parent_id:
                continue
            parent = by_id.get(span.parent_id) if span.plain else None
            if (
                parent is None
                or parent is span
                or not YEAR_2000 <= parent.start <= span.start
                or parent.end < YEAR_2000
            ):
                rest.append(span)
            elif parent.origin.clock == span.origin.clock:
                tally.same_clock[span.origin.service] += 1
            elif span.kind == SERVER and span.start > parent.end:
                rest.append(span)
            else:
                tally.count(parent.origin, span.origin)
        return rest

    def _judge_span(self, span: Span, violations: list[Violation]) -> None:
        if own := rules.against_itself(span):
            violations.append(own)
        for edge in self.graph.edges(span):
            violation = self._judge_edge(edge, counted=False)
            if violation:
                violations.append(violation)
            elif edge.missing:
                self._wait(span, edge.missing, counted=bool(edge.comparisons))

    def _judge_edge(self, edge: Edge, counted: bool) -> Violation | None:
        if not edge.comparisons:
            return None
        first = edge.comparisons[0]
        cause, effect = first.cause.origin, first.effect.origin
        if not counted:
            self.tally.count(cause, effect)
        broken = next((c for c in edge.comparisons if c.slack < 0), None)
        if broken is None:
            return None
        if cause.clock != effect.clock:
            self.tally.hop(cause, effect).violations += 1
        return broken.violation()

    def _wait(self, effect: Span, cause: SpanKey, counted: bool) -> None:
        trace_id, span_id = cause
        trace = self.graph.traces.get(trace_id)
        if trace is None:
            trace = self.graph.traces[trace_id] = Trace(trace_id)
            self.placeholders.append(trace)
        trace.waiting = trace.waiting or {}
        trace.waiting.setdefault(span_id, []).append((effect, counted))

    def _judge_late_causes(
        self, trace: Trace, spans: list[Span], violations: list[Violation]
    ) -> None:
        assert trace.waiting is not None
        for cause in spans:
            for effect, counted in trace.waiting.pop(cause.span_id, ()):
                if violation := self._judge_edge(self.graph.late_edge(effect, cause), counted):
                    violations.append(violation)
