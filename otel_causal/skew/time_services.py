"""What machines' time services claim of their own clocks, and which conflicts that settles.

A time service tells the kernel how far at most its clock is from true time. If that is less than
a conflict needs, then the clock at the conflict's other end is wrong, however many agree with it.
If both sides make such a claim, one of the claims is false, and neither is used.

A claim is read only now and then. So it counts for a period only if it was read all through it,
and since it began: a clock that has just been stepped still has its old claim on record.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from otel_causal.basics import SECOND
from otel_causal.skew.conflicts import Conflict
from otel_causal.skew.hops import Hops
from otel_causal.skew.survey import UNSYNCHRONISED, Clock

TRUE_TIME = "true time"
_LONGEST_GAP = 180 * SECOND  # between two readings, unless they were asked for more coarsely
_LONGEST_WAIT = 75 * SECOND  # of `serve`, for the first reading since a conflict began
_WIDEST_OK = SECOND


class Claim(NamedTuple):
    time: int  # when it was read, by a clock that is taken to be near true time
    max_error: int


class TimeServices:
    def __init__(self, step: int = 0) -> None:
        self._claims: dict[str, list[Claim]] = defaultdict(list)
        self._longest_gap = max(_LONGEST_GAP, 2 * step)
        self._now = 0  # the latest that any was read

    def __contains__(self, clock: str) -> bool:
        return clock in self._claims

    def __bool__(self) -> bool:
        return bool(self._claims)

    def add(self, claims: Iterable[tuple[str, Claim]]) -> None:
        for clock, claim in claims:
            insort(self._claims[clock], claim)
            self._now = max(self._now, claim.time)

    def forget(self, before: int) -> None:
        for clock, claims in list(self._claims.items()):
            del claims[: bisect_left(claims, Claim(before, 0))]
            if not claims:
                del self._claims[clock]

    def max_error(self, clock: str, start: float, end: float) -> int | None:
        """The most that it claimed in this period. None if it was not read all through."""
        claims = self._claims.get(clock, [])
        first = bisect_right(claims, start, key=_time)
        around = claims[max(first - 1, 0) : bisect_left(claims, end, key=_time) + 1]
        if first == len(claims):
            return None
        times = sorted([start, *map(_time, around), min(end, self._now)])
        if any(later - earlier > self._longest_gap for earlier, later in pairwise(times)):
            return None
        return max(claim.max_error for claim in around)

    def settle(
        self, conflicts: Sequence[Conflict], hops: Hops, names: Sequence[str], threshold: float
    ) -> list[Conflict]:
        """Mark the ends that are in conflict with true time."""
        settled = []
        for conflict in conflicts:
            start, end = self._period(conflict, hops)
            clocks, places = np.unique(conflict.pairs, return_inverse=True)
            errors = np.array([self._bound(names[clock], start, end) for clock in clocks])
            is_vouched = errors[places].reshape(2, -1) < conflict.excess - threshold
            is_usable = not is_vouched.any(axis=1).all()
            settled.append(conflict._replace(is_proven=is_vouched[::-1] & is_usable))
        return settled

    def may_soon_settle(self, conflict: Conflict, hops: Hops, names: Sequence[str]) -> bool:
        """Whether it is so new that the latest claim of one of its clocks is from before it."""
        start, _ = self._period(conflict, hops)
        latest = (self._claims.get(names[clock]) for clock in np.unique(conflict.pairs))
        return conflict.end - conflict.start < _LONGEST_WAIT and any(
            0 <= start - claims[-1].time < self._longest_gap
            for claims in latest
            if claims and claims[-1].max_error < conflict.lead
        )

    def _bound(self, clock: str, start: float, end: float) -> float:
        error = self.max_error(clock, start, end)
        return np.inf if error is None or error >= UNSYNCHRONISED else error

    def _period(self, conflict: Conflict, hops: Hops) -> tuple[float, float]:
        """As the later of its two clocks reads it, unless that is still to come. One that was set
        back would otherwise be vouched for by its claims from before."""
        rows, bounds = conflict.episode.rows[[0, -1]], hops.bounds
        earlier, later = sorted(
            times[rows].tolist() for times in (bounds.first_time, bounds.second_time)
        )
        start, end = earlier if later[0] > self._now + self._longest_gap else later
        return start, end

    def describe(self, clocks: dict[str, Clock], start: float, end: float) -> None:
        """Give each clock its claim. One that no traffic bounds may be cleared by that."""
        for clock in (clock for clock in clocks.values() if clock.id in self):
            last = clock.incidents[-1] if clock.is_blamed and clock.incidents else None
            period = (last.start, last.end) if last else (start, end)
            clock.max_error = error = self.max_error(clock.id, *period)
            if clock.basis == "unbounded" and error is not None and error < _WIDEST_OK:
                clock.verdict, clock.basis = "ok", "agrees"
                clock.reference, clock.low, clock.high = TRUE_TIME, -error, error
        for clock in (clock for clock in clocks.values() if clock.is_wrong):
            peers = (clocks[name] for name in clock.opponents if name in clocks)
            clock.synchronised_opponents = [p.id for p in peers if p.rules_out(clock.least_error)]


def _time(claim: Claim) -> int:
    return claim.time
