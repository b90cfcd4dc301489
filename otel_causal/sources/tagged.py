"""Spans that keep everything in tags, as Jaeger's and Zipkin's do, to an OTLP request."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from otel_causal import attributes as names
from otel_causal.spans.schema import WHOLE

Tags = dict[str, Any]

KINDS = {"internal": 1, "server": 2, "client": 3, "producer": 4, "consumer": 5}
_OK, _ERROR = 1, 2
_STATUSES = {"unset": 0, "ok": _OK, "error": _ERROR}
# Exporters write an array as JSON or join it with commas. These ones' items hold no punctuation.
_ARRAYS = (names.RECEIVED, "host.ip")
_ITEM = re.compile(r"""[^\s,"'\[\]()]+""")
_INTEGERS = (names.RECEIVED_AT, names.SHIFT_NS, names.VIOLATION_BY_NS, names.ORDER)
_INTEGER = re.compile(r"-?[0-9]{1,19}")
_DROPPED = [f"dropped_{part}_count" for part in ("attributes", "events", "links")]
_DEEPEST = 16  # protobuf refuses to parse messages that nest much further


@dataclass
class Event:
    time: int
    name: str
    tags: Tags = field(default_factory=dict)
    dropped: int = 0


@dataclass
class Link:
    trace_id: bytes
    span_id: bytes
    tags: Tags
    trace_state: str = ""
    dropped: int = 0


@dataclass
class TaggedSpan:
    """Times are in ns, and 0 if unknown."""

    trace_id: bytes
    span_id: bytes
    parent_id: bytes
    name: str
    start: int
    end: int
    resource: Tags
    tags: Tags
    events: list[Event]
    links: list[Link]
    flags: int = 0


def request_of(spans: Iterable[TaggedSpan]) -> bytes:
    request = WHOLE["traces"]()
    groups: dict[str, Any] = {}
    scopes: dict[tuple[str, bytes, bytes], Any] = {}
    for span in spans:
        tags, process = dict(span.tags), repr(span.resource)
        name, version = _take_scope(tags, "name"), _take_scope(tags, "version")
        if process not in groups:
            resource = {"attributes": _attributes(_retyped(span.resource))}
            groups[process] = request.resource_spans.add(resource=resource)
        if (process, name, version) not in scopes:
            scope = {"name": name, "version": version}
            scopes[process, name, version] = groups[process].scope_spans.add(scope=scope)
        scopes[process, name, version].spans.add(**_span(span, tags))
    return bytes(request.SerializeToString())


def _span(span: TaggedSpan, tags: Tags) -> dict[str, Any]:
    fields = _take_fields(tags)
    return {
        **fields,
        "trace_id": span.trace_id,
        "span_id": span.span_id,
        "parent_span_id": span.parent_id,
        "name": _utf8(span.name),
        "flags": span.flags,
        "start_time_unix_nano": span.start,
        "end_time_unix_nano": span.end,
        "attributes": _attributes(_retyped(tags)),
        "events": [_event(event) for event in span.events],
        "links": [_link(link) for link in span.links],
    }


def _take_fields(tags: Tags) -> dict[str, Any]:
    """Remove the tags that stand for fields of an OTLP span, and return those fields."""
    fields = {
        "kind": _take_choice(tags, "span.kind", KINDS),
        "status": _take_status(tags),
        "trace_state": _take_text(tags, "w3c.tracestate"),
    }
    for name in _DROPPED:
        if re.fullmatch(r"[0-9]{1,9}", str(tags.get(f"otel.{name}"))):
            fields[name] = int(tags.pop(f"otel.{name}"))
    return fields


def _take_text(tags: Tags, key: str) -> bytes:
    return _utf8(tags.pop(key)) if isinstance(tags.get(key), str) else b""


def _take_choice(tags: Tags, key: str, choices: dict[str, int]) -> int:
    """A value that is none of the choices stays a tag."""
    return choices[tags.pop(key).lower()] if str(tags.get(key)).lower() in choices else 0


def _take_scope(tags: Tags, part: str) -> bytes:
    new, old = (_take_text(tags, f"otel.{word}.{part}") for word in ("scope", "library"))
    return new or old


def _take_status(tags: Tags) -> dict[str, Any] | None:
    code = _take_choice(tags, "otel.status_code", _STATUSES)
    message = _take_text(tags, "otel.status_description")
    error = str(tags.get("error", False)).lower()
    if error not in ("false", "0") and code != _OK:
        code = _ERROR
        if error == "true":
            del tags["error"]
        elif not message:
            message = _take_text(tags, "error")
    return {"code": code, "message": message} if code or message else None


def _retyped(tags: Tags) -> Tags:
    """Give the attributes that analysis reads the types that they had before they were tags."""
    tags = dict(tags)
    for key in _ARRAYS:
        if isinstance(tags.get(key), str):
            tags[key] = _ITEM.findall(tags[key])
    for key in _INTEGERS:
        if isinstance(tags.get(key), str) and _INTEGER.fullmatch(tags[key]):
            tags[key] = int(tags[key])
    return tags


def _event(event: Event) -> dict[str, Any]:
    return {
        "time_unix_nano": event.time,
        "name": _utf8(event.name),
        "attributes": _attributes(event.tags),
        "dropped_attributes_count": event.dropped,
    }


def _link(link: Link) -> dict[str, Any]:
    return {
        "trace_id": link.trace_id,
        "span_id": link.span_id,
        "trace_state": _utf8(link.trace_state),
        "attributes": _attributes(link.tags),
        "dropped_attributes_count": link.dropped,
    }


def _attributes(tags: Tags, depth: int = 0) -> list[dict[str, Any]]:
    return [{"key": _utf8(key), "value": _value(value, depth)} for key, value in tags.items()]


def _value(value: object, depth: int) -> dict[str, Any]:
    match value:
        case str():
            return {"string_value": _utf8(value)}
        case bool():
            return {"bool_value": value}
        case int() if -(2**63) <= value < 2**63:
            return {"int_value": value}
        case float():
            return {"double_value": value}
        case bytes():
            return {"bytes_value": value}
        case list() if depth < _DEEPEST:
            return {"array_value": {"values": [_value(item, depth + 1) for item in value]}}
        case dict() if depth < _DEEPEST:
            return {"kvlist_value": {"values": _attributes(value, depth + 1)}}
    return {} if value is None else {"string_value": _utf8(str(value))}


def _utf8(text: str) -> bytes:
    # JavaScript cuts long values in the middle of a surrogate pair.
    return text.encode(errors="replace")
