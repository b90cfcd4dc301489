"""The critical path: the chain of work and waiting that decided when a request ended.

Every moment waited for one other. A span's end, and the start of each of its children, waited for
the last thing that the span saw end before then, or else for the span's own start. A message that
is taken after its sender ended waited for that end. The path follows those steps back from the end
of the request, so it covers each moment of the request once.

The span that sees another end is its *waiter*: the nearest ancestor that is still running. Mostly
that is the parent. For a stream or an answer through a queue it is further up, and then it may only
happen to be running. So such work counts as waited for only if what the waiter does next keeps time
with the end of that work.

Work that has no waiter and is not on the path lies *apart*. It gets a path of its own.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from otel_causal.latency.requests import Requests
from otel_causal.latency.times import NEAR, Times
from otel_causal.spans.kernels import (
    Column,
    factorize,
    grouped,
    hashed,
    least_in,
    marked,
    quantiles_in,
)
from otel_causal.spans.model import CLIENT, CONSUMER, PRODUCER, SERVER

_MOST_JUMPS = 64  # in search of a waiter, so that a deep trace is not quadratic
_OFTEN = 0.1  # an operation that outlasts its parent this often is asynchronous
# Only the promptest count, since the waiter may be waiting for other things as well.
_PROMPTEST = np.array([[0.05], [0.3]])


class Path(NamedTuple):
    """Steps, each from one moment to the next."""

    first: Column
    second: Column
    is_apart: Column


class Waits:
    def __init__(self, requests: Requests, times: Times, threshold: int) -> None:
        self._requests, self._start, self._end = requests, times.start, times.end
        kind, cause, self._each = requests.spans["kind"], requests.cause, np.arange(len(requests))
        operation = requests.operation
        self.is_remote = requests.process != requests.process[cause]
        self.is_late = (times.start >= times.end[cause]) & ~times.is_answered & ~requests.is_root
        is_message = (kind == CONSUMER) | (kind[cause] == PRODUCER)
        self.is_sent = requests.is_linked | self.is_late & (is_message | self.is_remote)
        self.is_sent |= is_message & self.is_remote
        self._pair = factorize(hashed(operation[cause], operation, requests.is_root))[1]
        tolerance = np.maximum(requests.resolution, threshold)
        is_rough = times.crosses_clocks | (requests.resolution > 0)
        overlap = np.minimum(tolerance, NEAR * (times.end - times.start))  # with what follows it
        self._ended_by = np.maximum(times.end - np.where(is_rough, tolerance, overlap), times.start)
        self._waiter, branch = self._waiters(times.end - tolerance)
        self.is_asynchronous = self._asynchronous() & ~times.is_answered
        self._waiter[self._only_happened_to_end(branch)] = -1

    def _waiters(self, ended: Column) -> tuple[Column, Column]:
        """For each span its waiter or -1, and the waiter's child from which the span descends."""
        waiter = np.where(self._requests.is_root, -1, self._requests.cause)
        branch, unmet = self._each.copy(), (waiter >= 0).nonzero()[0]
        for _ in range(_MOST_JUMPS):
            above = waiter[unmet]
            is_unmet = (self._end[above] < ended[unmet]) | self.is_late[branch[unmet]]
            unmet, above = unmet[is_unmet], above[is_unmet]
            waiter[unmet], branch[unmet] = waiter[above], branch[above]
            unmet = unmet[waiter[unmet] >= 0]
        waiter[unmet] = -1
        return waiter, branch

    def share(self, is_so: Column) -> Column:
        """For each span, of how many that is so among all between the same two operations."""
        found: Column = (np.bincount(self._pair, is_so) / np.bincount(self._pair))[self._pair]
        return found

    def _asynchronous(self) -> Column:
        outlasts = self._waiter != self._requests.cause
        found: Column = outlasts | (self.share(outlasts) > _OFTEN) | self.is_sent
        return found

    def _only_happened_to_end(self, branch: Column) -> Column:
        """Decided for all alike between two operations."""
        spans = (self.is_asynchronous & (self._waiter >= 0)).nonzero()[0]
        waiters = self._requests.operation[self._waiter[spans]]
        alike = factorize(hashed(self._pair[spans], waiters))[1]
        spans, alike = spans[grouped(alike)], np.sort(alike)
        waiter, began = self._waiter[spans], self._start[branch[spans]]
        took = self._end[spans] - began
        # Had it taken as long as another one did, the waiter's next moment would be as near.
        by_chance = self._spread(spans, alike, began + np.roll(took, 1))
        keeps_time = 2 * self._spread(spans, alike, self._end[spans]) < by_chance
        # That cannot show in work of one length, but there a waiter that stands still does.
        pause = self._next_moment(waiter, self._end[branch[spans]]) - self._end[spans]
        stands_still = marked(len(self._each), spans[np.abs(pause) <= NEAR * took])
        is_awaited = keeps_time | (self.share(stands_still)[spans] > 0.5)
        is_usual = (self.share(self._waiter >= 0) > 0.5) & (
            self.share(self.is_asynchronous) > _OFTEN
        )
        found: Column = spans[~(is_awaited & is_usual[spans])]
        return found

    def _spread(self, spans: Column, alike: Column, ends: Column) -> Column:
        """Of the pauses from these ends to their waiters' next moments, among all alike."""
        slack = self._end[spans] - self._ended_by[spans]
        pause = self._next_moment(self._waiter[spans], ends - slack) - ends
        is_seen = pause >= -slack
        low, high = quantiles_in(alike[is_seen], pause[is_seen], len(np.unique(alike)), _PROMPTEST)
        found: Column = (high - low)[alike]
        return found

    def _next_moment(self, spans: Column, times: Column) -> Column:
        """When each span next begins a child, or else ends."""
        cause = self._requests.cause
        children = marked(len(cause), spans)[cause].nonzero()[0]
        keys = self._key(cause[children], self._start[children])
        order = keys.argsort()
        found = np.append(children[order], -1)[keys[order].searchsorted(self._key(spans, times))]
        is_its_own = (found >= 0) & (cause[found] == spans)
        then: Column = np.where(is_its_own, self._start[found], self._end[spans])
        return then

    def _key(self, spans: Column, times: Column) -> Column:
        """One number that sorts by span, and then by time within that span."""
        start = self._start[spans]
        found: Column = spans + ((times - start) / (self._end[spans] - start + 1)).clip(0, 1) / 2
        return found

    def before(self) -> Column:
        """For each moment, the one for which it waited. A request's start waited for itself."""
        waiter, cause, each = self._waiter, self._requests.cause, self._each
        seen = (waiter >= 0).nonzero()[0]
        # One that ends just as another begins came first, unless that is also when it began.
        keys = np.nextafter(self._key(waiter[seen], self._ended_by[seen]), -1)
        keys = np.maximum(keys, self._key(waiter[seen], self._start[seen]))
        order = keys.argsort()
        seen, keys = np.append(seen[order], -1), keys[order]

        def last_seen(spans: Column, by: Column) -> Column:
            last = seen[keys.searchsorted(by) - 1]
            return np.where((last >= 0) & (waiter[last] == spans), 2 * last + 1, 2 * spans)

        starts = last_seen(cause, self._key(cause, self._start))
        starts = np.select(
            [self._requests.is_root, self.is_late], [2 * each, 2 * cause + 1], starts
        )
        return np.stack([starts, last_seen(each, each + 1)], axis=1).ravel()

    def last_moments(self) -> Column:
        """A request ends with its answer. One that nobody answers ends with its last work."""
        requests, kind = self._requests, self._requests.spans["kind"]
        has_a_call = marked(len(kind), requests.root[kind == SERVER]) | (kind == CLIENT)
        is_one_way = (kind == PRODUCER) | (kind == CONSUMER) | ~has_a_call
        latest = -least_in(requests.root, -self._end, len(kind))
        goes_on = (is_one_way & (latest > self._end))[requests.root]
        lasts, last = (
            (goes_on & (self._end == latest[requests.root])).nonzero()[0],
            self._each.copy(),
        )
        last[requests.root[lasts]] = lasts
        found: Column = 2 * last[requests.is_root] + 1
        return found

    def path(self) -> Path:
        before = self.before()
        is_on = _reached(before, self.last_moments())
        apart = ((self._waiter < 0) & ~is_on[::2]).nonzero()[0]
        within = before.copy()
        within[2 * apart] = 2 * apart
        is_apart = _reached(within, 2 * apart + 1) & ~is_on
        is_on[2 * self._requests.is_root.nonzero()[0]] = False
        is_apart[2 * apart] &= self.is_sent[apart]  # other work has no wait of its own before it
        moments = (is_on | is_apart).nonzero()[0]
        return Path(before[moments], moments, is_apart[moments])


def _reached(before: Column, ends: Column) -> Column:
    """Each step doubles the reach, so a long path takes few."""
    is_on = marked(len(before), ends)
    while not is_on[further := before[is_on]].all():
        is_on[further], before = True, before[before]
    return is_on
