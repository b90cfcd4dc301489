"""A pipeline's stage that moves by less than its hops take, and so causes no violation.

A hop's *margin* is its smallest gap. If a stage's clock moves, the margin of the hop to it rises
by just as much as the margin of the hop from it falls. Queues that fill and drain change the sum
of the two. This is only ever `likely`, since two queues could change alike.
"""

from __future__ import annotations

import numpy as np

from otel_causal.skew.bounds import ONE_WAY
from otel_causal.skew.hops import Hops
from otel_causal.skew.incidents import Sightings
from otel_causal.skew.track import FLOOR, Fences, Track, fit_track
from otel_causal.spans.kernels import Column, least_in, marked, quantiles_in

_FENCES_A_STRETCH, _MOST_STRETCHES = 40, 64
_NEXT_FEW = 0.15  # the least of some gaps varies by about as much as this share of them exceed it
_CLEAR = 3  # times the noise
_BALANCED_SHARE = 0.8  # of the stretches; a step falls within one


def stages(hops: Hops, is_free: Column) -> list[int]:
    """Of the free clocks, those with only one-way hops, and enough both to them and from them."""
    bounds = hops.bounds
    sent, received = (np.bincount(end, None, hops.clocks) for end in (bounds.first, bounds.second))
    is_called = marked(hops.clocks, bounds.first[bounds.kind != ONE_WAY])
    is_a_stage = is_free & ~is_called & (np.minimum(sent, received) >= _FENCES_A_STRETCH)
    return list(map(int, is_a_stage.nonzero()[0]))


def moved_by_margins(fences: Fences, threshold: float) -> tuple[Track, Fences, Sightings] | None:
    """Its track against its own past, which is taken as right, and the fences that show it."""
    count = min(len(fences.time) // _FENCES_A_STRETCH, _MOST_STRETCHES)
    if count < 2:
        return None
    cells = np.arange(len(fences.time)) * count // len(fences.time) * 2 + (fences.sign == FLOOR)
    least = least_in(cells, fences.trip, 2 * count)
    noise = np.nanmedian(quantiles_in(cells, fences.trip, 2 * count, _NEXT_FEW) - least)
    least = least.reshape(-1, 2)
    up, down = least[np.isfinite(least).all(axis=1)].T
    if len(up) < 2 or min(np.ptp(up), np.ptp(down)) < _CLEAR * max(threshold / 2, noise):
        return None
    if np.mean(np.abs(up + down - np.median(up + down)) < threshold) < _BALANCED_SHARE:
        return None
    # Less the first margins that held no violation, the gaps hold the offset as a call's would.
    first = (np.minimum(up, down) >= 0).argmax()
    is_alike = np.maximum(np.abs(up - up[first]), np.abs(down - down[first])) < threshold / 2
    trips = fences.trip - np.where(fences.sign == FLOOR, down[is_alike].min(), up[is_alike].min())
    fences = fences._replace(limit=trips, trip=trips)
    if not (track := fit_track(fences, threshold)):
        return None
    offsets = track.at(fences.time)
    is_off = np.abs(offsets) > 2 * threshold
    return (
        (track, fences, Sightings(fences.time[is_off], offsets[is_off])) if is_off.any() else None
    )
