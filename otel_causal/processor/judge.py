"""Judge a trace's new spans against everything seen so far. `serve` and `check` both use this."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable

from otel_causal.rules import rules
from otel_causal.rules.collectives import Round, waits
from otel_causal.rules.graph import Edge, Graph
from otel_causal.rules.tally import Tally
from otel_causal.rules.trace import Judged, Trace
from otel_causal.skew.evidence import Evidence
from otel_causal.spans.model import SERVER, YEAR_2000, Origin, Span, SpanKey, Violation

_Crossings = dict[tuple[Origin, Origin], list[tuple[Span, Span]]]


class Judge:
    def __init__(self, most_clocks: int, most_slices: int, for_repair: bool = False) -> None:
        self.graph = Graph(most_clocks)
        self.evidence = Evidence(most_clocks, most_slices)
        self.tally = Tally()
        # Traces of which only a link is known. Whoever bounds memory must forget these too.
        self.placeholders: list[Trace] = []
        self._for_repair = for_repair

    def judge(self, traces: Iterable[Trace]) -> list[Judged]:
        crossings: _Crossings = defaultdict(list)
        judged = [self._judge_trace(trace, crossings) for trace in traces]
        for (cause, effect), edges in crossings.items():
            self.tally.count(cause, effect, len(edges))
            self._observe_plain(cause, effect, edges)
        self.tally.violations += sum([len(part.violations) for part in judged])
        self.evidence.fit_within_limit()
        return judged

    def take_tally(self) -> Tally:
        taken, self.tally = self.tally, Tally()
        return taken

    def forget(self, trace: Trace) -> None:
        self.graph.forget(trace)
        if trace.waiting:
            for effect in trace.unresolved:
                self.tally.unresolved += 1
                self.tally.unresolved_links += effect.trace_id != trace.trace_id

    def _judge_trace(self, trace: Trace, crossings: _Crossings) -> Judged:
        spans, copies = trace.pending, trace.copies
        fresh = [span for span in spans if span not in copies] if copies else spans
        trace.pending, trace.copies = [], None
        violations: list[Violation] = []
        if len(trace.by_id) > len(fresh):
            self.tally.late_spans += len(fresh)
        if trace.waiting:
            self._judge_late_causes(trace, fresh, violations)
        for span in fresh if trace.twins else self._pass_the_plain(trace, fresh, crossings):
            self._judge_span(span, violations)
        return Judged(trace, spans, violations)

    def _pass_the_plain(self, trace: Trace, spans: list[Span], crossings: _Crossings) -> list[Span]:
        """Note the edges that plainly hold, without building them; return the other spans."""
        rest = []
        by_id, same_clock = trace.by_id, self.tally.same_clock
        for span in spans:
            parent = by_id.get(span.parent_id) if span.plain else None
            if parent is None:
                if span.parent_id or not span.plain:
                    rest.append(span)
            elif (
                parent is span
                or not YEAR_2000 <= parent.start <= span.start
                or parent.end < (span.start if span.kind == SERVER else YEAR_2000)
            ):
                rest.append(span)
            elif parent.origin.clock == span.origin.clock:
                same_clock[span.origin.service] += 1
            else:
                crossings[parent.origin, span.origin].append((parent, span))
        return rest

    def _observe_plain(self, cause: Origin, effect: Origin, edges: list[tuple[Span, Span]]) -> None:
        """Most gaps are too large to matter, and cost only a comparison."""
        evidence, bits, current = self.evidence, self.evidence.bits, None
        for parent, child in edges:
            if parent.start >> bits != current:
                current = parent.start >> bits
                there, back_limit = evidence.slice(cause, effect, parent.start), math.inf
            if there is None:
                return
            there.edges += 1
            if child.start - parent.start < there.limit or (
                child.kind == SERVER and parent.end - child.start < back_limit
            ):
                found = rules.against_parent(parent, child, self.graph.allowance(parent, child))
                for comparison in found:
                    evidence.observe(comparison)
                if len(found) > 1 and (back := evidence.slice(effect, cause, parent.start)):
                    back_limit = back.limit

    def _judge_span(self, span: Span, violations: list[Violation]) -> None:
        if own := rules.against_itself(span):
            violations.append(own)
        for edge in self.graph.edges(span):
            violation = self._judge_edge(edge, counted=False)
            if violation:
                violations.append(violation)
            elif edge.missing:
                self._wait(span, edge.missing, counted=bool(edge.comparisons))
            if (
                self._for_repair
                and (span.links or span.collective)
                and edge.comparisons
                and not edge.missing
            ):
                cause_trace = self.graph.traces.get(edge.comparisons[0].cause.trace_id)
                if cause_trace and cause_trace.shifts is None:
                    cause_trace.note_effects(edge.comparisons)

        if round_ := self.graph.round_of(span):
            self._judge_round(span, round_, violations)

    def _judge_round(self, span: Span, round_: Round, violations: list[Violation]) -> None:
        for earlier in round_.overtaken_by(span):
            edge = Edge(self.graph.awaited(span, earlier))
            violations += filter(None, [self._judge_edge(edge, counted=False)])
        if not violations or violations[-1].effect is not span:
            round_.note_passed(span)
        # Bounds both ways against one rank join every pair, without an arc for each.
        anchor = round_.anchor
        if (
            anchor
            and waits(span)
            and not round_.is_reused
            and anchor.origin.clock != span.origin.clock
        ):
            for comparison in self.graph.awaited(anchor, span) + self.graph.awaited(span, anchor):
                self.evidence.observe(comparison)
            self.evidence.observe_exits(anchor, span)

    def _judge_edge(self, edge: Edge, counted: bool) -> Violation | None:
        if not edge.comparisons:
            return None
        first = edge.comparisons[0]
        cause, effect = first.cause.origin, first.effect.origin
        broken = next((c for c in edge.comparisons if c.slack < 0), None)
        if not counted:
            self.tally.count(cause, effect)
        if cause.clock != effect.clock:
            self._observe(edge, counted, broken is not None)
        return broken.violation() if broken else None

    def _observe(self, edge: Edge, counted: bool, is_broken: bool) -> None:
        first, *others = edge.comparisons
        cause, effect = first.cause.origin, first.effect.origin
        if is_broken:
            self.tally.hop(cause, effect).violations += 1
        if found := self.evidence.slice(cause, effect, first.first):
            found.edges += not counted
            found.violations += is_broken
        # A stamp and its parent are one edge, and must not pass for two witnesses.
        replies = [c for c in others if c.rule == rules.STARTS_AFTER_REPLY]
        forward = [c for c in edge.comparisons if c.rule != rules.STARTS_AFTER_REPLY]
        for comparison in replies if counted else [min(forward, key=lambda c: c.slack), *replies]:
            self.evidence.observe(comparison)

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
                edge = self.graph.late_edge(effect, cause)
                if violation := self._judge_edge(edge, counted):
                    violations.append(violation)
                if self._for_repair:
                    trace.note_effects(edge.comparisons)
