"""How many edges were judged, and where."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from otel_causal.rules.judgement import Judgement
from otel_causal.spans.kernels import factorize
from otel_causal.spans.model import Origin, Violation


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
    unanalysed: Counter[str] = field(default_factory=Counter)  # spans that left unjudged, by reason

    def count(self, judgement: Judgement) -> None:
        edges, graph = judgement.edges, judgement.graph
        chosen = (judgement.is_counted | judgement.is_broken).nonzero()[0]
        causes, effects = edges.cause_origin[chosen], graph.origin[edges.effect[chosen]]
        firsts, pair = factorize(causes << 32 | effects)
        sums = (np.bincount(pair, of[chosen]) for of in (judgement.is_counted, judgement.is_broken))
        columns = (
            column.astype(int).tolist() for column in (causes[firsts], effects[firsts], *sums)
        )
        for cause, effect, counted, broken in zip(*columns, strict=True):
            self._add(graph.origins[cause], graph.origins[effect], counted, broken)
        self.violations += sum(map(len, judgement.violations.values()))

    def _add(self, cause: Origin, effect: Origin, edges: int, violations: int) -> None:
        if cause.clock == effect.clock:
            self.same_clock[effect.service] += edges
        else:
            self.cross_clock[effect.service] += edges
            hop = self.hop(cause, effect)
            hop.edges += edges
            hop.violations += violations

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


def hop_of(violation: Violation) -> tuple[str, str]:
    return label(violation.cause.origin), label(violation.effect.origin)
