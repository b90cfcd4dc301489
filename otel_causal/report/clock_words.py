"""What is known of a clock, in a sentence."""

from __future__ import annotations

from otel_causal.report.words import counted, duration, listed, moment
from otel_causal.skew.survey import Clock, Survey

_FIXED = {
    "unnamed": "{id} is only a service's name, and may be many machines.",
    "too-little-evidence": "{id} has too few edges to other named clocks to be judged.",
    "contradictory": "{id}'s evidence contradicts itself, and no drift or step explains it.",
}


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
        return f"{clock.id} seems {_amount(clock)}, but uneven latency could explain that."
    if clock.basis == "margins":
        return f"{clock.id} has moved {_amount(clock)}, by its hops' margins{_motion(clock)}."
    if clock.basis == "likely":
        return f"{clock.id} is likely {_amount(clock)}, by when its ranks leave collectives."
    if clock.basis == "proven":
        return f"{clock.id} is {_amount(clock)}{_between(clock)}{_motion(clock)}."
    if clock.offset is None:
        return f"Nothing contradicts {clock.id}; one-way traffic gives no estimate."
    return f"{clock.id} agrees with the majority{_motion(clock)}."


def verdict_sentence(survey: Survey) -> str | None:
    """The answer, if any clock is blamed or suspect."""
    clocks = survey.worst_first()
    if blamed := [clock for clock in clocks if clock.is_blamed]:
        if len(blamed) == 1:
            return explanation(blamed[0])
        amounts = [f"{c.id} is {_amount(c)}{' and drifting' if c.drift else ''}" for c in blamed]
        return f"{counted(len(blamed), 'clock')} are wrong: {listed(amounts, 3)}."
    if divided := [clock for clock in clocks if clock.basis == "no-majority"]:
        offsets = [clock.offset or 0 for clock in divided if clock.group == divided[0].group]
        return (
            f"Clocks disagree by {duration(max(offsets) - min(offsets))} with no clear majority:"
            f" {listed([clock.id for clock in divided])}. Name a good one with --reference."
        )
    hops = {clock.wrong_hop.least: clock for clock in clocks if clock.wrong_hop}
    return explanation(hops[max(hops)]) if hops else None


def contradiction(survey: Survey) -> str:
    pairs = listed([f"{first} and {second}" for first, second in survey.contradictions], 3)
    return (
        f"The evidence between {pairs} contradicts itself, and no drift or step explains it, so it"
        " blames nobody. Look for faulty instrumentation, or several machines under one name."
    )


def _amount(clock: Clock) -> str:
    offset = clock.offset or 0
    return f"{duration(abs(offset))} {'ahead' if offset > 0 else 'behind'}"


def _apart(clock: Clock) -> str:
    if clock.reference == clock.id or clock.low is None or clock.high is None:
        return ""
    return f": {duration(clock.low)} to {duration(clock.high)} against {clock.reference}"


def _between(clock: Clock) -> str:
    # The proof may rest on another good clock than the reference.
    if clock.low is None or clock.high is None or clock.low <= 0 <= clock.high:
        return ""
    least, most = (clock.low, clock.high) if (clock.offset or 0) > 0 else (-clock.high, -clock.low)
    if duration(least) == duration(most):
        return f", to within {duration(most - least)}"
    return f", between {duration(least)} and {duration(most)}"


def _motion(clock: Clock) -> str:
    told = f", drifting {clock.drift * 1e6:+.0f} ppm" if clock.drift else ""
    steps = [
        f"{'forward' if by > 0 else 'back'} {duration(abs(by))} at about {moment(at)}"
        for at, by in clock.steps
    ]
    return f"{told}; it stepped {listed(steps, 3)}" if steps else told
