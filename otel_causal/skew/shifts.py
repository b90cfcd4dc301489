"""Choose a shift for each clock of one trace, so that its edges hold."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

# Stands for every span that cannot move; its shift is zero.
FIXED = ""


class Constraint(NamedTuple):
    """shift[second] - shift[first] + slack >= 0"""

    first: str
    second: str
    slack: int


class Freedom(NamedTuple):
    clock: str
    wanted: Sequence[int]  # any of these, the earlier for choice
    least: int
    most: int


def choose_shifts(
    constraints: Iterable[Constraint], freedoms: Sequence[Freedom]
) -> dict[str, int] | None:
    """Each clock in turn gets the nearest to its wish that still leaves the others a solution."""
    ranges = _Ranges(constraints, freedoms)
    if not ranges.narrow_from([FIXED, *(freedom.clock for freedom in freedoms)]):
        return None
    shifts = {}
    for clock, wanted, _, _ in freedoms:
        nearest = {wish: min(max(wish, ranges.least[clock]), ranges.most[clock]) for wish in wanted}
        shifts[clock] = nearest[min(wanted, key=lambda wish: abs(nearest[wish] - wish))]
        ranges.least[clock] = ranges.most[clock] = shifts[clock]
        ranges.narrow_from([clock])
    return shifts


class _Ranges:
    def __init__(self, constraints: Iterable[Constraint], freedoms: Sequence[Freedom]) -> None:
        self.least = {FIXED: 0} | {freedom.clock: freedom.least for freedom in freedoms}
        self.most = {FIXED: 0} | {freedom.clock: freedom.most for freedom in freedoms}
        self._later: dict[str, dict[str, int]] = defaultdict(dict)
        self._earlier: dict[str, dict[str, int]] = defaultdict(dict)
        for first, second, slack in constraints:
            tightest = min(slack, self._later[first].get(second, slack))
            self._later[first][second] = self._earlier[second][first] = tightest

    def narrow_from(self, clocks: list[str]) -> bool:
        """False if a range empties, or keeps shrinking round a cycle that no shifts satisfy."""
        queue, queued, visits = deque(clocks), set(clocks), Counter[str]()
        while queue:
            clock = queue.popleft()
            queued.discard(clock)
            visits[clock] += 1
            if self.least[clock] > self.most[clock] or visits[clock] > len(self.least) + 1:
                return False
            narrowed = [peer for peer in self._narrow_peers(clock) if peer not in queued]
            queue += narrowed
            queued.update(narrowed)
        return True

    def _narrow_peers(self, clock: str) -> dict[str, None]:
        narrowed: dict[str, None] = {}
        for peer, slack in self._later[clock].items():
            if self.least[clock] - slack > self.least[peer]:
                self.least[peer], narrowed[peer] = self.least[clock] - slack, None
        for peer, slack in self._earlier[clock].items():
            if self.most[clock] + slack < self.most[peer]:
                self.most[peer], narrowed[peer] = self.most[clock] + slack, None
        return narrowed
