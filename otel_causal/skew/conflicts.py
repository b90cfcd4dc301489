"""The pairs of clocks that cannot both have been right.

An episode shows that one clock led another. If the second was right, then the first was ahead,
and so was every clock that the bounds hold close above it. If the first was right, the second was
behind, with every clock held close below it. These two *sides* are the episode's rival
explanations. A clock of one side is in *conflict* with a clock of the other if the bounds along
the path between them add up to less than minus the threshold.

A path uses only what its hops kept between the episode's first witness and its last, so that all
of it held at one time. Two large gaps cancel only if the clock between them holds perfectly still.
So a path crosses no hop whose clocks were in conflict themselves, and no hop without a way back
that is over half as long as the lead that three quarters of the period's witnesses show.

A path that leads back to where it began is a contradiction, which no offsets explain. So is a
circle of episodes, in which each clock leads the next.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from otel_causal.skew.bounds import some
from otel_causal.skew.episodes import LEAST_WITNESSES, Episode, Episodes
from otel_causal.skew.hops import PARTS, Kept, least_between
from otel_causal.spans.kernels import (
    Column,
    least_of_each,
    marked,
    matches,
    ranks,
    rows_by_group,
)

# A side is followed to so many clocks, and to fewer if very many hops run backwards.
_LARGEST_SIDE, _SMALLEST_LIMIT, _MOST_CLOCKS_VISITED = 128, 4, 12_000
_LONGEST_PATH, _STEPS_A_CLOCK = 16, 2
_SAME_PERIOD = 0.005  # two that differ by less than this share of their length


class Conflict(NamedTuple):
    """All that one episode shows."""

    episode: Episode
    start: float  # as its hop is dated
    end: float
    lead: float  # that most of its witnesses show
    lead_range: tuple[float, float]  # what the lead may have been while it lasted
    pairs: Column  # each clock in the first row led the one below it
    is_close: Column  # for each of those clocks: if its side is wrong, it shares most of the error
    excess: Column  # for each pair, by how much at least
    sizes: tuple[int, int]  # of its two sides
    is_proven: Column  # for each clock: the other's time service shows that this one is wrong


class _Periods(NamedTuple):
    """Stretches of episodes. `starts` and `ends` have a row for each of the hop's two clocks."""

    episode: Column
    lead: Column  # that the hop kept all through it
    low_lead: Column  # the lower quartile of its witnesses', in case the clock jumps about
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
    while episodes.all:
        periods = _periods(episodes)
        ends = np.array([(one.ahead, one.behind) for one in episodes.all])[periods.episode]
        ahead = _side(episodes, periods, ends[:, 0], is_ahead=True)
        behind = _side(episodes, periods, ends[:, 1], is_ahead=False)
        conflicts = _conflicts(episodes, periods, ends, ahead, behind)
        is_a_loop = behind.clock == ends[behind.period, 0]
        is_a_loop &= behind.distance < periods.lead[behind.period] / 2
        torn = [episodes.all[number].hop for number in periods.episode[behind.period[is_a_loop]]]
        if not (torn := torn + _in_circles(conflicts, episodes.hops.clocks)):
            return conflicts
        episodes.tear(np.array(torn))
    return []


def _conflicts(
    episodes: Episodes, periods: _Periods, ends: Column, ahead: _Side, behind: _Side
) -> list[Conflict]:
    found: list[list[tuple[Column, Column, Column]]] = [[] for _ in episodes.all]
    sides = zip(rows_by_group(ahead.period), rows_by_group(behind.period), strict=True)
    for period, (above, below) in enumerate(sides):
        own = found[periods.episode[period]]
        own.append((ends[period, :, None], np.ones((2, 1), bool), periods.lead[period, None]))
        own.append(
            _pairs(
                some(ahead, above), some(behind, below), periods.lead[period], episodes.threshold
            )
        )
    hops, conflicts = episodes.hops, []
    starts, ends = hops.time[np.array([one.rows[[0, -1]] for one in episodes.all]).T]
    way_back = hops.during(hops.back[[one.hop for one in episodes.all]], starts, ends)
    rooms = least_between(episodes.gaps, *way_back)
    for episode, own, start, end, room in zip(
        episodes.all, found, starts, ends, rooms, strict=True
    ):
        leads = -episodes.gaps[episode.rows]
        lead = np.median(leads)
        # If the clock moved, the way back left less room than the largest lead needs.
        lead_range = min(lead, room) - episodes.threshold, max(leads.max(), room)
        pairs, is_close, excess = map(np.hstack, zip(*own, strict=True))
        sizes = len({*pairs[0].tolist()}), len({*pairs[1].tolist()})
        among = pairs, is_close, excess, sizes, np.zeros(pairs.shape, bool)
        conflicts.append(Conflict(episode, start, end, lead, lead_range, *among))
    return conflicts


