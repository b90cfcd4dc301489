"""What speaks for a clock that is in conflict with many."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from otel_causal.skew.conflicts import Conflict
from otel_causal.skew.episodes import Episodes
from otel_causal.spans.kernels import Column, least_in, least_of_each

_NEARLY_NONE = 4  # a gap so many times shorter than a lead


def has_an_alibi(episodes: Episodes) -> Column:
    """For each clock: were it as far off as its worst hop shows, most of its quick hops on that
    side would have to be slow by just that much."""
    hops, found = episodes.hops, np.zeros(episodes.hops.clocks, bool)
    least = least_in(hops.hop, episodes.gaps)
    for clock in (hops.first, hops.second):
        is_quick = (least >= 0) & (least < -least_in(clock, least)[clock] / _NEARLY_NONE)
        quick = np.bincount(clock, is_quick, hops.clocks)
        found |= (quick > 0) & (quick >= np.bincount(clock, least < 0, hops.clocks))
    return found


def is_corroborated(conflicts: Sequence[Conflict]) -> Column:
    """By side and conflict: whether it agrees with the most others on how far off its clock is.

    Peers that each put a clock somewhere else cannot be right together. Blaming the clock would
    clear only the largest group of them that agrees, so only that group counts against it.
    """
    clock = np.array([(one.episode.ahead, one.episode.behind) for one in conflicts]).T.ravel()
    least, most = np.array([one.lead_range for one in conflicts]).T
    low, high = np.append(least, -most), np.append(most, -least)
    peers = np.array([one.sizes for one in conflicts]).T[::-1].ravel()
    agreed = _most_agreed(clock, low, high, peers)[clock]
    return ((low <= agreed) & (agreed <= high)).reshape(2, -1)


def _most_agreed(clock: Column, low: Column, high: Column, weight: Column) -> Column:
    """By clock, an offset that lies in the most of its intervals: Marzullo's sweep."""
    owner, edge = np.tile(clock, 2), np.append(low, high)
    order = np.lexsort((edge, owner))
    depth = np.append(weight, -weight)[order].cumsum()
    best = order[least_of_each(owner[order], -depth)]
    agreed = np.zeros(clock.max() + 1)
    agreed[owner[best]] = edge[best]
    return agreed
