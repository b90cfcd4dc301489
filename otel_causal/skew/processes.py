"""The processes of one machine are one clock, until the evidence separates one of them."""

from __future__ import annotations

import numpy as np

from otel_causal.skew.arcs import Arcs, between, some
from otel_causal.skew.fleet import Fleet
from otel_causal.skew.one_way import alone_at_fault
from otel_causal.skew.stretches import LEAST_WITNESSES
from otel_causal.skew.track import Marks, Track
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
    tracks = {clock: track for clock, (track, _) in fleet.tracks.items()}
    for clock in (violating & (fleet.windows.group < 0)).nonzero()[0].tolist():
        if clock >= len(votes) and (track := alone_at_fault(fleet.marks(clock), fleet.tolerance)):
            tracks[clock] = track
    siblings = (split[places] for places in rows_by_group(machines[split]))
    return [process for own in siblings for process in own[_are_odd(fleet, clocks[own], tracks)]]


def _are_odd(fleet: Fleet, clocks: Column, tracks: dict[int, Track]) -> Column:
    """Whether each is off in a way that the edges of the process nearest to right rule out."""
    sizes = np.array([abs(tracks[c].offset).max() if c in tracks else 0 for c in clocks], float)
    if not (is_odd := sizes > fleet.threshold).any():
        return is_odd
    marks = [fleet.marks(clock) for clock in clocks]
    has_say = np.array([len(own.time) > LEAST_WITNESSES for own in marks])
    is_odd &= sizes > sizes[has_say].min(initial=np.inf)
    nearest = [own for own, odd in zip(marks, is_odd, strict=True) if not odd]
    for place in is_odd.nonzero()[0]:
        is_odd[place] = any(_rules_out(own, tracks[clocks[place]], fleet) for own in nearest)
    return is_odd


def _rules_out(marks: Marks, track: Track, fleet: Fleet) -> bool:
    marks = some(marks, track.covers(marks.time))
    offsets, piece = track.at(marks.time), track.piece(marks.time)
    least = marks.sign * offsets - np.where(marks.sign > 0, track.below[piece], track.above[piece])
    against = (least > marks.near + fleet.threshold).sum()
    return bool(against > max(LEAST_WITNESSES, (np.abs(offsets) > fleet.threshold).sum() / 8))