def moments(conflicts: list[Conflict], overhang: float = 0) -> Iterator[list[Conflict]]:
    """The conflicts that were open together, at moments near the middle of each of them.
    Each counts as open for `overhang` times its witnesses' spacing beyond them."""
    extents = [(one.start, one.end, len(one.episode.rows)) for one in conflicts]
    starts, ends, counts = np.array(extents).reshape(-1, 3).T
    middles, reach = (starts + ends) / 2, (ends - starts) / 2
    is_done, open_for = np.zeros(len(conflicts), bool), reach * (1 + 2 * overhang / (counts - 1))
    for shortest in reach.argsort().tolist():
        if not is_done[shortest]:
            distances = np.abs(middles - middles[shortest])
            is_done |= distances <= reach / 2
            yield [conflicts[number] for number in (distances <= open_for).nonzero()[0]]


def _in_circles(conflicts: list[Conflict], clocks: int) -> list[int]:
    """The hops of episodes that were open together, and have each clock lead the next."""
    found = []
    for open_ in moments(conflicts):
        hop, ahead, behind = np.array([one.episode[:3] for one in open_]).T
        while not (is_inner := marked(clocks, behind)[ahead] & marked(clocks, ahead)[behind]).all():
            hop, ahead, behind = hop[is_inner], ahead[is_inner], behind[is_inner]
        found += hop.tolist()
    return found


def _pairs(
    ahead: _Side, behind: _Side, lead: float, threshold: float
) -> tuple[Column, Column, Column]:
    is_conflict = ahead.distance[:, None] + behind.distance - lead < -threshold
    one, other = (is_conflict & (ahead.clock[:, None] != behind.clock)).nonzero()
    distances = np.array([ahead.distance[one], behind.distance[other]])
    pairs = np.array([ahead.clock[one], behind.clock[other]])
    return pairs, distances < lead / 2, lead - distances.sum(axis=0)


