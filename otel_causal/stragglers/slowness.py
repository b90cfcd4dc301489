"""Tell slowness that is real from a job's ordinary jitter."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice, pairwise
from statistics import fmean, median_low
from typing import NamedTuple

from otel_causal.stragglers.align import Aligned
from otel_causal.stragglers.waiting import Timings, Waiting

WINDOW, LEAST_STEPS = 10, 4
_LEAST_PEERS = 4
_BY_CHANCE = 1e-4  # the most often that any rank of a healthy job may be named as late now and then


class Lateness(NamedTuple):
    persistent: bool
    typical: int
    steps: int


class SlowGroup(NamedTuple):
    name: str
    transfer: int
    usual: int
    excess: int  # over all its slow steps


def quickest_stretch(values: Sequence[int]) -> int | None:
    starts = range(0, len(values) - WINDOW // 2 + 1, WINDOW // 2)
    return min((median_low(values[start : start + WINDOW]) for start in starts), default=None)


def slow_ranks(waiting: Waiting, timings: Timings, least: int, live: bool) -> dict[int, Lateness]:
    """`live` names only what persists, or a rank that writes checkpoints would page someone."""
    steps, bar = len(waiting.late), max(least, 3 * _work_jitter(timings))
    late_in: dict[int, dict[int, int]] = {rank: {} for rank in waiting.caused}
    for index, step in enumerate(waiting.late.values()):
        for rank in [rank for rank, late in step.items() if late > bar]:
            late_in[rank][index] = step[rank]
    persistent = {rank for rank, hits in late_in.items() if _persists(list(hits), steps, live)}
    others = [len(hits) for rank, hits in late_in.items() if rank not in persistent]
    total = sum(others)
    return {
        rank: Lateness(rank in persistent, median_low(hits.values()), len(hits))
        for rank, hits in late_in.items()
        if rank in persistent
        or (
            not live
            and sum(hits.values()) > least * steps
            and _is_beyond_chance(len(hits), total - len(hits), len(others))
        )
    }


def _work_jitter(timings: Timings) -> float:
    """How much a rank's work varies from step to step, against the others' work."""
    series: dict[int, list[float]] = defaultdict(list)
    for step in sorted(timings.work):
        if len(work := timings.work[step]) > 1:
            mean, scale = fmean(work.values()), len(work) / (len(work) - 1)
            for rank, own in islice(work.items(), 64):
                series[rank].append((own - mean) * scale)
    return median_low([_jitter(values) for values in series.values()] or [0])


def _jitter(values: Sequence[float]) -> float:
    return median_low([abs(after - before) for before, after in pairwise(values)] or [0])


def _is_beyond_chance(hits: int, others_hits: int, ranks: int) -> bool:
    """A Poisson bound on any one rank being late this often, at the others' rate."""
    rate = (others_hits + 0.5) / max(1, ranks - 1)
    log_chance = hits * math.log(rate) - math.lgamma(hits + 1)
    return hits >= max(3, 3 * rate) and log_chance + math.log(ranks) < math.log(_BY_CHANCE)


def _persists(hits: list[int], steps: int, live: bool) -> bool:
    """Whether four fifths of some window of steps are hits; with `live`, of the latest."""
    window = min(WINDOW, steps)
    needed = max(LEAST_STEPS, -(-4 * window // 5))
    hits = [hit for hit in hits if hit >= steps - window] if live else hits
    return any(last - first < window for first, last in zip(hits, hits[needed - 1 :], strict=False))


def slow_groups(
    rounds: list[Aligned], hosts: dict[int, str], least: int, live: bool
) -> tuple[list[SlowGroup], int]:
    """Those slow against their own past or their peers, and how many are merely uneven."""
    transfers: dict[str, dict[int, int]] = defaultdict(lambda: defaultdict(int))
    operations: dict[str, set[tuple[str, int, bool]]] = defaultdict(set)
    for round_ in rounds:
        transfers[round_.group][round_.step] += round_.transfer
        is_local = len({hosts[rank] for rank in round_.entries}) == 1
        operations[round_.group].add((round_.operation, len(round_.entries), is_local))
    peers: dict[object, dict[str, list[int]]] = defaultdict(dict)
    for name, steps in transfers.items():
        peers[frozenset(operations[name])][name] = [steps[step] for step in sorted(steps)]
    found, uneven = list[SlowGroup](), 0
    for series in peers.values():
        best = {name: quickest_stretch(one) or median_low(one) for name, one in series.items()}
        norm = median_low(best.values())
        longer = sum(value - norm > max(least, norm) for value in best.values())
        # If many take longer, they may be another kind of group, which moves more data.
        is_norm = len(best) >= _LEAST_PEERS and 4 * longer <= len(best)
        uneven += 0 if is_norm else longer
        for name, values in series.items():
            usual = min(best[name], norm) if is_norm else best[name]
            found += filter(None, [_slow_group(name, values, usual, least, live)])
    return sorted(found, key=lambda group: group.usual - group.transfer), uneven


def _slow_group(
    name: str, values: list[int], usual: int, least: int, live: bool
) -> SlowGroup | None:
    bar = usual + max(least, usual, 4 * _jitter(values))
    hits = [index for index, value in enumerate(values) if value > bar]
    if not _persists(hits, len(values), live):
        return None
    slow = [values[index] for index in hits]
    return SlowGroup(name, median_low(slow), usual, sum(slow) - usual * len(slow))
