"""From evidence to a survey. `check` and `serve` differ only in `live`."""

from __future__ import annotations

from otel_causal.basics import SECOND
from otel_causal.skew import movers
from otel_causal.skew.arcs import (
    Arc,
    Arcs,
    neighbours_in,
    without_absurd,
    without_recovered,
)
from otel_causal.skew.bounds import Bounds
from otel_causal.skew.evidence import Evidence, Pair
from otel_causal.skew.fit import Fit, fit, settled
from otel_causal.skew.survey import Clock, Survey
from otel_causal.skew.track import Piece
from otel_causal.skew.verdicts import LEAST_EDGES, Verdicts

_RECENT = 20 * SECOND


def solve(
    evidence: Evidence, threshold: int, reference: str | None = None, live: bool = False
) -> Survey:
    """With `live`, verdicts and margins are of the present; otherwise of the worst moment."""
    arcs = without_absurd(_read(evidence), threshold)
    margins = {pair: _margin(arc, live) for pair, arc in arcs.items() if arc.edges}
    named = dict(evidence.named)
    clocks = {
        name: Clock(name, basis="too-little-evidence" if is_named else "unnamed")
        for name, is_named in named.items()
    }
    arcs = {pair: arc for pair, arc in arcs.items() if named.get(pair[0]) and named.get(pair[1])}
    if live:
        arcs = without_recovered(arcs)

    fitted, bounds = _steady(arcs, threshold, reference)
    tracks: dict[str, list[Piece]] = {}
    if bounds.impossible:
        tracks = _follow_movers(arcs, bounds.impossible, fitted, threshold, reference)
        arcs = _restated(arcs, tracks, fitted, threshold, live)
        fitted, bounds = _steady(arcs, threshold, reference)

    survey = Survey(threshold, reference, clocks, margins, _contradictions(arcs, bounds.impossible))
    Verdicts(survey, arcs, fitted, bounds, live).decide(tracks)
    return survey


def _read(evidence: Evidence) -> Arcs:
    arcs = {pair: Arc.of(list(slices.items())) for pair, slices in list(evidence.pairs.items())}
    return {pair: arc for pair, arc in arcs.items() if arc}


def _margin(arc: Arc, live: bool) -> int:
    if not live:
        return arc.low
    begins, _ = max(arc.slices, key=lambda item: (item[1].seen, item[0]))
    return next((gap for gap, at in arc.gaps if abs(at - begins) < _RECENT), arc.low)


def _steady(arcs: Arcs, threshold: int, reference: str | None) -> tuple[Fit, Bounds]:
    # A pair that contradicts itself would spread its negative cycle over the whole graph.
    torn = [p for p, arc in arcs.items() if p[::-1] in arcs and arc.low + arcs[p[::-1]].low < 0]
    sound = {pair: arcs[pair] for pair in sorted(arcs.keys() - set(torn))}
    fitted = fit(sound, threshold, reference)
    bounds = Bounds(sound, fitted.offsets)
    bounds.impossible += torn
    return fitted, bounds


def _follow_movers(
    arcs: Arcs, strained: list[Pair], fitted: Fit, threshold: int, reference: str | None
) -> dict[str, list[Piece]]:
    peers, chosen = neighbours_in(arcs), set(movers.choose_movers(strained, arcs, reference))
    tracks = {
        clock: movers.follow(clock, peers[clock] - chosen, arcs, fitted.offsets, threshold)
        for clock in sorted(chosen)
    }
    return {clock: track for clock, track in tracks.items() if track}


def _restated(
    arcs: Arcs, tracks: dict[str, list[Piece]], fitted: Fit, threshold: int, live: bool
) -> Arcs:
    peers = neighbours_in(arcs)
    restated = {pair: arc for pair, arc in arcs.items() if tracks.keys().isdisjoint(pair)}
    for clock, track in tracks.items():
        steady = settled(fitted.offsets, peers[clock] - tracks.keys(), threshold)
        restated |= movers.as_of(clock, movers.piece_to_report(track, live), steady, arcs)
    return restated


def _contradictions(arcs: Arcs, impossible: list[Pair]) -> list[Pair]:
    """A pair with a handful of edges that the rest outvote is a faulty span, not a finding."""

    def edges(pair: Pair) -> int:
        return sum(arcs[way].edges for way in (pair, pair[::-1]) if way in arcs)

    return sorted({min(pair, pair[::-1]) for pair in impossible if edges(pair) >= LEAST_EDGES})
