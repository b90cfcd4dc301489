"""Who holds up a job that has stopped. A rank that is itself waiting is a victim."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from otel_causal.spans.kernels import Records, factorize, least_in, marked, rows_by_group
from otel_causal.stragglers.align import needs_everyone
from otel_causal.stragglers.job import members_of
from otel_causal.stragglers.strays import Stray

_MOST_RANKS = 2**16


@dataclass
class Wait:
    """An operation that did not finish."""

    group: str
    operation: str
    sequence: int
    waiting: set[int]
    missing: set[int]  # the members that never entered it
    is_first: bool = True  # none of those waiting is also in an earlier one
    has_finished_elsewhere: bool = False  # then the missing did enter, and never came out
    values: int = 0  # how many each rank gives, where that is known and must agree


@dataclass
class Hang:
    waits: list[Wait]  # those that show who is at fault, the largest first
    absent: set[int] = field(default_factory=set)  # nobody, if the fabric is at fault
    waiting: dict[int, Wait] = field(default_factory=dict)  # by rank, its first wait
    instead: list[Wait] = field(default_factory=list)  # in a deadlock, where the absent wait
    lagging: set[int] = field(default_factory=set)  # others, that lack what their peers finished
    lasted: int = 0  # the longest wait, if that is known
    since: float = 0  # when `serve` first heard of it
    has_failed: bool = False  # the ranks have given up
    stray: Stray | None = None  # then the absent are out of step

    @property
    def stalled_groups(self) -> list[str]:
        return [] if self.absent else list(dict.fromkeys(wait.group for wait in self.waits))


def hang_of(waits: Iterable[Wait], unknown: frozenset[int] = frozenset()) -> Hang | None:
    """Nothing is known of the `unknown` ranks, so they are named only if no other explains it."""
    waits = sorted(waits, key=lambda wait: (not wait.is_first, -len(wait.waiting), wait.sequence))
    if not waits:
        return None
    waiting = {rank: wait for wait in reversed(waits) for rank in wait.waiting}
    at_large = set[int]().union(*(wait.missing for wait in waits)) - waiting.keys()
    if absent := at_large - unknown or at_large:
        return Hang(_showing(absent, waits), absent, waiting)
    if stalled := [wait for wait in waits if wait.is_first and not wait.missing]:
        return Hang(stalled, set(), waiting)
    # A deadlock: the few that went another way are at fault.
    fewest = min((_odds(wait) for wait in waits if wait.missing), default=0)
    absent = set().union(*(wait.missing for wait in waits if _odds(wait) == fewest))
    instead = [wait for wait in waits if wait.missing and wait.waiting <= absent]
    return Hang(_showing(absent, waits) or waits[:1], absent, waiting, instead)


def _odds(wait: Wait) -> float:
    return len(wait.missing) / len(wait.waiting)


def _showing(absent: set[int], waits: list[Wait]) -> list[Wait]:
    """For each absent rank, the first wait that lacks it."""
    shown, left = [], set(absent)
    for wait in waits:
        if left & wait.missing:
            shown.append(wait)
            left -= wait.missing
    return shown


def hang_in(parts: Records, names: list[str], threshold: int) -> Hang | None:
    """From aligned parts that failed, or are still pending, and after which their ranks stopped."""
    place = factorize(parts["rank"])[1]
    last_sound = -least_in(place, np.where(parts["ended"], -parts["entry"], np.inf))[place]
    is_stuck = (parts["failed"] | parts["pending"]) & (
        (parts["exit"] >= last_sound) | (parts["exit"] <= 0)
    )
    # If one rank got through, all had arrived, and only their spans are missing.
    is_stuck &= ~marked(len(parts), parts["round"][needs_everyone(parts)])[parts["round"]]
    if not is_stuck.any():
        return None
    members, stuck = _all_members(parts), parts[is_stuck]
    first_entry = least_in(place[is_stuck], stuck["entry"], place.max() + 1)
    involved = (marked(len(parts), stuck["round"])[parts["round"]]).nonzero()[0]
    kinds = np.where(parts["is_message"], -1, parts["operation"])[involved]
    waits = []
    for rows in rows_by_group(factorize(parts["round"][involved] * len(names) * 2 + kinds)[1]):
        own, rows = parts[involved[rows]], involved[rows]
        gave_up = own["exit"][own["failed"] & (own["exit"] > 0)].min(initial=2**62)
        is_in_time = own["entry"] <= gave_up + threshold
        if (is_waiting := is_stuck[rows] & is_in_time).any():
            one, is_first = own[is_waiting][0], own["entry"] <= first_entry[place[rows]] + threshold
            missing = members[one["channel"]] - set(own["rank"][is_in_time].tolist())
            what = names[one["channel"]], names[one["operation"]], int(one["sequence"])
            waits.append(
                Wait(*what, set(own["rank"][is_waiting].tolist()), missing, is_first.all())
            )
    if hang := hang_of(waits):
        hang.lasted = int(stuck["blocked"].max())
        hang.since, hang.has_failed = float(stuck["seen"].min()), bool(stuck["failed"].any())
    return hang


def _all_members(parts: Records) -> dict[int, set[int]]:
    """A group with room for every rank that was seen is the whole job, unseen ranks included."""
    members, highest = members_of(parts), parts["rank"].max()
    for channel, size in parts[factorize(parts["channel"])[0]][["channel", "size"]].tolist():
        if highest < size <= _MOST_RANKS:
            members[channel] |= set(range(size))
    return members
