"""A clock's offset over time: the fewest straight pieces that pass between its limits.

Drift, slews, steps and flapping are all just pieces.
"""

from __future__ import annotations

from itertools import pairwise
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from otel_causal.skew.arcs import EXIT, LOOSE, ONE_WAY, REPLY, estimate, some
from otel_causal.skew.evidence import STEEPEST
from otel_causal.spans.kernels import Column

LEAST_MARKS = 3  # on each side of a piece
_MOST_UNEXPLAINED, _MOST_MARKS = 0.25, 4000
_LONGEST_OVERSHOOT = 40  # in marks
_FEWEST_FOR_JITTER = 12


class Marks(NamedTuple):
    """Arcs to clocks whose offsets are known, in order. Each limits `sign` times the offset."""

    gap: Column
    bound: Column
    near: Column
    ends: Column
    kind: Column
    sign: Column  # 1 for a ceiling and -1 for a floor
    time: Column  # the true one
    peer: Column
    source: Column  # the same for marks that rest on one edge to a good clock


class Track(NamedTuple):
    """A column for each piece, in order."""

    start: Column
    end: Column
    offset: Column  # at its end
    slope: Column
    below: Column  # how far the bounds are from the offset
    above: Column
    room: Column  # how closely the trips hold it

    def piece(self, times: Column) -> Column:
        """The nearest to each of these true times."""
        return ((self.end[:-1] + self.start[1:]) / 2).searchsorted(times)

    def at(self, times: Column, piece: Column | None = None) -> Column:
        piece = self.piece(times) if piece is None else piece
        return self.offset[piece] + self.slope[piece] * (times - self.end[piece])

    def covers(self, times: Column) -> Column:
        piece = self.piece(times)
        return (self.start[piece] <= times) & (times <= self.end[piece])

    def misfits(self, marks: Marks, tolerance: float) -> Column:
        return marks.sign * self.at(marks.time) - marks.near > 2 * tolerance

    def read(self, readings: Column, margin: float) -> tuple[Column, Column]:
        """The piece and the offset at readings of the clock itself. The offset is NaN outside
        the pieces, and where a clock that was set back read the same twice."""
        firsts = self.start + self.at(self.start, np.arange(len(self.start))) - margin
        lasts, order = np.sort(self.end + self.offset + margin), firsts.argsort()
        begun = firsts[order].searchsorted(readings, "right")
        piece = order[(begun - 1).clip(0)]
        is_sure = begun - lasts.searchsorted(readings) == 1
        is_sure &= readings <= (self.end + self.offset + margin)[piece]
        return piece, np.where(is_sure, self.at_reading(readings, piece), np.nan)

    def at_reading(self, readings: Column, piece: Column) -> Column:
        since = (readings - self.offset[piece] - self.end[piece]) / (1 + self.slope[piece])
        return self.offset[piece] + self.slope[piece] * since

    def moved(self, by: Column | float) -> Track:
        """Within the same bounds."""
        return self._replace(offset=self.offset + by, below=self.below + by, above=self.above - by)


def corroborated(marks: Marks) -> Marks:
    """A reply or an exit counts only as far as its neighbours in time bear it out."""
    gap, bound, near = marks.gap.copy(), marks.bound.copy(), marks.near.copy()
    for sign in (1, -1):
        rows = ((marks.sign == sign) & ((marks.kind == REPLY) | (marks.kind == EXIT))).nonzero()[0]
        if len(rows) >= 5:
            usual = np.sort(_around(near[rows], 2))[:, 2]
            for limit in (gap, bound, near):
                limit[rows] = np.maximum(limit[rows], usual)
    return marks._replace(gap=gap, bound=bound, near=near)


def without_replies(marks: Marks) -> Marks:
    """With no trust that a server ends when it replies, since some work on."""
    is_reply = marks.kind == REPLY
    near, kind = np.where(is_reply, marks.bound, marks.near), np.where(is_reply, LOOSE, marks.kind)
    return marks._replace(near=near, kind=kind)


