"""The pairs of clocks that cannot both have been right.

An episode shows that one clock led another. If the second was right, then the first was ahead,
and so was every clock that the bounds hold close above it. If the first was right, the second was
behind, with every clock held close below it. These two *sides* are the episode's rival
explanations. A clock of one side is in *conflict* with a clock of the other if the bounds along
the path between them add up to less than minus the threshold.

A path uses only what its hops kept between the episode's first witness and its last, so that all
of it held at one time. A path that leads back to where it began is a contradiction, which no
offsets explain.
"""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from otel_causal.skew.episodes import LEAST_WITNESSES, Episode, Episodes
from otel_causal.skew.hops import PARTS, Hops
from otel_causal.spans.kernels import Column, least_of_each, matches, ranks, rows_by_group

# A side is followed to so many clocks, and to fewer if very many hops run backwards.
_LARGEST_SIDE, _SMALLEST_LIMIT, _MOST_CLOCKS_VISITED = 128, 4, 20_000
_LONGEST_PATH = 16


class Conflict(NamedTuple):
    """All that one episode shows."""

    episode: Episode
    start: float  # as its hop is dated
    end: float
    pairs: Column  # each clock in the first row led the one below it


class _Periods(NamedTuple):
    """Stretches of episodes. `starts` and `ends` have a row for each of the hop's two clocks."""

    episode: Column
    lead: Column  # that the hop kept all through it
    starts: Column
    ends: Column


class _Side(NamedTuple):
    period: Column
    clock: Column
    distance: Column  # along the path between it and the episode's own clock


def largest_side(episodes: Episodes) -> int:
    share = _MOST_CLOCKS_VISITED // max(len(episodes.all), 1)
    return min(max(share, _SMALLEST_LIMIT), _LARGEST_SIDE)


def conflicts_of(episodes: Episodes) -> list[Conflict]:
    """One for each episode. The hop of one that turns out to be a contradiction is torn."""
    if not episodes.all:
        return []
    hops, periods = episodes.hops, _periods(episodes)
    ends = np.array([(episode.ahead, episode.behind) for episode in episodes.all])[periods.episode]
    ahead = _side(episodes, periods, ends[:, 0], is_ahead=True)
    behind = _side(episodes, periods, ends[:, 1], is_ahead=False)
    is_a_loop = behind.clock == ends[behind.period, 0]
    is_a_loop &= behind.distance < periods.lead[behind.period] / 2
    if is_a_loop.any():
        looped = periods.episode[behind.period[is_a_loop]].tolist()
        episodes.tear(np.array([episodes.all[number].hop for number in looped]))
        return conflicts_of(episodes)

    pairs: list[list[Column]] = [[] for _ in episodes.all]
    sides = zip(rows_by_group(ahead.period), rows_by_group(behind.period), strict=True)
    for period, (above, below) in enumerate(sides):
        lengths = ahead.distance[above, None] + behind.distance[below]
        is_conflict = lengths - periods.lead[period] < -episodes.threshold
        one, other = is_conflict.nonzero()
        found = np.array([ahead.clock[above[one]], behind.clock[below[other]]])
        pairs[periods.episode[period]] += [ends[period, :, None], found[:, found[0] != found[1]]]
    return [
        Conflict(episode, hops.time[episode.rows[0]], hops.time[episode.rows[-1]], np.hstack(own))
        for episode, own in zip(episodes.all, pairs, strict=True)
    ]


def _periods(episodes: Episodes) -> _Periods:
    """Each episode whole. A clock that drifts keeps little for so long, so a third of an episode
    in which it keeps over twice as much is a period too."""
    hops, parts = episodes.hops, []
    for number, episode in enumerate(episodes.all):
        count = len(episode.rows)
        cuts = [count * part // PARTS for part in range(PARTS + 1)]
        thirds = pairwise(cuts) if count >= PARTS * LEAST_WITNESSES else ()
        parts += [(number, *episode.rows[[a, b - 1]]) for a, b in ((0, count), *thirds)]
    episode, first, last = np.array(parts).T
    lead = -hops.kept(episodes.gaps, hops.hop[first], hops.time[first], hops.time[last])
    whole = episode.searchsorted(episode)
    is_wanted = (whole == np.arange(len(whole))) | (lead > 2 * lead[whole].clip(episodes.threshold))
    readings = np.array([hops.bounds.first_time, hops.bounds.second_time])
    first, last = first[is_wanted], last[is_wanted]
    return _Periods(episode[is_wanted], lead[is_wanted], readings[:, first], readings[:, last])


def _side(episodes: Episodes, periods: _Periods, clocks: Column, is_ahead: bool) -> _Side:
    """Shortest paths to or from these clocks, for all periods at once, a hop at a time."""
    hops, limit = episodes.hops, largest_side(episodes)
    near, far = (hops.second, hops.first) if is_ahead else (hops.first, hops.second)
    onward = _tightest_hops(episodes, near, limit)
    side = news = _Side(np.arange(len(clocks)), clocks, np.zeros(len(clocks)))
    for _ in range(_LONGEST_PATH):
        source, place = matches(near[onward], news.clock, news.clock)
        period, hop = news.period[source], onward[place]
        distance = news.distance[source] + _kept(hops, episodes.gaps, hop, periods, period)
        is_close = distance < periods.lead[period] - episodes.threshold
        is_close &= far[hop] != clocks[period]
        reached = _Side(period[is_close], far[hop[is_close]], distance[is_close])
        side, news = _merged(side, reached, hops.clocks, limit)
        if not len(news.period):
            break
    return side


def _tightest_hops(episodes: Episodes, clock: Column, limit: int) -> Column:
    """So many of each clock's, by clock."""
    least = np.minimum.reduceat(episodes.gaps, episodes.hops.starts[:-1])
    order = np.lexsort((least, clock))
    return order[ranks(clock[order]) < limit]


def _kept(hops: Hops, gaps: Column, hop: Column, periods: _Periods, period: Column) -> Column:
    """Either clock of the episode may have the true time, so a hop must hold by both."""
    starts, ends = periods.starts[:, period], periods.ends[:, period]
    return np.fmax(*(hops.kept(gaps, hop, *one) for one in zip(starts, ends, strict=True)))


def _merged(side: _Side, reached: _Side, clocks: int, limit: int) -> tuple[_Side, _Side]:
    """The shortest path to each clock, and those that are new and worth following further."""
    period, clock, distance = map(np.append, side, reached)
    best = least_of_each(period * clocks + clock, distance)
    best = best[np.lexsort((distance[best], period[best]))]
    best = best[ranks(period[best]) < limit]
    has_room = np.bincount(period[best])[period[best]] < limit
    news = best[(best >= len(side.period)) & has_room]
    side, fresh = (_Side(period[rows], clock[rows], distance[rows]) for rows in (best, news))
    return side, fresh
