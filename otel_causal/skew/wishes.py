"""Where each clock's spans belong in one trace, before its edges have their say."""

from __future__ import annotations

import numpy as np

from otel_causal.basics import MS
from otel_causal.rules.rules import STARTS_AFTER_REPLY
from otel_causal.rules.trace import Comparison
from otel_causal.skew.survey import Clock, Survey
from otel_causal.spans.model import Span

Wishes = dict[str, list[int]]  # by clock: any of these shifts, the earlier for choice
_STEP_MARGIN = 100 * MS  # a span's times are anchored at its start, or its root's


def has_estimate(clock: Clock | None) -> bool:
    """Of an offset that is worth correcting."""
    return clock is not None and bool(clock.incidents or clock.basis == "no-majority")


def corrections(survey: Survey, span: Span) -> list[int]:
    """What undoes its clock's offset at that moment; two values if a step may lie either side."""
    clock = survey.clock_of(span.origin)
    if not clock or not has_estimate(clock) or not (track := clock.track):
        return [0]
    reading = span.start - span.shift
    offsets = track.at_reading(np.array(reading), np.arange(len(track.end)))
    may_hold = reading - offsets > np.append(-np.inf, track.end[:-1]) - _STEP_MARGIN
    may_hold &= reading - offsets < np.append(track.start[1:], np.inf) + _STEP_MARGIN
    left = offsets + span.shift
    is_off = (np.abs(left) > survey.threshold) | (track.slope != 0) & (not span.shift)
    return sorted({-round(by) for by in (left * is_off)[may_hold].tolist()}, key=abs) or [0]


def estimated(survey: Survey, spans: dict[str, Span]) -> Wishes:
    """`spans` has one for each clock, root first. Between suspects, the root's side stays."""
    wishes: Wishes = {}
    root_sides: dict[int | None, int] = {}
    for name, span in spans.items():
        wishes[name], clock = corrections(survey, span), survey.clock_of(span.origin)
        if clock and clock.basis == "no-majority":
            root_side = root_sides.setdefault(clock.group, wishes[name][0])
            apart = (wish - root_side for wish in wishes[name])
            wishes[name] = [by if abs(by) > survey.threshold else 0 for by in apart]
    return wishes


def centre(survey: Survey, wishes: Wishes, comparisons: list[Comparison], free: set[str]) -> None:
    """Where a clock has a violation and no estimate, put its servers midway in their clients."""
    calls: dict[tuple[str, str], list[Comparison]] = {}
    troubled, centred = set[str](), set[str]()
    for found in comparisons:
        ends = survey.name_of(found.cause.origin), survey.name_of(found.effect.origin)
        first, second = (wishes.get(survey.name_of(span.origin), [0])[0] for span in found.spans)
        troubled.update(ends if found.slack + second - first < 0 else ())
        if found.rule == STARTS_AFTER_REPLY and wishes.keys() >= set(ends):
            calls.setdefault(ends, []).append(found)
    places = {name: place for place, name in enumerate(wishes)}
    for client, server in sorted(calls, key=lambda ends: (places[ends[1]], places[ends[0]])):
        own = calls[client, server]
        least = max(call.cause.start - call.effect.start for call in own)
        most = min(call.cause.end - call.effect.end for call in own)
        apart = wishes[server][0] - wishes[client][0]
        is_in_doubt = (
            server in troubled or (client in troubled and server not in free) or client in centred
        )
        if least <= apart <= most or not is_in_doubt:
            continue
        is_device = own[0].cause.origin.device
        mover, sign = (client, -1) if is_device or server not in free else (server, 1)
        if mover in free:
            wishes[mover] = [wishes[mover][0] + sign * ((least + most) // 2 - apart)]
            free, centred = free - {client, server}, centred | {mover}
