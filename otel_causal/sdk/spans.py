"""Puts the clock's attributes on a span. This runs for every span, so it is kept lean."""

from __future__ import annotations

from typing import Any

from opentelemetry.trace import SpanContext

from otel_causal.attributes import (
    HLC_END,
    HLC_START,
    RECEIVED,
    RECEIVED_AT,
    REPLAY_END,
    REPLAY_START,
)
from otel_causal.clocks.stamp import Stamp, parse_stamp
from otel_causal.sdk import faults
from otel_causal.sdk.process import PROCESS

_tick = PROCESS.clock.tick


def stamp_start(span: Any) -> None:
    """Stamp a span that has just started. A second call does nothing."""
    try:
        if hasattr(span, "_causal"):
            return
        # No public property, and no call that can be spared: each adds 1% to an empty span.
        resource, name = PROCESS.latest_name
        if resource is not span._resource:
            name = PROCESS.clock_name(span._resource)
        attributes: dict[str, Any] = {**name.span_attributes}
        if span._links._dq or PROCESS.replay is not None:
            _add_received([span._parent, *(link.context for link in span.links)], attributes)
        elif span._parent is not None and (stamp := PROCESS.receive(span._parent)):
            attributes[RECEIVED], attributes[RECEIVED_AT] = (stamp,), PROCESS.clock.wall_ns()
        attributes[HLC_START] = _tick().to_bytes(8).hex()
        if PROCESS.replay is not None:
            PROCESS.replay.mark(
                REPLAY_START, attributes, getattr(span, "_causal_given_start", None)
            )
        span._causal = attributes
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


def _add_received(senders: list[SpanContext | None], attributes: dict[str, Any]) -> None:
    latest: dict[str, Stamp] = {}
    for sender in filter(None, senders):
        PROCESS.receive_reading(sender, attributes)
        stamp = parse_stamp(PROCESS.receive(sender))
        if stamp is not None and stamp.sent_ns >= latest.get(stamp.clock, stamp).sent_ns:
            latest[stamp.clock] = stamp
    if latest:
        attributes[RECEIVED] = tuple(map(str, latest.values()))
        attributes[RECEIVED_AT] = PROCESS.clock.wall_ns()
