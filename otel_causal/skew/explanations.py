"""Whom the conflicts of one moment blame. No estimate is used here.

An *explanation* is a set of wrong clocks that has at least one end of every conflict. If a clock
is right, then every clock that it conflicts with is wrong.

The guarantee. Suppose that the bounds are sound, and that at most a third of the clocks are wrong
(or one, among fewer than six). A right clock then conflicts only with wrong ones, so with no more
than that many. A clock is `proven` wrong only if it conflicts with more, so it is never a right
one. The same holds again once it is set aside, with one wrong clock fewer to go round. A reference
counts as more clocks than any explanation can afford. If no explanation that small is found, the
supposition may be false, and only a reference proves anything.

Failing that, a clock is the `simplest` explanation if it has at least two conflicts, and twice as
many as most of the clocks at their other ends, or just more if that clock has an alibi. The
plainest case is a clock that alone explains its conflicts, where no other single clock does. This
rests on wrong clocks being few among their neighbours, and not only in the whole fleet.

In each conflict that is left, the clock with more conflicts is a suspect, or both if they tie.

Of a clock's peers, only those that agree on its offset count against it: see defences.py.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np

from otel_causal.spans.kernels import Column, distinct, marked

Proof = Literal["proven", "simplest"]
REFERENCE = 1e9  # a weight


class Voters(NamedTuple):
    """A column for each clock."""

    weight: Column  # as how many clocks it counts
    is_stranger: Column  # known only from stamps, so that it neither blames nor is blamed
    has_an_alibi: Column  # so that it is not the simplest explanation

    @property
    def most_wrong(self) -> float:
        own = self.weight[~self.is_stranger]
        return max(np.where(own == REFERENCE, 1, own).sum() // 3, 1)


def blamed(
    pairs: Column, counts: Column, voters: Voters, largest: float = np.inf
) -> dict[int, Proof]:
    """`pairs` has a row for each end of the conflicts, and `counts` says against which ends each
    counts. The search stopped at sides of `largest` clocks, so totals beyond that are equal."""
    is_ours = ~voters.is_stranger[pairs].any(axis=0)
    ends = _from_both_ends(pairs[:, is_ours], counts[:, is_ours], voters)
    found: dict[int, Proof] = dict.fromkeys(_proven(ends, voters), "proven")
    while simplest := _simplest(_without(ends, [*found], voters), voters, largest):
        found |= dict.fromkeys(simplest, "simplest")
    return found


def suspects(pairs: Column, counts: Column, voters: Voters, largest: float = np.inf) -> set[int]:
    """Given the conflicts that no blamed clock explains."""
    clock, peer, _ = ends = _from_both_ends(pairs, counts, voters)
    against = _against(ends, voters).clip(max=largest)
    is_reference = voters.weight == REFERENCE
    is_suspect = ((against[clock] >= against[peer]) | is_reference[peer]) & ~is_reference[clock]
    return set(clock[is_suspect].tolist())


def _from_both_ends(pairs: Column, counts: Column, voters: Voters) -> Column:
    """Each conflict once from each of its ends: rows for the clock, its peer, and if it counts."""
    keys = pairs * len(voters.weight) + pairs[::-1]
    ends = distinct(keys.ravel())
    return np.array([*np.divmod(ends, len(voters.weight)), np.isin(ends, keys[counts])])


def _proven(ends: Column, voters: Voters) -> list[int]:
    weight, allowed = voters.weight, voters.most_wrong
    is_free = weight < REFERENCE
    if _fewest_wrong(ends, voters) > allowed:
        return list(map(int, (is_free & (_against(ends, voters) >= REFERENCE)).nonzero()[0]))
    found: list[int] = []
    while proven := (is_free & (_against(ends, voters) > allowed)).nonzero()[0].tolist():
        found += proven
        ends, allowed = _without(ends, proven, voters), max(allowed - weight[proven].sum(), 0)
    return found


def _fewest_wrong(ends: Column, voters: Voters) -> float:
    """The size of one small explanation: of each conflict, the end that has more of them."""
    rank = (_against(ends, voters) / voters.weight).argsort(kind="stable").argsort()
    clock, peer, _ = ends
    return float(voters.weight[np.unique(clock[rank[clock] > rank[peer]])].sum())


def _simplest(ends: Column, voters: Voters, largest: float) -> list[int]:
    (clock, peer, _), count = ends, len(voters.weight)
    own = _against(ends, voters).clip(max=largest)[clock]
    # All of a peer's conflicts count here, so that its defence gets no other clock blamed.
    theirs = np.bincount(clock, voters.weight[peer], count).clip(max=largest)[peer]
    outnumbers = (own >= 2 * theirs) | ((own > theirs) & voters.has_an_alibi[peer])
    is_simplest = np.bincount(clock, np.where(outnumbers, 1, -1), count) > 0
    found: list[int] = (
        (is_simplest & ~voters.has_an_alibi & (voters.weight < REFERENCE)).nonzero()[0].tolist()
    )
    return found


def _against(ends: Column, voters: Voters) -> Column:
    """For each clock, how many would be wrong if it were right."""
    clock, peer, counts = ends
    weight = voters.weight[peer]
    return np.bincount(clock, weight * (counts | (weight == REFERENCE)), len(voters.weight))


def _without(ends: Column, clocks: list[int], voters: Voters) -> Column:
    return ends[:, ~marked(len(voters.weight), np.array(clocks, int))[ends[:2]].any(axis=0)]
