"""Put verdicts, estimates and bounds together, as a Clock for each."""

from __future__ import annotations

import math

import numpy as np

from otel_causal.basics import SECOND
from otel_causal.skew.bounds import EXIT, LOOSE_REPLY, ONE_WAY, REPLY
from otel_causal.skew.episodes import Episodes
from otel_causal.skew.estimates import Estimates
from otel_causal.skew.evidence import ARRIVAL, Sample
from otel_causal.skew.explanations import REFERENCE
from otel_causal.skew.incidents import Sightings, incidents_of, least_track, sightings_of
from otel_causal.skew.margins import moved_by_margins
from otel_causal.skew.offsets import steady_offsets
from otel_causal.skew.processes import Clocks
from otel_causal.skew.ranges import Ranges, ranges_of
from otel_causal.skew.survey import Basis, Clock, Event, Rivals, Witness
from otel_causal.skew.track import Track
from otel_causal.skew.verdicts import AHEAD, BEHIND, Charge, Culprit, Verdicts
from otel_causal.spans.kernels import Column, least_in, marked

_LEAST_EDGES = 5
_WIDEST_OK = SECOND
_MOST_WITNESSES = 3
_FEWEST_FOR_MARGINS = 80  # bounds


class Description:
    """`likely` has the verdicts that only ends and exits support."""

    def __init__(
        self,
        sample: Sample,
        clocks: Clocks,
        episodes: Episodes,
        verdicts: Verdicts,
        likely: Verdicts,
        is_live: bool,
    ) -> None:
        self._sample, self._names, self._is_live = sample, clocks.names, is_live
        self._episodes, self._hops, self._threshold = episodes, episodes.hops, episodes.threshold
        self._verdicts, self._blamed = verdicts, likely.blamed | verdicts.blamed
        self._in_doubt = verdicts.in_doubt | likely.in_doubt
        self._suspects = {n: own for n, own in verdicts.suspects.items() if n not in self._blamed}
        self.clocks = [Clock(name) for name in clocks.names]

        is_accused = marked(len(self.clocks), np.array([*self._blamed, *self._suspects], int))
        self._estimates = self._estimate(is_accused, clocks.voters.weight == REFERENCE)
        self._describe_the_steady(~is_accused)
        for number, charges in self._blamed.items():
            self._describe_the_blamed(number, charges)
        for number, charges in self._suspects.items():
            self._describe_a_suspect(number, charges)
        for number in self._stages(~is_accused & (clocks.voters.weight < REFERENCE)):
            self._describe_a_stage(number)
        is_right = ~is_accused & ~clocks.voters.is_stranger
        self._clear(ranges_of(self._hops, self._estimates, is_right, self._threshold, is_live))

    def _estimate(self, is_accused: Column, is_reference: Column) -> Estimates:
        hops, gaps = self._hops, self._episodes.gaps
        steady = steady_offsets(hops, gaps, is_accused, is_reference, self._threshold)
        # Where all of a group are suspects, the others are measured against its centre.
        middle = [
            n for n in self._suspects if steady.centre[n] == n and np.isfinite(steady.offset[n])
        ]
        is_tracked = is_accused & ~marked(hops.clocks, np.array(middle, int))
        estimates = Estimates(self._episodes, steady, is_tracked)
        for number in estimates.fit(is_tracked.nonzero()[0].tolist()):
            if charges := self._blamed.get(number):
                limits = gaps if number in self._verdicts.blamed else hops.bounds.likely_gap
                marks = estimates.marks_of(number, with_tracked=True)
                estimates.follow(number, least_track(charges, hops, limits), marks)
        return estimates

    def _describe_the_steady(self, is_steady: Column) -> None:
        """And give every clock with traffic both ways an offset, until its track gives a better."""
        hops, steady = self._hops, self._estimates.steady
        offsets = np.where(steady.room > self._threshold, steady.certain, steady.offset)
        ends = np.append(hops.first, hops.second)
        starts = least_in(ends, np.tile(hops.time[hops.starts[:-1]], 2), hops.clocks)
        lasts = -least_in(ends, -np.tile(hops.time[hops.starts[1:] - 1], 2), hops.clocks)
        pieces = np.column_stack([starts, lasts, offsets, np.zeros((hops.clocks, 3))])[..., None]
        for number in np.isfinite(steady.offset).nonzero()[0].tolist():
            clock = self.clocks[number]
            clock.offset, clock.drift, clock.track = (
                round(offsets[number]),
                0,
                Track(*pieces[number]),
            )

    def _describe_the_blamed(self, number: int, charges: list[Charge]) -> None:
        seen = sightings_of(charges, self._hops)
        side = AHEAD if seen.least[-1] > 0 else BEHIND
        basis: Basis = "likely"
        if number in self._verdicts.blamed:
            basis = self._verdicts.proofs[Culprit(number, side)]
        lasts = any(charge.conflict.episode.lasts for charge in charges)
        if self._blame(number, seen, basis, lasts):
            self._call_witnesses(number, [charge for charge in charges if charge.side == side])

    def _blame(self, number: int, seen: Sightings, basis: Basis, lasts: bool) -> bool:
        """False if `serve` is not to blame it any longer."""
        clock, track = self.clocks[number], self._estimates.tracks[number]
        marks = self._estimates.marks[number]
        clock.incidents = incidents_of(clock.id, seen, track, marks, self._threshold)
        if self._is_live and not (lasts and clock.incidents[-1].lasts):
            self._follow(number, track.end[-1])
            return False
        # A capture shows it at its worst, in the direction in which it was last wrong.
        sizes = np.sign(seen.least[-1]) * track.at(seen.time)
        worst = (sizes == sizes.max()).nonzero()[0][-1]
        self._follow(number, seen.time[-1 if self._is_live else worst])
        clock.verdict, clock.basis = "ahead" if seen.least[-1] > 0 else "behind", basis
        return True

    def _follow(self, number: int, time: float) -> None:
        clock, track = self.clocks[number], self._estimates.tracks[number]
        clock.track, clock.offset = track, round(float(track.at(np.array(time))))
        clock.is_steady = len(track.end) == 1 and not track.slope[0]
        if track.width.any() or track.room.any():  # or else it is only the least that is proven
            clock.drift = track.drift(time, self._threshold)
            clock.steps = track.steps(self._estimates.marks[number], self._threshold)

    def _describe_a_suspect(self, number: int, charges: list[Charge]) -> None:
        clock, worst = self.clocks[number], max(charges, key=self._size)
        clock.verdict, clock.basis = "suspect", "no-majority"
        self._call_witnesses(number, [charge for charge in charges if charge.side == worst.side])
        ahead, behind = (
            {self._names[n]: None for n in side} for side in worst.conflict.pairs.tolist()
        )
        lasts = any(charge.conflict.episode.lasts for charge in charges)
        until = None if lasts else int(sightings_of(charges, self._hops).time[-1])
        clock.rivals = Rivals(tuple(ahead), tuple(behind), round(self._size(worst)), until)
        if track := self._estimates.tracks.get(number):
            times = sightings_of([worst], self._hops).time
            self._follow(
                number, track.end[-1] if self._is_live else times[abs(track.at(times)).argmax()]
            )

    def _size(self, charge: Charge) -> float:
        return float(-self._hops.bounds.likely_gap[self._row_of(charge)])

    def _row_of(self, charge: Charge) -> int:
        """The witness to show: not the largest, which may be a stray, and in `serve` a late one."""
        rows = charge.conflict.episode.rows[-_FEWEST_FOR_MARGINS // 4 if self._is_live else 0 :]
        return int(rows[self._hops.bounds.likely_gap[rows].argsort()[2]])

    def _call_witnesses(self, number: int, charges: list[Charge]) -> None:
        """One from each of a few hops. Its own come first, and in `serve` those that last."""

        def merit(charge: Charge) -> tuple[bool, bool, float]:
            episode = charge.conflict.episode
            is_own = number in (episode.ahead, episode.behind)
            return episode.lasts or not self._is_live, is_own, self._size(charge)

        clock, charges = self.clocks[number], sorted(charges, key=merit, reverse=True)
        by_hop = {charge.conflict.episode.hop: charge for charge in reversed(charges)}
        hops = dict.fromkeys(charge.conflict.episode.hop for charge in charges)
        clock.witnesses = [self._witness(by_hop[hop]) for hop in [*hops][:_MOST_WITNESSES]]
        opponents = dict.fromkeys(other for charge in charges for other in charge.opponents)
        clock.opponents = [self._names[other] for other in opponents]

    def _witness(self, charge: Charge) -> Witness:
        bounds, episode, place = self._hops.bounds, charge.conflict.episode, self._row_of(charge)
        row, kind = self._sample.rows[bounds.row[place]], bounds.kind[place]
        event: Event = "exit" if kind == EXIT else "arrival" if row["kind"] == ARRIVAL else "cause"
        trace = np.array([row["trace_high"], row["trace_low"]], "<u8")
        return Witness(
            ahead=self._names[episode.ahead],
            behind=self._names[episode.behind],
            by=round(self._size(charge)),
            event="reply" if kind in (REPLY, LOOSE_REPLY) else event,
            operation=self._sample.names.get(int(row["operation"]), b"").decode(errors="replace"),
            trace_id=trace.tobytes().hex() if trace.any() else None,
            edges=len(episode.rows),
        )

    def _stages(self, is_free: Column) -> list[int]:
        """The clocks with only one-way hops, both to them and from them."""
        bounds, count = self._hops.bounds, self._hops.clocks
        fewer = np.minimum(
            *(np.bincount(end, minlength=count) for end in (bounds.first, bounds.second))
        )
        is_called = marked(count, bounds.first[bounds.kind != ONE_WAY])
        stages: list[int] = (
            (is_free & ~is_called & (2 * fewer >= _FEWEST_FOR_MARGINS)).nonzero()[0].tolist()
        )
        return stages

    def _describe_a_stage(self, number: int) -> None:
        marks = self._estimates.marks_of(number, with_tracked=False)
        if moved := moved_by_margins(marks, self._threshold):
            track, marks = moved
            offsets = track.at(marks.time)
            if (is_off := np.abs(offsets) > 2 * self._threshold).any():
                self._estimates.follow(number, track, marks)
                self._blame(number, Sightings(marks.time[is_off], offsets[is_off]), "likely", True)

    def _clear(self, ranges: Ranges) -> None:
        """Give each its bounds. One that is not accused is ok, if they would have shown a fault."""
        bounds, count = self._hops.bounds, self._hops.clocks
        is_edge = ~bounds.is_reply
        edges = sum(
            np.bincount(end[is_edge], minlength=count) for end in (bounds.first, bounds.second)
        )
        # A reference is as sure as the best of the clocks that are measured against it.
        doubts, is_own = (
            np.maximum(ranges.below, ranges.above),
            ranges.reference == np.arange(count),
        )
        doubts = np.where(
            is_own, least_in(ranges.reference[~is_own], doubts[~is_own], count), doubts
        )
        is_torn = self._episodes.is_at_a_torn_end()
        is_unexplained = ranges.unexplained > 0
        is_unexplained &= ranges.unexplained <= doubts
        for number, clock in enumerate(self.clocks):
            self._bound(number, ranges)
            if clock.is_wrong:
                continue
            if is_torn[number]:
                clock.basis, clock.offset, clock.track = "contradictory", None, None
            elif np.asarray(edges)[number] < _LEAST_EDGES:
                clock.basis = "too-little-evidence"
            elif number in self._in_doubt or is_unexplained[number]:
                clock.basis = "unproven"
            elif doubts[number] >= _WIDEST_OK:
                clock.basis = "unbounded"
            else:
                clock.verdict, clock.basis = "ok", "agrees"

    def _bound(self, number: int, ranges: Ranges) -> None:
        clock, reference = self.clocks[number], ranges.reference[number]
        middle = self._tracked_offset(number) - self._tracked_offset(reference)
        low, high = middle - ranges.below[number], middle + ranges.above[number]
        clock.reference = self._names[reference]
        # Bounds through a loose path would seem to clear it, so give those of its witness.
        own = next((w for w in clock.witnesses if clock.id in (w.ahead, w.behind)), None)
        if own and low <= 0 <= high and (clock.is_blamed or math.isinf(high - low)):
            least = own.by - self._threshold
            if own.ahead == clock.id:
                clock.reference, low, high = own.behind, least, math.inf
            else:
                clock.reference, low, high = own.ahead, -math.inf, -least
        clock.low, clock.high = (round(one) if math.isfinite(one) else None for one in (low, high))

    def _tracked_offset(self, number: int) -> int:
        return (self.clocks[number].offset or 0) if number in self._estimates.tracks else 0
