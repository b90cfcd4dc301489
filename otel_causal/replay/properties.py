"""Whether something holds in every possible order."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

from otel_causal.basics import InputError
from otel_causal.replay.partial_order import Event, PartialOrder
from otel_causal.replay.walk import Walk, explore, order_by

MOST_MATCHES = 20_000  # memory grows with the square of this

# A span, as the index of its start. Its end is the next event.
Starts = Sequence[int]
Priority = Callable[[Event], int]


class Result(NamedTuple):
    status: Literal["holds", "not-ruled-out", "broken", "unknown"]
    counterexample: Sequence[Event] = ()  # a possible order, as far as where the property fails
    witnesses: Sequence[Event] = ()  # the starts of the two spans at fault


class State(NamedTuple):
    done: Sequence[Event]
    open: Sequence[Event]  # the starts of the spans that have not ended


def always_before(
    order: PartialOrder, scopes: Sequence[tuple[Starts, Starts]], priority: Priority
) -> Result:
    """In each scope, every span of the first kind ends before any of the second starts."""
    ends = [start + 1 for firsts, _ in scopes for start in firsts]
    starts = [start for _, seconds in scopes for start in seconds]
    ended, started = _Precedence(order, ends, starts), _Precedence(order, starts, ends)
    doubtful = None
    for firsts, seconds in scopes:
        if_second = started.mask(seconds)
        for first in firsts:
            if (second := started.one_of(started.before[first + 1] & if_second)) is not None:
                return _failure("broken", order, [second], (first, second), priority)
        if_first = ended.mask(first + 1 for first in firsts)
        for second in seconds if doubtful is None else ():
            if (end := ended.one_of(if_first & ~ended.before[second])) is not None:
                doubtful = end - 1, second
                break
    if doubtful is None:
        return Result("holds")
    return _failure("not-ruled-out", order, [doubtful[1]], doubtful, priority)


def never_overlap(order: PartialOrder, scopes: Sequence[Starts], priority: Priority) -> Result:
    starts = [start for scope in scopes for start in scope]
    ends = [start + 1 for start in starts]
    ended, started = _Precedence(order, ends, starts), _Precedence(order, starts, ends)
    place = {node: index for index, node in enumerate(order.sorted_nodes())}
    doubtful = None
    for scope in scopes:
        # If each ends before the next in one possible order, none can overlap in any.
        ranked = sorted(scope, key=place.__getitem__)
        pairs = (p for p in pairwise(ranked) if not ended.before[p[1]] & ended.mask([p[0] + 1]))
        if pair := next(pairs, None):
            if stuck := _unserialisable(ranked, started):
                pair = _interlocked(stuck, started) or pair
                return _failure("broken", order, pair, pair, priority)
            doubtful = doubtful or pair
    return (
        _failure("not-ruled-out", order, doubtful, doubtful, priority)
        if doubtful
        else Result("holds")
    )


def _unserialisable(spans: list[int], started: _Precedence) -> list[int]:
    """What is left after running alone each span that needs no other one left to have started."""
    remaining = started.mask(spans)
    while True:
        stuck = []
        for span in spans:
            if started.before[span + 1] & remaining == (own := started.mask([span])):
                remaining ^= own
            else:
                stuck.append(span)
        if len(stuck) in (0, len(spans)):
            return stuck
        spans = stuck


def _interlocked(spans: list[int], started: _Precedence) -> tuple[int, int] | None:
    """Two that overlap in every order. A longer ring may have no such pair."""
    remaining = started.mask(spans)
    for span in spans:
        own = started.mask([span])
        others = started.before[span + 1] & remaining ^ own
        while (other := started.one_of(others)) is not None:
            if started.before[other + 1] & own:
                return span, other
            others ^= started.mask([other])
    return None


class _Precedence:
    """For each target, which sources precede it: bit sets, in one pass over the graph."""

    def __init__(self, order: PartialOrder, sources: Sequence[int], targets: Iterable[int]) -> None:
        if len(sources) > MOST_MATCHES:
            raise InputError(
                f"over {MOST_MATCHES:,} spans match; narrow the period or the selector"
            )
        self._sources = sources
        self._bits = {node: bit for bit, node in enumerate(sources)}
        self.before = dict.fromkeys(targets, 0)
        reaching: dict[int, int] = {}
        for node in order.sorted_nodes():
            bits = reaching.pop(node, 0)
            if node in self.before:
                self.before[node] = bits
            if node in self._bits:
                bits |= 1 << self._bits[node]
            for later in order.after[node] if bits else ():
                reaching[later] = reaching[later] | bits if later in reaching else bits

    def mask(self, sources: Iterable[int]) -> int:
        return sum(1 << self._bits[source] for source in sources)

    def one_of(self, bits: int) -> int | None:
        return self._sources[bits.bit_length() - 1] if bits else None


def _failure(
    status: Literal["not-ruled-out", "broken"],
    order: PartialOrder,
    goals: Sequence[int],
    witnesses: Sequence[int],
    priority: Priority,
) -> Result:
    """Reach the goals by only the events that must precede them."""
    before, needed = order.before(), set(goals)
    queue = list(goals)
    for node in queue:
        queue += set(before[node]) - needed
        needed.update(before[node])
    events = order_by(order, lambda event: (event.index not in needed, priority(event)))
    prefix = [event for event in events if event.index in needed]
    return Result(status, prefix, [order.events[start] for start in witnesses])


def in_every_state(order: PartialOrder, predicate: Callable[[State], bool], cap: int) -> Result:
    """Visits each state that can be reached through good ones, once."""
    walk, seen = Walk(order), set[int]()
    masks, bad = [0], list[list[Event]]()

    def enter() -> bool:
        del masks[len(walk.done) :]
        masks.append(masks[-1] | 1 << walk.done[-1].index)
        if masks[-1] in seen:
            return False
        if len(seen) >= cap:
            raise _Capped
        seen.add(masks[-1])
        opened = [e for e in walk.done if e.kind == "start" and not masks[-1] >> e.index + 1 & 1]
        holds = predicate(State(tuple(walk.done), opened))
        if not holds and not bad:
            bad.append(list(walk.done))
        return holds

    if not predicate(State((), ())):
        return Result("broken")
    try:
        some_order_is_good = bool(list(explore(walk, enter)))
    except _Capped:
        return Result("not-ruled-out", bad[0]) if bad else Result("unknown")
    return (
        Result("not-ruled-out" if some_order_is_good else "broken", bad[0])
        if bad
        else Result("holds")
    )


class _Capped(Exception):
    pass
