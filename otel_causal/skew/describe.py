"""Give each clock its verdict, and the estimate that goes with it."""

from __future__ import annotations

import numpy as np

from otel_causal.skew.episodes import Episodes
from otel_causal.skew.estimates import Estimates
from otel_causal.skew.evidence import Sample
from otel_causal.skew.explanations import REFERENCE
from otel_causal.skew.incidents import Sightings, incidents_of, least_track, relapse, sightings_of
from otel_causal.skew.margins import moved_by_margins, stages
from otel_causal.skew.offsets import steady_offsets
from otel_causal.skew.processes import Clocks
from otel_causal.skew.ranges import Ranges
from otel_causal.skew.survey import Basis, Clock
from otel_causal.skew.track import Track
from otel_causal.skew.verdicts import AHEAD, BEHIND, Charge, Culprit, Verdicts
from otel_causal.skew.witnesses import Witnesses
from otel_causal.spans.kernels import Column, least_in, marked

_LEAST_EDGES = 5


class Description:
    """`likely` has the verdicts that only servers' ends and ranks' exits support."""

    def __init__(
        self,
        sample: Sample,
        clocks: Clocks,
        episodes: Episodes,
        verdicts: Verdicts,
        likely: Verdicts,
        is_live: bool,
    ) -> None:
        self.clocks = [Clock(name) for name in clocks.names]
        self._episodes, self._hops, self._threshold = episodes, episodes.hops, episodes.threshold
        self._verdicts, self._is_live = verdicts, is_live
        self._blamed = likely.blamed | verdicts.blamed
        self._suspects = {n: own for n, own in verdicts.suspects.items() if n not in self._blamed}
        self._witnesses = Witnesses(sample, episodes.hops, clocks.names, is_live)

        self._is_going_wrong = episodes.is_going_wrong()

        is_reference = clocks.voters.weight == REFERENCE
        is_accused = marked(len(self.clocks), np.array([*self._blamed, *self._suspects], int))
        self._estimates = self._estimate(is_accused, is_reference)
        self._give_steady_offsets()
        for number, charges in self._blamed.items():
            self._describe_a_culprit(number, charges)
        for number, charges in self._suspects.items():
            self._describe_a_suspect(number, charges)
        for number in stages(self._hops, ~is_accused & ~is_reference):
            self._describe_a_stage(number)

        is_right = ~is_accused & ~clocks.voters.is_stranger
        ranges = Ranges(episodes, self._estimates, is_right, is_live)
        ranges.give(self.clocks)
        self._clear_the_rest(ranges, verdicts.uncleared | likely.uncleared)

    def _estimate(self, is_accused: Column, is_reference: Column) -> Estimates:
        hops, gaps = self._hops, self._episodes.gaps
        steady = steady_offsets(hops, gaps, is_accused, is_reference, self._threshold)
        # Where all of a group are suspects, the others are measured against its centre.
        is_centre = (steady.centre == np.arange(hops.clocks)) & np.isfinite(steady.offset)
        is_tracked = is_accused & ~(
            is_centre & marked(hops.clocks, np.array([*self._suspects], int))
        )
        estimates = Estimates(self._episodes, steady, is_tracked)
        for number in estimates.fit(is_tracked.nonzero()[0].tolist()):
            if charges := self._blamed.get(number):
                fences = estimates.fences_of(number, with_tracked=True)
                estimates.follow(number, least_track(charges, hops, self._threshold), fences)
        return estimates

    def _give_steady_offsets(self) -> None:
        """To every clock with traffic both ways, until a track gives it a better one."""
        hops, steady = self._hops, self._estimates.steady
        offsets = np.where(steady.room > self._threshold, steady.certain, steady.offset)
        starts = least_in(hops.first, hops.time[hops.starts[:-1]], hops.clocks)
        ends = -least_in(hops.first, -hops.time[hops.starts[1:] - 1], hops.clocks)
        pieces = np.column_stack([starts, ends, offsets, np.zeros((hops.clocks, 3))])[..., None]
        for number in np.isfinite(steady.offset).nonzero()[0].tolist():
            clock = self.clocks[number]
            clock.offset, clock.drift = round(offsets[number]), 0
            clock.track = Track(*pieces[number])

    def _describe_a_culprit(self, number: int, charges: list[Charge]) -> None:
        seen = sightings_of(charges, self._hops)
        side, basis = AHEAD if seen.least[-1] > 0 else BEHIND, None
        if number in self._verdicts.blamed:
            basis = self._verdicts.proofs[Culprit(number, side)]
        lasts = any(charge.conflict.episode.lasts for charge in charges)
        self._blame(number, seen, basis or "likely", lasts)
        if not self._is_live and self._is_going_wrong[number]:
            self.clocks[number].incidents += relapse(self.clocks[number], number, self._episodes)
        if self.clocks[number].is_blamed:
            self._show(number, [charge for charge in charges if charge.side == side])

    def _describe_a_suspect(self, number: int, charges: list[Charge]) -> None:
        clock, charges = self.clocks[number], self._witnesses.ranked(number, charges)
        charges = [charge for charge in charges if charge.side == charges[0].side]
        clock.verdict, clock.basis = "suspect", "no-majority"
        clock.rivals = self._witnesses.rivals(charges)
        self._show(number, charges)
        if track := self._estimates.tracks.get(number):
            times = sightings_of(charges[:1], self._hops).time
            worst = times[np.abs(track.at(times)).argmax()]
            self._follow(number, track.end[-1] if self._is_live else worst)

    def _describe_a_stage(self, number: int) -> None:
        fences = self._estimates.fences_of(number, with_tracked=False)
        if moved := moved_by_margins(fences, self._threshold):
            track, fences, seen = moved
            self._estimates.follow(number, track, fences)
            self._blame(number, seen, "likely", lasts=True)

    def _blame(self, number: int, seen: Sightings, basis: Basis, lasts: bool) -> None:
        """A capture shows it at its worst, in the direction in which it was last wrong.
        `serve` shows it as it was last seen, and only while it is still wrong."""
        clock, track = self.clocks[number], self._estimates.tracks[number]
        fences = self._estimates.fences[number]
        clock.incidents = incidents_of(clock.id, seen, track, fences, self._threshold)
        if self._is_live and not (lasts and clock.incidents[-1].lasts):
            self._follow(number, track.end[-1])
            return
        sizes = np.sign(seen.least[-1]) * track.at(seen.time)
        worst = (sizes == sizes.max()).nonzero()[0][-1]
        self._follow(number, seen.time[-1 if self._is_live else worst])
        clock.verdict, clock.basis = "ahead" if seen.least[-1] > 0 else "behind", basis

    def _follow(self, number: int, time: float) -> None:
        clock, track = self.clocks[number], self._estimates.tracks[number]
        clock.track, clock.offset = track, round(float(track.at(np.array(time))))
        clock.is_steady = len(track.end) == 1 and not track.slope[0]
        if track.is_fitted:
            clock.drift = track.drift(time, self._threshold)
            clock.steps = track.steps(self._estimates.fences[number], self._threshold)

    def _show(self, number: int, charges: list[Charge]) -> None:
        clock, charges = self.clocks[number], self._witnesses.ranked(number, charges)
        clock.witnesses = self._witnesses.of(charges)
        clock.opponents = self._witnesses.opponents(charges)

    def _clear_the_rest(self, ranges: Ranges, uncleared: set[int]) -> None:
        """A clock that is not accused is ok only if the evidence would have shown a fault."""
        bounds, is_torn = self._hops.bounds, self._episodes.is_at_a_torn_end()
        ends = np.array([bounds.first, bounds.second])[:, ~bounds.is_reply]
        edges = np.bincount(ends.ravel(), minlength=len(self.clocks))
        for number, clock in enumerate(self.clocks):
            if clock.is_wrong:
                continue
            if is_torn[number]:
                clock.basis, clock.offset, clock.track = "contradictory", None, None
            elif edges[number] < _LEAST_EDGES:
                clock.basis = "too-little-evidence"
            elif (
                number in uncleared or ranges.is_unexplained[number] or self._is_going_wrong[number]
            ):
                clock.basis = "unproven"
            elif ranges.is_unbounded[number]:
                clock.basis = "unbounded"
            else:
                clock.verdict, clock.basis = "ok", "agrees"
