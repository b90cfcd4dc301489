"""One direction of a pair of clocks, cleaned of absurd gaps, and what two directions estimate."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from statistics import median_low
from typing import NamedTuple

from otel_causal.basics import SECOND, US
from otel_causal.skew.evidence import Pair, Point, Slice

_REPLY_QUANTILE = 0.05
_TYPICAL_LATENCY = 150 * US
_NEIGHBOURS = 5
RECOVERY = 40 * SECOND
_GAP = itemgetter(0)


class Arc:
    __slots__ = ("edges", "exits", "gaps", "low", "quickest", "replies", "samples", "slices")

    def __init__(
        self,
        gaps: list[Point],
        samples: Sequence[Point] = (),
        replies: Sequence[Point] = (),
        edges: int = 0,
        slices: Sequence[tuple[int, Slice]] = (),
        exits: Sequence[Point] = (),
    ) -> None:
        self.exits = exits
        self.gaps = sorted(gaps, key=_GAP)
        self.samples, self.replies, self.edges, self.slices = samples, replies, edges, slices
        # The bound, and the best guess at the quickest trip.
        self.low = self.quickest = self.gaps[0][0]
        if replies:
            quick_reply = sorted(map(_GAP, replies))[int(len(replies) * _REPLY_QUANTILE)]
            self.quickest = min(self.low, quick_reply)

    @classmethod
    def of(cls, slices: list[tuple[int, Slice]]) -> Arc | None:
        gaps: list[Point] = []
        samples: list[Point] = []
        replies: list[Point] = []
        exits: list[Point] = []
        edges = 0
        for _, found in slices:
            gaps += found.lowest
            samples += found.samples
            replies += found.replies
            exits += found.exits
            edges += found.edges
        return cls(gaps, samples, replies, edges, slices, exits) if gaps else None

    @property
    def points(self) -> set[Point]:
        return {*self.gaps, *self.samples}

    @property
    def negatives(self) -> int:
        return bisect_left(self.gaps, (0, 0))

    def changed(self, change: Callable[[Point], Point | None]) -> Arc | None:
        """With each point replaced, or dropped for None; None if no gap is left."""

        def apply(points: Iterable[Point]) -> list[Point]:
            return [changed for point in points if (changed := change(point))]

        gaps = apply(self.points)
        if not gaps:
            return None
        samples, replies, exits = map(apply, (self.samples, self.replies, self.exits))
        return Arc(gaps, samples, replies, self.edges, self.slices, exits)


Arcs = dict[Pair, Arc]


def neighbours_in(arcs: Iterable[Pair]) -> dict[str, set[str]]:
    found: dict[str, set[str]] = defaultdict(set)
    for first, second in arcs:
        found[first].add(second)
        found[second].add(first)
    return found


def without_absurd(arcs: Arcs, threshold: int) -> Arcs:
    """Only pairs that something contradicts need cleaning, and most pairs are healthy."""
    troubled = {pair for (a, b), arc in arcs.items() if arc.low < 0 for pair in ((a, b), (b, a))}
    cleaned = {pair: _cleaned(arcs[pair], threshold) for pair in troubled if pair in arcs}
    return {pair: kept for pair, arc in arcs.items() if (kept := cleaned.get(pair, arc))}


def _cleaned(arc: Arc, threshold: int) -> Arc | None:
    """A step has typical gaps like it on one side of it in time, by either clock.

    A faulty span has none by the clock that is right, though its like may gather by the other.
    """
    typical = sorted(gap for gap, _ in arc.samples)
    if len(typical) < 4 or arc.low > typical[-len(typical) // 2] - 2 * threshold:
        return arc
    by_first = _Typical([(at, gap) for gap, at in arc.samples], threshold)
    by_second = _Typical([(at + gap, gap) for gap, at in arc.samples], threshold)
    absurd = {
        (gap, at)
        for gap, at in arc.points
        if gap < typical[-1] - 2 * threshold
        and (gap < by_first.least_at(at) or gap < by_second.least_at(at + gap))
    }
    times = {at for _, at in absurd}
    return arc.changed(lambda point: None if point[1] in times else point) if absurd else arc


class _Typical:
    def __init__(self, samples: list[tuple[int, int]], threshold: int) -> None:
        samples.sort()
        self._times = [at for at, _ in samples]
        self._gaps = [gap for _, gap in samples]
        self._threshold = threshold

    def least_at(self, at: int) -> float:
        """The smallest gap that the samples just before, or just after, make believable."""
        before, after = bisect_left(self._times, at), bisect_right(self._times, at)
        earliest = max(0, before - _NEIGHBOURS)
        sides = self._gaps[earliest:before], self._gaps[after : after + _NEIGHBOURS]
        return min((self._least(sorted(side)) for side in sides if len(side) >= 3), default=-1e30)

    def _least(self, gaps: list[int]) -> int:
        middle = gaps[len(gaps) // 2]
        spread = sorted(abs(gap - middle) for gap in gaps)[len(gaps) // 2]
        return middle - 6 * spread - 2 * self._threshold


def without_recovered(arcs: Arcs) -> Arcs:
    """Drop the troubled past of clocks that nothing has contradicted of late.

    A clock's history is timed by its peers, since fixing it may have set it far back.
    """
    last_wrong: dict[str, int] = {}
    for (first, second), arc in arcs.items():
        for gap, at in arc.gaps[: arc.negatives]:
            last_wrong[first] = max(last_wrong.get(first, 0), at + gap)
            last_wrong[second] = max(last_wrong.get(second, 0), at)
    newest: dict[str, int] = defaultdict(int)
    for (first, second), arc in arcs.items():
        if first in last_wrong or second in last_wrong:
            _, latest = max(arc.slices, key=lambda item: (item[1].seen, item[0]))
            gap, at = max(latest.lowest or arc.gaps, key=lambda point: point[1])
            newest[first] = max(newest[first], at + gap)
            newest[second] = max(newest[second], at)
    well_since = {clock: at for clock, at in last_wrong.items() if newest[clock] - at > RECOVERY}
    kept = {pair: _since(arc, *map(well_since.get, pair)) for pair, arc in arcs.items()}
    return {pair: arc for pair, arc in kept.items() if arc}


def _since(arc: Arc, first: int | None, second: int | None) -> Arc | None:
    if first is None and second is None:
        return arc
    # The last wrong gap that was kept may be a slice or two before the fix.
    after_first, after_second = ((at or 0) + RECOVERY // 2 for at in (first, second))
    return arc.changed(lambda p: p if p[1] + p[0] > after_first and p[1] > after_second else None)


class Estimate(NamedTuple):
    """Of offset(second) - offset(first)."""

    value: int
    low: int
    high: int
    trusted: bool  # False if it had to do without the replies


def estimate(there: Arc, back: Arc) -> Estimate:
    """Half the difference of the quickest trips each way, as NTP reckons."""
    high, low = there.low, -back.low
    if exits := [*map(_GAP, there.exits), *(-gap for gap, _ in back.exits)]:
        # Halving the gaps would take a slow rank for a clock that is ahead.
        middle = median_low(exits)
        return Estimate(min(max(middle, low), high) if low <= high else middle, low, high, True)
    up, down = there.quickest, back.quickest
    if up + down >= 0:
        return Estimate((up - down) // 2, low, high, True)
    # A round trip below zero: the server works on after it replies. Only its requests are tight.
    latency = min(_TYPICAL_LATENCY, (high - low) // 2)
    guess = high - latency if len(back.replies) >= len(there.replies) else low + latency
    return Estimate(0 if low <= 0 <= high else guess, low, high, False)


def pooled_estimate(clock: str, peers: dict[str, int], arcs: Arcs) -> Estimate | None:
    """A clock's offset from all its two-way traffic at once, given its peers' offsets."""
    known = [peer for peer in peers if (peer, clock) in arcs and (clock, peer) in arcs]
    trusted = [peer for peer in known if estimate(arcs[peer, clock], arcs[clock, peer]).trusted]

    def pool(by_peer: dict[str, Arc], sign: int) -> Arc:
        gaps = [(arc.low + sign * peers[peer], 0) for peer, arc in by_peer.items()]
        replies = [
            (gap + sign * peers[p], at) for p in trusted or known for gap, at in by_peer[p].replies
        ]
        exits = [(gap + sign * peers[p], at) for p in known for gap, at in by_peer[p].exits]
        return Arc(gaps, replies=replies, exits=exits)

    if not known:
        return None
    inward = pool({peer: arcs[peer, clock] for peer in known}, 1)
    found = estimate(inward, pool({peer: arcs[clock, peer] for peer in known}, -1))
    # Pairs that are sound alone but not together mean that the peers' offsets are not as given.
    return found if found.low <= found.high and found.trusted == bool(trusted) else None
