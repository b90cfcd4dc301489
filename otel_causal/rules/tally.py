"""How many edges were judged, and where."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from otel_causal.spans.model import Origin


@dataclass(slots=True)
class Hop:
    """The edges from one clock to another. A device's clock goes by its service."""

    cause: Origin
    effect: Origin
    edges: int = 0
    violations: int = 0


@dataclass
class Tally:
    same_clock: dict[str, int] = field(default_factory=lambda: defaultdict(int))  # by service
    cross_clock: dict[str, int] = field(default_factory=lambda: defaultdict(int))
    hops: dict[tuple[str, str], Hop] = field(default_factory=dict)
    spans: int = 0
    violations: int = 0
    unresolved: int = 0
    unresolved_links: int = 0  # those of them whose cause is in another trace
    late_spans: int = 0

    def count(self, cause: Origin, effect: Origin, edges: int = 1) -> None:
        if cause.clock == effect.clock:
            self.same_clock[effect.service] += edges
        else:
            self.cross_clock[effect.service] += edges
            self.hop(cause, effect).edges += edges

    def hop(self, cause: Origin, effect: Origin) -> Hop:
        key = label(cause), label(effect)
        hop = self.hops.get(key)
        if hop is None:
            hop = self.hops[key] = Hop(cause, effect)
        return hop

    def absorb(self, other: Tally, most_names: int) -> None:
        """Add another's counts. Past the limit, new services merge and new hops are left out."""
        self.spans += other.spans
        self.violations += other.violations
        for ours, theirs in (
            (self.same_clock, other.same_clock),
            (self.cross_clock, other.cross_clock),
        ):
            for service, count in theirs.items():
                ours[service if len(ours) < most_names else ""] += count
        for key, hop in other.hops.items():
            if key in self.hops or len(self.hops) < most_names * (2 if hop.violations else 1):
                total = self.hop(hop.cause, hop.effect)
                total.edges += hop.edges
                total.violations += hop.violations

    @property
    def edges(self) -> int:
        return sum(self.same_clock.values()) + sum(self.cross_clock.values())

    @property
    def sees_named_clocks(self) -> bool:
        """Whether any edge joins two machines, without which nothing can be called healthy."""
        return any(hop.cause.named and hop.effect.named for hop in self.hops.values())


def label(origin: Origin) -> str:
    return f"{origin.service} (device)" if origin.device else origin.clock
