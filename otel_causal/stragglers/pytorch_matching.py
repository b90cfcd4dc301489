"""Decide which events, in the profiles of different ranks, are one collective."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from otel_causal.stragglers.pytorch_events import Part
from otel_causal.stragglers.words import numbered

JOB = "profile"

# Each rank's parts in one group, in the order of their issue.
Group = dict[int, list[Part]]


class Matched(NamedTuple):
    rank: int
    part: Part  # with its group and its sequence number


def matched(name: str, group: Group, world_size: int) -> Iterator[Matched]:
    sequences = _sequences(group)
    in_order = [
        (rank, sequence, part)
        for rank, parts in group.items()
        for sequence, part in zip(sequences[rank], parts, strict=True)
    ]
    # Only the ranks at an empty split's two ends see it.
    sparse = {(sequence, part.operation) for _, sequence, part in in_order if not part.dense}
    for rank, sequence, part in in_order:
        dense, size = (sequence, part.operation) not in sparse, part.group_size or world_size
        yield Matched(
            rank, part._replace(group=name, group_size=size, sequence=sequence, dense=dense)
        )


def is_numbered(group: Group) -> bool:
    """Whether `Seq` can be used: every event has one, and no rank has one twice."""
    return all(
        len({part.sequence for part in parts} - {None}) == len(parts) for parts in group.values()
    )


def _sequences(group: Group) -> dict[int, list[int]]:
    if is_numbered(group):
        return {rank: [part.sequence or 0 for part in parts] for rank, parts in group.items()}
    if len({(len(parts), parts[0].step) for parts in group.values()}) == 1:
        return {rank: list(range(len(parts))) for rank, parts in group.items()}
    # Counting afresh in each step keeps a lost event or file from displacing all that follows.
    places = {rank: list(_places(parts)) for rank, parts in group.items()}
    known = sorted({place for found in places.values() for place in found})
    number = {place: index for index, place in enumerate(known)}
    return {rank: [number[place] for place in found] for rank, found in places.items()}


def _places(parts: list[Part]) -> Iterator[tuple[int, int]]:
    seen: Counter[int] = Counter()
    step = -1
    for part in parts:
        step = step if part.step is None else part.step
        yield step, seen[step]
        seen[step] += 1


def unequal_counts(name: str, group: Group) -> str | None:
    ranks = defaultdict(list)
    for rank, parts in group.items():
        ranks[len(parts)].append(rank)
    if len(ranks) == 1 or any(parts[0].is_message for parts in group.values()):
        return None
    counts = "; ".join(f"{size} on {numbered(ranks[size])}" for size in sorted(ranks))
    doubt = "" if is_numbered(group) else " They are matched by position, so some may be mispaired."
    return f"The ranks of group {name} have unequal numbers of collectives: {counts}.{doubt}"
