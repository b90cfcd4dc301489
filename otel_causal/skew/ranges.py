"""The bounds that are shown with each clock: shortest paths to and from a right one.

The tracks are taken off their clocks first. A path uses what each hop kept all through a capture,
or in `serve` lately. Clocks wander between one edge and the next, so the threshold is added.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from otel_causal.basics import SECOND
from otel_causal.skew.episodes import Episodes
from otel_causal.skew.estimates import Estimates
from otel_causal.skew.hops import PARTS, Hops
from otel_causal.spans.kernels import Column, components, least_of_each, marked

RECENT_SECONDS = 20
_FEWEST_RECENT = 4 * PARTS


class Ranges(NamedTuple):
    """A column for each clock."""

    reference: Column
    below: Column  # how far it may be behind its reference, beyond its track
    above: Column
    unexplained: Column  # the most by which a hop of it runs backwards, even beside the tracks


def ranges_of(
    hops: Hops, estimates: Estimates, is_right: Column, threshold: float, is_live: bool
) -> Ranges:
    """The reference is the centre of a clock's group. One with no traffic both ways borrows it."""
    count, centre = hops.clocks, estimates.steady.centre
    gaps, unexplained = estimates.residual().gap, np.zeros(count)
    lengths = hops.kept(gaps, np.arange(len(hops.first)), *_periods(hops, is_live)).gap.clip(0)
    for episode in Episodes(hops, gaps, 2 * threshold).all:  # a track, too, may be a threshold off
        if episode.lasts or not is_live:
            ends, size = [episode.ahead, episode.behind], -np.median(gaps[episode.rows])
            lengths[episode.hop], unexplained[ends] = np.inf, np.maximum(unexplained[ends], size)

    part, size = components(np.column_stack([hops.first, hops.second]), count), np.bincount(centre)
    has_ties = np.isfinite(estimates.steady.offset)
    peers = np.bincount(np.append(hops.first, hops.second), minlength=count)
    merit = np.lexsort((peers, size[centre], centre == np.arange(count), is_right)).argsort()
    best = least_of_each(part, -merit)
    reference = np.where(has_ties, centre, best[part[best].searchsorted(part)])

    limits = np.full((2, count), np.inf)
    for wanted, used in ((has_ties, centre[hops.first] == centre[hops.second]), (~has_ties, ...)):
        starts = np.where(marked(count, reference[wanted]), 0, np.inf)
        ends = hops.first[used], hops.second[used]
        for limit, way in zip(limits, (ends[::-1], ends), strict=True):
            limit[wanted] = _shortest(starts, *way, lengths[used])[wanted]
    below, above = limits + threshold * (reference != np.arange(count))
    return Ranges(reference, below, above, unexplained)


def _periods(hops: Hops, is_live: bool) -> tuple[Column, Column]:
    firsts, lasts = hops.starts[:-1], hops.starts[1:] - 1
    start, end = hops.time[firsts], hops.time[lasts]
    if is_live:
        enough = hops.time[np.maximum(lasts - _FEWEST_RECENT, firsts)]
        start = np.minimum(enough, end - RECENT_SECONDS * SECOND)
    return start, end


def _shortest(values: Column, sources: Column, targets: Column, steps: Column) -> Column:
    """Bellman-Ford. No step is below zero, so it ends."""
    values, before = values.copy(), None
    while before is None or (values != before).any():
        before = values.copy()
        np.minimum.at(values, targets, values[sources] + steps)
    return values
