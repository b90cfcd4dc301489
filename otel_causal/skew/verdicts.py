"""Whom the conflicts blame, over time.

Clocks go wrong and are mended, so conflicts are explained moment by moment, each with those that
were open then. A clock that is blamed at some moment for being ahead, or behind, also answers for
its other episodes in that direction: what was established is not undone by thinner evidence.

A wrong clock may move at any time, so nothing is blamed on the strength of a path through one.
An episode counts against one of its sides only if the clock at its other end is not blamed.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from otel_causal.skew import explanations
from otel_causal.skew.conflicts import Conflict
from otel_causal.skew.explanations import Proof, Voters
from otel_causal.spans.kernels import Column, distinct, marked

AHEAD, BEHIND = 0, 1  # the rows of a conflict's pairs
_OVERHANG = 2  # an episode is open for so many of its witnesses' spacings beyond them


class Culprit(NamedTuple):
    clock: int
    side: int


class Charge(NamedTuple):
    """A conflict, as one of its clocks has part in it."""

    conflict: Conflict
    side: int
    opponents: list[int]  # the nearest first


@dataclass
class Verdicts:
    proofs: dict[Culprit, Proof] = field(default_factory=dict)
    blamed: dict[int, list[Charge]] = field(default_factory=lambda: defaultdict(list))
    suspects: dict[int, list[Charge]] = field(default_factory=lambda: defaultdict(list))
    in_doubt: set[int] = field(default_factory=set)  # in a conflict that nothing explains


def judge(
    conflicts: list[Conflict],
    voters: Voters,
    largest: int,
    established: Mapping[Culprit, Proof],
    is_live: bool,
) -> Verdicts:
    """With `is_live`, only a conflict that lasts has suspects."""
    verdicts = Verdicts(dict(established))
    for open_ in _moments(conflicts):
        for culprit, proof in _culprits(open_, voters, largest).items():
            if verdicts.proofs.get(culprit) != "proven":
                verdicts.proofs[culprit] = proof

    is_culprit = _table(verdicts.proofs, voters)
    for conflict in conflicts:
        _charge(verdicts.blamed, conflict, _counts_against(conflict, is_culprit))
    is_culprit = _table([one for one in verdicts.proofs if one.clock in verdicts.blamed], voters)
    unexplained = []
    for conflict in (c for c in conflicts if c.episode.lasts or not is_live):
        is_blamed = is_culprit[[AHEAD, BEHIND], conflict.pairs[:, 0]]
        if is_blamed.any():  # and what is close to it may be wrong with it
            is_near = conflict.is_close & (is_blamed & ~is_blamed[::-1])[:, None]
            verdicts.in_doubt.update(conflict.pairs[is_near].tolist())
        else:
            unexplained.append(conflict)
    if unexplained:
        _suspect(verdicts, unexplained, voters, largest)
    return verdicts


def well_witnessed(conflicts: list[Conflict], least: int, known: set[int]) -> list[Conflict]:
    """Those with an end that has so many witnesses in all, or that is `known` to be wrong."""
    witnesses = Counter[int]()
    for episode in (conflict.episode for conflict in conflicts):
        witnesses.update(dict.fromkeys((episode.ahead, episode.behind), len(episode.rows)))
    enough = known | {clock for clock, count in witnesses.items() if count >= least}
    return [c for c in conflicts if enough.intersection((c.episode.ahead, c.episode.behind))]


def _moments(conflicts: list[Conflict]) -> Iterator[list[Conflict]]:
    """The conflicts that were open together, at as few moments as leave none out."""
    starts, ends, counts = (
        np.array([(c.start, c.end, len(c.episode.rows)) for c in conflicts]).reshape(-1, 3).T
    )
    overhang = _OVERHANG * (ends - starts) / (counts - 1)
    starts, ends, moment = starts - overhang, ends + overhang, -np.inf
    for first_to_end in ends.argsort().tolist():
        if starts[first_to_end] > moment:
            moment = ends[first_to_end]
            yield [conflicts[n] for n in ((starts <= moment) & (moment <= ends)).nonzero()[0]]


def _culprits(conflicts: list[Conflict], voters: Voters, largest: int) -> dict[Culprit, Proof]:
    pairs = np.hstack([conflict.pairs for conflict in conflicts])
    blamed = explanations.blamed(pairs, voters, largest)
    is_blamed = np.tile(marked(len(voters.weight), np.array([*blamed], int)), (2, 1))
    is_charged = np.hstack([_counts_against(conflict, is_blamed) for conflict in conflicts])
    return {
        Culprit(clock, side): blamed[clock]
        for side in (AHEAD, BEHIND)
        for clock in distinct(pairs[side, is_charged[side]]).tolist()
    }


def _table(culprits: Iterable[Culprit], voters: Voters) -> Column:
    """By side and clock."""
    is_culprit = np.zeros((2, len(voters.weight)), bool)
    for clock, side in culprits:
        is_culprit[side, clock] = True
    return is_culprit


def _counts_against(conflict: Conflict, is_culprit: Column) -> Column:
    """For each clock in its pairs. The first pair is the episode's own two ends."""
    is_blamed = np.array([is_culprit[side, conflict.pairs[side]] for side in (AHEAD, BEHIND)])
    return is_blamed & conflict.is_close & ~is_blamed[::-1] & ~is_blamed[::-1, :1]


def _suspect(verdicts: Verdicts, conflicts: list[Conflict], voters: Voters, largest: int) -> None:
    pairs = np.hstack([conflict.pairs for conflict in conflicts])
    suspects = explanations.suspects(pairs, voters, largest)
    is_suspect = marked(len(voters.weight), np.array([*suspects], int))
    for conflict in conflicts:
        _charge(verdicts.suspects, conflict, is_suspect[conflict.pairs])
    # What a stranger's stamp says casts no doubt on a clock that is no suspect.
    verdicts.in_doubt.update(pairs[:, ~voters.is_stranger[pairs].any(axis=0)].ravel().tolist())


def _charge(charges: dict[int, list[Charge]], conflict: Conflict, is_charged: Column) -> None:
    """`is_charged` has the shape of its pairs."""
    for side in (AHEAD, BEHIND):
        opponents: dict[int, dict[int, None]] = defaultdict(dict)
        clocks, others = conflict.pairs[[side, 1 - side]][:, is_charged[side]].tolist()
        for clock, other in zip(clocks, others, strict=True):
            opponents[clock][other] = None
        for clock, own in opponents.items():
            charges[clock].append(Charge(conflict, side, [*own]))
