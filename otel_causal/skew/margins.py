"""Name a clock on one-way hops, when its inbound gaps rise by as much as its outbound ones fall.

Each hop's early margin is taken for its latency. Later gaps then bound the clock's movement
from both sides, as calls would.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from otel_causal.skew.arcs import Arc, Arcs
from otel_causal.skew.evidence import SLICE_BITS
from otel_causal.skew.movers import marks_of
from otel_causal.skew.track import Mark, Piece, fit_track

_BASELINE_EDGES = 20
_MOST_PIECES = 3  # a move, and the move back
_STEEPEST = 600e-6  # NTP slews by at most 500 ppm


def movement(clock: str, peers: Iterable[str], arcs: Arcs, threshold: int) -> list[Piece]:
    """The clock's track against its own past; empty unless it has clearly moved."""
    pairs = [pair for peer in peers for pair in ((peer, clock), (clock, peer)) if pair in arcs]
    baselines = {pair: past for pair in pairs if (past := _baseline(arcs[pair])) is not None}
    falls = [baseline - arcs[pair].low for pair, baseline in baselines.items()]
    if max(falls, default=0) < threshold / 2:
        return []
    marks: list[Mark] = []
    for pair, baseline in baselines.items():
        inbound = pair[1] == clock
        latency = baseline - threshold // 2  # later gaps dip a little below by chance
        for mark in marks_of(clock, {pair[not inbound]: 0}, {pair: arcs[pair]}):
            marks.append(mark._replace(value=mark.value + (-latency if inbound else latency)))
    track = fit_track(marks)
    if not track:
        return []
    zero = _zero(track, [arcs[pair] for pair in pairs])
    track = [replace(piece, offset=piece.offset - zero) for piece in track]
    moved = [piece for piece in track if abs(piece.offset) > threshold]
    marks = [mark._replace(value=mark.value - zero) for mark in marks]
    is_clock = all(_is_rigid(piece, marks, threshold) for piece in track)
    return track if moved and is_clock and len(track) <= _MOST_PIECES else []


def _is_rigid(piece: Piece, marks: list[Mark], threshold: int) -> bool:
    """A clock moves both sides' gaps alike, to the end. Queues that fill and drain do not."""
    if abs(piece.slope) > _STEEPEST:
        return False
    late = piece.end - (piece.end - piece.start) // 2
    reach = threshold // 2 + max(threshold // 2, abs(piece.offset) // 50)
    reach += round(
        abs(piece.slope) * 2**SLICE_BITS / 2
    )  # it drifted while the baselines were taken
    for is_ceiling, sign in ((True, 1), (False, -1)):
        side = (m for m in marks if m.is_ceiling == is_ceiling and late <= m.at <= piece.end)
        if min((sign * (m.value - piece.at(m.at)) for m in side), default=0) > reach:
            return False
    return True


def _baseline(arc: Arc) -> int | None:
    points = arc.points
    edges, early = 0, []
    for _, found in sorted(arc.slices, key=lambda item: item[0]):
        if kept := [point[0] for point in found.lowest if point in points]:
            edges += found.edges
            early += kept
        if edges >= _BASELINE_EDGES:
            return min(early)
    return None


def _zero(track: list[Piece], arcs: list[Arc]) -> int:
    """Where the clock was right: at first, unless it was causing violations then."""
    wrong_at = [at + gap // 2 for arc in arcs for gap, at in arc.gaps[: arc.negatives]]

    def violations_in(piece: Piece) -> int:
        return sum(piece.start <= at <= piece.end for at in wrong_at)

    right = next((piece for piece in track if not violations_in(piece)), track[0])
    return right.at(right.start)
