"""Spans as trees, one for each request, with their times as reported and as corrected."""

from __future__ import annotations

import numpy as np

from otel_causal.processor.memory import Rows
from otel_causal.repairs.wishes import has_estimate
from otel_causal.rules.graph import Graph
from otel_causal.skew.survey import Clock, Survey
from otel_causal.spans.kernels import (
    Column,
    Records,
    factorize,
    hashed,
    is_in,
    least_in,
    places_in,
    rows_by_group,
)
from otel_causal.spans.model import CONSUMER, YEAR_2000

REPORTED, CORRECTED = 0, 1


class Requests:
    """A span's cause is its parent, or else its first link. Times count from the first start.

    `times` has a row for REPORTED and one for CORRECTED. A moment is a place in those rows: twice
    a span's number for its start, and one more for its end.
    """

    def __init__(self, spans: Records, rows: Rows, survey: Survey) -> None:
        self.spans, graph = spans, Graph(spans, rows.labels, survey.habits)
        self.process, self.origins, self.origin = graph.process, graph.origins, graph.origin
        self.cause, self.is_linked = _causes(graph, rows)
        service = graph.of_origins(lambda origin: hash(origin.service))[graph.origin]
        self.service, self.operation = service, factorize(hashed(service, spans["name"]))[1]
        self._clocks = [survey.clock_of(origin) for origin in graph.origins]
        self._time_base = graph.of_origins(
            lambda origin: hash(survey.name_of(origin)) if origin.named else origin.key
        )[graph.origin]
        self._read_times()
        self._find_extents()
        self._errors = np.array([_error(clock, survey) for clock in self._clocks]).reshape(-1, 3)
        self._ways, self._quickest = np.zeros(0, np.uint64), np.zeros(0)

    def _read_times(self) -> None:
        spans, zero = self.spans, self.spans["start"].min(initial=2**62)
        readings = np.c_[spans["start"], spans["end"]] - spans["shift"].astype(np.int64)[:, None]
        offsets = np.zeros(readings.shape)
        for clock, own in zip(self._clocks, rows_by_group(self.origin), strict=True):
            if clock and clock.track and has_estimate(clock):
                piece = clock.track.read(readings[own, 0], 0)[0]
                offsets[own] = clock.track.at_reading(readings[own], piece[:, None])
        self.times = np.array([readings - zero, readings - zero - offsets]).reshape(2, -1)
        self.start, self.end = self.times[CORRECTED, ::2], self.times[CORRECTED, 1::2]

    def _find_extents(self) -> None:
        """Each step doubles the reach, so a deep trace takes few, and a loop ends too."""
        each = np.arange(len(self.spans))
        by_end = np.lexsort((self.process != self.process[self.cause], -self.start, self.end))
        latest, above = by_end.argsort(), np.where(self.cause < 0, each, self.cause)
        for _ in range(len(each).bit_length()):
            np.maximum.at(latest, above, latest.copy())
            above, before = above[above], above
            if (above == before).all():
                break
        # For each span: its request's first, and the last to end of it and all that it causes.
        self.root, self.last = above, by_end[latest]

    def note_trips(self, first: Column, second: Column) -> None:
        """Nothing arrives before it left, so the quickest trip limits what two clocks hide."""
        ways = self._way(first // 2, second // 2)
        firsts, way = factorize(ways)
        times = self.times[CORRECTED]
        quickest = least_in(way, times[second] - times[first], len(firsts))
        self._ways, self._quickest = ways[firsts][quickest >= 0], quickest[quickest >= 0]

    def _way(self, first: Column, second: Column) -> Column:
        return hashed(self._time_base[first], self._time_base[second])

    def may_await(self, spans: Column, children: Column) -> Column:
        """Whether it may be only by their clocks that what a child caused outlasts the span."""
        last = self.last[children]
        beyond = self.end[last] - self.end[spans]
        found: Column = (beyond > 0) & (beyond <= self.doubts(spans, last)[0])
        return found

    def doubts(self, first: Column, second: Column) -> tuple[Column, Column]:
        """How much shorter and longer the time from one span to another may truly be."""
        one, other = self._errors[self.origin[first]].T, self._errors[self.origin[second]].T
        both = np.where(one[2] == other[2], [other[1] - one[0], one[1] - other[0]], np.inf)
        trips = [
            places_in(self._ways, self._way(*ends)) for ends in ((first, second), (second, first))
        ]
        both = np.minimum(both, np.append(self._quickest, np.inf)[np.array(trips)])
        shorter, longer = np.where(self._time_base[first] == self._time_base[second], 0, both)
        return shorter.clip(0), longer.clip(0)


def requests_in(rows: Rows, survey: Survey) -> tuple[Requests, int]:
    """Also counts those left out: kinds that never leave a process, such as health checks."""
    spans = rows.spans
    spans = spans[(spans["start"] >= YEAR_2000) & (spans["end"] >= spans["start"])]
    spans = spans[~Graph(spans, rows.labels, survey.habits).is_copy]
    every = Requests(spans, rows, survey)
    is_served = every.process != every.process[every.root]
    is_served |= is_in(spans["serial"], rows.timings["serial"])
    kind = every.operation[every.root]
    if (is_kept := is_in(kind, kind[is_served])).all() or not is_kept.any():
        return every, 0
    return Requests(spans[is_kept], rows, survey), len(np.unique(every.root[~is_kept]))


def _causes(graph: Graph, rows: Rows) -> tuple[Column, Column]:
    cause, owners = (
        np.full(len(graph.spans), -1),
        places_in(graph.spans["serial"], rows.links["owner"]),
    )
    links, linked = graph.find(rows.links["trace"], rows.links["id"])
    owners = owners[links]
    # Work that is done for a span while it lasts, such as a batch's step, is in its time already.
    owner, other = graph.spans[owners], graph.spans[linked]
    is_within = (other["start"] <= owner["start"]) & (owner["end"] <= other["end"])
    is_within &= graph.process[owners] == graph.process[linked]
    is_sound = (owners >= 0) & (owners != linked) & (~is_within | (owner["kind"] == CONSUMER))
    cause[owners[is_sound][::-1]] = linked[is_sound][::-1]
    is_linked = cause >= 0
    cause[graph.child[::-1]], is_linked[graph.child] = graph.parent[::-1], False
    return cause, is_linked


def _error(clock: Clock | None, survey: Survey) -> tuple[float, float, int]:
    """The least and the most that it may still be ahead once corrected, and of which clock."""
    if not clock or clock.reference is None:
        return -np.inf, np.inf, -1
    own, other = (
        (one.offset or 0) if one and has_estimate(one) else 0
        for one in (clock, survey.clocks.get(clock.reference))
    )
    low, high = (
        -np.inf if clock.low is None else clock.low,
        np.inf if clock.high is None else clock.high,
    )
    return low - own + other, high - own + other, hash(clock.reference) % 2**48
