"""Name the ranks and groups that hold a job back. A healthy job names nobody."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median_low
from typing import Literal, NamedTuple

from otel_causal.analysis.stragglers.align import Aligned, RankClock, align, rank_clocks
from otel_causal.analysis.stragglers.job import Job
from otel_causal.analysis.stragglers.waiting import Timings, Waiting, timings_of, waiting_in

WINDOW = 10  # steps
LEAST_STEPS = 4
_MOST_UNFIT = 0.25
_LEAST_PEERS = 4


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
    clock_verdict: Literal["ok", "ahead", "behind", "unknown"] = "unknown"
    clock_is_proven: bool = False


class SlowGroup(NamedTuple):
    name: str
    transfer: int
    usual: int
    excess: int  # over all its slow steps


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
        ranks = [rank for rank in self.ranks.values() if rank.clock_verdict in ("ahead", "behind")]
        return sorted(ranks, key=lambda rank: -abs(rank.offset or 0))


def quickest_stretch(values: Sequence[int]) -> int | None:
    starts = range(0, len(values) - WINDOW // 2 + 1, WINDOW // 2)
    return min((median_low(values[start : start + WINDOW]) for start in starts), default=None)


def diagnose(job: Job, threshold: int, slow_percent: float, live: bool = False) -> Diagnosis:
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
    alignment = align(job, threshold)
    found.rounds, found.unfit = len(alignment.rounds), alignment.unfit
    if not found.matched:
        return found
    _find_absent(job, found)
    for rank, clock in rank_clocks(alignment.ties).items():
        _judge_clock(found.ranks[rank], clock, threshold)
    found.waiting = waiting_in(alignment.rounds, found.timings)
    least = round((found.baseline or found.step_time or 0) * slow_percent / 100)
    _find_slow_ranks(found, least, live)
    complete = [r for r in alignment.rounds if len(r.entries) >= job.groups[r.group].size]
    found.slow_groups = _slow_groups(complete, job.hosts, least, live)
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
            awaited |= (
                set(range(group.size)) if whole_job else found.members[name]
            ) - last.parts.keys()
    for rank in awaited - stuck:
        found.ranks.setdefault(rank, Rank(rank, "")).verdict = "absent"


def _judge_clock(rank: Rank, clock: RankClock, threshold: int) -> None:
    rank.offset, rank.clock_verdict = clock.offset, "ok"
    if abs(clock.offset) > threshold + (0 if clock.is_proven else 2 * clock.noise):
        rank.clock_verdict = "ahead" if clock.offset > 0 else "behind"
        rank.clock_is_proven = clock.is_proven


def _find_slow_ranks(found: Diagnosis, least: int, live: bool) -> None:
    by_step = list(found.waiting.late.values())
    # Half of the ranks are at or before the usual entry, so this is the middle of ordinary jitter.
    usual = sorted(late for step in by_step for late in list(step.values())[:256])
    jitter = usual[len(usual) * 7 // 10] if len(found.ranks) > 3 and usual else 0
    bar = max(least, 6 * jitter)
    late_in: dict[int, dict[int, int]] = defaultdict(dict)
    for index, step in enumerate(by_step):
        for number in [number for number, late in step.items() if late > bar]:
            late_in[number][index] = step[number]
    for number, rank in found.ranks.items():
        rank.caused_wait, rank.late_steps = (
            found.waiting.caused.get(number, 0),
            len(late_in[number]),
        )
        rank.late = median_low(late_in[number].values() or [0])
        rank.persistent = _persists(sorted(late_in[number]), len(by_step), live)
    counts = sorted(rank.late_steps for rank in found.ranks.values())
    often = max(
        2 * LEAST_STEPS, len(by_step) // 7, 5 * counts[(len(counts) - 1) // 2 + (len(counts) > 3)]
    )
    for rank in found.ranks.values():
        is_recent = not live or max(late_in[rank.rank], default=0) >= len(by_step) - WINDOW
        if rank.verdict == "ok" and (rank.persistent or (rank.late_steps >= often and is_recent)):
            rank.verdict = "slow"


def _persists(hits: list[int], steps: int, live: bool) -> bool:
    """Whether four fifths of some window of steps are hits; with `live`, of the latest."""
    window = min(WINDOW, steps)
    needed = max(LEAST_STEPS, -(-4 * window // 5))
    hits = [hit for hit in hits if hit >= steps - window] if live else hits
    return any(last - first < window for first, last in zip(hits, hits[needed - 1 :], strict=False))


def _slow_groups(
    rounds: list[Aligned], hosts: dict[int, str], least: int, live: bool
) -> list[SlowGroup]:
    """Slow once all have arrived: against the group's own past, or groups that do the same."""
    transfers: dict[str, dict[int, int]] = defaultdict(lambda: defaultdict(int))
    operations: dict[str, set[tuple[str, int, bool]]] = defaultdict(set)
    for round_ in rounds:
        transfers[round_.group][round_.step] += round_.transfer
        is_local = len({hosts[rank] for rank in round_.entries}) == 1
        operations[round_.group].add((round_.operation, len(round_.entries), is_local))
    series = {name: [steps[step] for step in sorted(steps)] for name, steps in transfers.items()}
    best = {name: quickest_stretch(values) or median_low(values) for name, values in series.items()}
    alike = defaultdict(list)
    for name in series:
        alike[frozenset(operations[name])].append(best[name])
    norms = {kind: _norm(transfers) for kind, transfers in alike.items()}
    found = []
    for name, values in series.items():
        usual = min(best[name], norms[frozenset(operations[name])] or best[name])
        hits = [
            index for index, value in enumerate(values) if value - usual > max(least, usual / 2)
        ]
        if _persists(hits, len(values), live):
            slow = [values[index] for index in hits]
            found.append(SlowGroup(name, median_low(slow), usual, sum(slow) - usual * len(slow)))
    return sorted(found, key=lambda group: group.usual - group.transfer)


def _norm(transfers: list[int]) -> int | None:
    """What most of these groups take. If many take longer, they are another kind, not faulty."""
    usual = median_low(transfers)
    longer = sum(transfer > 1.5 * usual for transfer in transfers)
    return usual if len(transfers) >= _LEAST_PEERS and 4 * longer <= len(transfers) else None
