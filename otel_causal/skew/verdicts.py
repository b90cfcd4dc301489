"""Decide whom to blame. Without witnesses, and a reason to trust the other side, nobody is."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from otel_causal.basics import MS, SECOND
from otel_causal.skew.bounds import bounds
from otel_causal.skew.fleet import Fleet
from otel_causal.skew.one_way import alone_at_fault, is_cleared, moved_by_margins
from otel_causal.skew.stretches import LEAST_WITNESSES, steps, stretches
from otel_causal.skew.survey import Basis, Clock, Incident, WrongHop
from otel_causal.skew.track import Track
from otel_causal.skew.vote import backing
from otel_causal.spans.kernels import Column

LEAST_EDGES = 5
_WIDEST_OK = SECOND


def judge(fleet: Fleet, names: list[str], live: bool) -> list[Clock]:
    """With `live`, verdicts are of the present; otherwise of each clock's worst moment."""
    return _Verdicts(fleet, names, live).clocks


class _Verdicts:
    def __init__(self, fleet: Fleet, names: list[str], live: bool) -> None:
        self._fleet, self._live, self._group = fleet, live, fleet.windows.group
        self.clocks = [Clock(name) for name in names]
        self._admit()
        self._judge_tracks()
        self._judge_one_way()
        self._bound()

    def _admit(self) -> None:
        fleet, edges = self._fleet, self._fleet.windows.edges
        offsets = fleet.windows.offsets
        now = offsets[-1] if self._live else np.median(offsets, axis=0)
        zeros, ties = np.zeros(len(offsets)), np.column_stack(fleet.windows.ties[:2])
        has_sound_tie = np.isin(np.arange(len(now)), ties[~fleet.unexplained[ties].any(axis=1)])
        is_torn = np.isin(np.arange(len(now)), ties) & ~has_sound_tie
        for number, clock in enumerate(self.clocks):
            clock.group = int(self._group[number]) if self._group[number] >= 0 else None
            if is_torn[number]:
                clock.basis = "contradictory"
            elif fleet.edges[number] >= LEAST_EDGES and fleet.is_steady[number]:
                clock.verdict, clock.basis = "ok", "agrees"
                clock.offset, clock.drift = round(now[number]), 0
                clock.track = Track(edges[:-1], edges[1:], offsets[:, number], *[zeros] * 4)
            elif fleet.edges[number] >= LEAST_EDGES and clock.group is None:
                clock.verdict, clock.basis = "ok", "agrees"

    def _judge_tracks(self) -> None:
        fleet, offsets = self._fleet, self._fleet.by_window()
        divided = []
        for number in fleet.tracks:
            clock, when = self.clocks[number], self._describe(number)
            if clock.incidents:
                row = offsets[fleet.windows.of(np.array(when))].copy()
                row[number] = self._offset(number, when)
                voters = (self._group == clock.group) & np.isfinite(row)
                voters &= (fleet.windows.blur < abs(row[number])) | (fleet.votes > 1.5)
                voters[number] = True
                why = backing(row[voters], fleet.votes[voters], row[number], fleet.threshold)
                clock.basis = "simplest" if why == "simplest" and clock.is_blamed else clock.basis
                if not why:
                    clock.incidents = []
                    is_side = (np.abs(row) <= fleet.threshold) & voters
                    divided += [number, *is_side.nonzero()[0]] if clock.is_blamed else []
        for number in divided:
            self.clocks[number].verdict, self.clocks[number].basis = "suspect", "no-majority"
        fleet.forget(np.isin(np.arange(len(self.clocks)), divided))

    def _offset(self, number: int, when: float) -> float:
        return float(self._fleet.tracks[number][0].at(np.array(when)))

    def _describe(self, number: int, basis: Basis | None = None) -> float:
        """Fill in a clock from its track. Returns the moment that speaks most against it."""
        clock, threshold = self.clocks[number], self._fleet.threshold
        track, marks = self._fleet.tracks[number]
        found = stretches(track, marks, threshold)
        sure = [one for one in found if one.basis != "unproven" or basis == "margins"]
        peaks = [self._offset(number, one.worst_at) for one in sure]
        clock.incidents = [
            Incident(clock.id, int(one.start), int(one.end), round(peak), bool(one.lasts))
            for one, peak in zip(sure, peaks, strict=True)
        ]
        worst = sure[np.abs(peaks).argmax()] if sure else None
        shown = next((one for one in sure if one.lasts), None) if self._live else worst
        when = track.end[-1] if self._live else worst.worst_at if worst else np.median(marks.time)
        clock.offset = round(self._offset(number, when))
        clock.track, clock.drift = track, float(track.slope[track.piece(np.array(when))])
        clock.steps, clock.held_for = steps(track, threshold), track.end[-1] - track.start[-1]
        clock.is_steady = len(track.end) == 1 and not clock.drift
        clock.verdict, clock.basis = "ok", "agrees"
        if shown:
            clock.verdict = "ahead" if clock.offset > 0 else "behind"
            clock.basis = basis or shown.basis
        elif abs(clock.offset) > threshold:
            clock.verdict, clock.basis = "unknown", "unproven"
        return when if shown or not worst else worst.worst_at

    def _judge_one_way(self) -> None:
        """Blame a clock only if it alone explains its wrong hops, and no other single one does."""
        fleet = self._fleet
        fleet.hold_still(self._group < 0)
        may_move = (self._group < 0) & (fleet.votes < 1.5)
        is_between = np.isin(np.arange(len(may_move)), np.intersect1d(*fleet.clock.reshape(2, -1)))
        for number in (may_move & is_between).nonzero()[0].tolist():
            if track := moved_by_margins(marks := fleet.marks(number), fleet.tolerance):
                fleet.follow(number, track, marks)
                self._describe(number, "margins")
                may_move[number] = False
        peers = defaultdict(set)
        for cause, effect in self._wrong_hops(False):
            peers[cause].add(effect)
            peers[effect].add(cause)
        marks_of = {number: fleet.marks(number) for number in sorted(peers) if may_move[number]}
        tracks = {n: alone_at_fault(marks, fleet.tolerance) for n, marks in marks_of.items()}
        for number in sorted(tracks, key=lambda number: -len(peers[number])):
            rivals = [p for p in peers[number] if p in tracks and (tracks[p] or not is_cleared(marks_of[p]))]
            if (track := tracks[number]) and (
                len(peers[number]) > 1 or len(rivals) < len(peers[number])
            ):
                fleet.follow(number, track, marks_of[number])
                self._describe(number, "simplest")
                for peer in peers[number]:
                    peers[peer].discard(number)
        for ends, (least, held_for) in sorted(
            self._wrong_hops(self._live).items(), key=lambda i: i[1]
        ):
            self._suspect(ends, least, held_for)

    def _wrong_hops(self, still: bool) -> dict[tuple[int, int], tuple[float, float]]:
        """Those that the offsets leave unexplained: by how much, and for how long."""
        fleet, found = self._fleet, {}
        arcs, windows, count = fleet.arcs, fleet.windows, len(fleet.arcs.gap)
        excess = np.where(windows.is_tied, 0, fleet.low[count:] - fleet.high[:count] - arcs.gap)
        for way in np.unique(windows.ways[excess > fleet.threshold]).tolist():
            rows = (windows.ways == way).nonzero()[0]
            rows = rows[np.lexsort((windows.times[rows], arcs.seen[rows]))]
            wrong = (excess[rows] > fleet.threshold / 2).nonzero()[0]
            # It is over once more edges have been sound than chance would allow.
            is_over = len(rows) - wrong[-1] > 6 * (np.ptp(wrong) + 1) / len(wrong)
            if len(wrong) >= LEAST_WITNESSES and not (still and is_over):
                ends = int(arcs.first[rows[0]]), int(arcs.second[rows[0]])
                found[ends] = np.nanmax(excess[rows]), np.ptp(windows.times[rows[wrong]])
        return found

    def _suspect(self, ends: tuple[int, int], least: float, held_for: float) -> None:
        """An end is spared if the reference, or a larger group of three or more, vouches for it."""
        votes, group = self._fleet.votes, self._group
        sizes = [round(votes[group == group[end]].sum()) * (group[end] >= 0) for end in ends]
        backed = [
            np.inf if votes[end] > 1.5 else size * (size > 2 and group[ends[0]] != group[ends[1]])
            for end, size in zip(ends, sizes, strict=True)
        ]
        cause, effect = clocks = [self.clocks[end] for end in ends]
        for clock, own, other in zip(clocks, backed, backed[::-1], strict=True):
            if own <= other and not clock.is_blamed:
                clock.verdict, clock.basis, clock.held_for = "suspect", "wrong-hop", held_for
                clock.wrong_hop = WrongHop(cause.id, effect.id, round(least), bool(own < other))

    def _bound(self) -> None:
        fleet, clocks = self._fleet, self.clocks
        offsets = np.array([clock.offset or 0 for clock in clocks], float)
        references, below, above = bounds(fleet, offsets, self._merit(), self._live)
        doubt = np.maximum(below, above)
        # A reference is as sure as the best of the clocks that are measured against it.
        is_reference = references == np.arange(len(clocks))
        doubt[is_reference & (fleet.votes < 1000)] = np.inf
        np.minimum.at(doubt, references[~is_reference], doubt[~is_reference])
        wander = np.where(is_reference, 0, fleet.threshold)
        middle = offsets - offsets[references]
        limits = middle - below - wander, middle + above + wander
        for clock, reference, unsure, *both in zip(clocks, references, doubt, *limits, strict=True):
            clock.reference = clocks[reference].id
            clock.low, clock.high = (round(limit) if np.isfinite(limit) else None for limit in both)
            if hop := clock.wrong_hop:
                is_cause = clock.id == hop.cause
                clock.reference = hop.effect if is_cause else hop.cause
                clock.low, clock.high = (hop.least, None) if is_cause else (None, -hop.least)
            elif clock.verdict == "ok" and unsure >= _WIDEST_OK:
                clock.verdict, clock.basis = "unknown", "unbounded"

    def _merit(self) -> Column:
        """As a reference. Bounds are tightest against a direct peer."""
        fleet, windows = self._fleet, self._fleet.windows
        is_blamed = np.array([clock.is_blamed for clock in self.clocks])
        first, second = windows.ties[:2]
        ends, peers = np.append(first, second), np.append(second, first)
        keys = (
            np.bincount(fleet.arcs.first, minlength=len(is_blamed)),
            np.bincount(ends, 1 + 10 * is_blamed[peers], len(is_blamed)),
            fleet.is_steady & (windows.blur < 100 * MS),
            [clock.verdict == "ok" for clock in self.clocks],
            fleet.votes > 1000,
        )
        return np.lexsort(keys).argsort()
