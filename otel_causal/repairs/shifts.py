"""Choose a shift for each clock of one trace, so that its edges hold.

Each edge bounds the difference of two shifts. Such a system is solved as shortest paths are: every
clock has a range, and the edges narrow the ranges until nothing changes, or one is empty.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

# Stands for every span that cannot move; its shift is zero.
FIXED = ""
_MOST_TURNS = _MOST_SWEEPS = 24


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
    constraints: Sequence[Constraint], freedoms: Sequence[Freedom]
) -> dict[str, int] | None:
    """Each clock in turn gets the nearest to its wish that still leaves the others a solution.

    That takes a sweep for each. So of very many, the later ones all get their wishes together,
    and are then moved forward by the least that will do.
    """
    wished = {one.clock: one.wanted[0] for one in freedoms}
    if all(one.least <= one.wanted[0] <= one.most for one in freedoms) and _hold(
        constraints, wished
    ):
        return wished
    ranges, turns = _Ranges(constraints, freedoms), _MOST_TURNS
    least, most = ranges.least, ranges.most
    if not ranges.narrow():
        return None
    for clock, wanted, _, _ in freedoms:
        if least[clock] < most[clock]:
            nearest = {wish: min(max(wish, least[clock]), most[clock]) for wish in wanted}
            least[clock] = nearest[min(wanted, key=lambda wish: abs(nearest[wish] - wish))]
            if (turns := turns - 1) >= 0:
                most[clock] = least[clock]
                ranges.narrow()
    return {one.clock: least[one.clock] for one in freedoms} if ranges.narrow() else None


def _hold(constraints: Sequence[Constraint], shifts: dict[str, int]) -> bool:
    return all(shifts.get(b, 0) - shifts.get(a, 0) + slack >= 0 for a, b, slack in constraints)


class _Ranges:
    def __init__(self, constraints: Iterable[Constraint], freedoms: Sequence[Freedom]) -> None:
        self.least = {FIXED: 0} | {freedom.clock: freedom.least for freedom in freedoms}
        self.most = {FIXED: 0} | {freedom.clock: freedom.most for freedom in freedoms}
        tightest: dict[tuple[str, str], int] = {}
        for first, second, slack in constraints:
            tightest[first, second] = min(slack, tightest.get((first, second), slack))
        # Clocks come in causal order, so a sweep down and back crosses a whole tree of calls.
        place = {clock: number for number, clock in enumerate(self.least)}
        down = sorted(tightest.items(), key=lambda item: max(place[end] for end in item[0]))
        self._sweep = down + down[::-1]

    def narrow(self) -> bool:
        """False if a range empties, or keeps shrinking round a cycle that no shifts satisfy."""
        least, most = self.least, self.most
        for _ in range(min(len(least) + 1, _MOST_SWEEPS)):
            has_changed = False
            for (first, second), slack in self._sweep:
                if least[first] - slack > least[second]:
                    least[second], has_changed = least[first] - slack, True
                if most[second] + slack < most[first]:
                    most[first], has_changed = most[second] + slack, True
            if not has_changed:
                return all(least[clock] <= most[clock] for clock in least)
        return False
