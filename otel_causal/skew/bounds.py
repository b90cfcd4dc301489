"""What the edges prove: shortest paths over them."""

from __future__ import annotations

import numpy as np

from otel_causal.basics import MS, SECOND
from otel_causal.skew.fleet import Fleet
from otel_causal.skew.survey import Clock
from otel_causal.skew.vote import REFERENCE_VOTES
from otel_causal.skew.windows import filled
from otel_causal.spans.kernels import Column, factorize

_FEWEST_IN_A_WINDOW, _WIDEST_OK = 4, SECOND


def set_bounds(clocks: list[Clock], fleet: Fleet, live: bool) -> None:
    """A clock that could be a second off is not ok."""
    offsets = np.array([clock.offset or 0 for clock in clocks], float)
    references, below, above = _distances(fleet, offsets, _merit(clocks, fleet), live)
    # A reference is as sure as the best of the clocks that are measured against it.
    is_reference, doubts = references == np.arange(len(clocks)), np.maximum(below, above)
    doubts[is_reference & (fleet.votes < REFERENCE_VOTES / 2)] = np.inf
    is_measure = ~is_reference & np.array([clock.basis != "unproven" for clock in clocks])
    np.minimum.at(doubts, references[is_measure], doubts[is_measure])
    # Clocks wander between one edge and the next, and unsteady ones the more.
    wanders = [fleet.threshold * (2 - c.is_steady) + abs(c.drift or 0) * SECOND for c in clocks]
    middle, wander = offsets - offsets[references], np.where(is_reference, 0, wanders)
    limits = np.column_stack([middle - below - wander, middle + above + wander]).tolist()
    for clock, reference, doubt, both in zip(clocks, references, doubts, limits, strict=True):
        clock.reference = clocks[reference].id
        clock.low, clock.high = (round(limit) if abs(limit) < np.inf else None for limit in both)
        if (hop := clock.wrong_hop) and clock.id == hop.cause:
            clock.reference, clock.low, clock.high = hop.effect, hop.least - fleet.threshold, None
        elif hop:
            clock.reference, clock.low, clock.high = hop.cause, None, fleet.threshold - hop.least
        elif clock.verdict == "ok" and doubt >= _WIDEST_OK:
            clock.verdict, clock.basis = "unknown", "unbounded"
        elif not clock.held_for:  # its latest edges fit no offset yet
            clock.low = clock.high = None


def _merit(clocks: list[Clock], fleet: Fleet) -> Column:
    """As a reference; the last key counts most. Bounds are tightest against a direct peer."""
    ties, is_blamed = fleet.windows.ties.ends, np.array([clock.is_blamed for clock in clocks])
    keys = [
        np.bincount(fleet.arcs.first, minlength=len(clocks)),
        np.bincount(ties.ravel(), 1 + 10 * is_blamed[ties[:, ::-1].ravel()], len(clocks)),
        fleet.is_steady & (fleet.windows.blur < 100 * MS),
        np.array([clock.verdict == "ok" for clock in clocks]),
        fleet.votes > REFERENCE_VOTES / 2,
    ]
    return np.lexsort(keys).argsort()


def _distances(fleet: Fleet, offsets: Column, merit: Column, live: bool) -> tuple[Column, ...]:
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
        paths = (_spread(start, *way, lengths[used]) for way in (ends[::-1], ends))
        found.append((reference, *paths))
    return tuple(np.where(group >= 0, own, any_) for own, any_ in zip(*found, strict=True))


def _lengths(fleet: Fleet, offsets: Column, live: bool) -> Column:
    """By ordered pair, the room that is left beside the offsets: lately, or at its widest."""
    windows = fleet.windows
    model = np.where(fleet.is_steady[fleet.clock], offsets[fleet.clock], fleet.offset)
    first, second = model.reshape(2, -1)
    room = fleet.arcs.bound - second + first
    room = np.where(room > -4 * fleet.tolerance, room.clip(0), np.inf)  # else it is unexplained
    least = windows.least(room)
    counts = np.bincount(windows.cells, np.isfinite(room), least.size).reshape(least.shape)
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
