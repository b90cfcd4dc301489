"""The few gaps worth keeping, for each ordered pair of clocks and each slice of time.

A gap from clock A to clock B proves offset(B) - offset(A) <= gap. Another thread may read this
while it grows, so a slice's points are tuples that are replaced whole.
"""

from __future__ import annotations

import math

from otel_causal.spans.model import Origin

Pair = tuple[str, str]
# A gap, and what the pair's first clock read.
Point = tuple[int, int]

SLICE_BITS = 33  # 8.6 s
LOWEST, _SAMPLES, REPLIES = 3, 3, 8
_KEEP_ALL_SECONDS, _KEEP_SOME_SECONDS = 120, 3600


class Slice:
    __slots__ = (
        "edges",
        "exits",
        "kept",
        "limit",
        "lowest",
        "replies",
        "samples",
        "seen",
        "violations",
    )

    def __init__(self, seen: float) -> None:
        self.seen = seen
        self.edges = self.violations = self.kept = 0
        self.limit = math.inf  # a gap this large would change nothing
        self.lowest: tuple[Point, ...] = ()
        # The first few, whatever their size: what is typical shows which lowest are absurd.
        self.samples: tuple[Point, ...] = ()
        # Client end minus server end. No bound, since a server may work on after it replies.
        self.replies: tuple[Point, ...] = ()
        # The second clock's exit from a collective minus the first's. No bound either.
        self.exits: tuple[Point, ...] = ()

    def keep(self, points: list[Point], replies: list[int | None]) -> None:
        """Each point has a reply's margin beside it, or None."""
        self.lowest = tuple(sorted((*self.lowest, *points))[:LOWEST])
        if self.kept < REPLIES:
            self.samples += tuple(points[: max(_SAMPLES - self.kept, 0)])
            early = zip(replies[: REPLIES - self.kept], points, strict=False)
            self.replies += tuple([(reply, at) for reply, (_, at) in early if reply is not None])
        self.kept += len(points)
        if self.kept >= REPLIES:
            self.limit = self.lowest[-1][0]

    def absorb(self, other: Slice) -> None:
        self.seen = max(self.seen, other.seen)
        self.edges += other.edges
        self.violations += other.violations
        self.lowest = tuple(sorted(self.lowest + other.lowest)[:LOWEST])
        self.samples = (self.samples[::2] + other.samples)[:_SAMPLES]
        self.replies = (self.replies[: REPLIES // 2] + other.replies)[:REPLIES]
        self.exits = (self.exits[: REPLIES // 2] + other.exits)[:REPLIES]


class Evidence:
    def __init__(self, most_clocks: int, most_slices: int) -> None:
        self.pairs: dict[Pair, dict[int, Slice]] = {}  # slices by the time at which they begin
        self.named: dict[str, bool] = {}
        self.bits = SLICE_BITS
        self.now = 0.0  # set by a caller that lets evidence age
        self.untracked = 0  # edges left out because a limit was reached
        self._most_clocks, self._most_slices = most_clocks, most_slices
        self._slices = 0

    def slice(self, first: Origin, second: Origin, at: int) -> Slice | None:
        slices = self.pairs.get((first.clock, second.clock))
        if slices is None and (slices := self._admit(first, second)) is None:
            return None
        begins = at >> self.bits << self.bits
        found = slices.get(begins)
        if found is None:
            found = slices[begins] = Slice(self.now)
            self._slices += 1
        found.seen = self.now
        return found

    def _admit(self, first: Origin, second: Origin) -> dict[int, Slice] | None:
        new = (first.clock not in self.named) + (second.clock not in self.named)
        if len(self.named) + new > self._most_clocks or 2 * len(self.pairs) >= self._most_slices:
            self.untracked += 1
            return None
        for origin in (first, second):
            self.named[origin.clock] = origin.named
        return self.pairs.setdefault((first.clock, second.clock), {})

    def fit_within_limit(self) -> None:
        """Double the slices' length until there are few enough."""
        while self._slices > self._most_slices and self.bits < 64:
            self.bits += 1
            for pair, slices in self.pairs.items():
                merged: dict[int, Slice] = {}
                for begins, found in sorted(slices.items()):
                    into = merged.setdefault(begins >> self.bits << self.bits, found)
                    if into is not found:
                        into.absorb(found)
                self.pairs[pair] = merged
            self._slices = sum(map(len, self.pairs.values()))

    def expire(self, gone_after: float) -> None:
        """Forget silent pairs, and thin out the past of the others."""
        for pair, slices in list(self.pairs.items()):
            if all(self.now - found.seen > gone_after for found in slices.values()):
                del self.pairs[pair]
            else:
                self.pairs[pair] = self._thinned(slices)
        self.named = {clock: self.named[clock] for pair in self.pairs for clock in pair}
        self._slices = sum(map(len, self.pairs.values()))
        if self.bits > SLICE_BITS and 4 * self._slices < self._most_slices:
            self.bits -= 1

    def _thinned(self, slices: dict[int, Slice]) -> dict[int, Slice]:
        """The first two stay longest, as the past against which margins are compared."""
        kept = {}
        for index, (begins, found) in enumerate(slices.items()):
            stays = index < 2 or (begins >> SLICE_BITS) % 8 == 0
            if self.now - found.seen < (_KEEP_SOME_SECONDS if stays else _KEEP_ALL_SECONDS):
                kept[begins] = found
        return kept or dict([max(slices.items(), key=lambda item: item[1].seen)])
