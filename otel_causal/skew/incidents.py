"""When a blamed clock was wrong.

An incident runs from its first witness to its last. Witnesses can cease because the clock fell
silent, so that alone ends nothing. It is fixed only once bounds hold the clock at less than half
of what it was, on the side on which it was wrong, and its track is back within the threshold.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from otel_causal.skew.bounds import some
from otel_causal.skew.episodes import LEAST_WITNESSES, Episodes
from otel_causal.skew.hops import Hops
from otel_causal.skew.survey import Clock, Incident
from otel_causal.skew.track import Fences, Track
from otel_causal.skew.verdicts import AHEAD, Charge
from otel_causal.spans.kernels import Column

_LONGEST_PAUSE = 20  # times the witnesses' usual spacing
_SIGHTINGS_A_PIECE, _MOST_PIECES = 12, 16


class Sightings(NamedTuple):
    """The moments at which a clock was seen to be wrong, in order, and how far ahead at least."""

    time: Column
    least: Column


def sightings_of(charges: list[Charge], hops: Hops) -> Sightings:
    """Each is dated by the clock on the other side."""
    times, amounts = [], []
    for conflict, side, _ in charges:
        rows, bounds = conflict.episode.rows, hops.bounds
        times.append((bounds.second_time if side == AHEAD else bounds.first_time)[rows])
        amounts.append(bounds.likely_gap[rows] * (-1 if side == AHEAD else 1))
    order = np.concatenate(times).argsort()
    return Sightings(np.concatenate(times)[order], np.concatenate(amounts)[order])


def least_track(charges: list[Charge], hops: Hops, threshold: float) -> Track:
    """For a clock that no line fits, as one with bounds on one side only: the least that its
    witnesses prove at each time, and zero where they had not begun or have ceased."""
    seen, pieces = sightings_of(charges, hops), list[tuple[float, float, float]]()
    spacing = np.ptp(seen.time) / len(seen.time)
    pauses = (
        np.diff(seen.time) > _LONGEST_PAUSE * np.median(np.diff(seen.time)) + spacing
    ).nonzero()[0]
    for stretch in np.split(np.arange(len(seen.time)), pauses + 1):
        pieces += [(pieces[-1][1], seen.time[stretch[0]], 0)] if pieces else []
        pieces += _proven_pieces(some(seen, stretch), threshold)
    episodes = [charge.conflict.episode for charge in charges]
    if all(one.rows[0] - hops.starts[one.hop] > _LONGEST_PAUSE for one in episodes):
        pieces.insert(0, (seen.time[0] - spacing, seen.time[0] - spacing, 0))
    if not any(one.lasts for one in episodes):
        pieces.append((seen.time[-1] + spacing, seen.time[-1] + spacing, 0))
    start, end, offset = np.array(pieces).T
    return Track(start, end, offset, *np.zeros((3, len(pieces))))


def _proven_pieces(seen: Sightings, threshold: float) -> list[tuple[float, float, float]]:
    """One, unless the witnesses of different times prove clearly different amounts."""

    def proven(rows: Column) -> float:
        return sorted(seen.least[rows], key=abs)[-min(LEAST_WITNESSES, len(rows))]

    every = np.arange(len(seen.time))
    parts = np.array_split(every, min(max(len(every) // _SIGHTINGS_A_PIECE, 1), _MOST_PIECES))
    if np.ptp([*map(proven, parts)]) < 2 * threshold:
        parts = [every]
    return [(seen.time[rows[0]], seen.time[rows[-1]], proven(rows)) for rows in parts]


def relapse(clock: Clock, number: int, episodes: Episodes) -> list[Incident]:
    """A capture may end before a clock that was fixed has episodes again."""
    bounds, last = episodes.hops.bounds, clock.incidents[-1]
    sightings = [
        (int(times[row]), round(sign * bounds.gap[row]))
        for run in episodes.begun
        for end, times, sign in (
            (run.ahead, bounds.second_time, -1),
            (run.behind, bounds.first_time, 1),
        )
        for row in run.rows
        if end == number and times[row] > last.end
    ]
    if last.lasts or len(sightings) < LEAST_WITNESSES:
        return []
    times, amounts = zip(*sightings, strict=True)
    peak = max(amounts, key=abs)
    return [Incident(clock.id, min(times), max(times), peak, lasts=True, is_relapse=True)]


def incidents_of(
    name: str, seen: Sightings, track: Track, fences: Fences, threshold: float
) -> list[Incident]:
    latest = (seen.time.searchsorted(fences.time, "right") - 1).clip(0)
    was = track.at(seen.time)
    is_right = (fences.time > seen.time[0]) & (fences.sign == np.sign(seen.least[latest]))
    is_right &= fences.limit < np.maximum(np.abs(was[latest]) / 2, threshold)
    is_right &= np.abs(track.at(fences.time)) <= threshold
    is_fixed = np.bincount(latest[is_right], minlength=len(was)) >= LEAST_WITNESSES
    found = []
    for rows in np.split(np.arange(len(was)), is_fixed[:-1].nonzero()[0] + 1):
        start, end = seen.time[rows[[0, -1]]].astype(int).tolist()
        peak = round(was[rows][np.abs(was[rows]).argmax()])
        found.append(Incident(name, start, end, peak, lasts=not is_fixed[rows[-1]]))
    return found
