"""Who made the others wait, step by step."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from operator import itemgetter
from statistics import median_low

from otel_causal.stragglers.align import Aligned
from otel_causal.stragglers.job import Job

ByRank = dict[int, int]


@dataclass
class Timings:
    """By step, from each rank's own clock alone."""

    work: dict[int, ByRank] = field(
        default_factory=lambda: defaultdict(dict)
    )  # outside collectives
    length: dict[int, int] = field(default_factory=dict)


@dataclass
class Waiting:
    late: dict[int, ByRank] = field(default_factory=dict)  # by step: each rank's own lateness
    total: dict[int, int] = field(default_factory=dict)  # by step, summed over the ranks
    caused: ByRank = field(default_factory=lambda: defaultdict(int))


def timings_of(job: Job) -> Timings:
    parts: dict[int, list[tuple[int, int, int]]] = defaultdict(list)
    for group in job.groups.values():
        for round_ in group.rounds.values():
            for rank, part in round_.parts.items():
                if not part.failed and not round_.is_muddled:
                    parts[rank].append((part.entry, part.exit, round_.step))
    found, lengths = Timings(), defaultdict(list)
    for rank, own in parts.items():
        own.sort()
        work: dict[int, int] = defaultdict(int)
        ends, free_since = {}, own[0][0]
        for entry, exit_, step in own:
            work[step] += max(0, entry - free_since)
            ends[step] = free_since = max(free_since, exit_)
        for step in [step for step in ends if step - 1 in ends]:
            found.work[step][rank] = work[step]
            lengths[step].append(ends[step] - ends[step - 1])
    found.length = {step: median_low(lengths[step]) for step in sorted(lengths)}
    return found


def waiting_in(rounds: list[Aligned], timings: Timings) -> Waiting:
    by_step: dict[int, list[Aligned]] = defaultdict(list)
    for round_ in rounds:
        by_step[round_.step].append(round_)
    found = Waiting()
    for step in sorted(by_step):
        _weigh_step(step, by_step[step], timings.work.get(step, {}), found)
    return found


def _weigh_step(step: int, rounds: list[Aligned], work: ByRank, found: Waiting) -> None:
    """A rank that was held up in one group is late for the next through no fault of its own.

    So lateness counts only as far as the rank also worked longer than those that it kept waiting.
    """
    lateness: ByRank = defaultdict(int)
    excess: ByRank = defaultdict(int)
    shares: ByRank = defaultdict(int)
    for round_ in rounds:
        arrivals = sorted(round_.entries.items(), key=itemgetter(1))
        usual_entry = arrivals[(len(arrivals) - 1) // 2][1]
        usual_work = median_low([work[rank] for rank in round_.entries if rank in work] or [0])
        share, previous = 0, arrivals[0][1]
        for waiting, (rank, entry) in enumerate(arrivals):
            # Each moment's waiting is shared among the ranks that have yet to arrive.
            share += (entry - previous) * waiting // (len(arrivals) - waiting)
            previous = entry
            shares[rank] += share
            if entry > usual_entry:
                lateness[rank] += entry - usual_entry
                more = work[rank] - usual_work if rank in work else lateness[rank]
                excess[rank] = max(excess[rank], more)
    own = {rank: min(lateness[rank], excess[rank]) for rank in shares}
    culprit = max(own, key=own.__getitem__)
    for rank, share in shares.items():
        inherited = lateness[rank] - own[rank]
        passed_on = share * inherited // lateness[rank] if inherited else 0
        found.caused[rank] += share - passed_on
        if 2 * own[culprit] >= inherited:  # otherwise the fabric held it up, not a rank
            found.caused[culprit] += passed_on
    found.late[step], found.total[step] = own, sum(shares.values())
