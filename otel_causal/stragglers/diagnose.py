"""Name what holds a job back. A healthy job names nobody.

1. `align` puts the ranks on one clock, and `timeline` cuts each rank's time into work and waiting.
2. `causes` finds the ranks and stages that work longer than their peers, and the slow groups.
   It plays the job again without each of those, and names none that would save nothing.
3. `hangs` finds who holds up the operations that did not finish.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from otel_causal.basics import SECOND
from otel_causal.skew.survey import Clock
from otel_causal.spans.kernels import Column, Records, factorize, joined, rows_by_group
from otel_causal.spans.table import NO_STEP
from otel_causal.stragglers import align
from otel_causal.stragglers.causes import Causes
from otel_causal.stragglers.diagnosis import Diagnosis, Rank
from otel_causal.stragglers.hangs import hang_in
from otel_causal.stragglers.job import Job, matched, members_of
from otel_causal.stragglers.timeline import Timeline
from otel_causal.units import Reference

_EMPTIEST_TABLE = 50  # cells to a part


def diagnose(
    job: Job,
    threshold: int,
    slow_percent: float,
    references: Sequence[Reference] = (),
    ignored: Sequence[str] = (),
    live: bool = False,
) -> Diagnosis:
    """With `live`, only what still goes on in the latest steps is named.
    The clocks of `ignored` hosts are aligned like the others, but get no verdict.
    It takes the job's parts away, since they are most of the memory."""
    parts, names = matched(joined(job.chunks)), list(job.names)
    job.chunks = []
    members = members_of(parts)
    found = Diagnosis(
        job.name,
        {rank: Rank(rank, job.hosts[rank]) for rank in np.unique(parts["rank"]).tolist()},
        {names[channel]: ranks for channel, ranks in members.items()},
        (int(parts["entry"].min()), int(parts["entry"].max())),
    )
    clocks = align.clocks_of(parts, job.hosts, threshold, references)
    parts = align.aligned(parts, clocks)
    is_unfit = parts["is_muddled"] | align.is_unfit(parts, threshold)
    _count_rounds(found, parts, is_unfit)
    holes = _find_missing(found, parts, members)
    if not found.matched:
        return found
    for number, clock in clocks.items():
        is_ignored = job.hosts[number] in ignored
        found.ranks[number].clock = Clock(clock.id, offset=clock.offset) if is_ignored else clock
    hang, is_doubted = (
        hang_in(parts, names, threshold),
        is_unfit | parts["failed"] | parts["pending"],
    )
    doubted = joined([parts.compress(is_doubted), holes])
    parts = parts.compress(~is_doubted & (parts["step"] != NO_STEP))
    if _fills_a_table(parts):
        parts = parts.take(np.lexsort((parts["entry"], parts["round"])))
        timeline = Timeline(parts)
        lengths = zip(timeline.steps.tolist(), timeline.step_lengths().tolist(), strict=True)
        found.step_lengths = {step: round(length) for step, length in lengths if length >= 0}
        # A span that times only the enqueue shows no waiting.
        if found.rounds and 2 * parts["ended"].sum() >= len(parts):
            Causes(job, timeline, timeline.is_whole(doubted), found).name(slow_percent, live)
    found.note_hang(hang)
    return found


def _count_rounds(found: Diagnosis, parts: Records, is_unfit: Column) -> None:
    is_shared = np.bincount(parts["round"])[parts["round"]] > 1
    found.rounds = len(
        np.unique(parts["round"][align.needs_everyone(parts) & is_shared & ~is_unfit])
    )
    found.unfit = len(np.unique(parts["round"][is_unfit]))
    pauses = np.diff(entries := np.sort(parts["entry"][parts["is_muddled"]]))
    if pauses.max(initial=0) > SECOND:
        found.resumed = int(entries[pauses.argmax() + 1])


def _fills_a_table(parts: Records) -> bool:
    """If each rank has steps of its own, there is nothing to compare."""
    cells = len(np.unique(parts["rank"])) * len(np.unique(parts["step"]))
    return 0 < cells <= _EMPTIEST_TABLE * len(parts)


def _find_missing(found: Diagnosis, parts: Records, members: dict[int, set[int]]) -> Records:
    """Returns a stand-in for each part that is missing from the middle of the capture."""
    seen, holes = set(found.ranks), [parts[:0]]
    found.unseen = set().union(*members.values()) - seen
    for rows in rows_by_group(factorize(parts["channel"])[1]):
        own, ranks = parts.take(rows), members[parts["channel"][rows[0]]]
        found.missing_ranks = max(
            found.missing_ranks, len(found.unseen), int(own["size"][0]) - len(ranks)
        )
        firsts, round_ = factorize(own["round"])
        sequences, ranks = own["sequence"][firsts], ranks & seen
        is_inner = (sequences > sequences.min()) & (sequences < sequences.max())
        if len(firsts) * len(ranks) <= _EMPTIEST_TABLE * len(own):
            numbers = np.array(sorted(ranks))
            is_there = np.zeros((len(firsts), len(numbers)), bool)
            is_there[round_, numbers.searchsorted(own["rank"])] = True
            where, who = (~is_there & is_inner[:, None]).nonzero()
            holes.append(own[firsts[where]])
            holes[-1]["rank"] = numbers[who]
    if found.missing_ranks and max(seen) < len(seen) + found.missing_ranks <= 2**16:
        found.unseen |= set(range(len(seen) + found.missing_ranks)) - seen
    found.missing_events.update(joined(holes)["rank"].tolist())
    return joined(holes)
