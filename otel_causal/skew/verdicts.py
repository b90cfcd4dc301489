"""Decide whom to blame. Without witnesses, and a reason to trust the other side, nobody is."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from otel_causal.basics import SECOND
from otel_causal.skew.arcs import EXIT
from otel_causal.skew.arrivals import Live
from otel_causal.skew.bounds import set_bounds
from otel_causal.skew.fleet import Fleet
from otel_causal.skew.notice import Notice
from otel_causal.skew.one_way import (
    alone_at_fault,
    has_an_alibi,
    is_cleared,
    moved_by_margins,
    wrong_hops,
)
from otel_causal.skew.stretches import LEAST_WITNESSES, steps, stretches
from otel_causal.skew.survey import Basis, Clock, Incident, WrongHop
from otel_causal.skew.track import Track
from otel_causal.skew.vote import backing, is_vouched_for
from otel_causal.spans.kernels import Column, marked

_LEAST_EDGES = 5


def judge(fleet: Fleet, names: list[str], live: Live | None) -> list[Clock]:
    """With `live`, verdicts are of the present; otherwise of each clock's worst moment."""
    verdicts = _Verdicts(fleet, names, live)
    verdicts.admit()
    verdicts.judge_tracks()
    fleet.hold_loners_still()
    verdicts.judge_margins()
    verdicts.judge_wrong_hops()
    set_bounds(verdicts.clocks, fleet, bool(live))
    return verdicts.clocks


