"""When a blamed clock was wrong.

An incident runs from its first witness to its last. Witnesses can cease because the clock fell
silent, so that alone ends nothing. It is fixed only once bounds hold the clock at less than half
of what it was, on the side on which it was wrong, and its track is back within the threshold.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from otel_causal.skew.episodes import LEAST_WITNESSES
from otel_causal.skew.hops import Hops
from otel_causal.skew.survey import Incident
from otel_causal.skew.track import Marks, Track
from otel_causal.skew.verdicts import AHEAD, Charge
from otel_causal.spans.kernels import Column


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


def least_track(charges: list[Charge], hops: Hops, gaps: Column) -> Track:
    """For a clock that no line fits, as one with bounds on one side only: the least that is
    proven of it in each stretch of episodes, and zero in between."""
    pieces: list[list[float]] = []
    for charge in sorted(charges, key=lambda charge: charge.conflict.start):
        episode, start, end = charge.conflict[:3]
        kept = hops.kept(gaps, *map(np.atleast_1d, (episode.hop, start, end))).gap[0]
        least = min(kept, gaps[episode.rows].max()) * (-1 if charge.side == AHEAD else 1)
        start, end = sightings_of([charge], hops).time[[0, -1]].tolist()
        if pieces and start <= pieces[-1][1]:
            pieces[-1][1:] = max(pieces[-1][1], end), max(pieces[-1][2], least, key=abs)
        else:
            pieces += [[pieces[-1][1], start, 0]] if pieces else []
            pieces.append([start, end, least])
    start, end, offset = np.array(pieces).T
    return Track(start, end, offset, *np.zeros((3, len(pieces))))


def incidents_of(
    name: str, seen: Sightings, track: Track, marks: Marks, threshold: float
) -> list[Incident]:
    latest = (seen.time.searchsorted(marks.time, "right") - 1).clip(0)
    was = track.at(seen.time)
    is_right = (marks.time > seen.time[0]) & (marks.sign == np.sign(seen.least[latest]))
    is_right &= marks.limit < np.maximum(np.abs(was[latest]) / 2, threshold)
    is_right &= np.abs(track.at(marks.time)) <= threshold
    is_fixed = np.bincount(latest[is_right], minlength=len(was)) >= LEAST_WITNESSES
    found = []
    for rows in np.split(np.arange(len(was)), is_fixed[:-1].nonzero()[0] + 1):
        start, end = seen.time[rows[[0, -1]]].astype(int).tolist()
        peak = round(was[rows][np.abs(was[rows]).argmax()])
        found.append(Incident(name, start, end, peak, lasts=not is_fixed[rows[-1]]))
    return found
