"""Replay as JSON, for programs and for the page."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from otel_causal.replay.partial_order import Event, PartialOrder
from otel_causal.replay.words import REASONS, UNJOINED, ClockLimits

MOST_EVENTS = 600
_MESSAGES = ("parent", "link", "reply", "message")


def event(found: Event) -> dict[str, Any]:
    return {
        "kind": found.kind,
        "name": found.name,
        "service": found.service,
        "process": found.process,
        "trace_id": found.trace_id,
        "span_id": found.span_id,
        "time_ns": found.time_ns,
    }


def events_in_json(events: Iterable[Event]) -> Iterator[str]:
    """The same as `event` gives, as text. That takes a fraction of the time and of the memory."""

    @lru_cache(maxsize=4096)
    def opening(kind: str, name: bytes, service: str, process: str) -> str:
        names = {"name": name.decode(errors="replace"), "service": service, "process": process}
        return json.dumps({"kind": kind, **names}).removesuffix("}")

    for found in events:
        span = found.span
        yield (
            f"{opening(found.kind, span.raw_name, span.origin.service, found.process)},"
            f' "trace_id": "{span.trace_id.hex()}", "span_id": "{span.span_id.hex()}",'
            f' "time_ns": {found.time_ns}}}'
        )


def page_view(
    order: PartialOrder,
    suggested: Sequence[Event],
    marked: Sequence[Event],
    limits: Mapping[str, ClockLimits],
    corrected: Callable[[Event], int],
) -> dict[str, Any]:
    """`suggested` is a whole possible order; `marked` are the spans at fault in it."""
    events = order.events
    zero = min((corrected(found) for found in events if found.time_ns), default=0)

    def placed(found: Event) -> dict[str, Any]:
        times = {"time_ns": found.time_ns - zero, "corrected_ns": corrected(found) - zero}
        known = times if found.time_ns else dict.fromkeys(times)
        return event(found) | known | {"clock": found.span.origin.clock}

    return {
        "events": list(map(placed, events)),
        # Nodes past the events are gates: each passes once all before it have.
        "after": [list(order.after[node]) for node in range(len(order.after))],
        "reasons": [
            [reason for _, reason in order.edges(node)] for node in range(len(order.after))
        ],
        "words": {"reasons": REASONS, "unjoined": UNJOINED, "limits": list(limits.items())},
        "arrows": [
            [first.index, second, reason]
            for first in events
            for second, reason in order.edges(first.index)
            if reason in _MESSAGES and events[second].process != first.process
        ],
        "suggested": [found.index for found in suggested],
        "marked": [found.index for found in marked],
    }
