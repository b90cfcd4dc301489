"""Decide whom to blame. Without proof and a majority, nobody is."""

from __future__ import annotations

import math
from collections import Counter

from otel_causal.skew.arcs import Arcs, neighbours_in, pooled_estimate
from otel_causal.skew.bounds import Bounds, Limits
from otel_causal.skew.fit import Fit
from otel_causal.skew.margins import movement
from otel_causal.skew.movers import piece_to_report
from otel_causal.skew.survey import Clock, Survey, WrongHop
from otel_causal.skew.track import Piece, steps

LEAST_EDGES = 5
_LEAST_WITNESSES = 3
_ACCOUNTED = ("proven", "likely", "no-majority")


class Verdicts:
    def __init__(
        self,
        survey: Survey,
        arcs: Arcs,
        fitted: Fit,
        bounds: Bounds,
        live: bool,
    ) -> None:
        self._survey, self._clocks, self._threshold = survey, survey.clocks, survey.threshold
        self._fitted, self._bounds, self._live = fitted, bounds, live
        self._reference = survey.reference
        self._all_peers = neighbours_in(arcs)
        impossible = set(bounds.impossible)
        self._arcs = {pair: arc for pair, arc in arcs.items() if pair not in impossible}
        self._peers = neighbours_in(self._arcs)
        self._edges: Counter[str] = Counter()
        self._witnesses: Counter[str] = Counter()
        for pair, arc in self._arcs.items():
            for clock in pair:
                self._edges[clock] += arc.edges + len(arc.exits)
                if arc.low < 0:
                    self._witnesses[clock] += arc.negatives

    def decide(self, tracks: dict[str, list[Piece]]) -> None:
        self._admit()
        for number, group in enumerate(self._fitted.groups):
            self._judge_group(number, [self._clocks[name] for name in group])
        for name, track in tracks.items():
            self._set_track(self._clocks[name], track)
        self._judge_margins()
        self._judge_wrong_hops()
        self._report_bounds()

    def _admit(self) -> None:
        torn = neighbours_in(self._survey.contradictions)
        for name, peers in self._all_peers.items():
            clock = self._clocks[name]
            if 2 * len(torn[name]) >= len(peers):
                clock.basis = "contradictory"
            elif self._edges[name] >= LEAST_EDGES:
                clock.verdict, clock.basis = "ok", "agrees"

    def _judge_group(self, number: int, group: list[Clock]) -> None:
        judged = [clock for clock in group if clock.verdict == "ok"]
        for clock in judged:
            clock.group, clock.offset, clock.drift = number, self._fitted.offsets[clock.id], 0
        good = {c.id for c in judged if abs(c.offset or 0) <= self._threshold}
        off = [clock for clock in judged if clock.id not in good]
        if not off:
            return
        limits = self._bounds.against(good, {clock.id for clock in group})
        for clock in off:
            self._refine(clock, good)
            self._blame_if_proven(clock, limits)
        blamed = [clock for clock in off if clock.is_blamed]
        if self._reference not in good:
            for clock in self._without_majority(blamed, good, judged):
                clock.verdict, clock.basis = "suspect", "no-majority"

    def _without_majority(
        self, blamed: list[Clock], good: set[str], judged: list[Clock]
    ) -> list[Clock]:
        if 3 * len(blamed) > len(judged):
            # Clocks that scatter by a few ms still agree that one far outside them is wrong.
            spread = sorted(abs(c.offset or 0) for c in judged)[(2 * len(judged) - 1) // 3]
            near = [clock for clock in blamed if abs(clock.offset or 0) <= 5 * spread]
            return [*near, *(self._clocks[name] for name in good)]
        found = []
        for verdict in ("ahead", "behind"):
            accused = [c for c in blamed if (c.verdict, c.basis) == (verdict, "proven")]
            accusers = self._accusers(accused, good, verdict)
            # One wrong hub is likelier than several peers wrong by the same amount.
            offsets = [clock.offset or 0 for clock in accused]
            if len(accusers) < len(accused) and max(offsets) - min(offsets) <= self._threshold:
                found += [*accused, *(self._clocks[name] for name in accusers)]
        return found

    def _accusers(self, accused: list[Clock], good: set[str], verdict: str) -> set[str]:
        """The good clocks that are proven to differ from these, and not only estimated to."""
        limits = self._bounds.against(clock.id for clock in accused)
        if verdict == "ahead":
            return {name for name in good if limits.highest.get(name, 0) < 0}
        return {name for name in good if limits.lowest.get(name, 0) > 0}

    def _refine(self, clock: Clock, good: set[str]) -> None:
        """Small biases add up along the fit's paths; against good clocks at zero they do not."""
        peers = dict.fromkeys(self._peers[clock.id] & good, 0)
        found = pooled_estimate(clock.id, peers, self._arcs)
        if found:
            clock.offset = found.value

    def _blame_if_proven(self, clock: Clock, limits: Limits) -> None:
        offset = clock.offset or 0
        if abs(offset) <= self._threshold:
            return
        clock.verdict, clock.basis = "unknown", "unproven"
        low, high = limits.lowest.get(clock.id, 0), limits.highest.get(clock.id, 0)
        # A clock behind a wrong rack is proven by its peers' violations, having none of its own.
        witnesses = max(self._witnesses[name] for name in (clock.id, *self._peers[clock.id]))
        if witnesses >= _LEAST_WITNESSES and (low > 0 if offset > 0 else high < 0):
            clock.verdict, clock.basis = "ahead" if offset > 0 else "behind", "proven"
        elif self._exits_agree(clock.id, offset):
            clock.verdict, clock.basis = "ahead" if offset > 0 else "behind", "likely"

    def _exits_agree(self, name: str, offset: int) -> bool:
        """Ranks leave a collective together, though nothing forces them to."""
        found = []
        for peer in self._peers[name]:
            base = self._fitted.offsets.get(peer, 0)
            for pair, sign in (((peer, name), 1), ((name, peer), -1)):
                exits = self._arcs[pair].exits if pair in self._arcs else ()
                found += [base + sign * difference for difference, _ in exits]
        close = sum(abs(value - offset) < abs(offset) / 2 for value in found)
        return len(found) >= LEAST_EDGES and 5 * close >= 4 * len(found)

    def _set_track(self, clock: Clock, track: list[Piece]) -> None:
        clock.track, clock.steps = track, steps(track, self._threshold)
        clock.drift = piece_to_report(track, self._live).slope

    def _judge_margins(self) -> None:
        for clock in self._clocks.values():
            if clock.verdict != "ok" or clock.group is not None or clock.id == self._reference:
                continue
            track = movement(clock.id, sorted(self._peers[clock.id]), self._arcs, self._threshold)
            if track:
                self._set_track(clock, track)
                clock.offset = piece_to_report(track, self._live).offset
                if abs(clock.offset) > self._threshold:
                    clock.verdict = "ahead" if clock.offset > 0 else "behind"
                    clock.basis = "margins"

    def _judge_wrong_hops(self) -> None:
        """Hops that are proven wrong, with no blamed clock to account for it."""
        sizes = Counter(clock.group for clock in self._clocks.values() if clock.verdict == "ok")
        broken = [(pair, arc) for pair, arc in self._arcs.items() if arc.low < 0]
        for pair, arc in sorted(broken, key=lambda item: -item[1].low):
            first, second = ends = self._clocks[pair[0]], self._clocks[pair[1]]
            witnesses = min(self._witnesses[end.id] for end in ends)
            if witnesses < _LEAST_WITNESSES or self._is_explained(first, second, arc.low):
                continue
            if "contradictory" in (first.basis, second.basis):
                continue
            backing = [self._backing(end, sizes) for end in ends]
            if first.group == second.group and math.inf not in backing:
                backing = [0, 0]  # a group cannot vouch for one of its own against another
            for end, own, other in zip(ends, backing, backing[::-1], strict=True):
                if own <= other and end.basis in ("agrees", "unproven", "wrong-hop"):
                    end.verdict, end.basis = "suspect", "wrong-hop"
                    end.wrong_hop = WrongHop(*pair, -arc.low, other_is_sound=own < other)

    def _is_explained(self, first: Clock, second: Clock, gap: int) -> bool:
        """Whether known offsets cover the gap, or leave too little of it to point at anyone."""
        if first.group is not None and first.group == second.group:
            named = first.basis in _ACCOUNTED or second.basis in _ACCOUNTED
            return named or gap >= -self._threshold
        if first.offset is None and second.offset is None:
            return False
        earliest = min([second.offset or 0, *(piece.offset for piece in second.track)])
        latest = max([first.offset or 0, *(piece.offset for piece in first.track)])
        known = first.is_blamed or second.is_blamed or first.track or second.track
        return gap - earliest + latest >= (-self._threshold if known else 0)

    def _backing(self, clock: Clock, sizes: Counter[int | None]) -> float:
        """How many clocks vouch for it through two-way traffic. Two are no majority."""
        if clock.id == self._reference:
            return math.inf
        agreeing = sizes[clock.group] if clock.group is not None and clock.basis == "agrees" else 0
        return agreeing if agreeing > 2 else 0

    def _report_bounds(self) -> None:
        for component in _components(self._peers):
            members = [self._clocks[name] for name in component]
            loose = [clock for clock in members if clock.group is None]
            if loose:
                self._bound(loose, members, None)
        for group in self._fitted.groups:
            members = [self._clocks[name] for name in group]
            self._bound(members, members, set(group))

    def _bound(self, clocks: list[Clock], candidates: list[Clock], within: set[str] | None) -> None:
        reference = max(candidates, key=self._merit_as_reference)
        limits = self._bounds.against([reference.id], within)
        for clock in clocks:
            clock.reference = reference.id
            clock.low, clock.high = limits.lowest.get(clock.id), limits.highest.get(clock.id)
            if within and clock.offset is not None and reference.verdict == "ok":
                low = clock.offset if clock.low is None else clock.low
                high = clock.offset if clock.high is None else clock.high
                clock.offset = min(max(clock.offset, low), high)

    def _merit_as_reference(self, clock: Clock) -> tuple[object, ...]:
        off_centre = abs(clock.offset or 0) // (self._threshold // 10 + 1)
        is_source = any((clock.id, peer) in self._arcs for peer in self._peers[clock.id])
        return (
            clock.id == self._reference,
            clock.verdict == "ok",
            not clock.track,
            -off_centre,
            # Bounds are tightest against a direct peer.
            sum(self._clocks[peer].is_blamed for peer in self._peers[clock.id]),
            is_source,
            len(self._peers[clock.id]),
            clock.id,
        )


def _components(peers: dict[str, set[str]]) -> list[list[str]]:
    found: list[list[str]] = []
    seen: set[str] = set()
    for start in sorted(peers):
        if start not in seen:
            seen.add(start)
            found.append(component := [start])
            for clock in component:
                new = peers[clock] - seen
                seen |= new
                component += new
    return found
