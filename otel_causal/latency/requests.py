"""Spans as trees, one for each request, with their times as reported and as corrected."""

from __future__ import annotations

import numpy as np

from otel_causal.processor.memory import Rows
from otel_causal.rules.graph import Graph
from otel_causal.skew.survey import Clock, Survey
from otel_causal.skew.wishes import has_estimate
from otel_causal.spans.kernels import Column, factorize, hashed, least_in, places_in, rows_by_group
from otel_causal.spans.model import YEAR_2000

REPORTED, CORRECTED = 0, 1


class Requests:
    """A span's cause is its parent, or else its first link. Times count from the first start.

    `times` has a row for REPORTED and one for CORRECTED. A moment is a place in those rows: twice
    a span's number for its start, and one more for its end.
    """

    def __init__(self, rows: Rows, survey: Survey) -> None:
        spans = rows.spans[
            (rows.spans["start"] >= YEAR_2000) & (rows.spans["end"] >= rows.spans["start"])
        ]
        self.spans = spans = spans[~Graph(spans, rows.labels, survey.habits).is_copy]
        graph = Graph(spans, rows.labels, survey.habits)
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
        by_end, each = self.end.argsort(kind="stable"), np.arange(len(self.spans))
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


def _causes(graph: Graph, rows: Rows) -> tuple[Column, Column]:
    cause, owners = (
        np.full(len(graph.spans), -1),
        places_in(graph.spans["serial"], rows.links["owner"]),
    )
    links, linked = graph.find(rows.links["trace"], rows.links["id"])
    owners = owners[links]
    is_sound = (owners >= 0) & (owners != linked)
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
