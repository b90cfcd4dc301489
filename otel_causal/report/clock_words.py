"""What is known of a clock, in a sentence."""

from __future__ import annotations

from collections.abc import Iterator

from otel_causal.report.words import counted, duration, listed, moment
from otel_causal.rules.habits import Habits
from otel_causal.skew.survey import Clock, Incident, Survey

_FIXED = {
    "unnamed": "{id} is only a service's name, and may be many machines.",
    "too-little-evidence": "{id} has too few edges to other named clocks to be judged.",
    "contradictory": "{id}'s evidence contradicts itself, and no drift or step explains it.",
}
_GROUNDS = {
    "likely": ", by the ends of its spans, though no violation proves it",
    "simplest": ": any other explanation needs more wrong clocks",
    "arrivals": ", if this machine's own clock is right and the exporters are prompt",
    "margins": ", going by how its hops' margins moved",
    "given": ", as --reference says",
}
SETTLE = (
    "A call to it or from it, whose client outlasts its server, would settle it. So would a"
    " sidecar on that machine that exports to a gateway."
)


def explanation(clock: Clock) -> str:
    if clock.basis in _FIXED:
        return _FIXED[clock.basis].format(id=clock.id)
    if hop := clock.wrong_hop:
        told = f"{hop.cause} is at least {duration(hop.least)} ahead of {hop.effect}"
        if hop.other_is_sound:
            return f"{told}; {clock.id} is the one that nothing vouches for."
        return f"{told}; the traffic cannot tell which of them is wrong."
    if clock.basis == "no-majority":
        return f"{clock.id} is in a group that disagrees and has no clear majority{_apart(clock)}."
    if clock.basis == "unproven":
        return f"{clock.id} seems {amount(clock.offset)}, but uneven latency could explain that."
    if clock.basis == "unbounded":
        return f"{could_be(clock)}. {SETTLE}"
    if clock.is_blamed:
        return f"{_blame(clock)}{_between(clock)}{_GROUNDS.get(clock.basis, '')}.{_history(clock)}"
    agrees = "the clocks that it meets" if clock.offset is None else "the majority"
    return f"{clock.id} agrees with {agrees}.{_history(clock)}"


def verdict_sentence(survey: Survey) -> str | None:
    """The answer, if any clock is blamed or suspect."""
    clocks = survey.worst_first()
    if blamed := [clock for clock in clocks if clock.is_blamed]:
        if len(blamed) == 1:
            return explanation(blamed[0])
        told = [f"{_blame(clock)}{' and drifting' if clock.drift else ''}" for clock in blamed]
        past = sum(map(_is_past, blamed))
        tense = "were" if past == len(blamed) else "have been" if past else "are"
        return f"{counted(len(blamed), 'clock')} {tense} wrong: {listed(told, 3)}."
    if divided := [clock for clock in clocks if clock.basis == "no-majority"]:
        group = [clock for clock in divided if clock.group == divided[0].group]
        offsets = [clock.offset or 0 for clock in group]
        disagree = "disagreed" if agree_again(group, survey) else "disagree"
        return (
            f"Clocks {disagree} by {duration(max(offsets) - min(offsets))} with no clear majority:"
            f" {listed([clock.id for clock in divided])}. Name a good one with --reference."
        )
    hops = {clock.wrong_hop.least: clock for clock in clocks if clock.wrong_hop}
    return explanation(hops[max(hops)]) if hops else None


def agree_again(clocks: list[Clock], survey: Survey) -> bool:
    return (
        len(clocks) > 1 and max(map(latest, clocks)) - min(map(latest, clocks)) < survey.threshold
    )


def unheard_reference(survey: Survey) -> str | None:
    if survey.reference and survey.clocks and survey.reference not in survey.clocks:
        return f"--reference decides nothing: {survey.reference} has no edge to another clock."
    return None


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
    return f"{clock.id} could be {behind} or {ahead}, against {clock.reference}"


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
    return f"{clock.id} {'was' if _has_changed(clock) else 'is'} {amount(clock.offset)}"


def latest(clock: Clock) -> int:
    """In a capture, its offset is of its worst moment."""
    return round(clock.track.offset[-1]) if clock.track else clock.offset or 0


def _has_changed(clock: Clock) -> bool:
    worst = clock.offset or 0
    return _is_past(clock) or abs(latest(clock) - worst) > abs(worst) / 4


def _apart(clock: Clock) -> str:
    if clock.reference == clock.id or clock.low is None or clock.high is None:
        return ""
    return f": {duration(clock.low)} to {duration(clock.high)} against {clock.reference}"


def _between(clock: Clock) -> str:
    # The proof may rest on another good clock than the reference.
    sign = 1 if (clock.offset or 0) > 0 else -1
    least, most = (clock.low, clock.high)[::sign]
    if least is None or sign * least <= 0 or least == most:
        return ""
    if most is None:
        return " or more"
    if duration(least) == duration(most):
        return f", to within {duration(abs(most - least))}"
    return f", between {duration(abs(least))} and {duration(abs(most))}"


def _history(clock: Clock) -> str:
    told = f" It drifts by {clock.drift * 1e6:+,.0f} ppm." if clock.drift else ""
    if clock.incidents and _is_past(clock):
        last = clock.incidents[-1]
        was = "" if clock.is_blamed else f", before which it was {amount(last.peak)}"
        return f" It has been right since {moment(last.end)}{was}."
    if clock.is_blamed and _has_changed(clock):
        told = f" It is now {amount(latest(clock))}."
    steps = [
        f"{'forward' if by > 0 else 'back'} {duration(abs(by))} at {moment(at)}"
        for at, by in clock.steps
    ]
    return f"{told} It stepped {listed(steps, 3)}." if steps else told
