"""A trace as objects, for ordering, repairing, drawing or replaying it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from otel_causal.rules.rules import STARTS_AFTER_REPLY
from otel_causal.spans.model import Span, Violation


class Comparison(NamedTuple):
    """`first` was read before `second`, on the cause's clock unless the rule is about a reply."""

    rule: str
    cause: Span
    effect: Span
    first: int
    second: int
    allowance: int

    @property
    def slack(self) -> int:
        """Negative if the readings contradict the order."""
        return self.second - self.first + self.allowance

    @property
    def spans(self) -> tuple[Span, Span]:
        """The spans on whose clocks the first and the second reading were taken."""
        if self.rule == STARTS_AFTER_REPLY:
            return self.effect, self.cause
        return self.cause, self.effect


@dataclass(slots=True, eq=False)
class Trace:
    """The spans of one trace that were judged together, in causal order."""

    key: int
    turn: int
    spans: list[Span] = field(default_factory=list)
    violations: list[Violation] = field(default_factory=list)
    # Those that have one of its spans at either end.
    comparisons: list[Comparison] = field(default_factory=list)
