"""Tell slowness that is real from a job's ordinary jitter."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import median_low
from typing import NamedTuple

import numpy as np

from otel_causal.spans.kernels import Column, factorize, hashed, medians_in, rows_by_group
from otel_causal.stragglers.job import Job
from otel_causal.stragglers.timeline import Timeline, lower_medians

WINDOW, LEAST_STEPS = 10, 4
SERIOUS = 0.1  # of the job's time: such a loss is told even if it has no pattern
_LEAST_PEERS = 4
_BY_CHANCE = 1e-4  # the most often that any rank of a healthy job may be named as late now and then


class Yardstick(NamedTuple):
    least: float  # the lateness that counts
    step: float  # the usual length of one
    window: int  # in steps: how long lateness must go on to be persistent
    live: bool  # only what goes on now counts, or a rank that writes checkpoints would page


class Lateness(NamedTuple):
    persistent: bool
    typical: int
    steps: list[int]  # those in which it was late, as rows of the table
    total: int


class SlowGroup(NamedTuple):
    name: str
    transfer: int
    usual: int


def quickest_stretch(values: Sequence[int]) -> int | None:
    starts = range(0, len(values) - WINDOW // 2 + 1, WINDOW // 2)
    return min((median_low(values[start : start + WINDOW]) for start in starts), default=None)


def standing_out(work: Column, by: Yardstick) -> dict[int, Lateness]:
    """The columns of a table of work that exceed the other columns."""
    late = np.nan_to_num(work - lower_medians(work, axis=1)[:, None])
    hits = late > max(by.least, 3 * _jitter_among(work))
    persistent = persists(hits, by)
    sums, counts = (late * hits).sum(axis=0), hits.sum(axis=0) * ~persistent
    others = int((~persistent).sum())
    now_and_then = sums > by.least * len(work)
    for column in now_and_then.nonzero()[0].tolist():
        now_and_then[column] = _is_beyond_chance(counts[column], counts.sum(), others)
    # A few stalls are too few for statistics, but if they wreck the job they are no noise.
    is_stall = hits & (late > by.step)
    stalls = (late * is_stall).sum(axis=0) > SERIOUS * by.step * len(work)
    stalls &= (stalls & ~persistent).sum() <= max(1, len(stalls) // 4)
    named = persistent | (now_and_then | stalls) & (not by.live and len(work) >= LEAST_STEPS)
    hits = np.where(persistent | now_and_then, hits, is_stall)
    rows = {column: hits[:, column].nonzero()[0] for column in named.nonzero()[0].tolist()}
    return {
        column: Lateness(
            bool(persistent[column]),
            round(np.median(late[at, column])),
            at.tolist(),
            round(sums[column]),
        )
        for column, at in rows.items()
    }


def _jitter_among(work: Column) -> float:
    """How much a column varies from step to step, against the others."""
    counts = np.isfinite(work).sum(axis=1, keepdims=True)
    apart = (work * counts - np.nansum(work, axis=1, keepdims=True)) / (counts - 1).clip(1)
    return _jitter(apart)


def _jitter(table: Column) -> float:
    changes = np.abs(np.diff(table, axis=0, append=np.nan))
    return float(np.nan_to_num(lower_medians(lower_medians(changes, axis=0), axis=0)))


def _is_beyond_chance(hits: int, all_hits: int, ranks: int) -> bool:
    """A Poisson bound on any one rank being late this often, at the others' rate."""
    rate = (all_hits - hits + 0.5) / max(1, ranks - 1)
    log_chance = hits * math.log(rate) - math.lgamma(hits + 1)
    return hits >= max(3, 3 * rate) and log_chance + math.log(ranks) < math.log(_BY_CHANCE)


def persists(hits: Column, by: Yardstick) -> Column:
    """By column, whether four fifths of some window of steps are hits."""
    window = min(by.window, len(hits))
    so_far = np.insert(hits[-window if by.live else 0 :].cumsum(axis=0), 0, 0, axis=0)
    found: Column = (so_far[window:] - so_far[:-window]).max(axis=0) >= max(
        LEAST_STEPS, 0.8 * window
    )
    return found


def slow_groups(timeline: Timeline, job: Job, by: Yardstick) -> tuple[list[SlowGroup], int]:
    """Those slow against their own past or their peers, and how many are merely uneven."""
    peers: dict[object, dict[str, list[int]]] = defaultdict(dict)
    names = list(job.names)
    for channel, shape, series in _transfers(timeline, job.hosts):
        peers[shape][names[channel]] = series
    return slow_among(peers, by)


def slow_among(
    peers: dict[object, dict[str, list[int]]], by: Yardstick
) -> tuple[list[SlowGroup], int]:
    """From each group's transfers, step by step, among the groups that are like it."""
    found, uneven = list[SlowGroup](), 0
    for alike in peers.values():
        best = {name: quickest_stretch(one) or median_low(one) for name, one in alike.items()}
        norm = median_low(best.values())
        longer = sum(value - norm > max(by.least, norm) for value in best.values())
        # If many take longer, they may be another kind of group, which moves more data.
        is_norm = len(best) >= _LEAST_PEERS and 4 * longer <= len(best)
        uneven += 0 if is_norm else longer
        for name, series in alike.items():
            usual, values = min(best[name], norm) if is_norm else best[name], np.c_[series]
            hits = values > usual + max(by.least, usual, 4 * _jitter(values))
            if persists(hits, by)[0]:
                found.append(SlowGroup(name, round(np.median(values[hits])), usual))
    return sorted(found, key=lambda group: group.usual - group.transfer), uneven


def _transfers(
    timeline: Timeline, hosts: dict[int, str]
) -> Iterator[tuple[int, object, list[int]]]:
    """Each channel, what makes others comparable with it, and its time in transfer by step."""
    parts, last = timeline.parts, timeline.last
    lengths = _lengths(timeline)
    rows = (np.isfinite(lengths) & (last - timeline.first + 1 >= parts["size"])).nonzero()[0]
    for own in rows_by_group(factorize(parts["channel"][rows])[1]):
        own = rows[own]
        ranks = parts["rank"][timeline.first[own[0]] : last[own[0]] + 1].tolist()
        is_local = len({hosts[rank] for rank in ranks}) == 1
        shape = frozenset(parts["operation"][own].tolist()), len(ranks), is_local
        step = np.unique(timeline.step_of[own], return_inverse=True)[1]
        yield parts["channel"][own[0]], shape, np.bincount(step, lengths[own]).astype(int).tolist()


def _lengths(timeline: Timeline) -> Column:
    """Each round's transfer, at one of its parts; NaN at the others.

    A collective's runs from the last entry, or from when the one queued before it was done.
    """
    parts, lengths = timeline.parts, np.full(len(timeline.parts), np.nan)
    receives = ~timeline.is_entry & (parts["is_recv"] & parts["waits"])[timeline.part]
    lengths[timeline.part[receives]] = timeline.transfer[receives]
    rows = (parts["waits"] & parts["binds_all"]).nonzero()[0]
    firsts, round_ = factorize(hashed(parts["round"][rows]))
    done, rows = medians_in(round_, timeline.exit[rows], len(firsts)), rows[firsts]
    order = np.lexsort((done, parts["channel"][rows]))
    done, rows = done[order], rows[order]
    free = np.where(np.diff(parts["channel"][rows], prepend=-1) == 0, np.roll(done, 1), 0)
    lengths[rows] = done - np.maximum(timeline.entry[timeline.last[rows]], free)
    return lengths
