"""What is known of a clock, in a sentence."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from otel_causal.basics import MS
from otel_causal.report.words import counted, duration, listed, moment
from otel_causal.rules.habits import Habits
from otel_causal.skew.survey import UNSYNCHRONISED, Clock, Incident, Rivals, Survey, Witness

_DECAY = 500e-6  # the kernel widens its bound at this rate, until its time service answers again
_NORMAL_ERROR = 600 * MS  # what that comes to between the answers of a working one

_FIXED = {
    "unnamed": "{id} is only a service's name, and may be many machines.",
    "too-little-evidence": "{id} has too few edges to other named clocks to be judged.",
    "contradictory": "{id}'s evidence contradicts itself, and no drift or step explains it.",
    "unproven": "{id} is at odds with other clocks, but nothing proves which side is wrong.",
}
_GROUNDS = {
    "likely": ", by an estimate that no bound proves",
    "simplest": ": any other explanation needs more wrong clocks",
    "given": ", as --reference says",
}
_EVENTS = {
    "cause": "{effect} on {behind} came {by} before its cause on {ahead}",
    "reply": "{effect} on {ahead} began {by} after its caller on {behind} had the reply",
    "end": "{effect} on {ahead} ended over {by} after its caller on {behind} did",
    "arrival": "A span of {ahead} reached {behind} {by} before it ended",
    "exit": "{behind} left a collective at least {by} before {ahead} did",
    "exchange": "In an exchange of times, {ahead} was at least {by} ahead of {behind}",
}
SETTLE = (
    "A call to it or from it, whose client outlasts its server, would settle it. So would"
    " a probe on that machine."
)
SETTLE_RIVALS = (
    "Quick calls between either side and a third clock would settle it, as would probes,"
    " --prometheus or --reference."
)


def explanation(clock: Clock) -> str:
    if clock.basis in _FIXED:
        return _FIXED[clock.basis].format(id=clock.label)
    if clock.rivals:
        return f"{rivals(clock.rivals)}{_cause_of_doubt(clock)} {SETTLE_RIVALS}"
    if clock.basis == "unbounded":
        return f"{could_be(clock)}. {SETTLE}"
    if clock.is_blamed:
        told = f"{_blame(clock)}{_between(clock)}{_GROUNDS.get(clock.basis, '')}."
        return told + _history(clock) + cause(clock)
    return f"{clock.label} agrees with the clocks that it meets.{_history(clock)}"


def cause(clock: Clock) -> str:
    """What the time service of a wrong clock says, as a sentence to follow another."""
    if (error := clock.max_error) is None:
        return ""
    if error >= UNSYNCHRONISED:
        return f" Its time service has not answered for over {duration(error / _DECAY)}, if ever."
    if not clock.rules_out(clock.least_error):
        if error > _NORMAL_ERROR:
            return f" Its time service last answered {duration(error / _DECAY)} ago."
        return f" Its time service holds it only to within {duration(error)}."
    if others := clock.synchronised_opponents:
        told = f"{clock.id} and {others[0]} both claim to be synchronised"
        return f" {told}, so their time sources disagree."
    return f" Yet its time service claims that it is within {duration(error)} of true time."


def _cause_of_doubt(clock: Clock) -> str:
    return (
        cause(clock) if clock.synchronised_opponents and clock.rules_out(clock.least_error) else ""
    )


def rivals(found: Rivals) -> str:
    one, many = ("was", "were") if found.until else ("is", "are")
    ahead, behind = (f"{listed(side, 3)} {one if len(side) == 1 else many}" for side in found[:2])
    until = f", until {moment(found.until)}" if found.until else ""
    return f"Either {ahead} ahead or {behind} behind, by {duration(found.by)} or more{until}."


def witness(found: Witness) -> str:
    effect = f'"{found.operation}"' if found.operation else "A span"
    names = {"ahead": found.ahead, "behind": found.behind}
    told = _EVENTS[found.event].format(effect=effect, by=duration(found.by), **names)
    trace = f" (trace {found.trace_id})" if found.trace_id else ""
    if found.event == "exchange":
        return f"{told}, and at least {found.edges - 1:,} more exchanges showed the same."
    return f"{told}{trace}, and at least {found.edges - 1:,} more edges on that hop ran backwards."


def verdict_sentence(survey: Survey) -> str | None:
    """The answer, if any clock is blamed or suspect. What pages comes before what is likely."""
    clocks = survey.worst_first()
    suspects = [clock for clock in clocks if clock.rivals]
    blamed = [clock for clock in clocks if clock.pages]
    if suspects and not blamed:
        return explanation(max(suspects, key=lambda clock: clock.witnesses[0].by))
    blamed = blamed or [clock for clock in clocks if clock.is_blamed]
    if len(blamed) < 2:
        return explanation(blamed[0]) if blamed else None
    told = [f"{_blame(clock)}{' and drifting' if clock.drift else ''}" for clock in blamed]
    past = sum(map(_is_past, blamed))
    tense = "were" if past == len(blamed) else "have been" if past else "are"
    wrong = "wrong" if blamed[0].pages else "likely wrong"
    return f"{counted(len(blamed), 'clock')} {tense} {wrong}: {listed(told, 3)}."


def unheard_reference(survey: Survey) -> str | None:
    if survey.distrusted:
        return f"--reference is not trusted for {listed(survey.distrusted)}, which are in conflict."
    unheard = [name for name in survey.references if name not in survey.clocks]
    if unheard and survey.clocks:
        has = "has" if len(unheard) == 1 else "have"
        return f"--reference decides nothing: {listed(unheard)} {has} no edge to another clock."
    return None


def sensitivity(survey: Survey) -> str:
    """How small an error an all-clear would have seen, as a sentence to follow it."""
    cleared = [clock for clock in survey.clocks.values() if clock.verdict == "ok"]
    measured = [clock for clock in cleared if clock.low is not None and clock.high is not None]
    if not (widest := max((max(-(c.low or 0), c.high or 0) for c in measured), default=0)):
        return ""
    which = (
        f"any of the {len(cleared):,} clocks"
        if len(cleared) == len(survey.clocks)
        else f"{len(cleared):,} of the {len(survey.clocks):,} clocks"
    )
    return f" An error over {duration(widest)} would have shown on {which}."


def groups(survey: Survey) -> str | None:
    """Where the clocks that are ok fall into groups that no calls join."""
    members: dict[str | None, list[str]] = defaultdict(list)
    for clock in survey.clocks.values():
        members[clock.reference] += [clock.label] * (clock.verdict == "ok")
    _, *smaller = sorted(filter(None, members.values()), key=len, reverse=True) or [[]]
    if not smaller:
        return None
    more = f" The same goes for {counted(len(smaller) - 1, 'more group')}." * (len(smaller) > 1)
    return (
        f"No calls join {listed(smaller[0])} to the other clocks, so those are ok only among"
        f" themselves, and could all be wrong together.{more}"
    )


def out_of_sight(incidents: list[Incident]) -> str:
    """The latest first."""
    first, more = incidents[0], len(incidents) - 1
    when = f"when last seen, at {moment(first.end)}"
    told = f"{first.clock} was wrong {when}: up to {amount(first.peak)}."
    return (
        f"{told} So {'was' if more == 1 else 'were'} {counted(more, 'more clock')}."
        if more
        else told
    )


def fixed(incidents: list[Incident]) -> str:
    """The latest first."""
    told = [f"{one.clock} was up to {amount(one.peak)}" for one in incidents]
    return f"Fixed at {moment(incidents[0].end)}: {listed(told, 3)}."


def could_be(clock: Clock) -> str:
    """All that its bounds say."""
    if clock.reference == clock.id:
        return f"No clock that agrees with {clock.id} holds it to within a second"
    behind, ahead = (
        f"any amount {side}" if most is None else f"{duration(max(most, 0))} {side}"
        for most, side in ((clock.low and -clock.low, "behind"), (clock.high, "ahead"))
    )
    return f"{clock.label} could be {behind} or {ahead}, against {clock.reference}"


def habits(found: Habits) -> Iterator[str]:
    for (name, service), tick in sorted(found.ticks.items()):
        yield f"{service} on {name} reads its clock only every {duration(tick)}."
    for operations, does in (
        (found.backdated, "starts when it begins to wait, so only its end is judged"),
        (found.queued, "is queued work, for which its caller does not wait"),
    ):
        for service, operation in sorted(operations):
            yield f'"{operation.decode(errors="replace")}" of {service} {does}.'


def contradiction(torn: list[tuple[str, str]]) -> str:
    pairs = listed([f"{first} and {second}" for first, second in torn], 3)
    return (
        f"The evidence between {pairs} contradicts itself, and no drift or step explains it, so it"
        " blames nobody. Look for several machines under one name, or for faulty"
        " instrumentation, such as queued work, whose span --backdated can name."
    )


def amount(offset: int | None) -> str:
    return f"{duration(abs(offset or 0))} {'ahead' if (offset or 0) > 0 else 'behind'}"


def _is_past(clock: Clock) -> bool:
    return not any(found.lasts for found in clock.incidents)


def _blame(clock: Clock) -> str:
    told = f"{clock.label} {'was' if _has_changed(clock) else 'is'} {amount(clock.offset)}"
    return (
        f"{told} when last seen, at {moment(clock.incidents[-1].end)}"
        if _is_silent(clock)
        else told
    )


def _is_silent(clock: Clock) -> bool:
    return bool(clock.incidents) and clock.incidents[-1].state == "out-of-sight"


def latest(clock: Clock) -> int:
    """In a capture, its offset is of its worst moment. A track that only says how wrong the clock
    was at least, or that ends before a relapse, does not say where it is now."""
    track, last = clock.track, clock.incidents[-1] if clock.incidents else None
    if track and last and last.lasts and (last.is_relapse or not track.is_fitted):
        return last.peak
    return round(track.offset[-1]) if track else clock.offset or 0


def _has_changed(clock: Clock) -> bool:
    worst = clock.offset or 0
    return _is_past(clock) or _is_silent(clock) or abs(latest(clock) - worst) > abs(worst) / 4


def _between(clock: Clock) -> str:
    sign = 1 if (clock.offset or 0) > 0 else -1
    least, most = (clock.low, clock.high)[::sign]
    if least is None or sign * least <= 0 or least == most or _is_silent(clock):
        return ""
    if most is None:
        is_the_least = duration(abs(least)) == duration(abs(clock.offset or 0))
        return " or more" if is_the_least else f", and {duration(abs(least))} at the least"
    if duration(least) == duration(most):
        return f", to within {duration(abs(most - least))}"
    return f", between {duration(abs(least))} and {duration(abs(most))}"


def _history(clock: Clock) -> str:
    told = f" It drifts by {clock.drift * 1e6:+,.0f} ppm." if clock.drift else ""
    if clock.incidents and _is_past(clock):
        last = clock.incidents[-1]
        was = "" if clock.is_blamed else f", before which it was {amount(last.peak)}"
        return f" It has been right since {moment(last.end)}{was}."
    if clock.is_blamed and _has_changed(clock) and not _is_silent(clock):
        told = f" It is now {amount(latest(clock))}."
    steps = [
        f"{'forward' if by > 0 else 'back'} {duration(abs(by))} at {moment(at)}"
        for at, by in clock.steps
    ]
    return f"{told} It stepped {listed(steps, 3)}." if steps else told
