"""What is known of every clock."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from otel_causal.basics import MS, SECOND
from otel_causal.rules.habits import Habits
from otel_causal.rules.rules import STARTS_AFTER_REPLY
from otel_causal.skew.track import Step, Track
from otel_causal.spans.model import Origin, Span, Violation

UNSYNCHRONISED = 16 * SECOND  # the kernel's bound on its own error grows no further

Pair = tuple[str, str]
Verdict = Literal["ok", "ahead", "behind", "suspect", "unknown"]
Basis = Literal[
    "agrees",
    "proven",
    "simplest",
    "likely",
    "given",
    "no-majority",
    "unproven",
    "unbounded",
    "contradictory",
    "too-little-evidence",
    "unnamed",
]
Event = Literal["cause", "reply", "end", "arrival", "exit", "exchange"]


class Witness(NamedTuple):
    """An edge on which one clock led another, and how many like it that hop had."""

    ahead: str
    behind: str
    by: int  # at least
    event: Event  # what came too early
    operation: str
    trace_id: str | None
    edges: int


class Rivals(NamedTuple):
    """Either these clocks are ahead, or those are behind."""

    ahead: tuple[str, ...]
    behind: tuple[str, ...]
    by: int
    until: int | None  # None while the conflict lasts


@dataclass
class Incident:
    """A stretch in which one clock is blamed, in the right clocks' time."""

    clock: str
    start: int
    end: int  # the last moment at which it was seen wrong
    peak: int
    lasts: bool  # no bounds have shown it right since
    is_in_sight: bool = True  # or else `serve` has lately heard nothing either way
    is_relapse: bool = False  # too brief yet for its track to follow

    @property
    def state(self) -> Literal["open", "fixed", "out-of-sight"]:
        return "fixed" if not self.lasts else "open" if self.is_in_sight else "out-of-sight"


@dataclass
class Clock:
    """At its worst, in a capture; as it is now, in `serve`."""

    id: str
    verdict: Verdict = "unknown"
    basis: Basis = "too-little-evidence"
    offset: int | None = None  # against the right clocks of its group
    low: int | None = None  # bounds against the reference
    high: int | None = None
    reference: str | None = None
    drift: float | None = None
    track: Track | None = None
    is_steady: bool = True  # within its bounds from first to last
    steps: list[Step] = field(default_factory=list)
    incidents: list[Incident] = field(default_factory=list)
    witnesses: list[Witness] = field(default_factory=list)
    opponents: list[str] = field(default_factory=list)  # it is in conflict with these
    rivals: Rivals | None = None  # of a suspect
    service: str | None = None  # if its name is only an id
    is_stranger: bool = False  # known only from stamps
    max_error: int | None = None  # as its time service claims
    synchronised_opponents: list[str] = field(default_factory=list)  # which claim to be right

    @property
    def least_error(self) -> int:
        """Of a clock that is wrong, against the other end of its witness."""
        return self.witnesses[0].by if self.witnesses else 0

    def rules_out(self, error: int) -> bool:
        return self.max_error is not None and self.max_error < min(error, UNSYNCHRONISED)

    @property
    def label(self) -> str:
        return f"{self.id} ({self.service})" if self.service else self.id

    @property
    def is_blamed(self) -> bool:
        return self.verdict in ("ahead", "behind")

    @property
    def pages(self) -> bool:
        return self.is_blamed and self.basis != "likely"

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
    references: tuple[str, ...] = ()
    ignored: frozenset[str] = frozenset()
    distrusted: tuple[str, ...] = ()  # references that are in conflict with each other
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

    def is_ignored(self, span: Span) -> bool:
        return bool(self.ignored) and not self.ignored.isdisjoint((*span.origin.names, span.name))

    def is_a_stranger(self, origin: Origin) -> bool:
        clock = self.clock_of(origin)
        return origin.stranger and (clock is None or clock.is_stranger)

    def blame(self, violations: list[Violation]) -> None:
        """Give each the clock, of its two, that pages and is off in the direction to cause it."""
        for violation in violations if self.incidents else ():
            ends = [self.clock_of(span.origin) for span in (violation.cause, violation.effect)]
            sign = -1 if violation.rule == STARTS_AFTER_REPLY else 1
            pushes = [
                (side * incident.peak, incident.clock)
                for clock, side in zip(ends, (sign, -sign), strict=True)
                if clock and clock.pages and violation.category != "device"
                for incident in clock.incidents
            ]
            push, name = max(pushes, default=(0, ""))
            violation.blamed = name if push > 0 else None

    def is_small(self, violation: Violation) -> bool:
        """Clocks under NTP differ by more than a quick hop takes, and that is no fault."""
        blur = max(violation.cause.resolution, violation.effect.resolution)
        return violation.category in ("skew", "likely") and violation.by_ns - blur <= self.threshold

    def matters(self, violation: Violation) -> bool:
        """Whether it speaks of clocks that are in conflict, though none may be blamed for it.

        A server that starts after its reply may be queued work, unless the verdicts say otherwise.
        """
        ends = violation.cause, violation.effect
        if violation.category not in ("skew", "likely") or self.is_small(violation):
            return False
        if any(map(self.is_ignored, ends)):
            return False
        clocks = [self.clock_of(span.origin) for span in ends]
        return violation.category == "skew" or any(clock and clock.is_wrong for clock in clocks)

    @property
    def paging(self) -> set[str]:
        return {clock.id for clock in self.clocks.values() if clock.pages}

    def worst_first(self) -> list[Clock]:
        ranks = {"ahead": 0, "behind": 0, "suspect": 1, "unknown": 2, "ok": 3}
        clocks = self.clocks.values()
        return sorted(
            clocks, key=lambda c: (ranks[c.verdict], not c.pages, -abs(c.offset or 0), c.id)
        )
