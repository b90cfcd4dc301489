"""Take events from the frontier, one at a time, and put them back."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator
from heapq import heapify, heappop, heappush

from otel_causal.replay.partial_order import Event, PartialOrder


class Walk:
    def __init__(self, order: PartialOrder) -> None:
        self._order, self._waits = order, order.waits()
        self.done: list[Event] = []
        self._ready = {node for node, count in enumerate(self._waits) if not count}
        self._passed: list[list[int]] = []  # for each event taken: it, and the gates that it opened

    @property
    def frontier(self) -> list[Event]:
        return [self._order.events[index] for index in sorted(self._ready)]

    def take(self, event: Event) -> list[int]:
        """Returns the indexes of the events that this makes possible."""
        if event.index not in self._ready:
            raise ValueError("that event is not on the frontier")
        self._ready.remove(event.index)
        passed, freed = [event.index], list[int]()
        for node in passed:
            for later in self._order.after[node]:
                self._waits[later] -= 1
                if not self._waits[later]:
                    (freed if later < len(self._order.events) else passed).append(later)
        self._ready.update(freed)
        self.done.append(event)
        self._passed.append(passed)
        return freed

    def back(self) -> None:
        if not self.done:
            raise ValueError("no event has been taken")
        for node in self._passed.pop():
            for later in self._order.after[node]:
                self._waits[later] += 1
                self._ready.discard(later)
        self._ready.add(self.done.pop().index)


def order_by(order: PartialOrder, priority: Callable[[Event], object]) -> list[Event]:
    """The order that always takes the frontier's event of least priority.

    It is cut short if the evidence has a cycle. A `Walk` would take twice as long.
    """
    events, waits, done = order.events, order.waits(), []
    starts, nodes, count = order.after.starts, order.after.nodes, len(events)
    heap = [(priority(event), event.index) for event in events if not waits[event.index]]
    heapify(heap)
    while heap:
        passed = [heappop(heap)[1]]
        done.append(events[passed[0]])
        for node in passed:  # which grows by the gates that open
            for later in nodes[starts[node] : starts[node + 1]]:
                waits[later] = left = waits[later] - 1
                if left:
                    continue
                if later < count:
                    heappush(heap, (priority(events[later]), later))
                else:
                    passed.append(later)
    return done


def seeded_order(order: PartialOrder, seed: int) -> list[Event]:
    draw = random.Random(seed)
    return order_by(order, lambda _: draw.random())


def explore(walk: Walk, enter: Callable[[], bool]) -> Iterator[None]:
    """Depth first through the walks that `enter` allows, pausing at each that is complete."""
    choices = [walk.frontier[::-1]]
    while choices:
        if not choices[-1]:
            choices.pop()
            if choices:
                walk.back()
            continue
        walk.take(choices[-1].pop())
        if not enter():
            walk.back()
            continue
        choices.append(walk.frontier[::-1])
        if not choices[-1]:
            yield
