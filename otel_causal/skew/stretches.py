"""Read off a track when its clock was off, and how sure that is."""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np

from otel_causal.basics import SECOND
from otel_causal.skew.arcs import EXIT, some
from otel_causal.skew.survey import Step
from otel_causal.skew.track import Marks, Track
from otel_causal.spans.kernels import Column

LEAST_WITNESSES = 3
_SHORTEST_CALM = 5 * SECOND


class Stretch(NamedTuple):
    start: int
    end: int
    peak: int
    lasts: bool
    worst_at: float
    basis: Literal["proven", "likely", "unproven"]


def stretches(track: Track, marks: Marks, threshold: int, witnesses: int) -> list[Stretch]:
    # Among many marks that nothing explains, a few may agree by chance.
    needed = witnesses + min(int(track.misfits(marks, threshold / 2).sum()), 9)
    marks = some(marks, track.covers(marks.time))
    offsets = track.at(marks.time)
    off = (np.abs(offsets) > threshold).nonzero()[0]
    ends = (np.diff(off) > 1) & (np.diff(marks.time[off]) > _SHORTEST_CALM)
    found = []
    for rows in np.split(off, ends.nonzero()[0] + 1) if len(off) else ():
        own, size = some(marks, rows), np.abs(offsets[rows])
        worst = (size >= size.max()).nonzero()[0][-1]
        basis = _basis(own, offsets[rows], track.room[track.piece(own.time)], threshold, needed)
        lasts = bool(rows[-1] == len(offsets) - 1)
        found.append(
            Stretch(
                int(own.time[0]),
                int(own.time[-1]),
                round(offsets[rows[worst]]),
                lasts,
                own.time[worst],
                basis,
            )
        )
    return found


def _basis(
    marks: Marks, offsets: Column, room: Column, threshold: int, needed: int
) -> Literal["proven", "likely", "unproven"]:
    """A witness shows half the threshold by itself, so that uneven trips blame nobody."""

    def witnesses(is_shown: Column) -> int:
        return len(set(marks.source[is_shown & (marks.sign * offsets < 0)].tolist()))

    if witnesses(marks.gap < -threshold / 2) >= needed:
        return "proven"
    left_apart = (marks.kind == EXIT) & (np.abs(offsets) > threshold + room)
    is_likely = witnesses(left_apart | (marks.bound < -threshold / 2)) > needed
    return "likely" if is_likely else "unproven"


def steps(track: Track, threshold: int) -> list[Step]:
    pieces, at = np.arange(1, len(track.start)), track.start[1:]
    jumps = track.at(at, pieces) - track.at(at, pieces - 1)
    is_step = np.abs(jumps) > threshold + track.room[1:] + track.room[:-1]
    return [
        Step(int(when), round(by)) for when, by in zip(at[is_step], jumps[is_step], strict=True)
    ]
