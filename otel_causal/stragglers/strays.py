"""Find a rank that is out of step: it entered a collective that the others did not.

NCCL may pair that with the others' next one and complete it, whatever its kind or size. The job
then runs on, with each of that rank's operations in the place of another, and hangs much later.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from otel_causal.recorder.entries import Entry

Kind = tuple[str, int]  # an operation, and how many values if all ranks must agree on that
History = dict[int, Kind]  # of one rank in one group, by sequence number

_MOST_EXTRA = 3  # operations, by which two histories may be apart and still be of one job
_SAME_OPENING = 3  # operations


class Stray(NamedTuple):
    group: str
    sequence: int
    ranks: set[int]
    entered: Kind
    others: set[int]
    expected: Kind
    is_first_recorded: bool  # so that they may have parted earlier


def histories_of(entries: list[Entry]) -> dict[str, History]:
    found: dict[str, History] = defaultdict(dict)
    for entry in entries:
        if not entry.is_p2p:
            found[entry.group][entry.sequence] = entry.operation, entry.values
    return found


def are_of_one_job(one: History, other: History) -> bool:
    """They agree mostly, or did so at first, or do with a few operations between them."""
    opening = sorted(one.keys() & other.keys())[:_SAME_OPENING]
    if len(opening) < _SAME_OPENING or all(one[number] == other[number] for number in opening):
        return True
    return any(_agreement(one, other, by) >= 1 / 2 for by in range(-_MOST_EXTRA, _MOST_EXTRA + 1))


def stands_elsewhere(one: History, other: History) -> bool:
    return bool(one and other) and abs(max(one) - max(other)) > _MOST_EXTRA


def _agreement(one: History, other: History, ahead: int, since: int = 0) -> float:
    shared = [number for number in other if number >= since and number + ahead in one]
    return sum(one[number + ahead] == other[number] for number in shared) / max(len(shared), 1)


def first_stray(entries: Mapping[int, list[Entry]]) -> Stray | None:
    """Among collectives that some rank completed. One that none did is a plain deadlock."""
    groups: dict[str, dict[int, History]] = defaultdict(dict)
    completed: dict[tuple[str, int], int] = {}  # each with when it was enqueued
    for rank, own in entries.items():
        for name, history in histories_of(own).items():
            groups[name][rank] = history
        done = (entry for entry in own if entry.state == "completed" and not entry.is_p2p)
        completed.update(((entry.group, entry.sequence), entry.created) for entry in done)
    firsts = (next(_differences(name, own), None) for name, own in groups.items())
    strays = [one for one in firsts if one and (one.group, one.sequence) in completed]
    return min(strays, key=lambda one: completed[one.group, one.sequence], default=None)


def _differences(group: str, histories: dict[int, History]) -> Iterator[Stray]:
    kinds: dict[int, dict[Kind, set[int]]] = defaultdict(lambda: defaultdict(set))
    for rank, history in histories.items():
        for number, kind in history.items():
            kinds[number][kind].add(rank)
    # Rings begin at different numbers, and a few ranks must not outvote those that begin later.
    first = max(min(history) for history in histories.values())
    for number in sorted(number for number in kinds if number >= first and len(kinds[number]) > 1):
        (entered, ranks), *_, (expected, others) = sorted(
            kinds[number].items(),
            key=lambda side: (len(side[1]), -_is_one_ahead(side[1], histories, number)),
        )
        yield Stray(group, number, ranks, entered, others, expected, number == first > 1)


def _is_one_ahead(ranks: set[int], histories: dict[int, History], number: int) -> float:
    """For a tie: how well these ranks' later operations fit another's, with this one taken out."""
    other = next(history for rank, history in histories.items() if rank not in ranks)
    return _agreement(histories[min(ranks)], other, 1, number)