def _around(values: Column, reach: int) -> Column:
    """Each with its neighbours, which are mirrored at the ends."""
    last, places = len(values) - 1, np.arange(len(values))[:, None] + np.arange(-reach, reach + 1)
    return values.take(last - abs(last - abs(places)), mode="clip")


def fit_track(marks: Marks, tolerance: float) -> Track | None:
    """None if too many marks are left that no piece explains."""
    marks = _shadowed(marks, tolerance)
    if len(marks.time) > _MOST_MARKS and not _is_flat(marks, tolerance):
        block = np.arange(len(marks.time)) * _MOST_MARKS // (2 * len(marks.time)) * 3 + marks.sign
        order = np.lexsort((marks.near, block))
        marks = some(marks, np.sort(order[np.diff(block[order], prepend=-2) != 0]))
    runs = _runs(marks, tolerance)
    # A step that has only just happened is no contradiction.
    excused = 0 if not runs or _is_supported(runs[-1][0]) else len(runs[-1][0].time)
    if len(kept := [run for run, _ in runs if _is_supported(run)]) > 1 and len(kept) < len(runs):
        runs = _runs(Marks(*map(np.concatenate, zip(*kept, strict=True))), tolerance)
    runs = [(run, slope) for run, slope in runs if _is_supported(run)]
    explained = sum(len(run.time) for run, _ in runs)
    if not runs or explained < (1 - _MOST_UNEXPLAINED) * (len(marks.time) - excused):
        return None
    track = Track(*np.array([_piece(run, slope, tolerance) for run, slope in runs]).T.copy())
    _trim(track, [run for run, _ in runs], tolerance)
    return track


def _shadowed(marks: Marks, tolerance: float) -> Marks:
    """Where only one side is tight, its envelope stands in for the other."""
    sides = [some(marks, (marks.kind != LOOSE) & (marks.sign == sign)) for sign in (1, -1)]
    (least, tight), (most, _) = sorted(((_jitter(side), side) for side in sides), key=itemgetter(0))
    if len(tight.sign) < LEAST_MARKS or most <= max(10 * least, 4 * tolerance):
        return marks
    marks = marks._replace(kind=np.where(marks.sign == tight.sign[0], marks.kind, LOOSE))
    envelope = _around(tight.near, 8).min(axis=1)
    near = np.median(tight.near - envelope) / 2 + tolerance / 2 - envelope
    unbounded, kind = np.full(len(near), np.inf), np.full(len(near), LOOSE)
    shadows = tight._replace(gap=unbounded, bound=unbounded, near=near, kind=kind, sign=-tight.sign)
    both = Marks(*map(np.append, marks, shadows))
    return some(both, both.time.argsort(kind="stable"))


def _jitter(side: Marks) -> float:
    """How much even the steadier of its trips differ, past those that corroborate them."""
    if len(side.near) < _FEWEST_FOR_JITTER:
        return 0 if len(side.near) else np.inf
    return float(np.quantile(abs(side.near[5:] - side.near[:-5]), 0.25))


def _is_supported(run: Marks) -> bool:
    return len(run.sign) - abs(int(run.sign.sum())) >= 2 * LEAST_MARKS


def _is_flat(marks: Marks, tolerance: float) -> bool:
    least = (marks.near[marks.sign == sign].min(initial=np.inf) for sign in (1, -1))
    return bool(sum(least) + tolerance >= 0)


def _runs(marks: Marks, tolerance: float) -> list[tuple[Marks, float]]:
    """The marks in stretches, each with the slope of a line that passes between them."""
    if _is_flat(marks, tolerance):
        return [(marks, 0)]
    columns = marks.time - marks.time[0], marks.near + tolerance / 2, marks.sign
    points = list(zip(*(column.tolist() for column in columns), strict=True))
    runs, start = [], 0
    while start < len(points):
        end, slope = _longest_run(points, start)
        runs.append((Marks(*(column[start:end] for column in marks)), slope))
        start = end
    return runs


