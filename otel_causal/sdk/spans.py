"""Puts the clock's attributes on a span. This runs for every span, so it is kept lean."""

from __future__ import annotations

from typing import Any

from opentelemetry.sdk.trace import Span

from otel_causal.attributes import (
    HLC_END,
    HLC_START,
    RECEIVED,
    RECEIVED_AT,
    REPLAY_END,
    REPLAY_START,
)
from otel_causal.clocks.stamp import Stamp
from otel_causal.sdk import faults
from otel_causal.sdk.process import PROCESS

_tick = PROCESS.clock.tick


def stamp_start(span: Span) -> None:
    """Stamp a span that has just started. A second call does nothing."""
    try:
        if hasattr(span, "_causal"):
            return
        attributes: dict[str, Any] = {**PROCESS.clock_name(span._resource).span_attributes}
        # Not the public properties: they cost a call each, and `links` locks and copies.
        parent = span._parent
        if (parent is not None and parent.is_remote) or span._links:
            _add_received(span, attributes)
        attributes[HLC_START] = _tick().to_bytes(8).hex()
        if PROCESS.replay is not None:
            PROCESS.replay.mark(
                REPLAY_START, attributes, getattr(span, "_causal_given_start", None)
            )
        span._causal = attributes  # type: ignore[attr-defined]
    except Exception:
        faults.report("stamp a span")


def stamp_end(span: Any, given_ns: int | None = None) -> None:
    """Write the attributes of a span that is about to end, if its start was stamped."""
    try:
        attributes = getattr(span, "_causal", None)
        if attributes is None:
            return
        span._causal = None
        attributes[HLC_END] = _tick().to_bytes(8).hex()
        if PROCESS.replay is not None:
            PROCESS.replay.mark(REPLAY_END, attributes, given_ns)
        try:
            # Past the span's limits. Through `set_attributes` a full span would lose either
            # the stamp or an application's attribute, and a length limit would cut a stamp.
            span._attributes._dict.update(attributes)
        except AttributeError:
            span.set_attributes(attributes)
    except Exception:
        faults.report("stamp a span's end")


def _add_received(span: Span, attributes: dict[str, Any]) -> None:
    latest: dict[str, Stamp] = {}
    for sender in (span.parent, *[link.context for link in span.links]):
        if sender is None:
            continue
        if PROCESS.replay is not None:
            PROCESS.receive_reading(sender, attributes)
        stamp = PROCESS.receive(sender)
        if stamp is not None and stamp.sent_ns >= latest.get(stamp.clock, stamp).sent_ns:
            latest[stamp.clock] = stamp
    if latest:
        attributes[RECEIVED] = tuple(map(str, latest.values()))
        attributes[RECEIVED_AT] = PROCESS.clock.wall_ns()
