"""The processes of one machine are one clock, until the evidence separates one of them."""

from __future__ import annotations

import numpy as np

from otel_causal.skew.arcs import Arcs, between, some
from otel_causal.skew.fleet import Fleet
from otel_causal.skew.notice import Notice
from otel_causal.skew.one_way import alone_at_fault
from otel_causal.skew.stretches import LEAST_WITNESSES
from otel_causal.spans.kernels import Column, marked, rows_by_group


def apart(arcs: Arcs, machines: Column, votes: Column, threshold: int) -> list[int]:
    """`machines` has each process's, and `votes` each machine's."""
    wrong, sizes = some(arcs, arcs.bound < -threshold / 2), np.bincount(machines[machines >= 0])
    ends = machines[np.append(wrong.first, wrong.second)]
    is_split = np.append(marked(len(votes), ends[ends >= 0])[: len(sizes)] & (sizes > 1), False)
    split = is_split[machines].nonzero()[0]
    if not len(split):
        return []
    clocks = machines.copy()
    clocks[split] = len(votes) + np.arange(len(split))
    shares = votes[machines[split]] / sizes[machines[split]]
    if not len((arcs := between(arcs, clocks)).gap):
        return []
    fleet = Fleet(arcs, np.append(votes, shares), threshold)
    fleet.hold_loners_still()
    violating = marked(len(fleet.votes), fleet.clock[np.tile(arcs.gap < -threshold, 2)])
    loners = (violating & (fleet.windows.group < 0)).nonzero()[0].tolist()
    for clock, marks in [(clock, fleet.marks(clock)) for clock in loners if clock >= len(votes)]:
        if track := alone_at_fault(marks, fleet.tolerance):
            fleet.follow(clock, track, marks)
    notice = Notice(fleet, arcs.bound)
    siblings = (split[places] for places in rows_by_group(machines[split]))
    return [process for own in siblings for process in own[_are_odd(fleet, notice, clocks[own])]]


def _are_odd(fleet: Fleet, notice: Notice, clocks: Column) -> Column:
    """Whether each is off in a way that the edges of the processes nearest to right rule out."""
    tracks = fleet.tracks
    sizes = np.array([abs(tracks[c][0].offset).max() if c in tracks else 0 for c in clocks], float)
    if not (is_odd := sizes > fleet.threshold).any():
        return is_odd
    # One with hardly any edges is no measure for the others.
    sizes[[len(fleet.marks(clock).time) <= LEAST_WITNESSES for clock in clocks]] = np.inf
    best, nearest = clocks[sizes.argmin()], clocks[sizes <= max(sizes.min(), fleet.threshold)]
    is_odd &= ~np.isin(clocks, nearest)
    for place in is_odd.nonzero()[0]:
        track, marks = tracks[clocks[place]]
        offsets = track.at(marks.time)
        leads = offsets - (tracks[best][0].at(marks.time) if best in tracks else 0)
        off = (abs(offsets) >= abs(offsets).max() / 2).nonzero()[0]
        usual = off[leads[off].argsort()[len(off) // 2]]
        is_odd[place] = abs(leads[usual]) > fleet.threshold and notice.tells_apart(
            clocks[place], offsets[usual], nearest, leads[usual]
        )
    return is_odd
