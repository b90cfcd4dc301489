"""Replay's events, reasons and results in words."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from otel_causal.replay.partial_order import Event, Reason, Step
from otel_causal.replay.properties import Result
from otel_causal.report.clock_words import could_be
from otel_causal.skew.survey import Clock

_VERBS = {"start": "starts", "end": "ends", "send": "sends", "receive": "receives"}
REASONS: dict[Reason, str] = {
    "span": "both belong to one span",
    "parent": "a parent starts before its child",
    "link": "a linked span starts before the one that links to it ends",
    "reply": "a server starts before its client has the reply",
    "message": "a message is sent before it is received",
    "process": "one process's clock says so",
    "clock": "their machine's clock says so",
    "bounds": "they are further apart than the measured skew allows",
    "replay-clock": "their replay-clock readings say so",
    "declared": "of the declared ordering attribute",
}
DECLARE = "If something that leaves no span orders these, declare it with --order-by."
UNJOINED = "No chain of parents, links, replies or messages joins them"
_LONGEST_EXCERPT = 12


class ClockLimits(NamedTuple):
    """Why a clock may fail to order two events."""

    within: str  # both are on it
    between: str  # one is


def describe(event: Event) -> str:
    return f'"{event.name}" {_VERBS[event.kind]} in {event.process} (id={event.span_id})'


def numbered(events: Sequence[Event], marked: Iterable[Event] = ()) -> Iterator[str]:
    width = min(max((len(event.process) for event in events), default=0), 40)
    spans = {event.span for event in marked}
    for number, event in enumerate(events, 1):
        mark = "  <--" if event.span in spans else ""
        what = f"{event.kind:<7} {event.name}  (id={event.span_id})"
        yield f"{number:>6}  {event.process:<{width}}  {what}{mark}"


def reasons(steps: Iterable[Step]) -> Iterator[str]:
    for before, after, reason in steps:
        yield f"{describe(before)} before {describe(after)}, because {REASONS[reason]}"


def why_unordered(first: Event, second: Event, clocks: Mapping[str, ClockLimits]) -> str:
    """The page says the same."""
    one, other = (event.span.origin.clock for event in (first, second))
    if one == other:
        return f"{UNJOINED}, and {clocks[one].within}."
    both = " and ".join(dict.fromkeys((clocks[one].between, clocks[other].between)))
    return f"{UNJOINED}, and their times do not settle it: {both}."


def limits_of(name: str, clock: Clock | None, ignore_times: bool) -> ClockLimits:
    if ignore_times:
        return ClockLimits("times are ignored", "times are ignored")
    if not clock or clock.basis == "unnamed":
        within = f"they are too close for {name} to order, unless it is several machines"
        return ClockLimits(within, f"{name} has not been measured against another clock")
    if clock.may_run_backwards:
        told = f"the clock of {name} was set back or contradicts itself"
        return ClockLimits(told, told)
    return ClockLimits(f"they are too close for the clock of {name} to order", _bounds(clock))


def _bounds(clock: Clock) -> str:
    if not clock.is_steady:
        return f"{clock.id} drifts or steps"
    if clock.id == clock.reference:
        return f"{clock.id} is the reference"
    if clock.low is None and clock.high is None:
        return f"{clock.id} has not been measured against another clock"
    return could_be(clock)


def verdict(claim: str, result: Result, why: Sequence[str]) -> Iterator[str]:
    if result.status == "holds":
        yield f"Holds in every possible order: {claim}."
        return
    if result.status == "broken":
        yield f"Broken: every possible order breaks the claim that {claim}."
    else:
        yield f"Not ruled out: some possible orders break the claim that {claim}."
        yield DECLARE
    for event in result.witnesses:
        yield f'  "{event.name}" in {event.process} (id={event.span_id}, trace {event.trace_id})'
    yield from why
    order, marked = result.counterexample, {event.span for event in result.witnesses}
    skipped = max(0, len(order) - _LONGEST_EXCERPT)
    excerpt = " (an excerpt; --format json has it all)" if skipped else ""
    yield f"One such order, as far as the failure{excerpt}:"
    for index, line in enumerate(numbered(order, result.witnesses)):
        if index >= skipped or order[index].span in marked:
            yield line