def _longest_run(points: list[tuple[float, float, int]], start: int) -> tuple[int, float]:
    """Where the run ends, and its slope: zero, unless a slope explains clearly more."""
    least, most = -STEEPEST, STEEPEST
    hulls: dict[int, list[tuple[float, float]]] = {1: [], -1: []}  # only these can bind
    end = flat_end = start
    while end < len(points):
        at, height, sign = points[end]
        limit = min([(height + h) / (at - t or 1) for t, h in hulls[-sign]], default=STEEPEST)
        narrowed = (least, min(most, limit)) if sign > 0 else (max(least, -limit), most)
        if narrowed[0] > narrowed[1]:
            break
        least, most = narrowed
        _extend_hull(hulls[sign], at, height)
        end += 1
        flat_end = end if least <= 0 <= most else flat_end
    gained = end - flat_end
    if gained > 2 * LEAST_MARKS and (end == len(points) or 4 * gained > flat_end - start):
        return end, (least + most) / 2
    return flat_end, 0


def _extend_hull(hull: list[tuple[float, float]], at: float, height: float) -> None:
    while len(hull) > 1:
        (t0, h0), (t1, h1) = hull[-2:]
        if (h1 - h0) * (at - t0) < (height - h0) * (t1 - t0):
            break
        hull.pop()
    hull.append((at, height))


def _piece(run: Marks, slope: float, tolerance: float) -> tuple[float, ...]:
    drifted = run.sign * slope * (run.time - run.time[-1])
    run = run._replace(bound=run.bound - drifted, near=run.near - drifted, ends=run.ends - drifted)
    sides = some(run, run.sign > 0), some(run, run.sign < 0)
    (up, is_up_loose), (down, is_down_loose) = map(_quickest, sides)
    leaning = np.array(is_down_loose - is_up_loose)
    offset = float(estimate(up, down, leaning, 1e19 if slope else tolerance))
    room = max(float(up + down), 0) / 2
    if len(exits := (run.sign * run.ends)[run.kind == EXIT]):
        low, offset, high = np.quantile(exits, [0.25, 0.5, 0.75]).tolist()
        room = max(room, 2 * (high - low))  # a busy rank is often late to leave
    # It may move within the piece, so a bound is looser by as much as the trips vary.
    high, minus_low = map(_usual, sides)
    return run.time[0], run.time[-1], offset, slope, offset + minus_low, high - offset, room


def _quickest(side: Marks) -> tuple[Column, int]:
    """And whether it is loose. A few servers always end late, so replies go by a percentile."""
    best, replies = side.near.argmin(), np.sort(side.ends[side.kind == REPLY])
    if len(replies) >= 20 and (quick := replies[len(replies) // 20]) < side.near[best]:
        return quick, 0
    return side.near[best], int(side.kind[best] == LOOSE)


def _usual(side: Marks) -> float:
    is_call = (side.kind != ONE_WAY) & np.isfinite(side.bound)
    near = np.sort(side.near[is_call] if is_call.sum() >= LEAST_MARKS else side.near)
    return float(side.bound.min() + near[len(near) * 7 // 8] - near[0])


def _trim(track: Track, runs: list[Marks], tolerance: float) -> None:
    """A run goes on past a step until a mark contradicts it, and the next begins before its
    second side is heard from. Find the moments that are sure."""
    for piece, (run, following) in enumerate(pairwise(runs)):
        own, next_ = (track.at(run.time[-1:], np.array([piece + by])) for by in (0, 1))
        if (jump := abs(next_ - own)[0]) > 2 * tolerance:
            is_sure = (run.sign * next_ - run.near > jump / 4) & np.isfinite(run.bound)
            sure = run.time[is_sure][-1] if is_sure[-_LONGEST_OVERSHOOT:].any() else run.time[-1]
            track.offset[piece] += track.slope[piece] * (sure - track.end[piece])
            track.end[piece] = sure
            track.start[piece + 1] = following.time[(following.sign != following.sign[0]).argmax()]
