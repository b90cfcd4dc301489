"""Name the ranks and groups that hold a job back. A healthy job names nobody."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from statistics import median_low
from typing import Literal

from otel_causal.stragglers.align import align
from otel_causal.stragglers.job import Job
from otel_causal.stragglers.slowness import (
    WINDOW,
    SlowGroup,
    quickest_stretch,
    slow_groups,
    slow_ranks,
)
from otel_causal.stragglers.waiting import Timings, Waiting, timings_of, waiting_in
from otel_causal.units import Reference

_MOST_UNFIT = 0.25


@dataclass
class Rank:
    rank: int
    host: str
    verdict: Literal["ok", "slow", "absent"] = "ok"
    persistent: bool = False
    late: int = 0  # in a typical step in which it was late
    late_steps: int = 0
    caused_wait: int = 0
    offset: int | None = None
    clock_verdict: Literal["ok", "ahead", "behind", "suspect", "unknown"] = "unknown"
    clock_is_proven: bool = False


@dataclass
class Diagnosis:
    job: str
    ranks: dict[int, Rank]
    members: dict[str, set[int]]  # by group
    timings: Timings
    period: tuple[int, int]
    rounds: int = 0  # that could be aligned
    unfit: int = 0
    waiting: Waiting = field(default_factory=Waiting)
    slow_groups: list[SlowGroup] = field(default_factory=list)
    uneven_groups: int = 0  # slower than most like them, but too many to call it a fault
    stalled_groups: list[str] = field(default_factory=list)  # all arrived, and then it failed
    stalled_for: int = 0  # summed over the ranks whose last collective failed
    missing_ranks: int = 0
    missing_events: Counter[int] = field(default_factory=Counter)  # by rank

    @property
    def matched(self) -> bool:
        return self.unfit <= _MOST_UNFIT * (self.rounds + self.unfit)

    @property
    def step_time(self) -> int | None:
        lengths = list(self.timings.length.values())
        return median_low(lengths[-WINDOW // 2 :]) if lengths else None

    @property
    def baseline(self) -> int | None:
        """The job's own pace at its best: the quickest of its stretches of a few steps."""
        return quickest_stretch(list(self.timings.length.values()))

    @property
    def wait_ratio(self) -> float | None:
        """Of the ranks' time, the share spent waiting for one another."""
        steps = self.timings.length.keys() & self.waiting.total.keys()
        spent = len(self.ranks) * sum(self.timings.length[step] for step in steps)
        return sum(self.waiting.total[step] for step in steps) / spent if spent > 0 else None

    def named(self, verdict: str) -> list[Rank]:
        ranks = [rank for rank in self.ranks.values() if rank.verdict == verdict]
        return sorted(ranks, key=lambda rank: -rank.caused_wait)

    @property
    def wrong_clocks(self) -> list[Rank]:
        ranks = [
            rank for rank in self.ranks.values() if rank.clock_verdict not in ("ok", "unknown")
        ]
        return sorted(ranks, key=lambda rank: -abs(rank.offset or 0))


def diagnose(
    job: Job,
    threshold: int,
    slow_percent: float,
    reference: Reference | None = None,
    live: bool = False,
) -> Diagnosis:
    """With `live`, only what still goes on in the latest steps is named."""
    rounds = [round_ for group in job.groups.values() for round_ in group.rounds.values()]
    entries = sorted(next(iter(round_.parts.values())).entry for round_ in rounds)
    found = Diagnosis(
        job.name,
        {rank: Rank(rank, host) for rank, host in sorted(job.hosts.items())},
        {
            name: {r for one in g.rounds.values() for r in one.parts}
            for name, g in job.groups.items()
        },
        timings_of(job),
        (entries[0], entries[-1]),
    )
    _find_missing(job, found)
    alignment = align(job, threshold, reference)
    found.rounds, found.unfit = len(alignment.rounds), alignment.unfit
    if not found.matched:
        return found
    _find_absent(job, found)
    for number, clock in alignment.clocks.items():
        rank = found.ranks[number]
        rank.offset, rank.clock_verdict = clock.offset, clock.verdict
        rank.clock_is_proven = clock.is_blamed and clock.basis == "proven"
    found.waiting = waiting_in(alignment.rounds, found.timings)
    for number, caused in found.waiting.caused.items():
        found.ranks[number].caused_wait = caused
    least = round((found.baseline or found.step_time or 0) * slow_percent / 100)
    for number, late in slow_ranks(found.waiting, found.timings, least, live).items():
        rank = found.ranks[number]
        rank.verdict = "slow" if rank.verdict == "ok" else rank.verdict
        rank.persistent, rank.late, rank.late_steps = late
    complete = [r for r in alignment.rounds if len(r.entries) >= job.groups[r.group].size]
    found.slow_groups, found.uneven_groups = slow_groups(complete, job.hosts, least, live)
    return found


def _find_missing(job: Job, found: Diagnosis) -> None:
    for name, group in job.groups.items():
        members = found.members[name]
        found.missing_ranks = max(found.missing_ranks, group.size - len(members))
        # A capture may begin and end in the middle of a round.
        for sequence in sorted(group.rounds)[1:-1]:
            if len(group.rounds[sequence].parts) < len(members):
                found.missing_events.update(members - group.rounds[sequence].parts.keys())


def _find_absent(job: Job, found: Diagnosis) -> None:
    """Had the others completed the round, the rank did arrive, and only its span is missing."""
    stuck, awaited = set[int](), set[int]()
    for name, group in job.groups.items():
        last = group.rounds[max(group.rounds)]
        if all(part.failed for part in last.parts.values()):
            whole_job = len(job.groups) == 1 and max(found.members[name]) < group.size <= 2**16
            stuck |= last.parts.keys()
            found.stalled_for += sum(max(0, part.exit - part.entry) for part in last.parts.values())
            found.stalled_groups += [name] if len(last.parts) >= group.size else []
            awaited |= (
                set(range(group.size)) if whole_job else found.members[name]
            ) - last.parts.keys()
    for rank in awaited - stuck:
        found.ranks.setdefault(rank, Rank(rank, "")).verdict = "absent"
