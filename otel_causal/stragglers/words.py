"""A job's diagnosis in sentences."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from otel_causal.attributes import RECV, SEND
from otel_causal.report.headline import Headline
from otel_causal.report.words import counted, duration, listed, moment
from otel_causal.stragglers.diagnosis import Diagnosis, Longer, Part, Rank
from otel_causal.stragglers.hangs import Hang, Wait
from otel_causal.stragglers.slowness import LEAST_STEPS, SERIOUS, Lateness
from otel_causal.stragglers.strays import Stray

_MOST_NAMED, _MOST_RUNS = 5, 12
_PARTS: dict[Part | None, str] = {
    "gpu": " Its kernels take longer.",
    "host": " Its GPU stands idle for that time.",
}
_TO_LOOK_AT: dict[Part | None, str] = {"gpu": "GPU", "host": "host, and first at the data loader"}


def headline_of(found: Diagnosis) -> Headline:
    first = findings(found)[0]
    if found.hang or found.savings:
        return Headline("problem", first)
    if found.wrong_clocks:
        is_likely = all(rank.clock.basis == "likely" for rank in found.wrong_clocks)
        return Headline("likely" if is_likely else "problem", f"{next(_clocks(found))} {first}")
    return Headline("unknown" if cannot_tell(found) or not found.steps else "ok", first)


def cannot_tell(found: Diagnosis) -> bool:
    return findings(found)[0].startswith("Cannot tell")


def why_not_judged(found: Diagnosis, rank: Rank) -> str | None:
    """Its verdict is ok only in that nothing was found."""
    if rank.verdict != "ok" or (found.hang and rank.rank in found.hang.waiting):
        return None
    if found.hang and rank.rank in found.hang.lagging:
        return "its GPU has not finished what its peers have"
    if found.hang and found.hang.stray:
        return None if rank.rank in found.hang.stray.others else "it is not in that group"
    if found.from_dumps and not found.is_timed:
        return "its dump shows nothing unfinished, and no rank waits for it alone"
    if not found.matched:
        return "the collectives could not be matched"
    if not len(rank.late) and found.is_timed:
        return "it has no timed operations, or no rank is like it"
    if not len(rank.late):
        return "none of its collectives is seen to complete with another rank's"
    steps = int(np.isfinite(rank.late).sum())
    is_enough = steps >= max(LEAST_STEPS, 0.8 * len(found.steps) - 2)
    return None if is_enough else f"its work is known in only {counted(steps, found.unit)}"


def findings(found: Diagnosis) -> list[str]:
    """The first is about the ranks and the fabric."""
    if not found.matched:
        since = f" There is a pause in them: try --since {moment(found.resumed)}." * bool(
            found.resumed
        )
        return [
            f"The collectives could not be matched: no clock offsets fit {found.unfit:,} of"
            f" {found.unfit + found.rounds:,} collectives, so nobody is blamed. Events are"
            " missing, or a restarted job reused its name." + since
        ]
    tellers = {"rank": _slow, "stage": _stages, "uneven-work": _uneven, "fabric": _fabric}
    told = list(_hang(found, found.hang)) if found.hang else []
    for cause in sorted(found.savings, key=lambda cause: -found.savings[cause]):
        told += tellers[cause](found)
    return [*(told or [_nobody(found)]), *_clocks(found)]


def numbered(numbers: Iterable[int], noun: str = "rank") -> str:
    """Such as "rank 3", or "ranks 0, 2-127"."""
    runs: list[list[int]] = []
    for number in sorted(numbers):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    text = ", ".join(str(a) if a == b else f"{a}-{b}" for a, b in runs[:_MOST_RUNS])
    if more := sum(last - first + 1 for first, last in runs[_MOST_RUNS:]):
        text += f" and {more:,} more"
    return f"{noun} {text}" if text.isdigit() else f"{noun}s {text}"


def _who(rank: Rank) -> str:
    is_named = rank.host and rank.host != f"rank {rank.rank}"
    return f"Rank {rank.rank} on {rank.host}" if is_named else f"Rank {rank.rank}"


def _share(ratio: float) -> str:
    return f"{ratio:.0%}" if ratio >= SERIOUS else f"{ratio:.1%}"


def _hang(found: Diagnosis, hang: Hang) -> Iterator[str]:
    if hang.stray:
        yield from _stray(hang.stray)
        return
    state = "gave up" if hang.has_failed else "waited"
    after = f" {'after' if hang.has_failed else 'for'} {duration(hang.lasted)}" * (hang.lasted > 0)
    for wait in hang.waits[:_MOST_NAMED]:
        if not (absent := sorted(wait.missing & hang.absent)):
            yield f"Every rank entered {_what(wait)}, and it did not finish. Look at the fabric."
            continue
        who = _who(found.ranks[absent[0]]) if len(absent) == 1 else numbered(absent).capitalize()
        others = f"{numbered(wait.waiting)} {state}{after}"
        if wait.has_finished_elsewhere:
            yield f"{who} never finished {_what(wait)}, though other ranks did. Look at the GPU."
        elif found.from_dumps and found.unseen.issuperset(absent):
            yield f"{who} left no usable dump, and may have died: {others} in {_what(wait)}."
        elif wait.operation in (SEND, RECV):
            yield f"{who} never answered {_what(wait)}, in which {others}."
        else:
            yield f"{who} never entered {_what(wait)}, in which {others}."
    if rest := hang.absent.difference(*(wait.missing for wait in hang.waits[:_MOST_NAMED])):
        yield f"Also absent: {numbered(rest)}."
    for wait in hang.instead[:_MOST_NAMED]:
        twins = (w for w in hang.waits if w is not wait and _what(w) == _what(wait))
        sizes = "".join(f", with {wait.values:,} values and not {w.values:,}" for w in twins)
        yield f"It is a deadlock: {numbered(wait.waiting)} entered {_what(wait)} instead{sizes}."
    if hang.lagging:
        yield f"Check the GPU of {numbered(hang.lagging)} too: it lags behind its peers."
    if hang.absent and hang.instead:
        yield "Look for a branch in the training code that the ranks do not all take."
    elif hang.absent:
        yield "Look at the log and the stack of each rank named. The others only wait."


def _stray(stray: Stray) -> Iterator[str]:
    def kind(operation: str, values: int) -> str:
        return f"{operation} of {counted(values, 'value')}" if values else operation

    who, is_one = numbered(stray.ranks).capitalize(), len(stray.ranks) == 1
    yield (
        f"{who} {'is' if is_one else 'are'} out of step: {'it' if is_one else 'they'} entered"
        f" {kind(*stray.entered)} as number {stray.sequence} of group {stray.group}, where"
        f" {numbered(stray.others)} entered {kind(*stray.expected)}."
    )
    if stray.is_first_recorded:
        yield "That is the first operation on record, so they may have parted earlier."
    yield "NCCL paired those up and went on, so the results since then cannot be trusted."
    yield "Look for a branch in the training code that the ranks do not all take."


def where_it_waits(found: Diagnosis, rank: Rank) -> str | None:
    wait = found.hang.waiting.get(rank.rank) if found.hang else None
    return _what(wait) if wait else None


def _what(wait: Wait) -> str:
    return f"{wait.operation} number {wait.sequence} of group {wait.group}"


def _when(found: Diagnosis, late: Lateness) -> str:
    steps = [found.steps[row] for row in late.steps]
    if len(steps) <= _MOST_NAMED:
        return f"in {numbered(steps, found.unit)}"
    share = f"{len(steps):,} of {counted(len(found.steps), found.unit)}"
    return f"in {share}, from {found.unit} {steps[0]} to {steps[-1]}"


def _how(found: Diagnosis, rank: Rank, late: Lateness, others: str) -> str:
    if not rank.inside:
        return f"it works {duration(late.typical)} longer than {others} {_when(found, late)}."
    own, usual = rank.inside
    return (
        f"{others} wait for it. They spend {usual:.0%} of their time inside NCCL's operations, and"
        f" it spends {own:.0%}, {_when(found, late)}."
    )


def _where(kinds: list[Longer]) -> str:
    told = (f'"{k.name}" ({duration(k.time)} a step, against {duration(k.usual)})' for k in kinds)
    return f" The extra time is in {' and '.join(told)}." if kinds else ""


def _slow(found: Diagnosis) -> Iterator[str]:
    slow = found.slow_alone
    for rank in slow[:_MOST_NAMED]:
        late = rank.lateness
        assert late
        saving = found.savings["rank"] if len(slow) == 1 else None
        yield (
            f"{_who(rank)} is slow{'' if late.persistent else ' now and then'}: "
            + _how(found, rank, late, "its peers")
            + _PARTS.get(rank.slow_part, "")
            + _where(rank.longer)
            + (
                ""
                if saving is None
                else f" Fixing it would save {_share(saving)} of the job's time."
            )
        )
    if rest := slow[_MOST_NAMED:]:
        yield f"Also slow: {numbered(rank.rank for rank in rest)}."
    if len(slow) > 1:
        alone = [rank.saving for rank in slow if rank.saving is not None]
        best = f", and fixing one alone at most {_share(max(alone))}" if alone else ""
        yield f"Fixing them all would save {_share(found.savings['rank'])} of the job's time{best}."
    whose, parts = "its" if len(slow) == 1 else "their", {rank.slow_part for rank in slow}
    where = _TO_LOOK_AT.get(parts.pop() if len(parts) == 1 else None, "host and GPU")
    yield f"Look at {whose} {where}, unless the extra work is by design."


def _stages(found: Diagnosis) -> Iterator[str]:
    for stage in found.heavy_stages:
        ranks = stage.ranks
        who = (
            numbered(ranks) if len(ranks) > 1 else _who(found.ranks[ranks[0]]).replace("R", "r", 1)
        )
        yield (
            f"Pipeline stage {stage.number} ({who}) is heavy:"
            f" {_how(found, found.ranks[ranks[0]], stage.lateness, 'the other stages')}"
            f"{_where(stage.longer)} Spreading that over the stages would save"
            f" {_share(stage.saving)} of the job's time."
        )
    if len(found.heavy_stages) > 1:
        yield f"Balancing all the stages would save {_share(found.savings['stage'])}."
    if any(len(stage.ranks) == 1 for stage in found.heavy_stages):
        yield "With one rank in a stage, too many layers and a slow GPU look alike: check both."
    else:
        yield "All of a stage's ranks are alike in this, so look at how the layers are split."


def _uneven(found: Diagnosis) -> Iterator[str]:
    yield (
        "The work is uneven, and a different rank is last from step to step. Evening it out would"
        f" save {_share(found.savings['uneven-work'])} of the job's time. Look at how batches are"
        " made up, such as their sequence lengths, and at garbage collection."
    )


def _fabric(found: Diagnosis) -> Iterator[str]:
    if groups := found.slow_groups:
        what = (
            f"are slow once all ranks have arrived, in {counted(len(groups), 'group')}"
            f" ({listed([group.name for group in groups])}): up to {duration(groups[0].transfer)}"
            f" a {'second' if found.is_timed else 'step'}, against {duration(groups[0].usual)}"
        )
    else:
        what = "stall now and then, after all ranks have arrived"
    saving = _share(found.savings["fabric"])
    yield f"Transfers {what}. That costs {saving} of the job's time. Look at the fabric."


def _worst(found: Diagnosis) -> tuple[Rank, float]:
    """The rank that caused the most waiting, and its share."""
    worst = max(found.ranks.values(), key=lambda rank: rank.caused_wait)
    return worst, worst.caused_wait / max(1, found.waited)


def _nobody(found: Diagnosis) -> str:
    if found.blind_spot:
        return f"Cannot tell: {found.blind_spot}."
    if found.from_dumps and not found.steps:
        return "Cannot tell: these dumps show no hang, and too few timed operations."
    if found.is_timed and not found.steps:
        return "Cannot tell: no rank has reported a timed operation."
    if not found.steps:
        return (
            "Cannot tell: too few collectives are seen to complete on two ranks. Either the job"
            " ended early, or its spans time only the enqueue."
        )
    steps = duration(found.duration) if found.is_timed else counted(len(found.steps), "step")
    if len(found.steps) < LEAST_STEPS:
        worst, share = _worst(found)
        return (
            f"Cannot tell from only {steps}. {_who(worst)} caused the most waiting, {share:.0%} of"
            " it, which may be chance."
        )
    if (unknown := found.unseen | _unjudged(found)) or found.missing_ranks:
        who = numbered(unknown) if unknown else counted(found.missing_ranks, "rank")
        return f"Cannot tell: data is missing for {who}. No other rank is slow, over {steps}."
    return f"No rank or group is slow, over {steps}."


def _unjudged(found: Diagnosis) -> set[int]:
    return {number for number, rank in found.ranks.items() if why_not_judged(found, rank)}


def _clocks(found: Diagnosis) -> Iterator[str]:
    wrong = found.wrong_clocks
    if wrong and wrong[0].clock.verdict == "suspect":
        offsets = [rank.clock.offset or 0 for rank in wrong]
        yield (
            f"Clocks differ by up to {duration(max(offsets) - min(offsets))}, with no clear"
            " majority; --reference can name a good one. That slows nothing."
        )
        return
    by_host = defaultdict(list)
    for rank in wrong:
        by_host[rank.host].append(rank)
    for host, ranks in list(by_host.items())[:3]:
        clock, numbers = ranks[0].clock, numbered(rank.rank for rank in ranks)
        who = _who(ranks[0]) if len(ranks) == 1 else f"The host {host} ({numbers})"
        has = "has" if any(rank.clock.pages for rank in ranks) else "likely has"
        jump = f", after a jump at {moment(clock.steps[0].at)}" if clock.steps else ""
        amount = f"{duration(abs(clock.offset or 0))} {clock.verdict}{jump}"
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
    is_whole = not (found.unseen or found.missing_ranks or found.blind_spot or found.is_timed)
    if found.lost is not None and len(found.steps) >= LEAST_STEPS and is_whole:
        yield f"With everything at its typical length, the job would save {_share(found.lost)}."


def caveats(found: Diagnosis) -> Iterator[str]:
    yield from found.notes
    if found.missing_ranks:
        who = numbered(found.unseen) if found.unseen else counted(found.missing_ranks, "rank")
        yield f"There is no data from {who}."
    if found.missing_events:
        events = counted(found.missing_events.total(), "event")
        yield f"{events} missing, of {numbered(found.missing_events)}."
    if found.steps and 0 < len(unjudged := _unjudged(found)) < len(found.ranks):
        yield f"Not judged, for being seen in too few {found.unit}s: {numbered(unjudged)}."
    if found.uneven_groups:
        yield (
            f"Transfers take over twice as long in {counted(found.uneven_groups, 'group')} as in"
            " others of the same shape, all along: either more data or a slow fabric."
        )
    if found.unfit and found.matched:
        yield f"Left out: {counted(found.unfit, 'collective')} that no clock offsets fit."
