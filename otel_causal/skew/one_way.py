"""Clocks that no call is answered by. Their hops' latencies are unknown, so less can be said."""

from __future__ import annotations

import numpy as np

from otel_causal.basics import MS
from otel_causal.skew.track import Marks, Track, fit_track
from otel_causal.spans.kernels import least_in

_MARKS_A_STRETCH, _MOST_STRETCHES = 40, 64


def moved_by_margins(marks: Marks, tolerance: float) -> Track | None:
    """A clock's track against its own past, if the gaps to it rose by as much as those from it
    fell. Queues that fill and drain change the sum of the two."""
    count = min(len(marks.time) // _MARKS_A_STRETCH, _MOST_STRETCHES)
    if count < 2:
        return None
    cells = np.arange(len(marks.time)) * count // len(marks.time) * 2 + (marks.sign < 0)
    least = least_in(cells, marks.near, 2 * count).reshape(-1, 2)
    up, down = least[np.isfinite(least).all(axis=1)].T
    if len(up) < 2 or (move := min(np.ptp(up), np.ptp(down))) < 3 * tolerance:
        return None
    room = np.median(up + down)
    if np.mean(np.abs(up + down - room) < 2 * tolerance + move / 50) < 0.8:
        return None
    # Less the latencies, the gaps hold the offset as closely as a call's would.
    latency = max(room / 2 - tolerance, 0)
    track = fit_track(marks._replace(near=marks.near - latency), tolerance)
    if track is None:
        return None
    # It was right at first, unless it was causing violations then.
    starts = track.at(track.start)
    sound = starts[(starts - track.below <= 0) & (starts + track.above >= 0)]
    track = track.moved(-sound[0]) if len(sound) else track
    return track if np.abs([track.at(track.start), track.offset]).max() > 3 * tolerance else None


def is_cleared(marks: Marks) -> bool:
    """Whether moving it to mend the hops on one side would break those on the other as badly."""
    up, down = (marks.near[marks.sign == sign].min(initial=np.inf) for sign in (1, -1))
    return bool(up + down < min(up, down) / 4)


def alone_at_fault(marks: Marks, tolerance: float) -> Track | None:
    """The track by which this clock alone would explain its hops, if there is one."""
    is_one_sided = not len(marks.sign) or not np.ptp(marks.sign)
    # A gap above zero may be a queue's, and says nothing of the clock.
    near = marks.near.clip(max=tolerance / 4) if is_one_sided else marks.near
    track = fit_track(marks._replace(near=near), tolerance)
    if track is None or is_one_sided:
        return track
    # One hop may be far slower than the other, so stay near what is proven.
    doubt = track.room - np.maximum(MS, (np.abs(track.offset) - track.room) / 10)
    return track.moved(-np.sign(track.offset) * doubt.clip(0, np.abs(track.offset)))
