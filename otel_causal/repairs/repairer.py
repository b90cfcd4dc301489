"""Decide how far to move each clock's spans in a trace. The model's own times never change.

A blamed clock moves by its estimate. A suspect moves by the least that mends the trace. A device,
or a clock with too few edges for a verdict, is centred in its calls. No other moves.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, MutableMapping
from functools import partial
from typing import Literal

import numpy as np

from otel_causal.repairs.shifts import FIXED, Constraint, Freedom, choose_shifts
from otel_causal.repairs.signals import Shifter
from otel_causal.repairs.wishes import Wishes, centre, corrections, corrections_at, kept_time
from otel_causal.rules.judgement import Judgement
from otel_causal.rules.trace import Comparison, Trace
from otel_causal.skew.survey import Survey
from otel_causal.spans.model import Origin, Span, Violation
from otel_causal.spans.table import trace_key

Outcome = Literal["untouched", "repaired", "unsatisfiable"]
Shifts = dict[str, int]  # by clock

_ID_BYTES = 16


class Repairer:
    """`moved` has the shifts of the traces that were moved, for their late spans and links.

    Only `serve` gives `promised`: the shifts of logs that left before their traces were judged.
    """

    def __init__(
        self,
        survey: Survey,
        cap: int,
        moved: MutableMapping[int, Shifts],
        promised: MutableMapping[int, Shifts] | None = None,
    ) -> None:
        self.survey, self.cap, self._moved = survey, cap, moved
        self._promised, self._is_live = {} if promised is None else promised, promised is not None
        self._off = {clock.id for clock in survey.clocks.values() if clock.incidents}
        self._torn = {way for pair in survey.contradictions for way in (pair, pair[::-1])}

    def name(self, span: Span) -> str:
        return self.survey.name_of(span.origin)

    def shift_in(self, shifts: Shifts, span: Span) -> int:
        return 0 if span.implausible else shifts.get(self.name(span), 0)

    @property
    def may_move_any(self) -> bool:
        return bool(self._off or self._moved)

    def shifter(self, origin: Origin) -> Shifter | None:
        """For the logs and exemplars of this process; None if none of them will move."""
        return partial(self._shift_beside, origin) if self._may_move(origin) else None

    def _shift_beside(self, origin: Origin, trace_id: bytes, time: int) -> int:
        """That of its trace's spans, or else the clock's estimate, which they will then follow."""
        name, trace = self.survey.name_of(origin), _key_of(trace_id)
        for known in (self._moved, self._promised):
            if trace and name in (shifts := known.get(trace, {})):
                return shifts[name]
        by = corrections_at(self.survey, origin, time)[0] if name in self._off else 0
        if abs(by) > self.cap:
            return 0
        if by and trace and self._is_live:
            self._promised.setdefault(trace, {})[name] = by
        return by

    def can_mend(self, broken: Violation | Comparison) -> bool:
        """A fault within one clock is not ours to repair, nor is one that nothing explains."""
        ends = broken.cause, broken.effect
        names = self.name(ends[0]), self.name(ends[1])
        if names[0] == names[1] or names in self._torn or not self._counts(broken):
            return False
        size = broken.by_ns if isinstance(broken, Violation) else broken.first - broken.second
        # A clock with few edges may be moved to fit its peer, unless that one is in doubt too.
        clocks = (self.survey.clock_of(span.origin) for span in ends)
        is_in_doubt = any(clock and clock.basis == "unproven" for clock in clocks)
        may_guess = size > self.survey.threshold and not is_in_doubt
        if self._is_live:  # it can wait for more edges, unless the user vouches for the peer
            may_guess &= any(name in self.survey.references for name in names)
        return any(
            self._is_accused(span.origin)
            or span.origin.device
            or (may_guess and self._is_unmeasured(span.origin))
            for span in ends
        )

    def movable(self, comparisons: Iterable[Comparison]) -> list[Comparison]:
        return [
            found
            for found in comparisons
            if (self._counts(found) if found.slack >= 0 else self.can_mend(found))
        ]

    def _crosses_clocks(self, found: Comparison) -> bool:
        """Or traces. No shift changes any other."""
        return (
            found.cause.origin is not found.effect.origin or found.cause.turn != found.effect.turn
        )

    def _counts(self, edge: Violation | Comparison) -> bool:
        survey = self.survey
        if not survey.ignored and not edge.cause.origin.stranger:
            return True
        is_ignored = survey.is_ignored(edge.cause) or survey.is_ignored(edge.effect)
        return not is_ignored and not survey.is_a_stranger(edge.cause.origin)

    def _may_move(self, origin: Origin) -> bool:
        return self._is_accused(origin) or self._is_unmeasured(origin)

    def _is_accused(self, origin: Origin) -> bool:
        clock = self.survey.clock_of(origin)
        return clock is not None and (clock.id in self._off or clock.verdict == "suspect")

    def _is_unmeasured(self, origin: Origin) -> bool:
        """As in a capture of a single trace, or in `serve` before its first verdict."""
        if origin.device or not origin.named or (self._is_live and not self.survey.references):
            return origin.device
        clock = self.survey.clock_of(origin)
        is_thin = clock is None or clock.basis == "too-little-evidence"
        return is_thin and origin.clock not in self.survey.references

    def candidates(self, judgement: Judgement) -> set[int]:
        """The turns of the traces that may need repair. No other has to become objects."""
        graph, turn = judgement.graph, judgement.turn[: judgement.fresh]
        is_off = graph.of_origins(lambda origin: self.survey.name_of(origin) in self._off) == 1
        if (is_off := is_off[graph.origin]).any():
            is_off &= ~kept_time(self.survey, judgement)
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
        if outcome == "unsatisfiable" and (left := self._left_to_their_causes(trace)):
            outcome, shifts = self._plan(trace, trace.turn, left)
        if shifts:
            self._moved[trace.key] = shifts
        return outcome

    def preview(self, trace: Trace) -> dict[Span, int] | None:
        """The shifts that its spans and their causes have, or would get in a capture's repair."""
        alone = Repairer(self.survey, self.cap, self._moved) if self._is_live else self
        outcome, shifts = "repaired", self._moved.get(trace.key)
        if not shifts:
            outcome, shifts = alone._plan(trace, -1)
        spans = [*trace.spans, *(span for found in trace.comparisons for span in found.spans)]
        found = {}
        for span in spans:
            known = shifts if span.trace == trace.key else self._moved.get(span.trace)
            found[span] = (known or {}).get(self.name(span), self._shift(span, -1))
        return found if outcome != "unsatisfiable" and any(found.values()) else None

    def _left_to_their_causes(self, trace: Trace) -> list[Comparison]:
        """Broken links from an accused clock whose own trace is still to be repaired."""
        return [
            found
            for found in trace.comparisons
            if found.slack < 0 and found.cause.turn > trace.turn and found.cause.end
            if self._is_accused(found.cause.origin)
        ]

    def _needs_a_look(self, trace: Trace) -> bool:
        if self._off and any(self.name(span) in self._off for span in trace.spans):
            return True
        broken: list[Violation | Comparison] = [*trace.violations]
        broken += (found for found in trace.comparisons if found.slack < 0)
        if trace.key in self._moved or any(map(self.can_mend, broken)):
            return True
        others = {span.trace for found in trace.comparisons for span in found.spans} - {trace.key}
        return any(other in self._moved for other in others)

    def _plan(
        self, trace: Trace, turn: int, left_out: Collection[Comparison] = ()
    ) -> tuple[Outcome, Shifts | None]:
        """Spans with an earlier turn have their shifts already."""
        settled, firsts = self._moved.get(trace.key, {}), dict[str, Span]()
        for span in trace.spans:
            firsts.setdefault(self.name(span), span)
        # Where the effect is yet to be repaired, it is the one to move, if it may.
        comparisons = [
            found
            for found in self.movable(filter(self._crosses_clocks, trace.comparisons))
            if found.effect.turn == trace.turn
            or found.effect.turn < turn
            or not self._may_move(found.effect.origin)
            if found not in left_out
        ]
        constraints = list(self._constraints(trace, turn, comparisons, firsts))
        wishes = {
            name: corrections(self.survey, span) if name in self._off else [0]
            for name, span in firsts.items()
        }
        given = self._promised.get(trace.key, {}) | settled
        wishes |= {name: [by] for name, by in given.items() if name in firsts}
        unsettled = {name: span.origin for name, span in firsts.items() if name not in settled}
        accused = {name for name, origin in unsettled.items() if self._is_accused(origin)}
        unmeasured = {name for name, o in unsettled.items() if self._is_unmeasured(o)} - accused
        centre(self.survey, wishes, comparisons, unmeasured)
        # Part of the way to a wish past the cap would be a shift that nothing supports.
        if any(min(map(abs, wishes[n])) > self.cap + self.survey.threshold for n in unsettled):
            return "unsatisfiable", None
        for free, demands in self._attempts(accused | unmeasured, wishes, constraints):
            freedoms = [
                Freedom(name, wishes[name], -self.cap, self.cap)
                if name in free
                else Freedom(name, wishes[name], settled.get(name, 0), settled.get(name, 0))
                for name in sorted(firsts, key=lambda name: firsts[name].origin.device)
            ]
            if (shifts := choose_shifts(demands, freedoms)) is not None:
                if not settled and _refutes_its_wishes(constraints, wishes, shifts):
                    return "untouched", None
                # A trace whose cause moved is marked too, or its raw stamp would be judged again.
                if settled or any(shifts.values()) or any(map(self.can_mend, trace.violations)):
                    return "repaired", settled | shifts
                return "untouched", None
        return "unsatisfiable", None

    def _attempts(
        self, free: set[str], wishes: Wishes, constraints: list[Constraint]
    ) -> Iterator[tuple[set[str], list[Constraint]]]:
        """First only those move that wish to. Right clocks stay, and may be a threshold apart. So
        at the last, an edge that ran backwards may go on doing so by that much."""
        movers = {name for name in free if any(wishes[name])}
        if all(found.slack >= 0 or movers.intersection(found[:2]) for found in constraints):
            yield movers, constraints
        yield free, constraints
        spare = self.survey.threshold
        yield free, [c._replace(slack=c.slack + min(spare, max(-c.slack, 0))) for c in constraints]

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
        return corrections(self.survey, span)[0] if self.name(span) in self._off else 0


def _refutes_its_wishes(constraints: list[Constraint], wishes: Wishes, shifts: Shifts) -> bool:
    """A trace that is in order, and allows under half of each correction, had right clocks."""
    wished = {name: min(map(abs, own)) for name, own in wishes.items() if all(own)}
    is_refuted = bool(wished) and all(abs(shifts[name]) < by / 2 for name, by in wished.items())
    return is_refuted and all(found.slack >= 0 for found in constraints)


def _key_of(trace_id: bytes) -> int | None:
    return trace_key(trace_id) if len(trace_id) == _ID_BYTES and any(trace_id) else None
