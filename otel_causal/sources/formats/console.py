"""What the Python SDK's console exporter prints: a JSON object for each span."""

from __future__ import annotations

import re
from typing import Any

from otel_causal.fields import Record, at, each, hex_id, instant, optional
from otel_causal.sources.formats.records import (
    KIND,
    STATUS,
    STATUS_MESSAGE,
    TRACE_STATE,
    Event,
    Link,
    SpanRecord,
)

MARK = re.compile(r'"kind": ?"SpanKind\.')
PART = re.compile(r'"(context|start_time|telemetry\.sdk\.name)":')  # of a span, if not all of it
_MEMBER = re.compile(r"\{key=([^,]+), value=([^,]*)\}['\"]")  # in a TraceState's repr


def is_console(document: Any) -> bool:
    context = document.get("context") if isinstance(document, dict) else None
    return isinstance(context, dict) and "span_id" in context and "start_time" in document


def console_spans(record: Record) -> list[SpanRecord]:
    trace_id, span_id, state = _context(record)
    status, resource = optional(record, "status", dict), optional(record, "resource", dict)
    fields = {
        KIND: optional(record, "kind", str).removeprefix("SpanKind."),
        STATUS: optional(status, "status_code", str),
        STATUS_MESSAGE: optional(status, "description", str),
        TRACE_STATE: state,
    }
    span = SpanRecord(
        trace_id=trace_id,
        span_id=span_id,
        parent_id=_id(record, "parent_id", 8) if record.get("parent_id") else b"",
        name=optional(record, "name", str),
        start=instant(record, "start_time"),
        end=instant(record, "end_time"),
        # Older releases print the attributes alone.
        resource=optional(resource, "attributes", dict) if "attributes" in resource else resource,
        tags=optional(record, "attributes", dict) | {k: v for k, v in fields.items() if v},
        events=each("event", optional(record, "events", list), _event),
        links=each("link", optional(record, "links", list), _link),
    )
    return [span]


def _context(record: Record) -> tuple[bytes, bytes, str]:
    context = optional(record, "context", dict)
    with at("context"):
        members = _MEMBER.findall(optional(context, "trace_state", str))
        state = ",".join(map("=".join, members))
        return _id(context, "trace_id", 16), _id(context, "span_id", 8), state


def _id(record: Record, key: str, size: int) -> bytes:
    return hex_id({key: optional(record, key, str).removeprefix("0x")}, key, size)


def _event(record: Record) -> Event:
    name, tags = optional(record, "name", str), optional(record, "attributes", dict)
    return Event(instant(record, "timestamp"), name, tags)


def _link(record: Record) -> Link:
    trace_id, span_id, state = _context(record)
    return Link(trace_id, span_id, optional(record, "attributes", dict), state)
