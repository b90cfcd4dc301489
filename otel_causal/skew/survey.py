"""What is known of every clock."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from otel_causal.basics import MS
from otel_causal.rules.habits import Habits
from otel_causal.rules.rules import STARTS_AFTER_REPLY
from otel_causal.skew.track import Track
from otel_causal.spans.model import Origin, Violation

Pair = tuple[str, str]
Verdict = Literal["ok", "ahead", "behind", "suspect", "unknown"]
Basis = Literal[
    "agrees",
    "proven",
    "likely",
    "simplest",
    "arrivals",
    "margins",
    "given",
    "no-majority",
    "wrong-hop",
    "unproven",
    "unbounded",
    "contradictory",
    "too-little-evidence",
    "unnamed",
]


class WrongHop(NamedTuple):
    cause: str
    effect: str
    least: int  # by how much the cause's clock is ahead
    other_is_sound: bool  # the reference, or a majority, vouches for the other end


class Step(NamedTuple):
    at: int
    by: int


@dataclass
class Incident:
    """A stretch in which one clock is blamed, in the good clocks' time."""

    clock: str
    start: int
    end: int  # the last moment at which it was seen wrong
    peak: int
    lasts: bool


@dataclass
class Clock:
    """At its worst, in a capture; as it is now, in `serve`."""

    id: str
    verdict: Verdict = "unknown"
    basis: Basis = "too-little-evidence"
    offset: int | None = None  # against the majority of its group
    low: int | None = None  # bounds against the reference
    high: int | None = None
    reference: str | None = None
    drift: float | None = None
    track: Track | None = None
    is_steady: bool = True  # within its bounds from first to last
    steps: list[Step] = field(default_factory=list)
    incidents: list[Incident] = field(default_factory=list)
    group: int | None = None  # shared with the clocks that two-way traffic joins it to
    wrong_hop: WrongHop | None = None
    held_for: float = float("inf")  # how long it has been as it is now

    @property
    def is_blamed(self) -> bool:
        return self.verdict in ("ahead", "behind")

    @property
    def is_wrong(self) -> bool:
        return self.is_blamed or self.verdict == "suspect"

    @property
    def may_run_backwards(self) -> bool:
        """Then its readings do not order even its own events."""
        return self.basis == "contradictory" or any(by < 0 for _, by in self.steps)


@dataclass
class Survey:
    threshold: int = MS
    reference: str | None = None
    clocks: dict[str, Clock] = field(default_factory=dict)
    margins: dict[Pair, int] = field(default_factory=dict)
    contradictions: list[Pair] = field(default_factory=list)
    incidents: list[Incident] = field(default_factory=list)
    habits: Habits = field(default_factory=Habits)
    apart: dict[int, str] = field(default_factory=dict)  # processes that are clocks of their own

    def name_of(self, origin: Origin) -> str:
        return self.apart.get(origin.key, origin.clock) if self.apart else origin.clock

    def clock_of(self, origin: Origin) -> Clock | None:
        return self.clocks.get(self.name_of(origin)) if origin.named else None

    @property
    def blamed(self) -> frozenset[str]:
        return frozenset(clock.id for clock in self.clocks.values() if clock.is_blamed)

    def blame(self, violations: list[Violation]) -> None:
        """Give each the blamed clock, of its two, that is off in the direction to cause it."""
        for violation in violations if self.incidents else ():
            ends = [self.clock_of(span.origin) for span in (violation.cause, violation.effect)]
            sign = -1 if violation.rule == STARTS_AFTER_REPLY else 1
            pushes = [
                (side * incident.peak, incident.clock)
                for clock, side in zip(ends, (sign, -sign), strict=True)
                if clock and clock.is_blamed and violation.category != "device"
                for incident in clock.incidents
            ]
            push, name = max(pushes, default=(0, ""))
            violation.blamed = name if push > 0 else None

    def matters(self, violation: Violation) -> bool:
        """Clocks under NTP differ by more than a quick hop takes, and that is no fault."""
        ends = violation.cause, violation.effect
        clocks = [self.clock_of(span.origin) for span in ends]
        if violation.category in ("skew", "likely") and any(c and c.is_wrong for c in clocks):
            return True
        beyond = violation.by_ns - max(span.resolution for span in ends)
        return violation.category == "skew" and beyond >= self.threshold

    def worst_first(self) -> list[Clock]:
        ranks = {"ahead": 0, "behind": 0, "suspect": 1, "unknown": 2, "ok": 3}
        clocks = self.clocks.values()
        return sorted(clocks, key=lambda c: (ranks[c.verdict], -abs(c.offset or 0), c.id))