def _periods(episodes: Episodes) -> _Periods:
    """Each episode whole. A period's lead is the least that held all through it, which is small
    for a clock that drifts. So a third of an episode with over twice the lead is a period too."""
    hops, parts, lows = episodes.hops, [], []
    for number, episode in enumerate(episodes.all):
        count = len(episode.rows)
        cuts = [count * part // PARTS for part in range(PARTS + 1)]
        thirds = pairwise(cuts) if count >= PARTS * LEAST_WITNESSES else ()
        for start, end in ((0, count), *thirds):
            rows = episode.rows[start:end]
            parts.append((number, rows[0], rows[-1]))
            lows.append(np.sort(-episodes.gaps[rows])[len(rows) // 4])
    episode, first, last = np.array(parts).T
    lead = -hops.kept(episodes.gaps, hops.hop[first], hops.time[first], hops.time[last]).gap
    whole = episode.searchsorted(episode)
    is_wanted = (whole == np.arange(len(whole))) | (lead > 2 * lead[whole].clip(episodes.threshold))
    readings = np.array([hops.bounds.first_time, hops.bounds.second_time])
    episode, lead, first, last = (column[is_wanted] for column in (episode, lead, first, last))
    low = np.array(lows)[is_wanted]
    return _Periods(episode, lead, low, readings[:, first], readings[:, last])


def _side(episodes: Episodes, periods: _Periods, clocks: Column, is_ahead: bool) -> _Side:
    """Shortest paths to or from these clocks, for all periods at once, a hop at a time."""
    hops, limit = episodes.hops, largest_side(episodes)
    near, far = (hops.second, hops.first) if is_ahead else (hops.first, hops.second)
    onward = _tightest_hops(episodes.least, near, limit)
    side = news = _Side(np.arange(len(clocks)), clocks, np.zeros(len(clocks)))
    for _ in range(_LONGEST_PATH):
        source, place = matches(near[onward], news.clock, news.clock)
        source, hop = _promising(episodes.least, periods, news, source, onward[place], limit)
        period = news.period[source]
        distance = news.distance[source] + _length(episodes, hop, periods, period)
        is_close = distance < periods.lead[period] - episodes.threshold
        is_close &= far[hop] != clocks[period]
        reached = _Side(period[is_close], far[hop[is_close]], distance[is_close])
        side, news = _merged(side, reached, hops.clocks, limit)
        if not len(news.period):
            break
    return side


def _tightest_hops(least: Column, clock: Column, limit: int) -> Column:
    """So many of each clock's, by clock."""
    order = np.lexsort((least, clock))
    return order[ranks(clock[order]) < limit]


def _promising(
    least: Column, periods: _Periods, news: _Side, source: Column, hop: Column, limit: int
) -> tuple[Column, Column]:
    """Of these steps, those that could lead to a conflict, and no more than could fill a side."""
    period, at_best = news.period[source], news.distance[source] + least[hop]
    rows = (at_best < periods.lead[period]).nonzero()[0]
    rows = rows[ranks(period[rows]) < _STEPS_A_CLOCK * limit]
    return source[rows], hop[rows]


def _length(episodes: Episodes, hop: Column, periods: _Periods, period: Column) -> Column:
    """Of each hop as a step of a path: the bound that it kept, or infinite if it may not be used.

    Either clock of the episode may have the true time, so the hop must hold in the period as each
    of them read it. Only a period that lies quite outside the hop's life is passed over.
    Hops that were in use one after the other make no path, so each must be in use at the middle.
    """
    hops, lengths = episodes.hops, np.full(len(hop), np.nan)
    is_in_use, middles = np.zeros(len(hop), bool), (periods.starts + periods.ends) / 2
    shift, duration = np.ptp(periods.starts, axis=0), periods.ends[0] - periods.starts[0]
    is_another = shift > duration * _SAME_PERIOD
    for clock, rows in enumerate((np.arange(len(hop)), is_another[period].nonzero()[0])):
        during = hop[rows], periods.starts[clock, period[rows]], periods.ends[clock, period[rows]]
        gap, back = _kept_inside(episodes, *during)
        is_in_conflict = np.minimum(gap, back) < -episodes.threshold
        is_long_one_way = np.isinf(back) & (gap > periods.low_lead[period[rows]] / 2)
        is_silent = np.isnan(gap) & hops.was_alive(*during)
        gap[is_in_conflict | is_long_one_way | is_silent] = np.inf
        lengths[rows] = np.fmax(lengths[rows], gap)
        is_in_use[rows] |= hops.was_in_use(hop[rows], middles[clock, period[rows]])
    return np.where(is_in_use, lengths, np.inf)


def _kept_inside(episodes: Episodes, hop: Column, start: Column, end: Column) -> Kept:
    """A request that waited long may have been sent before the period, or have come after it."""
    gap, back = episodes.hops.kept(episodes.gaps, hop, start, end)
    slow = (np.isfinite(gap) & (gap > (end - start) * _SAME_PERIOD)).nonzero()[0]
    inner = start[slow] + gap[slow], end[slow] - gap[slow]
    inside = episodes.hops.kept(episodes.gaps, hop[slow], *inner).gap
    gap[slow] = np.maximum(gap[slow], np.nan_to_num(inside, nan=np.inf, posinf=np.inf))
    return Kept(gap, back)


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
