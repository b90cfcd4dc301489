"""Clocks that have only one-way hops, whose latencies are unknown, so that less can be said."""

from __future__ import annotations

import numpy as np

from otel_causal.basics import MS
from otel_causal.skew.arcs import some
from otel_causal.skew.fleet import Fleet
from otel_causal.skew.track import Marks, Track, fit_track
from otel_causal.spans.kernels import Column, factorize, least_in, ranks, rows_by_group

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
    # The least of a few gaps varies by itself, by about as much as the next few exceed it.
    order = marks.near.argsort()
    fourth = order[ranks(cells[order]) == 3]
    noise = np.median(marks.near[fourth] - least.ravel()[cells[fourth]])
    if len(up) < 2 or (move := min(np.ptp(up), np.ptp(down))) < 3 * max(tolerance, noise):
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
    sound = np.delete(track.at(track.start), track.piece(marks.time[marks.gap < 0]))
    track = track.moved(-sound[0]) if len(sound) else track
    return track if np.abs([track.at(track.start), track.offset]).max() > 3 * tolerance else None


def wrong_hops(
    fleet: Fleet, witnesses: int, still: bool = False, is_open: Column | bool = False
) -> dict[tuple[int, int], tuple[float, float]]:
    """Those that the offsets leave unexplained: by how much, and for how long.

    Where calls tie two clocks, their tracks explain all, but for the arcs that are open.
    """
    arcs, windows, count, found = fleet.arcs, fleet.windows, len(fleet.arcs.gap), {}
    explained = (fleet.high[:count] - fleet.low[count:]).clip(0)
    excess = np.where(windows.weights, -arcs.gap * is_open, -arcs.gap - explained)
    suspects = np.isin(windows.ways, windows.ways[excess > fleet.threshold]).nonzero()[0]
    for places in rows_by_group(factorize(windows.ways[suspects])[1]) if len(suspects) else ():
        rows = suspects[places]
        rows = rows[np.lexsort((windows.times[rows], arcs.seen[rows]))]
        wrong = (excess[rows] > fleet.threshold / 2).nonzero()[0]
        # It is over once more edges have been sound than chance would allow.
        is_over = len(rows) - wrong[-1] > 6 * (np.ptp(wrong) + 1) / len(wrong)
        if len(wrong) >= witnesses and not (still and is_over):
            ends = int(arcs.first[rows[0]]), int(arcs.second[rows[0]])
            found[ends] = np.nanmax(excess[rows]), np.ptp(windows.times[rows[wrong]])
    return found


def is_cleared(marks: Marks) -> bool:
    """Whether moving it to mend its wrong hops would break those on its other side as badly."""
    is_wrong_side = marks.sign == marks.sign[marks.near.argmin()]
    wrong, other = marks.near[is_wrong_side & (marks.near < 0)], marks.near[~is_wrong_side]
    if not len(wrong) or not len(other):
        return False
    # By its quickest or by its usual hop, since an erratic clock has some of each size.
    return bool(min(other.min() * 3, np.median(other)) < -np.median(wrong) * 3 / 4)


def has_an_alibi(marks: Marks) -> bool:
    """Whether most of its quick hops on the same side are sound. Had it moved, each of those
    would have to be slow by just as much."""
    side = some(marks, marks.sign == marks.sign[marks.near.argmin()])
    least = least_in(factorize(side.peer)[1], side.near)
    sound, wrong = (abs(least) < -least.min() / 2).sum(), (least <= least.min() / 2).sum()
    return bool(sound >= max(wrong, 2))


def alone_at_fault(marks: Marks, tolerance: float) -> Track | None:
    """The track by which this clock alone would explain its hops, if there is one."""
    shown = -marks.near.min(initial=0)
    # A long gap may be a queue's, so the estimate stays near what is proven.
    most = shown + 2 * max(MS, shown / 10) if len(set(marks.sign.tolist())) > 1 else tolerance / 4
    return fit_track(marks._replace(near=marks.near.clip(max=most)), tolerance)
