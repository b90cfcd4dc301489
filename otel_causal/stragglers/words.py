"""A job's diagnosis in sentences."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

from otel_causal.report.finding import Finding
from otel_causal.report.words import counted, duration, listed
from otel_causal.stragglers.diagnose import Diagnosis, Rank
from otel_causal.stragglers.slowness import LEAST_STEPS

_MOST_NAMED = 5


def finding_of(found: Diagnosis) -> Finding:
    first, *rest = findings(found)
    if found.named("slow") or found.named("absent") or found.slow_groups or found.stalled_groups:
        return Finding("problem", first)
    if found.wrong_clocks:
        return Finding("problem", f"{rest[0]} {first}")
    can_tell = found.matched and found.rounds and len(found.waiting.late) >= LEAST_STEPS
    return Finding("ok" if can_tell else "unknown", first)


def why_not_judged(found: Diagnosis, rank: Rank) -> str | None:
    """Its verdict is ok only in that nothing was found."""
    if rank.verdict != "ok":
        return None
    if not found.matched:
        return "the collectives could not be matched"
    own = (step for step in found.waiting.late.values() if rank.rank in step)
    steps = len(list(islice(own, LEAST_STEPS)))
    if not steps:
        return "none of its collectives is seen to complete with another rank's"
    return f"it is in only {counted(steps, 'step')}" if steps < LEAST_STEPS else None


def findings(found: Diagnosis) -> list[str]:
    """The first is about the ranks and the fabric."""
    if not found.matched:
        return [
            f"The collectives could not be matched: no clock offsets fit {found.unfit:,} of"
            f" {found.unfit + found.rounds:,} collectives, so nobody is blamed. Events are"
            " missing, or a restarted job reused its name, which --since can get round."
        ]
    told = [*_absent(found), *_slow(found), *_fabric(found)] or [_nobody(found)]
    return [*told, *_clocks(found)]


def _who(rank: Rank) -> str:
    is_named = rank.host and rank.host != f"rank {rank.rank}"
    return f"Rank {rank.rank} on {rank.host}" if is_named else f"Rank {rank.rank}"


def _absent(found: Diagnosis) -> Iterator[str]:
    if absent := found.named("absent"):
        yield f"{listed([_who(rank) for rank in absent])} never arrived, and the others gave up."


def _slow(found: Diagnosis) -> Iterator[str]:
    slow, steps = found.named("slow"), len(found.waiting.late)
    for rank in slow[:_MOST_NAMED]:
        yield (
            f"{_who(rank)} is slow{'' if rank.persistent else ' now and then'}: it arrives"
            f" {duration(rank.late)} late in {rank.late_steps:,} of {counted(steps, 'step')}, and"
            f" caused {duration(rank.caused_wait)} of waiting, summed over the ranks. Look at its"
            " host and GPU, unless it has more work by design."
        )
    if rest := slow[_MOST_NAMED:]:
        yield f"Also slow: ranks {listed([str(rank.rank) for rank in rest], 20)}."


def _fabric(found: Diagnosis) -> Iterator[str]:
    if stalled := listed(found.stalled_groups):
        yield f"Every rank of {stalled} arrived, and the collective failed. Look at the fabric."
    if groups := found.slow_groups:
        yield (
            f"Transfers are slow once all ranks have arrived, in {counted(len(groups), 'group')}"
            f" ({listed([group.name for group in groups])}): up to {duration(groups[0].transfer)}"
            f" a step, against {duration(groups[0].usual)}. Look at the fabric."
        )


def _worst(found: Diagnosis) -> tuple[Rank, float]:
    """The rank that caused the most waiting, and its share."""
    worst = max(found.ranks.values(), key=lambda rank: rank.caused_wait)
    return worst, worst.caused_wait / max(1, sum(found.waiting.total.values()))


def _nobody(found: Diagnosis) -> str:
    if not found.rounds:
        return (
            "Cannot tell: no collective is seen to complete on two ranks, so clocks cannot be"
            " aligned. Spans that time only the enqueue are not enough."
        )
    if (steps := len(found.waiting.late)) >= LEAST_STEPS:
        return f"No rank or group is slow, over {counted(steps, 'step')}."
    worst, share = _worst(found)
    return (
        f"{_who(worst)} caused the most waiting, {share:.0%} of it; but with"
        f" {counted(steps, 'step')} that cannot be told from chance."
    )


def _clocks(found: Diagnosis) -> Iterator[str]:
    wrong = found.wrong_clocks
    if wrong and wrong[0].clock_verdict == "suspect":
        offsets = [rank.offset or 0 for rank in wrong]
        yield (
            f"Clocks differ by up to {duration(max(offsets) - min(offsets))}, with no clear"
            " majority; --reference can name a good one. That slows nothing."
        )
        return
    by_host = defaultdict(list)
    for rank in wrong:
        by_host[rank.host].append(rank)
    for host, ranks in list(by_host.items())[:3]:
        numbers = listed([str(number) for number in sorted(rank.rank for rank in ranks)], 8)
        who = _who(ranks[0]) if len(ranks) == 1 else f"The host {host} (ranks {numbers})"
        has = "has" if any(rank.clock_is_proven for rank in ranks) else "likely has"
        amount = f"{duration(abs(ranks[0].offset or 0))} {ranks[0].clock_verdict}"
        yield f"{who} {has} a wrong clock: {amount}. That slows nothing."
    if len(by_host) > 3:
        yield f"Clocks are off on {counted(len(by_host) - 3, 'more host')}."


def pace(found: Diagnosis) -> Iterator[str]:
    if found.step_time and found.baseline:
        now, best = duration(found.step_time), duration(found.baseline)
        change = max(0, found.step_time / found.baseline - 1)
        yield f"A step takes {now}, {change:+.0%} on the job's baseline of {best}."
    if (ratio := found.wait_ratio) is not None:
        worst, share = _worst(found)
        mostly = f", {share:.0%} of it for rank {worst.rank}" if share > 2 / 3 else ""
        yield f"Ranks wait for one another {ratio:.1%} of the time{mostly}."


def caveats(found: Diagnosis) -> Iterator[str]:
    if found.missing_ranks:
        yield f"{counted(found.missing_ranks, 'rank')} missing, so their part is not seen."
    if found.missing_events:
        ranks = listed([str(rank) for rank in sorted(found.missing_events)], 10)
        yield f"{counted(found.missing_events.total(), 'event')} missing, of ranks {ranks}."
    unjudged = [str(n) for n, rank in found.ranks.items() if why_not_judged(found, rank)]
    if 0 < len(unjudged) < len(found.ranks):
        yield f"Not judged, for being in under {LEAST_STEPS} steps: ranks {listed(unjudged, 10)}."
    if found.uneven_groups:
        yield (
            f"Transfers take over twice as long in {counted(found.uneven_groups, 'group')} as in"
            " others of the same shape, all along: either more data or a slow fabric."
        )
    if found.unfit and found.matched:
        yield f"Left out: {counted(found.unfit, 'collective')} that no clock offsets fit."
