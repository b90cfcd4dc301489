"""The requests' times on corrected clocks, and how far those may still be off.

A *moment* is a span's start or end: twice the span's number, and one more for its end.

Each clock is first corrected by its estimate. Some have none, such as a browser's. So a span that
still cannot lie where it does is then moved, with all below it: an answered call to the middle of
its client, and any other effect to the start of its cause. What still begins before its cause was
backdated, and that part is no part of the request. Nor is what a server does once its client has
given up.
"""

from __future__ import annotations

import numpy as np

from otel_causal.latency.requests import Requests
from otel_causal.repairs.wishes import has_estimate
from otel_causal.rules.rules import is_answered
from otel_causal.skew.survey import Clock, Survey
from otel_causal.spans.kernels import Column, factorize, hashed, least_in, places_in, rows_by_group
from otel_causal.spans.model import CLIENT, CONSUMER, SERVER
from otel_causal.spans.table import BACKDATED, UNANSWERED, has

NEAR = 0.05  # to the end of some work, as a share of its length


class Times:
    """They count from the reported start of each span's request."""

    def __init__(self, requests: Requests, survey: Survey) -> None:
        self._requests, spans, cause = requests, requests.spans, requests.cause
        clocks = [survey.clock_of(origin) for origin in requests.origins]
        bases = [hash(survey.name_of(one)) if one.named else one.key for one in requests.origins]
        self._base = np.array(bases, np.int64)[requests.origin]
        self._errors = np.array([_error(clock, survey) for clock in clocks]).reshape(-1, 3)
        self.crosses_clocks = self._base != self._base[cause]
        self.is_answered = is_answered(spans.take(cause), spans)
        self._follows = self.crosses_clocks & ~has(spans, BACKDATED)

        readings = np.c_[spans["start"], spans["end"]] - spans["shift"].astype(np.int64)[:, None]
        self.reported = (readings - readings[requests.root, :1]).astype(float)
        estimated = self.reported - _offsets(readings, clocks, requests.origin)
        self._ways, self._quickest = self._quickest_trips(estimated)
        moved = estimated + _from_the_root(np.add, self._moves(estimated), cause)[:, None]
        self.correction = (moved - self.reported).ravel()  # by moment
        within = np.maximum(moved, _from_the_root(np.maximum, moved[:, 0], cause)[:, None])
        self.is_abandoned, ends = self._given_up(*within.T)
        too_early = np.minimum(within[:, 0], moved[:, 1]) - moved[:, 0]
        self.outside = too_early + self.is_abandoned * (within[:, 1] - ends)
        within[:, 1] = ends
        self.at, (self.start, self.end) = within.ravel(), within.T.copy()

    def _given_up(self, start: Column, end: Column) -> tuple[Column, Column]:
        """The calls that their callers did not see out, and every span's end within its request."""
        cause, spans = self._requests.cause, self._requests.spans
        kind, overrun = spans["kind"], end - end[cause]
        has_failed = (kind == SERVER) & ((kind == CLIENT) & has(spans, UNANSWERED))[cause]
        closes_late = (kind == CLIENT) & (overrun <= NEAR * (end - start))
        is_cut = (has_failed | closes_late) & (overrun > 0) & (start < end[cause])
        limit = _from_the_root(np.minimum, np.where(is_cut, end[cause], np.inf), cause)
        is_running = (start < limit) & (kind != CONSUMER)
        return is_cut, np.where(is_running, np.minimum(end, limit), end)

    def _moves(self, times: Column) -> Column:
        """How far each span must move against its cause."""
        late, overrun = (times - times[self._requests.cause]).T
        is_astray = self.is_answered & self.crosses_clocks & ((late < 0) | (overrun > 0))
        found: Column = np.where(is_astray, -(late + overrun) / 2, self._follows * (-late).clip(0))
        return found

    def _quickest_trips(self, times: Column) -> tuple[Column, Column]:
        """Nothing arrives before it left, so the quickest trip limits what two clocks hide."""
        sent = self._follows.nonzero()[0]
        cause, back = self._requests.cause, sent[self.is_answered[sent]]
        ways = np.append(self._way(cause[sent], sent), self._way(back, cause[back]))
        trips = times[sent, 0] - times[cause[sent], 0], times[cause[back], 1] - times[back, 1]
        firsts, way = factorize(ways)
        quickest = least_in(way, np.concatenate(trips), len(firsts))
        return ways[firsts][quickest >= 0], quickest[quickest >= 0]

    def _way(self, first: Column, second: Column) -> Column:
        return hashed(self._base[first], self._base[second])

    def doubts(self, first: Column, second: Column) -> Column:
        """How much shorter, and how much longer, the time from one span to another may be."""
        origin = self._requests.origin
        some, pair = factorize(origin[first] << 32 | origin[second])
        first, second = first[some], second[some]
        one, other = self._errors[origin[first]].T, self._errors[origin[second]].T
        both = np.where(one[2] == other[2], [other[1] - one[0], one[1] - other[0]], np.inf)
        ways = self._way(first, second), self._way(second, first)
        trips = np.array([places_in(self._ways, way) for way in ways])
        both = np.minimum(both, np.append(self._quickest, np.inf)[trips]).clip(0)
        return np.where(self._base[first] == self._base[second], 0, both)[:, pair]


def _offsets(readings: Column, clocks: list[Clock | None], origin: Column) -> Column:
    offsets = np.zeros(readings.shape)
    for clock, own in zip(clocks, rows_by_group(origin, len(clocks)), strict=True):
        if clock and clock.track and has_estimate(clock):
            piece = clock.track.read(readings[own, 0], 0)[0]
            offsets[own] = clock.track.at_reading(readings[own], piece[:, None])
    return offsets


def _from_the_root(combine: np.ufunc, values: Column, above: Column) -> Column:
    """Each value combined with all above it. A root's is taken again and again."""
    while True:
        values = np.asarray(combine(values, values[above]))
        above, before = above[above], above
        if (above == before).all():
            return values


def _error(clock: Clock | None, survey: Survey) -> tuple[float, float, int]:
    """The least and the most that it may still be ahead once corrected, and of which clock."""
    if not clock or clock.reference is None:
        return -np.inf, np.inf, -1
    own, other = (
        (one.offset or 0) if one and has_estimate(one) else 0
        for one in (clock, survey.clocks.get(clock.reference))
    )
    low = -np.inf if clock.low is None else clock.low
    high = np.inf if clock.high is None else clock.high
    return low - own + other, high - own + other, hash(clock.reference) % 2**48
