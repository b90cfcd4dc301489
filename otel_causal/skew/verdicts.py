"""Whom the conflicts blame, over time.

Clocks go wrong and are mended, so conflicts are explained moment by moment, each with those that
were open then. A clock that is blamed at some moment for being ahead, or behind, also answers for
its other episodes in that direction: what was established is not undone by thinner evidence.

A wrong clock may move at any time, so nothing is blamed on the strength of a path through one.
An episode counts against one of its sides only if the clock at its other end is not blamed.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from otel_causal.skew import explanations
from otel_causal.skew.conflicts import Conflict, moments
from otel_causal.skew.defences import is_corroborated
from otel_causal.skew.explanations import REFERENCE, Proof, Voters
from otel_causal.spans.kernels import Column, distinct, marked

AHEAD, BEHIND = 0, 1  # the rows of a conflict's pairs
_OVERHANG = 2  # an episode is open for so many of its witnesses' spacings beyond them
_MUCH_LARGER = 10
_LIVE_WITNESSES = 12
_ONE_SIDED = 3  # a culprit has over so many conflicts in its direction for each in the other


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
    uncleared: set[int] = field(default_factory=set)  # in a conflict, though not accused


class Past(NamedTuple):
    """What `serve` said last time."""

    proofs: dict[Culprit, Proof]
    accused: set[int]


def judge(conflicts: list[Conflict], voters: Voters, largest: int, past: Past | None) -> Verdicts:
    """With a `past`, only a conflict that lasts has suspects."""
    verdicts = Verdicts(dict(past.proofs) if past else {})
    for culprit, proof in _proofs(conflicts, voters, largest):
        if verdicts.proofs.get(culprit) != "proven":
            verdicts.proofs[culprit] = proof

    is_culprit = _table(verdicts.proofs, voters)
    for conflict in conflicts:
        _charge(verdicts.blamed, conflict, _counts_against(conflict, is_culprit))
    is_culprit = _table([one for one in verdicts.proofs if one.clock in verdicts.blamed], voters)
    unexplained = []
    for conflict in (c for c in conflicts if c.episode.lasts or not past):
        is_blamed = is_culprit[[AHEAD, BEHIND], conflict.pairs[:, 0]]
        if is_blamed.any():  # and what is close to it may be wrong with it
            is_near = conflict.is_close & (is_blamed & ~is_blamed[::-1])[:, None]
            verdicts.uncleared.update(conflict.pairs[is_near].tolist())
        else:
            unexplained.append(conflict)
    if unexplained:
        _suspect(verdicts, unexplained, voters, largest)
    if past:
        _put_off(verdicts, verdicts.blamed, {culprit.clock for culprit in past.proofs})
        _put_off(verdicts, verdicts.suspects, past.accused)
    return verdicts


def _put_off(verdicts: Verdicts, charges: dict[int, list[Charge]], known: set[int]) -> None:
    """More witnesses are on their way to `serve`, so it waits for a habit to have time to show."""
    for clock, own in list(charges.items()):
        if (
            clock not in known
            and sum(len(one.conflict.episode.rows) for one in own) < _LIVE_WITNESSES
        ):
            verdicts.uncleared.add(clock)
            del charges[clock]


def _proofs(
    conflicts: list[Conflict], voters: Voters, largest: int
) -> Iterator[tuple[Culprit, Proof]]:
    """Clocks that scatter by a few ms have no small explanation, yet agree that one far outside
    them is wrong. So the larger conflicts are also explained by themselves."""
    while conflicts:
        for open_ in moments(conflicts, _OVERHANG):
            yield from _culprits(open_, voters, largest)
        least = _MUCH_LARGER * min(conflict.lead for conflict in conflicts)
        conflicts = [conflict for conflict in conflicts if conflict.lead > least]


def _culprits(
    conflicts: list[Conflict], voters: Voters, largest: int
) -> Iterator[tuple[Culprit, Proof]]:
    """A clock cannot lead some right clocks while it trails others."""
    (pairs, counts), count = _pairs(conflicts), len(voters.weight)
    is_proven = np.hstack([conflict.is_proven for conflict in conflicts])
    is_proven &= (voters.weight < REFERENCE)[pairs] & ~voters.is_stranger[pairs].any(axis=0)
    known = distinct(pairs[is_proven]).tolist()
    is_open = ~np.isin(pairs, known).any(axis=0)
    blamed = explanations.blamed(pairs[:, is_open], counts[:, is_open], voters, largest)
    blamed |= dict.fromkeys(known, "proven")
    is_blamed = marked(count, np.array([*blamed], int))
    is_charged = np.hstack([_counts_against(one, np.array([is_blamed] * 2)) for one in conflicts])
    one_sided = pairs[:, is_blamed[pairs].sum(axis=0) == 1]
    led, trailed = (np.bincount(side, minlength=count) for side in one_sided)
    for side, is_clear in enumerate((led > _ONE_SIDED * trailed, trailed > _ONE_SIDED * led)):
        for clock in distinct(pairs[side, is_charged[side] & is_clear[pairs[side]]]).tolist():
            yield Culprit(clock, side), blamed[clock]


def _pairs(conflicts: list[Conflict]) -> tuple[Column, Column]:
    """Those of all the conflicts, and against which of its ends each pair counts."""
    pairs = [conflict.pairs for conflict in conflicts]
    sizes = [own.shape[1] for own in pairs]
    return np.hstack(pairs), is_corroborated(conflicts).repeat(sizes, axis=1)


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
    pairs, counts = _pairs(conflicts)
    suspects = explanations.suspects(pairs, counts, voters, largest)
    is_suspect = marked(len(voters.weight), np.array([*suspects], int))
    for conflict in conflicts:
        _charge(verdicts.suspects, conflict, is_suspect[conflict.pairs])
    # What a stranger's stamp says casts no doubt on a clock that is no suspect.
    verdicts.uncleared.update(pairs[:, ~voters.is_stranger[pairs].any(axis=0)].ravel().tolist())


def _charge(charges: dict[int, list[Charge]], conflict: Conflict, is_charged: Column) -> None:
    """`is_charged` has the shape of its pairs."""
    for side in (AHEAD, BEHIND):
        opponents: dict[int, dict[int, None]] = defaultdict(dict)
        clocks, others = conflict.pairs[[side, 1 - side]][:, is_charged[side]].tolist()
        for clock, other in zip(clocks, others, strict=True):
            opponents[clock][other] = None
        for clock, own in opponents.items():
            charges[clock].append(Charge(conflict, side, [*own]))
