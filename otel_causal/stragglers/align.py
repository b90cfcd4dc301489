"""Put the ranks of each round on one clock, by their exits, which are all but simultaneous."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from statistics import median_low
from typing import NamedTuple

from otel_causal.stragglers.job import Group, Job, Part, Round

_BLOCK = 12  # rounds for which an offset is taken to be steady, so that drift does no harm


class Aligned(NamedTuple):
    group: str
    operation: str
    step: int
    entries: dict[int, int]  # by rank, on the clock of the group's anchor
    transfer: int  # from the last entry until the ranks leave


class Tie(NamedTuple):
    """How far a rank's clock is ahead of a peer's."""

    offset: int
    noise: int
    low: int
    high: int


@dataclass
class Alignment:
    rounds: list[Aligned] = field(default_factory=list)
    unfit: int = 0  # rounds that no offsets can satisfy
    ties: dict[int, dict[int, Tie]] = field(default_factory=lambda: defaultdict(dict))


def align(job: Job, tolerance: int) -> Alignment:
    found = Alignment()
    for name, group in job.groups.items():
        _align_group(name, group, tolerance, found)
    return found


def _align_group(name: str, group: Group, tolerance: int, found: Alignment) -> None:
    rounds = [group.rounds[sequence] for sequence in sorted(group.rounds)]
    found.unfit += sum(round_.is_muddled for round_ in rounds)
    usable = [(r, _synchronising(r)) for r in rounds if not r.is_muddled]
    present = Counter(rank for _, parts in usable for rank in parts)
    if len(present) < 2:
        return
    anchor = max(sorted(present), key=present.__getitem__)
    usable = [(round_, parts) for round_, parts in usable if anchor in parts and len(parts) > 1]
    entries: list[dict[int, int]] = [{anchor: parts[anchor].entry} for _, parts in usable]
    unfit: set[int] = set()
    for rank in present.keys() - {anchor}:
        pairs = [(index, p[rank], p[anchor]) for index, (_, p) in enumerate(usable) if rank in p]
        blocks = max(1, len(pairs) // _BLOCK)
        ties = []
        for number in range(blocks if pairs else 0):
            block = pairs[number * len(pairs) // blocks : (number + 1) * len(pairs) // blocks]
            ties.append(tie := _tie(block))
            for index, own, other in block:
                entries[index][rank] = own.entry - tie.offset
                if (
                    not own.entry - other.exit - tolerance
                    <= tie.offset
                    <= own.exit - other.entry + tolerance
                ):
                    unfit.add(index)
        if ties:
            _note_tie(found, anchor, rank, sorted(ties)[len(ties) // 2])
    found.unfit += len(unfit)
    for index, (round_, parts) in enumerate(usable):
        if index not in unfit:
            exits = [
                entry + parts[rank].exit - parts[rank].entry
                for rank, entry in entries[index].items()
            ]
            transfer = median_low(exits) - max(entries[index].values())
            found.rounds.append(
                Aligned(name, round_.operation, round_.step, entries[index], transfer)
            )


def _synchronising(round_: Round) -> dict[int, Part]:
    return {rank: part for rank, part in round_.parts.items() if part.synchronises}


def _tie(block: list[tuple[int, Part, Part]]) -> Tie:
    differences = sorted([own.exit - other.exit for _, own, other in block])
    offset = differences[len(differences) // 2]
    low = max([own.entry - other.exit for _, own, other in block])
    high = min([own.exit - other.entry for _, own, other in block])
    noise = differences[len(differences) * 3 // 4] - differences[len(differences) // 4]
    return Tie(min(max(offset, low), high) if low <= high else offset, noise, low, high)


def _note_tie(found: Alignment, anchor: int, rank: int, tie: Tie) -> None:
    found.ties[anchor][rank] = tie
    found.ties[rank][anchor] = Tie(-tie.offset, tie.noise, -tie.high, -tie.low)


class RankClock(NamedTuple):
    offset: int  # against the median of the ranks that collectives join it to
    noise: int
    is_proven: bool  # against some rank, its bounds exclude zero


def rank_clocks(ties: dict[int, dict[int, Tie]]) -> dict[int, RankClock]:
    clocks: dict[int, RankClock] = {}
    for start in sorted(ties):
        if start in clocks:
            continue
        offsets, queue = {start: 0}, [start]
        for rank in queue:
            for peer, tie in ties[rank].items():
                if peer not in offsets:
                    offsets[peer] = offsets[rank] + tie.offset
                    queue.append(peer)
        zero = median_low(offsets.values())
        for rank, offset in offsets.items():
            own = ties[rank].values()
            # The ties are the peers' offsets from it, so one that is ahead sees them below zero.
            proven = any(tie.high < 0 if offset > zero else tie.low > 0 for tie in own)
            clocks[rank] = RankClock(offset - zero, median_low(tie.noise for tie in own), proven)
    return clocks
