"""Repair a whole capture, in which every trace is known before any has to move."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from otel_causal.processor.capture import Capture, Findings
from otel_causal.repairs import signals
from otel_causal.repairs.repairer import Outcome, Repairer, Shifts
from otel_causal.repairs.wishes import kept_time
from otel_causal.rules.judgement import Judgement
from otel_causal.rules.rules import RECEIVED_BEFORE_SENT
from otel_causal.rules.trace import Comparison, Trace
from otel_causal.spans.annotate import is_ranked, set_attributes, witnesses
from otel_causal.spans.model import Span
from otel_causal.spans.shift import shift, shift_of, unshifted
from otel_causal.spans.table import SHIFTED, has


class CaptureRepair:
    """Moves spans in a capture that was read with `keep_bytes` and `raw_times`, and examined.

    Raw times let a second repair see what the first one saw. If one trace was asked for, only that
    one is moved and counted.
    """

    def __init__(
        self, capture: Capture, findings: Findings, advance: Callable[[int], object] = int
    ) -> None:
        self._shifts: dict[int, Shifts] = {}
        self._repairer = Repairer(findings.survey, capture.settings.max_shift, self._shifts)
        self._outcomes: dict[int, Outcome] = {}
        self._between_traces: list[Comparison] = []
        self._cross_clock: list[Comparison] = []
        self._repaired: list[Trace] = []
        while capture.judgements:
            judgement = capture.judgements.pop(0)
            if capture.other_signals:  # whose records must stay with the spans that do
                right = judgement.graph.trace[kept_time(findings.survey, judgement)]
                self._outcomes.update(dict.fromkeys(right.tolist(), "untouched"))
            for trace in judgement.traces(self._candidates(judgement)):
                self._plan(trace)
            advance(judgement.fresh)
        self._undo_harm()

        violations = findings.violations
        if asked := findings.asked:
            violations = asked.violations
            self._narrow_to(asked.key)
        broken = {c for c in (*self._cross_clock, *self._between_traces) if not self._holds(c)}
        unmendable = [one for one in violations if not self._repairer.can_mend(one)]
        self.unmendable = len(unmendable)
        self.violations_left = len({(c.cause.span_id, c.effect) for c in broken}) + self.unmendable
        sizes = [-self._slack(c) for c in broken] + [one.by_ns for one in unmendable]
        self.largest_left = max(sizes, default=0)
        self.outcomes = Counter(
            outcome for key, outcome in self._outcomes.items() if not asked or key == asked.key
        )
        self.moved: dict[Span, int] = {}  # each by how much
        for trace in self._repaired:
            self._move(trace)
            capture.processor.hold.put_back(trace.spans)
        self.moved_records = self._move_other_signals(capture)

    def _narrow_to(self, key: int) -> None:
        self._repaired = [trace for trace in self._repaired if trace.key == key]
        self._cross_clock = [c for c in self._cross_clock if c.effect.trace == key]
        self._between_traces = [c for c in self._between_traces if c.effect.trace == key]

    def _move_other_signals(self, capture: Capture) -> int:
        """Those of a trace that stays where it is stay too."""
        clocks = dict.fromkeys(self._repairer.survey.clocks, 0)
        self._shifts.update((key, clocks) for key, to in self._outcomes.items() if to != "repaired")
        count, processor = 0, capture.processor
        for number, (signal, data) in enumerate(capture.other_signals):
            raw = signals.unshifted(signal, data).request
            moved = processor.shift_signal(signal, raw, self._repairer)
            capture.other_signals[number] = signal, moved.request
            count += moved.records * (moved.request != data)
        return count

    def _candidates(self, judgement: Judgement) -> set[int]:
        was_shifted = has(judgement.graph.spans[: judgement.fresh], SHIFTED)
        turns = {
            *judgement.turn[: judgement.fresh][was_shifted].tolist(),
            *judgement.linked_turns(),
        }
        return turns | self._repairer.candidates(judgement)

    def _plan(self, trace: Trace) -> None:
        own, movable = (
            [c for c in trace.comparisons if c.effect.turn == trace.turn],
            self._repairer.movable,
        )
        self._cross_clock += movable(c for c in own if c.slack < 0)
        self._between_traces += movable(c for c in own if c.cause.trace != trace.key)
        was_repaired = all(shift_of(span.raw) is not None for span in trace.spans)
        if was_repaired and all(map(self._holds, movable(own))):
            earlier = [shift_of(span.raw) for span in trace.spans]
            pairs = zip(trace.spans, earlier, strict=True)
            self._shifts[trace.key] = {self._repairer.name(span): by or 0 for span, by in pairs}
            return
        self._outcomes[trace.key] = self._repairer.repair(trace)
        if self._outcomes[trace.key] == "repaired":
            self._repaired.append(trace)
        trace.comparisons = []

    def _shift(self, span: Span) -> int | None:
        """The span's whole shift from what its clock read; None if it is to carry no mark."""
        if self._outcomes.get(span.trace) == "repaired":
            return self._repairer.shift_in(self._shifts[span.trace], span)
        return shift_of(span.raw)

    def _holds(self, comparison: Comparison) -> bool:
        if comparison.rule == RECEIVED_BEFORE_SENT:  # raw, and judged only on an unmarked span
            return comparison.slack >= 0 or self._shift(comparison.effect) is not None
        return self._slack(comparison) >= 0

    def _slack(self, comparison: Comparison) -> int:
        first, second = (self._shift(span) or 0 for span in comparison.spans)
        return comparison.slack + second - first

    def _undo_harm(self) -> None:
        """A trace that could not move may break its link to one that did. Then neither moves."""
        sound = [c for c in self._between_traces if c.slack >= 0]
        while harmed := [c for c in sound if not self._holds(c)]:
            ends = {span.trace for c in harmed for span in c.spans}
            moved = [trace for trace in ends if self._outcomes.get(trace) == "repaired"]
            if not moved:
                return
            self._outcomes.update(dict.fromkeys(moved, "unsatisfiable"))

    def _move(self, trace: Trace) -> None:
        for span, witness in witnesses(trace.spans, trace.violations):
            total, earlier = self._shift(span), shift_of(span.raw)
            if total is None or total == earlier:
                continue
            if witness and not is_ranked(span.raw):
                set_attributes(span, witness)
            shift(span, by := total - (earlier or 0), total)
            if by:
                self.moved[span] = by


def take_back(capture: Capture) -> tuple[int, int]:
    """Restore the times that repair moved. Returns how many spans, and other records, that was."""
    restored = 0
    for request in capture.processor.hold.requests:
        for index in range(request.spans):
            if (by := shift_of(record := request.layout.get(index)[1])) is not None:
                request.layout.put(index, unshifted(record, by))
                restored += bool(by)
    others = [(signal, signals.unshifted(signal, data)) for signal, data in capture.other_signals]
    capture.other_signals = [(signal, moved.request) for signal, moved in others]
    return restored, sum(moved.records for _, moved in others)
