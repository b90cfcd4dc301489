"""Clocks that drifted or stepped: find them, and restate their evidence as of one moment."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from otel_causal.skew.arcs import Arc, Arcs, neighbours_in, pooled_estimate
from otel_causal.skew.evidence import Pair, Point
from otel_causal.skew.fit import settled
from otel_causal.skew.track import Mark, Piece, fit_track


def choose_movers(strained: Iterable[Pair], arcs: Arcs, reference: str | None) -> list[str]:
    """The fewest clocks that could account for every pair that no steady offsets satisfy."""
    peers, left = neighbours_in(arcs), neighbours_in(strained)
    shares = {clock: len(left[clock]) / len(peers[clock]) for clock in left}
    chosen = []
    for clock in sorted(left, key=lambda c: (-round(shares[c], 1), -len(left[c]), c)):
        if left[clock] and clock != reference:
            chosen.append(clock)
            for peer in left[clock]:
                left[peer].discard(clock)
    return chosen


def follow(
    clock: str, peers: Iterable[str], arcs: Arcs, offsets: dict[str, int], threshold: int
) -> list[Piece]:
    """The clock's track against these steady peers; empty if nothing explains their evidence."""
    both_ways = [peer for peer in peers if (peer, clock) in arcs and (clock, peer) in arcs]
    edges = Counter({p: arcs[p, clock].edges + arcs[clock, p].edges for p in sorted(both_ways)})
    # Peers that talk only to this clock may disagree with each other unseen.
    attempts = [
        settled(offsets, both_ways, threshold),
        {peer: offsets.get(peer, 0) for peer in both_ways},
        {peer: offsets.get(peer, 0) for peer, _ in edges.most_common(1)},
    ]
    for against in attempts:
        if track := fit_track(marks_of(clock, against, arcs)):
            return [_refined(clock, piece, against, arcs) for piece in track]
    return []


def marks_of(clock: str, peers: dict[str, int], arcs: Arcs) -> list[Mark]:
    marks = []
    for peer, offset in peers.items():
        if arc := arcs.get((peer, clock)):
            marks += [Mark(at - offset, gap + offset, True) for gap, at in arc.points]
        if arc := arcs.get((clock, peer)):
            marks += [Mark(at + gap - offset, offset - gap, False) for gap, at in arc.points]
    return marks


def _refined(clock: str, piece: Piece, peers: dict[str, int], arcs: Arcs) -> Piece:
    """Replies place the offset better than the middle of the bounds does."""
    found = pooled_estimate(clock, peers, as_of(clock, piece, peers, arcs))
    return replace(piece, offset=found.value) if found else piece


def as_of(clock: str, piece: Piece, peers: dict[str, int], arcs: Arcs) -> Arcs:
    """The clock's arcs from during the piece, as they would have read at its end."""
    restated = {}
    for peer, offset in peers.items():
        for pair in ((peer, clock), (clock, peer)):
            if pair in arcs and (arc := _restated(arcs[pair], piece, offset, pair[0] == clock)):
                restated[pair] = arc
    return restated


def _restated(arc: Arc, piece: Piece, peer_offset: int, is_outbound: bool) -> Arc | None:
    def change(point: Point) -> Point | None:
        gap, at = point
        true = at - peer_offset + (gap if is_outbound else 0)
        if not piece.start <= true <= piece.end:
            return None
        drifted = piece.offset - piece.at(true)
        return gap - drifted if is_outbound else gap + drifted, at

    return arc.changed(change)


def piece_to_report(track: list[Piece], live: bool) -> Piece:
    """An operator watching wants the present; one reading a capture wants the incident."""
    return track[-1] if live else max(reversed(track), key=lambda piece: abs(piece.offset))
