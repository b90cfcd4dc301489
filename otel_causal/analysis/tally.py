"""How many edges were judged, and where."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from otel_causal.model import Origin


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
    unresolved: int = 0
    late_spans: int = 0

    def count(self, cause: Origin, effect: Origin) -> Hop | None:
        if cause.clock == effect.clock:
            self.same_clock[effect.service] += 1
            return None
        self.cross_clock[effect.service] += 1
        hop = self.hop(cause, effect)
        hop.edges += 1
        return hop

    def hop(self, cause: Origin, effect: Origin) -> Hop:
        key = label(cause), label(effect)
        hop = self.hops.get(key)
        if hop is None:
            hop = self.hops[key] = Hop(cause, effect)
        return hop

    @property
    def edges(self) -> int:
        return sum(self.same_clock.values()) + sum(self.cross_clock.values())

    @property
    def sees_named_clocks(self) -> bool:
        """Whether any edge joins two machines, without which nothing can be called healthy."""
        return any(hop.cause.named and hop.effect.named for hop in self.hops.values())


def label(origin: Origin) -> str:
    return f"{origin.service} (device)" if origin.device else origin.clock
