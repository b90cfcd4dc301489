"""Decide how far to move each clock's spans in a trace. The model's own times never change."""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping
from typing import Literal

import numpy as np

from otel_causal.basics import MS, SECOND
from otel_causal.rules.judgement import Judgement
from otel_causal.rules.trace import Comparison, Trace
from otel_causal.skew.shifts import FIXED, Constraint, Freedom, choose_shifts
from otel_causal.skew.survey import Clock, Survey
from otel_causal.skew.track import Piece
from otel_causal.spans.model import Origin, Span

Outcome = Literal["untouched", "repaired", "unsatisfiable"]
_STEP_MARGIN = 100 * MS  # a span's times are anchored at its start, or its root's
_LONGEST_GUESS = 60 * SECOND

Shifts = dict[str, int]  # by clock


class Repairer:
    """`moved` has the shifts of the traces that were moved, for their late spans and links."""

    def __init__(self, survey: Survey, cap: int, moved: MutableMapping[int, Shifts]) -> None:
        self._survey, self._cap, self._moved = survey, cap, moved
        clocks = survey.clocks.values()
        self._off = {c.id for c in clocks if c.is_blamed or c.track or c.basis == "no-majority"}

    def candidates(self, judgement: Judgement) -> set[int]:
        """The turns of the traces that may need repair. No other has to become objects."""
        graph, turn = judgement.graph, judgement.turn[: judgement.fresh]
        is_off = graph.of_origins(lambda origin: origin.clock in self._off)[graph.origin] == 1
        found = {*judgement.violations, *turn[is_off[: len(turn)]].tolist()}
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

    def preview(self, trace: Trace) -> Shifts | None:
        """The shifts that it has, or that it would get if it alone were repaired."""
        return self._moved.get(trace.key) or self._plan(trace, -1)[1]

    def _needs_a_look(self, trace: Trace) -> bool:
        if trace.key in self._moved or any(v.crosses_clocks for v in trace.violations):
            return True
        if self._off and any(span.origin.clock in self._off for span in trace.spans):
            return True
        others = {span.trace for found in trace.comparisons for span in found.spans} - {trace.key}
        return any(other in self._moved for other in others)

    def _plan(self, trace: Trace, turn: int) -> tuple[Outcome, Shifts | None]:
        """Spans with an earlier turn have their shifts already."""
        spans, settled = trace.spans, self._moved.get(trace.key, {})
        first_spans = {span.origin.clock: span for span in reversed(spans)}
        by_clock = [first_spans[clock] for clock in dict.fromkeys(s.origin.clock for s in spans)]
        # Where the effect is yet to be repaired, it is the one to move.
        comparisons = [
            found
            for found in movable(trace)
            if found.effect.turn == trace.turn or found.effect.turn < turn
        ]
        constraints = list(self._constraints(trace, turn, comparisons))
        involved = {span.origin for c in comparisons for span in (c.cause, c.effect)}
        in_doubt = any(self._is_in_doubt(origin) for origin in involved)
        for freedoms in self._attempts(settled, by_clock, constraints, in_doubt):
            # Part of the way to a wish past the cap would be a shift that nothing supports.
            if any(min(map(abs, freedom.wanted)) > self._cap for freedom in freedoms):
                break
            shifts = choose_shifts(constraints, freedoms)
            if shifts is not None:
                # A trace whose cause moved is marked too, or its raw stamp would be judged again.
                is_mended = any(v.crosses_clocks for v in trace.violations)
                if not settled and not any(shifts.values()) and not is_mended:
                    return "untouched", None
                return "repaired", settled | shifts
        return "unsatisfiable", None

    def _constraints(
        self, trace: Trace, turn: int, comparisons: list[Comparison]
    ) -> Iterator[Constraint]:
        clocks = {span.origin.clock for span in trace.spans}

        def end(span: Span) -> tuple[str, int]:
            clock = span.origin.clock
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
            return self._moved.get(span.trace, {}).get(span.origin.clock, 0)
        clock = self._survey.clocks.get(span.origin.clock)
        return -self._offsets(clock, span.start)[0] if clock and clock.verdict != "suspect" else 0

    def _is_in_doubt(self, origin: Origin) -> bool:
        clock = self._survey.clocks.get(origin.clock)
        return origin.named and (clock is None or clock.verdict in ("suspect", "unknown"))

    def _attempts(
        self, settled: Shifts, by_clock: list[Span], constraints: list[Constraint], in_doubt: bool
    ) -> Iterator[list[Freedom]]:
        """Ever looser holds on the good clocks. `by_clock` has a span for each, root first."""
        wishes = self._wishes(by_clock)
        known = [self._survey.clocks.get(span.origin.clock) for span in by_clock]
        good = {c.id: c for c in known if c and c.verdict == "ok" and c.id not in self._off}

        def freedoms(reach: dict[str, int]) -> list[Freedom]:
            found = [self._freedom(settled, span, wishes, reach) for span in by_clock]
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
        self, settled: Shifts, span: Span, wishes: dict[str, list[int]], reach: dict[str, int]
    ) -> Freedom:
        clock = span.origin.clock
        if clock in settled:
            return Freedom(clock, [settled[clock]], settled[clock], settled[clock])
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


def movable(trace: Trace) -> list[Comparison]:
    """A fault within one clock is not ours to repair, nor a reason to give up."""
    return [
        found
        for found in trace.comparisons
        if found.cause.origin.clock != found.effect.origin.clock or found.slack >= 0
    ]


def _may_hold(track: list[Piece], index: int, true: int) -> bool:
    after_previous = index == 0 or true > track[index - 1].end - _STEP_MARGIN
    before_next = index == len(track) - 1 or true < track[index + 1].start + _STEP_MARGIN
    return after_previous and before_next