class _Verdicts:
    def __init__(self, fleet: Fleet, names: list[str], live: Live | None) -> None:
        self._fleet, self._live, self._group = fleet, bool(live), fleet.windows.group
        self._is_vouched_for = is_vouched_for(fleet.votes)
        # More are on their way to `serve`, so it can wait until a habit has had time to show.
        self._witnesses = 4 * LEAST_WITNESSES if live else LEAST_WITNESSES
        self._has_waited = live.blamed if live else frozenset()
        self._notice = Notice(fleet, fleet.arcs.near)
        self.clocks = [Clock(name) for name in names]

    def admit(self) -> None:
        """Every clock with enough evidence is ok, until its track or its bounds say otherwise."""
        fleet, windows, count = self._fleet, self._fleet.windows, len(self.clocks)
        now = windows.offsets[-1] if self._live else np.median(windows.offsets, axis=0)
        edges = np.bincount(fleet.clock, np.tile(fleet.arcs.is_edge, 2), count)
        sound = windows.ties.ends[~fleet.unexplained[windows.ties.ends].any(axis=1)]
        is_torn, zeros = (self._group >= 0) & ~marked(count, sound), np.zeros(len(windows.offsets))
        for number, clock in enumerate(self.clocks):
            clock.group = int(self._group[number]) if self._group[number] >= 0 else None
            if is_torn[number]:
                clock.basis = "contradictory"
            elif edges[number] >= _LEAST_EDGES and (fleet.is_steady[number] or clock.group is None):
                clock.verdict, clock.basis = "ok", "agrees"
            if clock.verdict == "ok" and clock.group is not None:
                clock.offset, clock.drift = round(now[number]), 0
                times = windows.edges[:-1], windows.edges[1:]
                clock.track = Track(*times, windows.offsets[:, number], zeros, zeros, zeros, zeros)

    def judge_tracks(self) -> None:
        fleet, windows = self._fleet, self._fleet.windows
        offsets = np.where(fleet.is_steady, windows.offsets, np.nan)
        for number, (track, _) in fleet.tracks.items():
            offsets[:, number] = track.at((windows.edges[1:] + windows.edges[:-1]) / 2)
        divided: set[int] = set()
        for number, (track, _) in fleet.tracks.items():
            when = np.array(self._describe(number))
            if self.clocks[number].incidents:
                then = offsets[windows.of(when)].copy()
                then[number] = track.at(when)
                divided.update(self._put_to_the_vote(number, then))
        for number in (number for number in divided if not self.clocks[number].incidents):
            self.clocks[number].verdict, self.clocks[number].basis = "suspect", "no-majority"
            fleet.distrust(number)

    def _put_to_the_vote(self, accused: int, offsets: Column) -> list[int]:
        """Returns the clocks on both sides, if neither wins."""
        fleet, clock = self._fleet, self.clocks[accused]
        voters = self._notice.voters(accused, offsets[accused]) & np.isfinite(offsets)
        voters[accused] = True
        why = backing(offsets[voters], fleet.votes[voters], offsets[accused], fleet.threshold)
        clock.basis = "simplest" if why == "simplest" and clock.is_blamed else clock.basis
        clock.incidents = clock.incidents if why else []
        if not why and clock.basis == "likely":  # too little to cast doubt on both sides
            clock.verdict, clock.basis = "unknown", "unproven"
        at_zero = (voters & (np.abs(offsets) <= fleet.threshold)).nonzero()[0].tolist()
        return [accused, *at_zero] if clock.is_blamed and not why else []

    def _describe(self, number: int, basis: Basis | None = None) -> float:
        """Fill in a clock from its track. Returns the moment that speaks most against it."""
        clock, threshold = self.clocks[number], self._fleet.threshold
        track, marks = self._fleet.tracks[number]
        witnesses = LEAST_WITNESSES if clock.id in self._has_waited else self._witnesses
        found = stretches(track, marks, threshold, witnesses)
        sure = [one for one in found if one.basis != "unproven" or basis == "margins"]
        far = [s for s in found if abs(s.peak) > 3 * threshold and s.end - s.start > SECOND]
        worst = max(sure or far, key=lambda one: abs(one.peak), default=None)
        shown = next((one for one in sure if (one.lasts if self._live else one is worst)), None)
        when = track.end[-1] if self._live else worst.worst_at if worst else np.median(marks.time)
        clock.incidents = [Incident(clock.id, *one[:4]) for one in sure]
        clock.track, clock.offset = track, round(float(track.at(np.array(when))))
        clock.drift = float(track.slope[track.piece(np.array(when))])
        clock.steps = steps(track, threshold)
        has_just_moved = track.misfits(marks, self._fleet.tolerance)[marks.time >= when].any()
        clock.held_for = 0 if self._live and has_just_moved else track.end[-1] - track.start[-1]
        clock.is_steady = len(track.end) == 1 and not clock.drift
        clock.verdict, clock.basis = "ok", "agrees"
        # Ranks leave a collective only roughly together, which is no offset.
        noise = track.room[track.piece(np.array(when))] * (marks.kind == EXIT).all()
        if shown:
            clock.verdict = "ahead" if clock.offset > 0 else "behind"
            clock.basis = basis or shown.basis
        elif abs(clock.offset) > threshold + noise:
            clock.verdict, clock.basis = "unknown", "unproven"
        return when if shown or not worst else worst.worst_at

    def _may_move_alone(self, number: int) -> bool:
        is_known = self._is_vouched_for[number] or number in self._fleet.tracks
        return self._group[number] < 0 and not is_known

    def judge_margins(self) -> None:
        fleet, count = self._fleet, len(self.clocks)
        is_between = marked(count, fleet.arcs.first) & marked(count, fleet.arcs.second)
        for number in filter(self._may_move_alone, is_between.nonzero()[0].tolist()):
            if track := moved_by_margins(marks := fleet.marks(number), fleet.tolerance):
                fleet.follow(number, track, marks)
                self._describe(number, "margins")

    def judge_wrong_hops(self) -> None:
        """Blame a clock if it alone explains its wrong hops, and no other single one does."""
        fleet, peers, loose = self._fleet, defaultdict(set), set()
        for ends, (least, _) in wrong_hops(fleet, self._witnesses).items():
            for end, other, cost in zip(ends, ends[::-1], self._costs(ends, least), strict=True):
                peers[end].add(other)
                loose |= {end} if cost == 1 and self._group[end] >= 0 else set()
        marks = {n: fleet.marks(n) for n in filter(self._may_move_alone, sorted(peers))}
        marks = {number: own for number, own in marks.items() if not has_an_alibi(own)}
        tracks = {number: alone_at_fault(own, fleet.tolerance) for number, own in marks.items()}
        possible = {n for n, track in tracks.items() if track or not is_cleared(marks[n])}
        possible |= loose
        for number in sorted(tracks, key=lambda number: -len(peers[number])):
            if (track := tracks[number]) and (len(peers[number]) > 1 or peers[number] - possible):
                fleet.follow(number, track, marks[number])
                self._describe(number, "simplest")
                for peer in peers[number]:
                    peers[peer].discard(number)
        left = wrong_hops(fleet, self._witnesses, self._live, self._open_arcs())
        for ends in sorted(left, key=left.__getitem__):
            self._suspect(ends, *left[ends])

    def _open_arcs(self) -> Column:
        """Those between two clocks that were placed too loosely for either to be blamed."""
        is_loose = [
            number in self._fleet.tracks and not clock.incidents and not clock.is_wrong
            for number, clock in enumerate(self.clocks)
        ]
        found: Column = np.array(is_loose)[self._fleet.clock].reshape(2, -1).all(axis=0)
        return found

    def _costs(self, ends: tuple[int, int], least: float) -> list[float]:
        """How many clocks would be wrong if either end of a hop were; infinite if vouched for."""
        moved = map(self._notice.moved_with, np.array(ends)[:, None], (least, -least))
        return [np.inf if self._is_vouched_for[some].any() else some.sum() for some in moved]

    def _suspect(self, ends: tuple[int, int], least: float, held_for: float) -> None:
        """An end is spared if more clocks would have to be wrong with it, and two at least."""
        is_open = self._fleet.tracks.keys() >= {*ends}  # then neither is spared
        backed = [0, 0] if is_open else [cost * (cost > 2) for cost in self._costs(ends, least)]
        cause, effect = clocks = [self.clocks[end] for end in ends]
        for clock, own, other in zip(clocks, backed, backed[::-1], strict=True):
            if own <= other and not clock.is_blamed:
                clock.verdict, clock.basis, clock.held_for = "suspect", "wrong-hop", held_for
                clock.wrong_hop = WrongHop(cause.id, effect.id, round(least), bool(own < other))
