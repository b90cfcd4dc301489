"""A steady offset for every clock that has traffic both ways.

Between two clocks it is half the difference of the quickest trips each way, as NTP reckons, or the
median difference of their exits from collectives. It errs by at most half the round trip, which is
its *room*. Offsets are added up along the paths with the least room, and the median clock that is
not accused is put at zero.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from otel_causal.basics import MS
from otel_causal.skew.bounds import EXIT, LOOSE_REPLY, ONE_WAY
from otel_causal.skew.hops import Hops
from otel_causal.spans.kernels import (
    Column,
    components,
    least_of_each,
    marked,
    medians_in,
    quantiles_in,
)

QUICK_SHARE = 0.05  # fewer trips than this may be those of servers that end late
_LONGEST_GUESSED_TRIP = MS
_FEWEST_EXITS = 3  # fewer may agree by chance


class Trips(NamedTuple):
    """The quickest one way, and the kinds of bound that they are."""

    time: Column
    kind: Column


class Offsets(NamedTuple):
    """A column for each clock."""

    offset: Column  # NaN for a clock with no traffic both ways
    room: Column
    centre: Column  # of its group: a right clock near the middle, and closely tied to many

    @property
    def certain(self) -> Column:
        """Zero wherever uneven trips could explain the offset."""
        return np.where(np.abs(self.offset) > self.room, self.offset, 0)


def estimate(there: Trips, back: Trips) -> Column:
    """How far the second clock is ahead. A trip that may hold a server's work or a queue's wait
    says little, so the estimate stays near what the other way shows."""
    most, least = there.time, -back.time
    is_most_loose = (there.kind == LOOSE_REPLY) | (there.kind == ONE_WAY) & (least > 0)
    is_least_loose = (back.kind == LOOSE_REPLY) | (back.kind == ONE_WAY) & (most < 0)
    middle = (most + least) / 2
    lower = np.minimum(middle, least + _LONGEST_GUESSED_TRIP)
    higher = np.maximum(middle, most - _LONGEST_GUESSED_TRIP)
    if_both = np.where(middle > 0, lower, higher)
    choices = is_most_loose & is_least_loose, is_most_loose, is_least_loose
    return np.select(choices, (if_both, lower, higher), middle)


class _Ties(NamedTuple):
    """The hops that have a way back."""

    first: Column
    second: Column
    ahead: Column
    room: Column


def steady_offsets(
    hops: Hops, gaps: Column, is_accused: Column, is_reference: Column, threshold: float
) -> Offsets:
    """`gaps` says which bounds have been struck."""
    ties, count = _ties(hops, gaps), hops.clocks
    group = components(np.column_stack([ties.first, ties.second]), count)
    closeness = np.bincount(ties.first, 1 / (ties.room + MS), count)
    offset = _along_the_closest(ties, count, least_of_each(group, -closeness))[0]

    has_a_say = ~is_accused | ~marked(count, group[~is_accused])[group]
    has_a_say = np.where(marked(count, group[is_reference])[group], is_reference, has_a_say)
    offset -= medians_in(group[has_a_say], offset[has_a_say], count)[group]
    is_central = has_a_say & (np.abs(offset) <= threshold / 2)
    centres = least_of_each(group, np.where(is_central, -closeness, np.inf))
    centre = centres[group[centres].searchsorted(group)]
    from_centre, room = _along_the_closest(ties, count, centres)
    return Offsets(np.where(closeness > 0, from_centre + offset[centre], np.nan), room, centre)


def _ties(hops: Hops, gaps: Column) -> _Ties:
    bounds, count = hops.bounds, len(hops.first)
    rows = np.isfinite(gaps).nonzero()[0]
    has_exits = np.bincount(hops.hop, bounds.kind == EXIT, count) >= _FEWEST_EXITS
    rows = rows[(bounds.kind[rows] == EXIT) == has_exits[hops.hop[rows]]]
    hop, trips = hops.hop[rows], bounds.trip[rows]
    low, middle, high = quantiles_in(hop, trips, count, np.array([[QUICK_SHARE], [0.5], [0.75]]))
    quick = np.where(has_exits, middle, low)
    kinds = np.zeros(count, int)
    kinds[hop[trips == quick[hop]]] = bounds.kind[rows[trips == quick[hop]]]
    there = ((hops.back >= 0) & np.isfinite(quick) & np.isfinite(quick[hops.back])).nonzero()[0]
    back = hops.back[there]
    ahead = estimate(Trips(quick[there], kinds[there]), Trips(quick[back], kinds[back]))
    # Exits, and the trips of coarse clocks, may scatter by more than their quickest take.
    scatter = np.where(has_exits, high, middle) - quick
    room = np.maximum(
        np.abs(quick[there] + quick[back]) / 2, np.minimum(scatter[there], scatter[back])
    )
    return _Ties(hops.first[there], hops.second[there], ahead, room)


def _along_the_closest(ties: _Ties, count: int, roots: Column) -> tuple[Column, Column]:
    """Each clock's offset from its root, and the room in that: Bellman-Ford over the rooms."""
    offset, room, is_new = np.zeros(count), np.full(count, np.inf), marked(count, roots)
    room[roots] = 0
    while is_new.any():
        onward = is_new[ties.first].nonzero()[0]
        total = room[ties.first[onward]] + ties.room[onward]
        is_closer = total < room[ties.second[onward]]
        onward, total = onward[is_closer], total[is_closer]
        best = least_of_each(ties.second[onward], total)
        onward, reached = onward[best], ties.second[onward[best]]
        offset[reached] = offset[ties.first[onward]] + ties.ahead[onward]
        room[reached], is_new = total[best], marked(count, reached)
    return offset, room
