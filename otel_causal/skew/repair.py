"""Decide how far to move each clock's spans in a trace. The model's own times never change."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal

from otel_causal.basics import MS, SECOND
from otel_causal.rules.graph import Graph
from otel_causal.rules.order import causal_order
from otel_causal.rules.rules import Comparison
from otel_causal.rules.trace import Judged, Trace
from otel_causal.skew.shifts import FIXED, Constraint, Freedom, choose_shifts
from otel_causal.skew.survey import Clock, Survey
from otel_causal.skew.track import Piece
from otel_causal.spans.model import Origin, Span

Outcome = Literal["untouched", "repaired", "unsatisfiable"]
_STEP_MARGIN = 100 * MS  # a span's times are anchored at its start, or its root's
_LONGEST_GUESS = 60 * SECOND
_UNMOVED: dict[str, int] = {}


class Repairer:
    def __init__(self, graph: Graph, survey: Survey, cap: int) -> None:
        self._graph, self._survey, self._cap = graph, survey, cap
        clocks = survey.clocks.values()
        self._off = {c.id for c in clocks if c.is_blamed or c.track or c.basis == "no-majority"}

    def repair(self, judged: Judged) -> Outcome:
        """Settle `trace.shifts`. Spans that come later get the same ones."""
        trace = judged.trace
        outcome = self._plan(judged) if self._needs_a_look(judged) else "untouched"
        trace.shifts, trace.effects = trace.shifts or _UNMOVED, None
        return outcome

    def preview(self, judged: Judged) -> dict[str, int] | None:
        """The shifts that repair would give, without settling them."""
        before = judged.trace.shifts
        outcome = self._plan(judged)
        shifts, judged.trace.shifts = judged.trace.shifts, before
        return shifts if outcome == "repaired" else None

    def _needs_a_look(self, judged: Judged) -> bool:
        trace, spans, violations = judged
        if trace.shifts or any(v.crosses_clocks for v in violations):
            return True
        if self._off and any(span.origin.clock in self._off for span in spans):
            return True
        others = [self._graph.traces.get(key[0]) for span in spans for key in span.links]
        others += [self._graph.traces.get(c.effect.trace_id) for c in trace.effects or ()]
        return any(other and other.shifts for other in others)

    def _plan(self, judged: Judged) -> Outcome:
        trace, spans = judged.trace, causal_order(judged.trace, judged.spans)
        first_spans = {span.origin.clock: span for span in reversed(spans)}
        by_clock = [first_spans[clock] for clock in dict.fromkeys(s.origin.clock for s in spans)]
        comparisons = list(self.comparisons(trace, spans))
        constraints = list(self._constraints(trace, spans, comparisons))
        involved = {span.origin for c in comparisons for span in (c.cause, c.effect)}
        in_doubt = any(self._is_in_doubt(origin) for origin in involved)
        for freedoms in self._attempts(trace, by_clock, constraints, in_doubt):
            # Part of the way to a wish past the cap would be a shift that nothing supports.
            if any(min(map(abs, freedom.wanted)) > self._cap for freedom in freedoms):
                break
            shifts = choose_shifts(constraints, freedoms)
            if shifts is not None:
                # A trace whose cause moved is marked too, or its raw stamp would be judged again.
                is_mended = any(v.crosses_clocks for v in judged.violations)
                if not trace.shifts and not any(shifts.values()) and not is_mended:
                    return "untouched"
                trace.shifts = (trace.shifts or {}) | shifts
                return "repaired"
        return "unsatisfiable"

    def comparisons(self, trace: Trace, spans: Sequence[Span]) -> Iterator[Comparison]:
        """Between two clocks or two traces: the ones that a shift could change."""
        edges = (edge for span in spans for edge in self._graph.edges(span))
        for found in (*(c for edge in edges for c in edge.comparisons), *(trace.effects or ())):
            cause, effect = found.cause, found.effect
            # A fault within one clock is not ours to repair, nor a reason to give up.
            if cause.origin.clock != effect.origin.clock or found.slack >= 0:
                yield found

    def _constraints(
        self, trace: Trace, spans: list[Span], comparisons: list[Comparison]
    ) -> Iterator[Constraint]:
        leaving, clocks = set(spans), {span.origin.clock for span in spans}

        def end(span: Span) -> tuple[str, int]:
            clock = span.origin.clock
            known_by_stamp = not span.end and span.trace_id == trace.trace_id and clock in clocks
            return (clock, 0) if span in leaving or known_by_stamp else (FIXED, self._shift(span))

        for found in comparisons:
            effect_trace = self._graph.traces.get(found.effect.trace_id)
            if effect_trace and effect_trace is not trace and effect_trace.shifts is None:
                continue  # that trace is yet to be repaired, and the effect is the one to move
            (first, first_shift), (second, second_shift) = map(end, found.spans)
            if first != second:
                yield Constraint(first, second, found.slack + second_shift - first_shift)

    def _shift(self, span: Span) -> int:
        """Of a span outside the part that is being repaired: as settled, or as expected."""
        trace = self._graph.traces.get(span.trace_id)
        if trace and trace.shifts is not None and span.end:
            return trace.shifts.get(span.origin.clock, 0)
        clock = self._survey.clocks.get(span.origin.clock)
        return -self._offsets(clock, span.start)[0] if clock and clock.verdict != "suspect" else 0

    def _is_in_doubt(self, origin: Origin) -> bool:
        clock = self._survey.clocks.get(origin.clock)
        return origin.named and (clock is None or clock.verdict in ("suspect", "unknown"))

    def _attempts(
        self, trace: Trace, by_clock: list[Span], constraints: list[Constraint], in_doubt: bool
    ) -> Iterator[list[Freedom]]:
        """Ever looser holds on the good clocks. `by_clock` has a span for each, root first."""
        wishes = self._wishes(by_clock)
        known = [self._survey.clocks.get(span.origin.clock) for span in by_clock]
        good = {c.id: c for c in known if c and c.verdict == "ok" and c.id not in self._off}

        def freedoms(reach: dict[str, int]) -> list[Freedom]:
            found = [self._freedom(trace, span, wishes, reach) for span in by_clock]
            devices = {span.origin.clock for span in by_clock if span.origin.device}
            return sorted(found, key=lambda freedom: freedom.clock in devices)

        # A clock that is ok for want of two-way traffic may follow a doubtful one downstream.
        held = {name: 0 for name, clock in good.items() if clock.group is not None or not in_doubt}
        yield freedoms(held)
        yield freedoms({} if in_doubt else dict.fromkeys(good, self._survey.threshold))
        # A clock may have gone wrong too briefly, or too lately, for the survey to show it.
        wanted = {clock: wish[0] for clock, wish in wishes.items()}
        broken = {name for c in constraints if not c.holds(wanted) for name in c[:2]}
        for name in reversed([name for name in good if name in broken][:8]):
            yield freedoms(dict.fromkeys(good, 0) | {name: _LONGEST_GUESS})

    def _freedom(
        self, trace: Trace, span: Span, wishes: dict[str, list[int]], reach: dict[str, int]
    ) -> Freedom:
        clock = span.origin.clock
        if trace.shifts and clock in trace.shifts:
            return Freedom(clock, [trace.shifts[clock]], trace.shifts[clock], trace.shifts[clock])
        may_move = (span.origin.named or span.origin.device) and clock != self._survey.reference
        most = min(reach.get(clock, self._cap), self._cap) if may_move else 0
        return Freedom(clock, wishes[clock], -most, most)

    def _wishes(self, by_clock: list[Span]) -> dict[str, list[int]]:
        wishes: dict[str, list[int]] = {}
        root_sides: dict[int | None, int] = {}
        for span in by_clock:
            clock = self._survey.clocks.get(span.origin.clock) if span.origin.named else None
            offsets = self._offsets(clock, span.start) if clock else [0]
            if clock and clock.basis == "no-majority":
                root_side = root_sides.setdefault(clock.group, offsets[0])
                apart = (offset - root_side for offset in offsets)
                offsets = [by if abs(by) > self._survey.threshold else 0 for by in apart]
            wishes[span.origin.clock] = [-offset for offset in offsets]
        return wishes

    def _offsets(self, clock: Clock, reading: int) -> list[int]:
        """What to correct at this reading; two values if a step may lie either side of it."""
        if clock.id not in self._off or clock.basis in ("unproven", "contradictory"):
            return [0]
        if not clock.track:
            return [clock.offset or 0]
        found = []
        for index, piece in enumerate(clock.track):
            true = reading - piece.at(reading - piece.offset)
            if _may_hold(clock.track, index, true):
                is_off = piece.slope or abs(piece.offset) > self._survey.threshold
                found.append(piece.at(true) if is_off else 0)
        return sorted(found, key=abs) or [0]


def _may_hold(track: list[Piece], index: int, true: int) -> bool:
    after_previous = index == 0 or true > track[index - 1].end - _STEP_MARGIN
    before_next = index == len(track) - 1 or true < track[index + 1].start + _STEP_MARGIN
    return after_previous and before_next
