"""What the edges prove: shortest paths over them."""

from __future__ import annotations

import numpy as np

from otel_causal.skew.fleet import Fleet
from otel_causal.skew.windows import filled
from otel_causal.spans.kernels import Column, factorize

_FEWEST_IN_A_WINDOW = 4


def bounds(fleet: Fleet, offsets: Column, merit: Column, live: bool) -> tuple[Column, ...]:
    """For each clock: its reference, and how far it may be below and above its offset.

    The reference is the clock with the most merit in its group, or else among all that it meets.
    """
    arcs, group = fleet.arcs, fleet.windows.group
    firsts = factorize(fleet.windows.ways)[0]
    first, second = arcs.first[firsts], arcs.second[firsts]
    lengths = _lengths(fleet, offsets, live)[fleet.windows.ways[firsts]]
    found = []
    for used in (group[first] == group[second], slice(None)):
        ends = first[used], second[used]
        order = (-merit).argsort(kind="stable")
        both = np.append(*ends), np.append(*ends[::-1])
        reference = order[_spread(order.argsort().astype(float), *both, 0).astype(int)]
        start = np.where(reference == np.arange(len(group)), 0, np.inf)
        distances = (_spread(start, *way, lengths[used]) for way in (ends[::-1], ends))
        found.append((reference, *distances))
    return tuple(np.where(group >= 0, own, any_) for own, any_ in zip(*found, strict=True))


def _lengths(fleet: Fleet, offsets: Column, live: bool) -> Column:
    """By ordered pair, the room that is left beside the offsets: lately, or at its widest."""
    windows = fleet.windows
    model = np.where(fleet.is_steady[fleet.clock], offsets[fleet.clock], fleet.offset)
    first, second = model.reshape(2, -1)
    room = fleet.arcs.bound - second + first
    room = np.where(room > -4 * fleet.tolerance, room.clip(0), np.inf)  # else it is unexplained
    least = windows.least(room)
    cells = windows.window * least.shape[1] + windows.ways
    counts = np.bincount(cells, np.isfinite(room), least.size).reshape(least.shape)
    is_known = counts >= _FEWEST_IN_A_WINDOW
    by_window = filled(least, is_known)
    chosen = by_window[-1] if live else by_window.max(axis=0)
    return np.where(is_known.any(axis=0), chosen, least.min(axis=0))


def _spread(values: Column, sources: Column, targets: Column, steps: Column | float) -> Column:
    """Bellman-Ford. No step is below zero, so it ends."""
    values, before = values.copy(), None
    while before is None or (values != before).any():
        before = values.copy()
        np.minimum.at(values, targets, values[sources] + steps)
    return values
