"""Where each clock's spans belong in one trace, before its edges have their say."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from otel_causal.basics import MS
from otel_causal.rules.edges import UNBOUNDED
from otel_causal.rules.judgement import Judgement
from otel_causal.rules.rules import REPLY, STARTS_AFTER_REPLY
from otel_causal.rules.trace import Comparison
from otel_causal.skew.survey import Clock, Survey
from otel_causal.skew.track import Track
from otel_causal.spans.kernels import Column, hashed, is_in, rows_by_group
from otel_causal.spans.model import Origin, Span

Wishes = dict[str, list[int]]  # by clock: any of these shifts, the earlier for choice
_STEP_MARGIN = 100 * MS  # a span's times are anchored at its start, or its root's
_MOST_CENTRED = 16


class _Side(NamedTuple):
    """One end of an answered call, which fits if it moves this much more than its peer."""

    peer: str
    least: int
    most: int
    is_server: int
    is_device: bool


def has_estimate(clock: Clock | None) -> bool:
    """Of an offset that is worth correcting."""
    return clock is not None and bool(clock.incidents or clock.basis == "no-majority")


def corrections(survey: Survey, span: Span) -> list[int]:
    """What undoes its clock's offset at that moment; two values if a step may lie either side."""
    return corrections_at(survey, span.origin, span.start, span.shift)


def corrections_at(survey: Survey, origin: Origin, time: int, shift: float = 0) -> list[int]:
    """`shift` is what an earlier repair has added to the time."""
    clock = survey.clock_of(origin)
    if not clock or not has_estimate(clock) or not (track := clock.track):
        return [0]
    reading, found = time - shift, set()
    # On plain numbers, since this runs for every trace and a track has few pieces.
    pieces = Track(*(column.tolist() for column in track))
    neighbours = zip([-math.inf, *pieces.end[:-1]], [*pieces.start[1:], math.inf], strict=True)
    for piece, (since, until) in enumerate(neighbours):
        offset = float(pieces.at_reading(reading, piece))
        if since - _STEP_MARGIN < reading - offset < until + _STEP_MARGIN:
            is_off = abs(offset + shift) > survey.threshold or (pieces.slope[piece] and not shift)
            found.add(-round(offset + shift) if is_off else 0)
    return sorted(found, key=abs) or [0]


def kept_time(survey: Survey, judgement: Judgement) -> Column:
    """Whether each row's clock, though blamed, was right in that trace, as when two machines
    share a name: a server lies within its client, with room for under half of the correction."""
    graph, edges = judgement.graph, judgement.edges
    spans, by = graph.spans, np.zeros(len(graph.spans))
    members = rows_by_group(graph.origin, len(graph.origins))
    for origin, rows in zip(graph.origins, members, strict=True):
        if (clock := survey.clock_of(origin)) and clock.incidents and clock.track:
            shift = spans["shift"][rows]
            by[rows] = -clock.track.at(spans["start"][rows] - shift) - shift
    is_call = (edges.slack[REPLY] != UNBOUNDED) & (
        (by[edges.effect] == 0) != (by[edges.cause] == 0)
    )
    client, server = edges.cause[is_call], edges.effect[is_call]
    before = spans["start"][server] - spans["start"][client]
    after, push = spans["end"][client] - spans["end"][server], by[server] - by[client]
    room = np.where(push > 0, after, before) + edges.allowance[is_call]
    is_tight = (before >= 0) & (after >= 0) & (room < np.abs(push) / 2)
    right = np.where(by[server] != 0, server, client)[is_tight]
    in_trace = hashed(graph.trace, graph.clock)
    return is_in(in_trace, in_trace[right])


def centre(survey: Survey, wishes: Wishes, comparisons: list[Comparison], free: set[str]) -> None:
    """Put servers midway in their clients, by moving clocks that have a violation and no estimate.

    First goes a device, or the clock whose move suits most of its calls, or else a server.
    """
    sides: dict[str, list[_Side]] = defaultdict(list)
    edges = []
    for found in comparisons if free else ():
        first, second = (survey.name_of(span.origin) for span in found.spans)
        edges.append((first, second, found.slack))
        if found.rule == STARTS_AFTER_REPLY and first in wishes and second in wishes:
            least, most = found.cause.start - found.effect.start, found.cause.end - found.effect.end
            least, most = (least, most) if least <= most else _around_its_start(found)
            sides[first].append(_Side(second, least, most, 1, found.effect.origin.device))
            sides[second].append(_Side(first, -most, -least, 0, found.cause.origin.device))
    for _ in range(_MOST_CENTRED):
        now = defaultdict(int, {name: wish[0] for name, wish in wishes.items()})
        troubled = {end for a, b, slack in edges if slack + now[b] < now[a] for end in (a, b)}
        moves = [move for name in troubled & free for move in _moves(name, sides[name], now)]
        if not moves:
            return
        *_, name, wish = max(moves)
        wishes[name] = [wish]


def _around_its_start(call: Comparison) -> tuple[int, int]:
    """A server that outlasts its client, as a stream does, only has to start within it."""
    return call.cause.start - call.effect.start, call.cause.end - call.effect.start


def _moves(name: str, sides: list[_Side], now: dict[str, int]) -> Iterator[tuple[Any, ...]]:
    """For each call that does not fit: the merits of making it fit, the clock, and the shift."""
    ranges = [(now[side.peer] + side.least, now[side.peer] + side.most) for side in sides]
    for side, (low, high) in zip(sides[:_MOST_CENTRED], ranges, strict=False):
        if not low <= now[name] <= high:
            suited = 0
            for least, most in ranges:
                if is_suited := least <= high and low <= most:
                    low, high = max(low, least), min(high, most)
                suited += 1 if is_suited else -1
            yield side.is_device, suited, side.is_server, name, (low + high) // 2
