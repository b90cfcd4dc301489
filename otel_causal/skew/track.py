"""A clock's offset over time: the fewest straight pieces that stay inside its bounds.

Each bound between this clock and one whose offset is known is a *fence*: a ceiling or a floor on
the offset at that moment. A piece grows, fence by fence, for as long as some line passes below all
its ceilings and above all its floors. Only the convex hulls of the two can limit that line's slope,
so each fence is compared with a few others. A piece is flat unless a slope takes it clearly
further. Within the piece, the quickest trips each way place the line.

So a track bends only where the bounds force it to. Drift, slews, steps and flapping are all just
pieces, and a step or a drift is reported only if it is well beyond the width between the bounds.
"""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from otel_causal.skew.bounds import EXIT, NEIGHBOURS, REPLY, some
from otel_causal.skew.evidence import STEEPEST
from otel_causal.skew.offsets import QUICK_SHARE, Trips, estimate
from otel_causal.spans.kernels import Column, least_in, least_of_each

CEILING, FLOOR = 1, -1
_LEAST_FENCES = 3  # on each side of a piece
_MOST_UNEXPLAINED = 0.25  # of the fences
_MOST_FENCES = 4000
_WIDEST = 2.0**60
_DRIFT_WIDTHS = 3  # a line that climbs less than so many widths could be a small step

_Point = tuple[float, float, int]  # a fence's time, limit and sign


class Fences(NamedTuple):
    """In order of time. Each says that `sign` times the offset is at most its `limit`."""

    time: Column
    sign: Column
    limit: Column
    trip: Column  # the same limit, by the best guess
    kind: Column


class Step(NamedTuple):
    at: int
    by: int


class Track(NamedTuple):
    """A column for each piece, in order. Times are true ones."""

    start: Column
    end: Column
    offset: Column  # at its end
    slope: Column
    width: Column  # between its bounds
    room: Column  # half the quickest round trip, by which its line may be off

    @property
    def is_fitted(self) -> bool:
        """Or else it is only given, or the least that is proven."""
        return bool(self.width.any() or self.room.any())

    def piece(self, times: Column) -> Column:
        """The nearest to each of these times."""
        return ((self.end[:-1] + self.start[1:]) / 2).searchsorted(times)

    def at(self, times: Column, piece: Column | int | None = None) -> Column:
        piece = self.piece(times) if piece is None else piece
        return self.offset[piece] + self.slope[piece] * (times - self.end[piece])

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

    def at_reading(self, readings: Column | float, piece: Column | int) -> Column:
        since = (readings - self.offset[piece] - self.end[piece]) / (1 + self.slope[piece])
        return self.offset[piece] + self.slope[piece] * since

    def drift(self, time: float, threshold: float) -> float:
        piece = self.piece(np.array(time))
        climb = abs(self.slope[piece]) * (self.end[piece] - self.start[piece])
        is_sure = climb > _DRIFT_WIDTHS * (self.width[piece] + threshold)
        return float(self.slope[piece]) if is_sure else 0

    def steps(self, fences: Fences, threshold: float) -> list[Step]:
        """The jumps between pieces that no fence shows to have been gradual."""
        found = []
        for before, after in pairwise(range(len(self.start))):
            end, start = self.end[before], self.start[after]
            jumps = [self.at(time, after) - self.at(time, before) for time in (end, start)]
            doubt = 2 * threshold + self.width[before] + self.width[after]
            between = some(fences, np.arange(*fences.time.searchsorted([end + 1, start])))
            is_gradual = _refutes(between, self, before, doubt) & _refutes(
                between, self, after, doubt
            )
            if (min(jumps) > doubt or max(jumps) < -doubt) and not is_gradual.any():
                found.append(Step(int(start), int(jumps[1])))
        return found


def flat(start: float, end: float, offset: float) -> Track:
    return Track(*np.array([[start], [end], [offset], [0], [0], [0]], float))


def fit_track(fences: Fences, threshold: float) -> Track | None:
    """None if too many fences are left that no piece explains, or if all are on one side."""
    # The other clocks are taken as right, and so each may be off by half the threshold.
    slack = threshold / 2
    if _is_flat(fences, slack):
        return _fitted(fences, fences.limit, slack, threshold)
    closely = _fitted(fences, _by_the_trips(fences), slack / 2, threshold)
    return closely or _fitted(fences, fences.limit, slack, threshold)


def _by_the_trips(fences: Fences) -> Column:
    """Tighter limits, for a clock that is known to move: each reply as its neighbours bear out."""
    limits = fences.limit.copy()
    for sign in (CEILING, FLOOR):
        if len(rows := ((fences.sign == sign) & (fences.kind == REPLY)).nonzero()[0]):
            around = fences.trip[rows].take(np.arange(len(rows))[:, None] + NEIGHBOURS, mode="clip")
            usual = np.maximum(fences.trip[rows], np.median(around, axis=1))
            limits[rows] = np.minimum(limits[rows], usual)
    return limits


def _fitted(given: Fences, limits: Column, slack: float, threshold: float) -> Track | None:
    fences = given._replace(limit=limits)
    if len(fences.time) > _MOST_FENCES and not _is_flat(fences, slack):
        block = np.arange(len(fences.time)) * _MOST_FENCES // (2 * len(fences.time))
        fences = some(fences, np.sort(least_of_each(3 * block + fences.sign, fences.limit)))
    runs = _runs(fences, slack)
    # A step that has only just happened is no contradiction.
    excused = len(runs[-1][0].time) if runs and not _is_supported(runs[-1][0]) else 0
    if 1 < len(kept := [run for run, _ in runs if _is_supported(run)]) < len(runs):
        runs = _runs(Fences(*map(np.concatenate, zip(*kept, strict=True))), slack)
    runs = [(run, slope) for run, slope in runs if _is_supported(run)]
    explained = sum(len(run.time) for run, _ in runs)
    if not runs or explained < (1 - _MOST_UNEXPLAINED) * (len(fences.time) - excused):
        return None
    track = Track(*np.array([_piece(run, slope, threshold) for run, slope in runs]).T.copy())
    for piece, (run, _) in enumerate(runs[:-1]):
        _join(track, piece, run, slack)
    return track._replace(width=_widths(track, given))


