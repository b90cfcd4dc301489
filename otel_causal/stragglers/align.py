"""Put the ranks of each round on one clock, by their exits, which are all but simultaneous."""

from __future__ import annotations

from dataclasses import dataclass, field
from statistics import median_low
from typing import NamedTuple

import numpy as np

from otel_causal.skew.evidence import COLLECTIVE, ROW, Sample
from otel_causal.skew.solve import solve
from otel_causal.skew.survey import Clock
from otel_causal.spans.kernels import Column, Records, rows_by_group
from otel_causal.spans.model import Origin
from otel_causal.stragglers.job import Job, Round
from otel_causal.units import Reference


class Aligned(NamedTuple):
    group: str
    operation: str
    step: int
    entries: dict[int, int]  # by rank, on the good clocks
    transfer: int  # from the last entry until the ranks leave


@dataclass
class Alignment:
    rounds: list[Aligned] = field(default_factory=list)
    unfit: int = 0  # rounds that no offsets can satisfy
    clocks: dict[int, Clock] = field(default_factory=dict)  # by rank


def align(job: Job, threshold: int, reference: Reference | None) -> Alignment:
    """Each rank counts as a clock, since a profiler may keep a time of its own."""
    rounds = [(name, one) for name, g in job.groups.items() for _, one in sorted(g.rounds.items())]
    found = Alignment(unfit=sum(one.is_muddled for _, one in rounds))
    rounds = [(name, one) for name, one in rounds if len(_together(one)) > 1]
    if not rounds:
        return found
    parts = [(n, r, *one.parts[r][:2]) for n, (_, one) in enumerate(rounds) for r in _together(one)]
    round_, rank, entry, exit_ = np.array(parts).T
    ranks, process = np.unique(rank, return_inverse=True)
    if reference:
        there = (r for r in ranks if job.hosts[r] == reference.clock)
        reference = next((reference._replace(clock=str(r)) for r in there), None)
    sample = Sample(_rows(round_, process, entry, exit_), [Origin("", str(r)) for r in ranks], {})
    found.clocks = {int(c.id): c for c in solve(sample, threshold, reference).clocks.values()}
    offsets = _offsets([found.clocks.get(r) for r in ranks], process, exit_)
    cuts = np.bincount(round_).cumsum()[:-1]
    columns = (np.split(column, cuts) for column in (rank, entry - offsets, exit_ - offsets))
    for (name, one), members, entries, exits in zip(rounds, *columns, strict=True):
        last = int(entries.max())
        if exits.min() < last - threshold:
            found.unfit += 1
        else:
            by_rank = dict(zip(members.tolist(), entries.tolist(), strict=True))
            transfer = median_low(exits.tolist()) - last
            found.rounds.append(Aligned(name, one.operation, one.step, by_rank, transfer))
    return found


def _together(one: Round) -> list[int]:
    return sorted(
        rank for rank, part in one.parts.items() if part.synchronises and not one.is_muddled
    )


def _rows(round_: Column, process: Column, entry: Column, exit_: Column) -> Records:
    """Each rank's exit follows the entry of its round's lowest rank, and the other way round."""
    anchor = round_.searchsorted(round_)
    others = (anchor != np.arange(len(anchor))).nonzero()[0]
    cause, effect = np.append(anchor[others], others), np.append(others, anchor[others])
    order = np.lexsort((entry[cause], process[effect], process[cause]))
    cause, effect = cause[order], effect[order]
    rows = np.zeros(len(cause), ROW)
    rows["cause"], rows["sent"], rows["cause_end"] = process[cause], entry[cause], exit_[cause]
    rows["effect"], rows["kind"] = process[effect], COLLECTIVE
    rows["received"] = rows["effect_end"] = exit_[effect]
    return rows


def _offsets(clocks: list[Clock | None], process: Column, readings: Column) -> Column:
    offsets = np.zeros(len(process), np.int64)
    for clock, rows in zip(clocks, rows_by_group(process, len(clocks)), strict=True):
        if clock and clock.track:
            offsets[rows] = clock.track.at_reading(
                readings[rows], clock.track.read(readings[rows], 0)[0]
            )
        elif clock:
            offsets[rows] = clock.offset or 0
    return offsets
