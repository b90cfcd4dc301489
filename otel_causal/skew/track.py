"""A clock's offset over time: the fewest straight pieces that pass between its bounds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

from otel_causal.basics import SECOND

_STEEPEST = 2e-3  # four times the most by which NTP slews a clock
_LEAST_MARKS = 4  # on each side of a piece
_SHORTEST = 2 * SECOND
_MOST_UNEXPLAINED = 0.15


class Mark(NamedTuple):
    """At true time `at` the offset was at most `value` if this is a ceiling, else at least."""

    at: int
    value: int
    is_ceiling: bool


@dataclass(frozen=True)
class Piece:
    start: int
    end: int
    offset: int  # at its end
    slope: float = 0
    width: int = 0  # between its bounds

    def at(self, time: int) -> int:
        return self.offset + round(self.slope * (time - self.end))

    def contradicts(self, mark: Mark) -> bool:
        excess = self.at(mark.at) - mark.value
        return (excess if mark.is_ceiling else -excess) > self.width


class Step(NamedTuple):
    at: int
    by: int


def steps(track: Sequence[Piece], threshold: int) -> list[Step]:
    jumps = (Step(b.start, b.at(b.start) - a.at(b.start)) for a, b in pairwise(track))
    return [step for step in jumps if abs(step.by) > threshold]


def fit_track(marks: list[Mark]) -> list[Piece]:
    """Empty if drift and a believable number of steps cannot explain the marks."""
    marks.sort()
    runs, start, unexplained = [], 0, 0
    while start < len(marks):
        end, slope = _longest_run(marks, start)
        if _is_supported(marks[start:end]):
            runs.append((marks[start:end], slope))
        elif end < len(marks):  # a step that has only just happened is no contradiction
            unexplained += end - start
        start = end
    if not runs or unexplained > _MOST_UNEXPLAINED * len(marks):
        return []
    if len(runs) > 3 + (marks[-1].at - marks[0].at) // (30 * SECOND):
        return []
    pieces = [_piece(run, slope) for run, slope in runs]
    for index, ((run, _), following) in enumerate(zip(runs, pieces[1:], strict=False)):
        # A run goes on past a step until a mark contradicts it, so find its last sure moment.
        sure = next((mark.at for mark in reversed(run) if following.contradicts(mark)), run[-1].at)
        pieces[index] = replace(pieces[index], end=sure, offset=pieces[index].at(sure))
    return pieces


def _is_supported(run: list[Mark]) -> bool:
    ceilings = sum(mark.is_ceiling for mark in run)
    enough = min(ceilings, len(run) - ceilings) >= _LEAST_MARKS
    return enough and run[-1].at - run[0].at >= _SHORTEST


def _piece(run: list[Mark], slope: float) -> Piece:
    end = run[-1].at
    high = min(m.value + round(slope * (end - m.at)) for m in run if m.is_ceiling)
    low = max(m.value + round(slope * (end - m.at)) for m in run if not m.is_ceiling)
    return Piece(run[0].at, end, (high + low) // 2, slope, max(0, high - low))


def _longest_run(marks: list[Mark], start: int) -> tuple[int, float]:
    """Where the run ends and its slope: zero, unless drift explains clearly more."""
    least, most = -_STEEPEST, _STEEPEST
    # Only the hulls can bind. Floors are negated, so that both are lower hulls.
    hulls: dict[bool, list[tuple[int, int]]] = {True: [], False: []}
    end = flat_end = start
    while end < len(marks):
        at, value, is_ceiling = marks[end]
        height = value if is_ceiling else -value
        others = hulls[not is_ceiling]
        limit = min(((height + h) / max(at - t, 1) for t, h in others), default=_STEEPEST)
        narrowed = (least, min(most, limit)) if is_ceiling else (max(least, -limit), most)
        if narrowed[0] > narrowed[1]:
            break
        least, most = narrowed
        _extend_hull(hulls[is_ceiling], at, height)
        end += 1
        flat_end = end if least <= 0 <= most else flat_end
    gained = end - flat_end
    if gained > 2 * _LEAST_MARKS and (end == len(marks) or 4 * gained > flat_end - start):
        return end, (least + most) / 2
    return flat_end, 0


def _extend_hull(hull: list[tuple[int, int]], at: int, height: int) -> None:
    while len(hull) > 1:
        (t0, h0), (t1, h1) = hull[-2:]
        if (h1 - h0) * (at - t0) < (height - h0) * (t1 - t0):
            break
        hull.pop()
    hull.append((at, height))
