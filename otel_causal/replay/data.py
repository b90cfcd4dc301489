"""Replay as JSON, for programs and for the page."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from otel_causal.replay.partial_order import Event, PartialOrder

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


def page_view(
    order: PartialOrder, suggested: Sequence[Event], marked: Sequence[Event]
) -> dict[str, Any]:
    """`suggested` is a whole possible order; `marked` are the spans at fault in it."""
    events = order.events
    zero = min((found.time_ns for found in events if found.time_ns), default=0)
    return {
        "events": [event(e) | {"time_ns": e.time_ns - zero if e.time_ns else None} for e in events],
        # Nodes past the events are gates: each passes once all before it have.
        "after": order.after,
        "arrows": [
            [first.index, second, reason]
            for first in events
            for second, reason in order.edges(first.index)
            if reason in _MESSAGES and events[second].process != first.process
        ],
        "suggested": [found.index for found in suggested],
        "marked": [found.index for found in marked],
    }
