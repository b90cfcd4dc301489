"""Decide how far to move each clock's spans in a trace. The model's own times never change."""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping
from typing import Literal

import numpy as np

from otel_causal.rules.judgement import Judgement
from otel_causal.rules.trace import Comparison, Trace
from otel_causal.skew.shifts import FIXED, Constraint, Freedom, choose_shifts
from otel_causal.skew.survey import Survey
from otel_causal.skew.wishes import Wishes, centre, corrections, estimated, has_estimate
from otel_causal.spans.model import Origin, Span, Violation

Outcome = Literal["untouched", "repaired", "unsatisfiable"]
Shifts = dict[str, int]  # by clock


class Repairer:
    """`moved` has the shifts of the traces that were moved, for their late spans and links."""

    def __init__(self, survey: Survey, cap: int, moved: MutableMapping[int, Shifts]) -> None:
        self.survey, self.cap, self._moved = survey, cap, moved
        self._off = {clock.id for clock in survey.clocks.values() if has_estimate(clock)}
        self._torn = {c.id for c in survey.clocks.values() if c.basis == "contradictory"}

    def name(self, span: Span) -> str:
        return self.survey.name_of(span.origin)

    def can_mend(self, broken: Violation | Comparison) -> bool:
        """A fault within one clock is not ours to repair, nor is one that nothing explains."""
        ends = {self.name(broken.cause), self.name(broken.effect)}
        return len(ends - self._torn) == 2

    def movable(self, trace: Trace) -> list[Comparison]:
        return [found for found in trace.comparisons if found.slack >= 0 or self.can_mend(found)]

    def candidates(self, judgement: Judgement) -> set[int]:
        """The turns of the traces that may need repair. No other has to become objects."""
        graph, turn = judgement.graph, judgement.turn[: judgement.fresh]
        is_off = graph.of_origins(lambda origin: self.survey.name_of(origin) in self._off) == 1
        found = {*judgement.violations, *turn[is_off[graph.origin[: len(turn)]]].tolist()}
        if found or self._moved:
            starts = np.diff(turn, prepend=-1).nonzero()[0]
            keys = zip(graph.trace[starts].tolist(), turn[starts].tolist(), strict=True)
            found.update(number for key, number in keys if key in self._moved)
            found |= judgement.linked_turns()
        return found

    def repair(self, trace: Trace) -> Outcome:
        """Settle its shifts in `moved`. Traces must come in turn."""
        if not self._needs_a_look(trace):
            return "untouched"
        outcome, shifts = self._plan(trace, trace.turn)
        if shifts:
            self._moved[trace.key] = shifts
        return outcome

    def preview(self, trace: Trace) -> dict[Span, int] | None:
        """The shifts that its spans have, or would get if it alone were repaired."""
        shifts = self._moved.get(trace.key) or self._plan(trace, -1)[1]
        spans = [*trace.spans, *(span for found in trace.comparisons for span in found.spans)]
        return {span: shifts.get(self.name(span), 0) for span in spans} if shifts else None

    def _needs_a_look(self, trace: Trace) -> bool:
        if trace.key in self._moved or any(map(self.can_mend, trace.violations)):
            return True
        if self._off and any(self.name(span) in self._off for span in trace.spans):
            return True
        others = {span.trace for found in trace.comparisons for span in found.spans} - {trace.key}
        return any(other in self._moved for other in others)

    def _plan(self, trace: Trace, turn: int) -> tuple[Outcome, Shifts | None]:
        """Spans with an earlier turn have their shifts already."""
        settled, firsts = self._moved.get(trace.key, {}), dict[str, Span]()
        for span in trace.spans:
            firsts.setdefault(self.name(span), span)
        # Where the effect is yet to be repaired, it is the one to move.
        comparisons = [
            found
            for found in self.movable(trace)
            if found.effect.turn == trace.turn or found.effect.turn < turn
        ]
        constraints = list(self._constraints(trace, turn, comparisons, firsts))
        wishes = estimated(self.survey, firsts)
        wishes |= {name: [by] for name, by in settled.items() if name in firsts}
        reach = {name: self._reach(s.origin) for name, s in firsts.items() if name not in settled}
        free = {name for name, most in reach.items() if most == self.cap} - self._off
        centre(self.survey, wishes, comparisons, free)
        # Part of the way to a wish past the cap would be a shift that nothing supports.
        if any(min(map(abs, wishes[name])) > self.cap for name in reach):
            return "unsatisfiable", None
        for limits in self._attempts(reach, wishes, constraints):
            freedoms = [
                Freedom(name, wishes[name], -limits[name], limits[name])
                if name in limits
                else Freedom(name, wishes[name], settled[name], settled[name])
                for name in sorted(firsts, key=lambda name: firsts[name].origin.device)
            ]
            if (shifts := choose_shifts(constraints, freedoms)) is not None:
                # A trace whose cause moved is marked too, or its raw stamp would be judged again.
                if settled or any(shifts.values()) or any(map(self.can_mend, trace.violations)):
                    return "repaired", settled | shifts
                return "untouched", None
        return "unsatisfiable", None

    def _reach(self, origin: Origin) -> int:
        """The most that it may ever move."""
        name, clock = self.survey.name_of(origin), self.survey.clock_of(origin)
        if name in self._off or origin.device:
            return self.cap
        if not origin.named or name == self.survey.reference or name in self._torn:
            return 0
        return min(self.survey.threshold, self.cap) if clock and clock.verdict == "ok" else self.cap

    def _attempts(
        self, reach: dict[str, int], wishes: Wishes, constraints: list[Constraint]
    ) -> Iterator[dict[str, int]]:
        """Ever looser holds: on all that have no wish to move, on those that are ok, on none."""
        movers = {name for name, wish in wishes.items() if any(wish)}
        if all(found.slack >= 0 or movers.intersection(found[:2]) for found in constraints):
            yield {name: most * (name in movers) for name, most in reach.items()}
        yield {name: most * (most == self.cap) for name, most in reach.items()}
        yield reach

    def _constraints(
        self, trace: Trace, turn: int, comparisons: list[Comparison], clocks: dict[str, Span]
    ) -> Iterator[Constraint]:
        def end(span: Span) -> tuple[str, int]:
            clock = self.name(span)
            known_by_stamp = not span.end and span.trace == trace.key and clock in clocks
            if span.turn == trace.turn or known_by_stamp:
                return clock, 0
            return FIXED, self._shift(span, turn)

        for found in comparisons:
            (first, first_shift), (second, second_shift) = map(end, found.spans)
            if first != second:
                yield Constraint(first, second, found.slack + second_shift - first_shift)

    def _shift(self, span: Span, turn: int) -> int:
        """Of a span outside the part that is being repaired: as settled, or as expected."""
        if span.turn < turn and span.end:
            return self._moved.get(span.trace, {}).get(self.name(span), 0)
        clock = self.survey.clock_of(span.origin)
        return corrections(self.survey, span)[0] if clock and clock.verdict != "suspect" else 0
