"""The processes of one machine are one clock, until the evidence separates one of them."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from otel_causal.skew.arcs import Arcs, between, some
from otel_causal.skew.fleet import Fleet
from otel_causal.skew.one_way import alone_at_fault
from otel_causal.skew.stretches import LEAST_WITNESSES
from otel_causal.skew.track import Marks, Track
from otel_causal.spans.kernels import Column, marked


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
    fleet.hold_still((fleet.windows.group[fleet.clock] < 0).nonzero()[0])
    siblings = defaultdict(list)
    for process in split.tolist():
        siblings[machines[process]].append(process)
    return [
        processes[place]
        for processes in siblings.values()
        for place in _odd_ones(fleet, clocks[processes].tolist())
    ]


def _odd_ones(fleet: Fleet, clocks: list[int]) -> list[int]:
    """Those that are off in a way that the edges of the process nearest to right rule out."""
    marks = [fleet.marks(clock) for clock in clocks]
    tracks = [_track(fleet, clock, own) for clock, own in zip(clocks, marks, strict=True)]
    sizes = np.array([np.abs(track.offset).max() if track else 0 for track in tracks], float)
    has_say = np.array([len(own.time) > LEAST_WITNESSES for own in marks])
    least = max(sizes[has_say].min(initial=np.inf), fleet.threshold)
    nearest = [own for own, size in zip(marks, sizes, strict=True) if size <= least]
    return [
        place
        for place, track in enumerate(tracks)
        if track and sizes[place] > least and any(_rules_out(m, track, fleet) for m in nearest)
    ]


def _track(fleet: Fleet, clock: int, marks: Marks) -> Track | None:
    if fleet.windows.group[clock] < 0 and (marks.gap < -fleet.threshold).any():
        return alone_at_fault(marks, fleet.tolerance)
    return fleet.tracks[clock][0] if clock in fleet.tracks else None


def _rules_out(marks: Marks, track: Track, fleet: Fleet) -> bool:
    marks = some(marks, track.covers(marks.time))
    offsets, piece = track.at(marks.time), track.piece(marks.time)
    least = marks.sign * offsets - np.where(marks.sign > 0, track.below[piece], track.above[piece])
    against = (least > marks.near + fleet.threshold).sum()
    return bool(against > max(LEAST_WITNESSES, (np.abs(offsets) > fleet.threshold).sum() / 8))
