"""Events, and what must precede what, with the reason for each step."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, Literal, NamedTuple

from otel_causal.spans.model import Span

Kind = Literal["start", "end", "send", "receive"]
Reason = Literal[
    "span",
    "parent",
    "link",
    "reply",
    "message",
    "process",
    "clock",
    "bounds",
    "replay-clock",
    "declared",
]


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Event:
    index: int
    kind: Kind
    span: Span
    process: str
    time_ns: int  # as its own clock read; 0 if unknown

    def __repr__(self) -> str:
        return f"<{self.kind} of {self.name!r} in {self.process}, id={self.span_id}>"

    @property
    def name(self) -> str:
        return self.span.name

    @property
    def service(self) -> str:
        return self.span.origin.service

    @property
    def span_id(self) -> str:
        return self.span.span_id.hex()

    @property
    def trace_id(self) -> str:
        return self.span.trace_id.hex()


class Step(NamedTuple):
    before: Event
    after: Event
    reason: Reason


class PartialOrder:
    """A graph whose first nodes are the events. The rest are gates, which stand for "all of
    these before all of those" with a linear number of edges.
    """

    def __init__(self) -> None:
        self.events: list[Event] = []
        self.after: list[list[int]] = []
        self._reasons: list[list[Reason]] = []

    def add_event(self, kind: Kind, span: Span, process: str, time_ns: int) -> int:
        assert len(self.events) == len(self.after), "events come before gates"
        self.events.append(Event(len(self.events), kind, span, process, time_ns))
        return self._add_node()

    def _add_node(self) -> int:
        self.after.append([])
        self._reasons.append([])
        return len(self.after) - 1

    def require(self, first: int, second: int, reason: Reason) -> None:
        self.after[first].append(second)
        self._reasons[first].append(reason)

    def require_by_value(
        self, latest: Iterable[tuple[Any, int]], earliest: Iterable[tuple[Any, int]], why: Reason
    ) -> None:
        """Put each node whose latest value is below another's earliest before that one."""
        done = deque(sorted(latest, key=itemgetter(0)))
        gate, behind_gate = None, set[int]()
        for value, node in sorted(earliest, key=itemgetter(0)):
            passed = []
            while done and done[0][0] < value:
                passed.append(done.popleft()[1])
            if len(passed) == 1 and (gate is None or passed[0] in behind_gate):
                gate, behind_gate = passed[0], set()  # a plain chain needs no extra node
            elif passed:
                passed += [] if gate is None else [gate]
                gate, behind_gate = self._add_node(), set()
                for earlier in passed:
                    self.require(earlier, gate, why)
            if gate is not None:
                self.require(gate, node, why)
                behind_gate.add(node)

    def edges(self, node: int) -> Iterable[tuple[int, Reason]]:
        return zip(self.after[node], self._reasons[node], strict=True)

    def waits(self) -> list[int]:
        """For each node, how many edges lead to it."""
        counts = [0] * len(self.after)
        for later in self.after:
            for node in later:
                counts[node] += 1
        return counts

    def sorted_nodes(self) -> list[int]:
        """Each after all that precede it. Nodes on or behind a cycle are missing."""
        waits = self.waits()
        found = [node for node, count in enumerate(waits) if not count]
        for node in found:
            for later in self.after[node]:
                waits[later] -= 1
                if not waits[later]:
                    found.append(later)
        return found

    def before(self) -> list[list[int]]:
        found: list[list[int]] = [[] for _ in self.after]
        for node, later in enumerate(self.after):
            for other in later:
                found[other].append(node)
        return found

    def chain(self, first: int, second: int) -> list[Step] | None:
        """Why one event precedes another, or None if it need not. Causes explain best."""
        return self._search(first, second, avoid="bounds") or self._search(
            first, second, avoid=None
        )

    def _search(self, first: int, second: int, avoid: Reason | None) -> list[Step] | None:
        came_from: dict[int, tuple[int, Reason]] = {}
        queue = [first]
        for node in queue:
            for later, reason in self.edges(node):
                if later not in came_from and reason != avoid:
                    came_from[later] = node, reason
                    queue.append(later)
            if second in came_from:
                return self._steps(came_from, first, second)
        return None

    def _steps(self, came_from: dict[int, tuple[int, Reason]], first: int, last: int) -> list[Step]:
        steps: list[Step] = []
        node, after = last, self.events[last]
        while not steps or node != first:
            node, reason = came_from[node]
            if node < len(self.events):
                if steps and reason == steps[-1].reason and reason in _TRANSITIVE:
                    after = steps.pop().after
                steps.append(Step(self.events[node], after, reason))
                after = self.events[node]
        return steps[::-1]

    def cycle(self) -> list[Step] | None:
        """Steps that lead back to their beginning, if the evidence contradicts itself."""
        stuck = set(range(len(self.after))).difference(self.sorted_nodes())
        if not stuck:
            return None
        before, node, path = self.before(), min(stuck), dict[int, int]()
        while node not in path:
            path[node] = len(path)
            node = next(earlier for earlier in before[node] if earlier in stuck)
        event = min(list(path)[path[node] :])  # gates alone form no cycle, and are numbered last
        return self.chain(event, event)


_TRANSITIVE = ("process", "clock", "replay-clock")
