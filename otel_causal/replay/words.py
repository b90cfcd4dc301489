"""Replay's events, reasons and results in words."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from otel_causal.replay.partial_order import Event, Reason, Step
from otel_causal.replay.properties import Result

_VERBS = {"start": "starts", "end": "ends", "send": "sends", "receive": "receives"}
_REASONS: dict[Reason, str] = {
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
_LONGEST_EXCERPT = 12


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
        yield f"{describe(before)} before {describe(after)}, because {_REASONS[reason]}"


def verdict(claim: str, result: Result) -> Iterator[str]:
    if result.status == "holds":
        yield f"Holds in every possible order: {claim}."
        return
    if result.status == "broken":
        yield f"Broken: every possible order breaks the claim that {claim}."
    else:
        yield f"Not ruled out: some possible orders break the claim that {claim}."
        yield "If something that leaves no span orders these, declare it with --order-by."
    for event in result.witnesses:
        yield f'  "{event.name}" in {event.process} (id={event.span_id}, trace {event.trace_id})'
    order, marked = result.counterexample, {event.span for event in result.witnesses}
    skipped = max(0, len(order) - _LONGEST_EXCERPT)
    excerpt = " (an excerpt; --format json has it all)" if skipped else ""
    yield f"One such order, as far as the failure{excerpt}:"
    for index, line in enumerate(numbered(order, result.witnesses)):
        if index >= skipped or order[index].span in marked:
            yield line