def _widths(track: Track, fences: Fences) -> Column:
    piece = track.piece(fences.time)
    is_own = (track.start[piece] <= fences.time) & (fences.time <= track.end[piece])
    room = (fences.limit - fences.sign * track.at(fences.time))[is_own]
    sides = least_in(2 * piece[is_own] + (fences.sign[is_own] == FLOOR), room, 2 * len(track.end))
    return sides.reshape(-1, 2).clip(0, _WIDEST).sum(axis=1)


def _is_supported(run: Fences) -> bool:
    return bool(min((run.sign == CEILING).sum(), (run.sign == FLOOR).sum()) >= _LEAST_FENCES)


def _is_flat(fences: Fences, slack: float) -> bool:
    least = (fences.limit[fences.sign == sign].min(initial=np.inf) for sign in (CEILING, FLOOR))
    return bool(sum(least) + 2 * slack >= 0)


def _refutes(fences: Fences, track: Track, piece: int, slack: float) -> Column:
    return fences.sign * track.at(fences.time, piece) > fences.limit + slack


def _runs(fences: Fences, slack: float) -> list[tuple[Fences, float]]:
    """The fences in stretches, each with the slope of a line that passes between them."""
    if _is_flat(fences, slack):
        return [(fences, 0)]
    columns = fences.time - fences.time[0], fences.limit + slack, fences.sign
    points = list(zip(*(column.tolist() for column in columns), strict=True))
    runs, start = [], 0
    while start < len(points):
        end, slope = _longest_run(points, start)
        runs.append((Fences(*(column[start:end] for column in fences)), slope))
        start = end
    return runs


def _longest_run(points: list[_Point], start: int) -> tuple[int, float]:
    """Where the run ends, and its slope."""
    least, most = -STEEPEST, STEEPEST
    hulls: dict[int, list[tuple[float, float]]] = {CEILING: [], FLOOR: []}
    end = flat_end = start
    while end < len(points):
        at, height, sign = points[end]
        limit = min([(height + h) / (at - t or 1) for t, h in hulls[-sign]], default=STEEPEST)
        narrowed = (least, min(most, limit)) if sign == CEILING else (max(least, -limit), most)
        if narrowed[0] > narrowed[1]:
            break
        least, most = narrowed
        _extend_hull(hulls[sign], at, height)
        end += 1
        flat_end = end if least <= 0 <= most else flat_end
    gained = end - flat_end
    is_clearly_further = end == len(points) or gained > _MOST_UNEXPLAINED * (flat_end - start)
    if gained > 2 * _LEAST_FENCES and is_clearly_further:
        return end, (least + most) / 2
    return flat_end, 0


def _extend_hull(hull: list[tuple[float, float]], at: float, height: float) -> None:
    while len(hull) > 1:
        (t0, h0), (t1, h1) = hull[-2:]
        if (h1 - h0) * (at - t0) < (height - h0) * (t1 - t0):
            break
        hull.pop()
    hull.append((at, height))


def _piece(run: Fences, slope: float, threshold: float) -> tuple[float, ...]:
    drifted = run.sign * slope * (run.time - run.time[-1])
    run = run._replace(limit=run.limit - drifted, trip=run.trip - drifted)
    ceilings, floors = some(run, run.sign == CEILING), some(run, run.sign == FLOOR)
    most, least = ceilings.limit.min(), -floors.limit.min()
    if len(exits := (run.sign * run.trip)[run.kind == EXIT]):
        offset = np.median(exits)
        room = np.median(np.abs(exits - offset))
    else:
        there, back = _quickest(ceilings), _quickest(floors)
        offset, room = estimate(there, back), abs(there.time + back.time) / 2
    if not slope and abs(offset) > threshold and abs(offset) < room + threshold:
        offset = 0  # uneven trips explain it
    offset = np.clip(offset, min(least, most), max(least, most))
    return run.time[0], run.time[-1], float(offset), slope, 0, float(room)


def _quickest(side: Fences) -> Trips:
    """A few servers always end after their replies, so those trips go by a percentile."""
    trips, is_reply = side.trip, side.kind == REPLY
    if is_reply.any():
        quick = np.sort(trips[is_reply])[int(is_reply.sum() * QUICK_SHARE)]
        trips = np.where(is_reply, trips.clip(quick), trips)
    return Trips(trips.min(), side.kind[trips.argmin()])


def _join(track: Track, piece: int, run: Fences, slack: float) -> None:
    """A run goes on past a change until some fence contradicts it. End it at its last fence that
    rules out the next line, and if the two lines cross after that, let them meet there."""
    refuting = run.time[_refutes(run, track, piece + 1, slack)]
    end, start = refuting[-1] if len(refuting) else run.time[-1], track.start[piece + 1]
    lines = np.array([piece, piece + 1])
    apart_then, apart_now = (np.diff(track.at(np.array(time), lines))[0] for time in (end, start))
    if apart_then * apart_now < 0:
        end = track.start[piece + 1] = end + (start - end) * apart_then / (apart_then - apart_now)
    track.offset[piece], track.end[piece] = track.at(np.array(end), piece), end
