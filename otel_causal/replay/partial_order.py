"""Events, and what must precede what, with the reason for each step."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, get_args

import numpy as np

from otel_causal.spans.kernels import Column, run_starts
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


_REASONS: tuple[Reason, ...] = get_args(Reason)


@dataclass(slots=True, eq=False, repr=False)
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


class Times(NamedTuple):
    """Events, each with a value that counts only against others in the same frame."""

    frame: Column
    event: Column
    value: Column

    @classmethod
    def in_one_frame(cls, values: Iterable[object], events: Iterable[int]) -> Times:
        event = np.fromiter(events, np.int64)
        return cls(np.zeros_like(event), event, np.array(list(values)))

    def where(self, chosen: Column) -> Times:
        return Times(self.frame[chosen], self.event[chosen], self.value[chosen])


class Successors:
    """Each node's edges, end to end. A list for each would take several times the memory."""

    def __init__(self, firsts: Column, seconds: Column, reasons: Column, nodes: int) -> None:
        order = firsts.argsort(kind="stable")
        self.starts = array("q", firsts[order].searchsorted(np.arange(nodes + 1)).tobytes())
        self.nodes, self.reasons = array("i", seconds[order].tobytes()), reasons[order].tobytes()

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, node: int) -> Sequence[int]:
        return self.nodes[self.starts[node] : self.starts[node + 1]]


class PartialOrder:
    """A graph whose first nodes are the events. The rest are gates, which stand for "all of
    these before all of those" with a linear number of edges. Once it is read, it cannot grow.
    """

    def __init__(self) -> None:
        self.events: list[Event] = []
        self._gates = 0
        self._edges = [array("i"), array("i"), array("B")]  # from, to and why

    def require(self, first: int, second: int, reason: Reason) -> None:
        for column, value in zip(self._edges, (first, second, _REASONS.index(reason)), strict=True):
            column.append(value)

    def require_all(self, firsts: Column, seconds: Column, reason: Reason) -> None:
        reasons = np.full(len(firsts), _REASONS.index(reason))
        for column, values in zip(self._edges, (firsts, seconds, reasons), strict=True):
            column.frombytes(values.astype(column.typecode).tobytes())

    def require_by_value(self, latest: Times, earliest: Times, why: Reason) -> None:
        """Put each event whose latest value is below another's earliest before that one.

        In the order of the latest values, each event follows some first so many. There is a gate
        for each such number, which follows the gate before it and the events between the two.
        """
        latest, earliest, passed = _sorted_together(latest, earliest)
        firsts = run_starts(passed)
        until, begins = passed[firsts], latest.frame.searchsorted(earliest.frame[firsts])
        since = np.maximum(np.append(0, until[:-1]), begins)
        gate_of = np.diff(passed, prepend=-1).astype(bool).cumsum() - 1
        behind = np.full(len(self.events), -2)
        behind[earliest.event] = gate_of
        # In a plain chain, the one event that is passed can itself serve as the gate.
        nodes, is_first, each = latest.event[until - 1], since == begins, np.arange(len(until))
        is_new = (until - since > 1) | ~(is_first | (behind[nodes] == each - 1))
        nodes[is_new] = len(self.events) + self._gates + np.arange(is_new.sum())
        self._gates += int(is_new.sum())

        places = np.arange(until.max(initial=0))
        gate = until.searchsorted(places, "right")
        enters = is_new[gate] & (places >= since[gate])
        self.require_all(latest.event[places[enters]], nodes[gate[enters]], why)
        chained = (is_new & ~is_first).nonzero()[0]
        self.require_all(nodes[chained - 1], nodes[chained], why)
        self.require_all(nodes[gate_of], earliest.event, why)

    @cached_property
    def after(self) -> Successors:
        firsts, seconds, reasons = map(np.asarray, self._edges)
        self._edges = []
        return Successors(firsts, seconds, reasons, len(self.events) + self._gates)

    def edges(self, node: int) -> Iterable[tuple[int, Reason]]:
        reasons = self.after.reasons[self.after.starts[node] : self.after.starts[node + 1]]
        return zip(self.after[node], map(_REASONS.__getitem__, reasons), strict=True)

    def waits(self) -> list[int]:
        """For each node, how many edges lead to it."""
        counts: list[int] = np.bincount(self.after.nodes, minlength=len(self.after)).tolist()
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
        found: list[list[int]] = [[] for _ in range(len(self.after))]
        for node in range(len(self.after)):
            for other in self.after[node]:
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


def _sorted_together(latest: Times, earliest: Times) -> tuple[Times, Times, Column]:
    """Both in order, less the earliest that follow nothing; and how many latest each is past."""
    keys = np.append(latest.value, earliest.value)
    keys = np.sort(keys).searchsorted(keys)  # their ranks, which leave room for the frame
    keys += np.append(latest.frame, earliest.frame) * len(keys)
    ends, starts = np.split(keys, [len(latest.value)])
    by_end, by_start = ends.argsort(kind="stable"), starts.argsort(kind="stable")
    latest, earliest = latest.where(by_end), earliest.where(by_start)
    passed = ends[by_end].searchsorted(starts[by_start])
    follows = passed > latest.frame.searchsorted(earliest.frame)
    return latest, earliest.where(follows), passed[follows]


_TRANSITIVE = ("process", "clock", "replay-clock")
