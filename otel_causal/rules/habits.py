"""What instrumentation does that looks like skew. `skew.habits` learns it, and rules allow it."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from otel_causal.spans import table
from otel_causal.spans.kernels import Column, Records, factorize
from otel_causal.spans.model import Origin
from otel_causal.spans.table import Labels

# A service, and the name of one of its spans.
Operation = tuple[str, bytes]


@dataclass
class Habits:
    ticks: dict[tuple[str, str], int] = field(default_factory=dict)  # by clock and service
    backdated: set[Operation] = field(default_factory=set)  # it starts when it begins to wait
    queued: set[Operation] = field(default_factory=set)  # its caller does not wait for it

    @property
    def each(self) -> set[tuple[str, object]]:
        """Every habit, after the service that has it."""
        return {*((service, clock) for clock, service in self.ticks), *self.backdated, *self.queued}

    def tick(self, origin: Origin) -> int:
        return self.ticks.get((origin.clock, origin.service), 0)

    def marked(self, spans: Records, labels: Labels) -> Records:
        """These spans as if their attributes said what has been learned."""
        if not self.backdated and not self.queued:
            return spans
        firsts, kind = factorize(spans["origin"].astype(np.int64) << 32 | spans["name"])
        operations = [
            (labels.values[origin].service, labels.values[name])
            for origin, name in spans[["origin", "name"]][firsts].tolist()
        ]
        traits: Column = np.array([self._traits(operation) for operation in operations], np.uint16)
        spans = spans.copy()
        spans["traits"] |= traits[kind]
        return spans

    def _traits(self, operation: Operation) -> int:
        is_backdated, is_queued = operation in self.backdated, operation in self.queued
        return is_backdated * table.BACKDATED | is_queued * table.UNANSWERED
