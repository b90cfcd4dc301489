"""What is known of every clock."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from otel_causal.basics import MS
from otel_causal.skew.evidence import Pair
from otel_causal.skew.track import Piece, Step

Verdict = Literal["ok", "ahead", "behind", "suspect", "unknown"]
Basis = Literal[
    "agrees",
    "proven",
    "likely",
    "margins",
    "no-majority",
    "wrong-hop",
    "unproven",
    "contradictory",
    "too-little-evidence",
    "unnamed",
]


class WrongHop(NamedTuple):
    cause: str
    effect: str
    least: int  # by how much the cause's clock is ahead
    other_is_sound: bool  # the reference, or a majority, vouches for the other end


@dataclass
class Clock:
    id: str
    verdict: Verdict = "unknown"
    basis: Basis = "too-little-evidence"
    offset: int | None = None  # against the majority of its group
    low: int | None = None  # bounds against the reference
    high: int | None = None
    reference: str | None = None
    drift: float | None = None
    track: list[Piece] = field(default_factory=list)  # only if it moved
    steps: list[Step] = field(default_factory=list)
    group: int | None = None  # shared with the clocks that two-way traffic joins it to
    wrong_hop: WrongHop | None = None

    @property
    def is_blamed(self) -> bool:
        return self.verdict in ("ahead", "behind")

    @property
    def is_wrong(self) -> bool:
        return self.is_blamed or self.verdict == "suspect"


@dataclass
class Survey:
    threshold: int = MS
    reference: str | None = None
    clocks: dict[str, Clock] = field(default_factory=dict)
    margins: dict[Pair, int] = field(default_factory=dict)
    contradictions: list[Pair] = field(default_factory=list)

    def worst_first(self) -> list[Clock]:
        ranks = {"ahead": 0, "behind": 0, "suspect": 1, "unknown": 2, "ok": 3}
        clocks = self.clocks.values()
        return sorted(clocks, key=lambda c: (ranks[c.verdict], -abs(c.offset or 0), c.id))
