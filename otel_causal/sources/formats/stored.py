"""Spans as ClickHouse, OpenSearch and Elasticsearch store them: a table of fields for each."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any, NamedTuple

from otel_causal.basics import MS
from otel_causal.fields import (
    Record,
    each,
    from_hex,
    instant,
    optional,
    signed,
    unexpected,
    within_years,
)
from otel_causal.sources.formats import records
from otel_causal.sources.formats.records import KINDS, Event, Link, SpanRecord, Tags

_KIND_NAMES = {str(number): name for name, number in KINDS.items()}
_STATUS_NAMES = {"1": "ok", "2": "error"}
_UNSET = "", "0", "unspecified", "unset", "none"
_DEEPEST = 16


class Schema(NamedTuple):
    """The keys of a record's fields, or functions of the record."""

    trace_id: str
    span_id: str
    parent_id: str
    name: str
    start: str
    duration: str  # in ns
    fields: dict[str, str]  # by the tag that stands for each
    resource: Callable[[Record], Tags]
    attributes: Callable[[Record], Tags]
    events: Callable[[Record], list[Event]]
    links: Callable[[Record], list[Link]]
    time: Callable[[Record, str], int] = instant

    def has(self, record: Record) -> bool:
        return self.trace_id in record and self.span_id in record and self.start in record

    def spans(self, record: Record) -> list[SpanRecord]:
        start, tags = self.time(record, self.start), self.attributes(record)
        end = start + signed(record, self.duration)
        for tag, key in self.fields.items():
            if value := _plain(tag, key, _below(record, key)):
                tags[tag] = value
        span = SpanRecord(
            _id(record, self.trace_id, 16),
            _id(record, self.span_id, 8),
            _id(record, self.parent_id, 8) if record.get(self.parent_id) else b"",
            optional(record, self.name, str),
            start,
            within_years(self.duration, end) if start and self.duration in record else 0,
            self.resource(record),
            tags,
            self.events(record),
            self.links(record),
        )
        return [span]


def _id(record: Record, key: str, size: int) -> bytes:
    """An invalid id is stored as an empty one, and a FixedString pads a short one."""
    digits = record.get(key) or ""
    return from_hex(key, digits.rstrip("\0") or "0" if isinstance(digits, str) else digits, size)


def _below(record: Record, key: str) -> Any:
    """A dotted key may be written whole, or as nested objects."""
    if key in record or "." not in key:
        return record.get(key)
    outer, _, inner = key.partition(".")
    return optional(record, outer, dict).get(inner)


def _plain(tag: str, key: str, value: object) -> object:
    """A kind may be 2, Server or SPAN_KIND_SERVER, and a status likewise."""
    if tag not in (records.KIND, records.STATUS):
        return value
    word = str(value).strip().lower().removesuffix(".0").rpartition("_")[2]
    names = _KIND_NAMES if tag == records.KIND else _STATUS_NAMES
    if word in _UNSET:
        return None
    if (word := names.get(word, word)) not in names.values():
        raise unexpected(key, f"one of {', '.join(names.values())}", value)
    return word


def _flat(tags: Tags, depth: int = 0) -> Tags:
    """Stores with a JSON type keep `host.name` as `name` within `host`."""
    if dict not in map(type, tags.values()) or depth > _DEEPEST:
        return dict(tags)
    found: Tags = {}
    for key, value in tags.items():
        if isinstance(value, dict):
            found |= {f"{key}.{inner}": item for inner, item in _flat(value, depth + 1).items()}
        else:
            found[key] = value
    return found


def _tags(record: Record, key: str) -> Tags:
    return _flat(optional({key: _below(record, key)}, key, dict))


def _of_service(resource: Tags, record: Record, key: str) -> Tags:
    service = optional(record, key, str)
    return {"service.name": service} | resource if service else resource


def _link(record: Record, trace_id: str, span_id: str, state: str, attributes: str) -> Link:
    ids = _id(record, trace_id, 16), _id(record, span_id, 8)
    return Link(*ids, _tags(record, attributes), optional(record, state, str))


def _event(record: Record, time: str, name: str, attributes: str) -> Event:
    return Event(instant(record, time), optional(record, name, str), _tags(record, attributes))


def _nested(row: Record, name: str, *parts: str) -> list[Any]:
    """ClickHouse gives a Nested column as one list for each of its parts, unless told not to."""
    if not row.get(f"{name}.{parts[0]}"):
        return optional(row, name, list)
    columns = {part: found for part in parts if (found := optional(row, f"{name}.{part}", list))}
    return [
        dict(zip(columns, items, strict=True)) for items in zip(*columns.values(), strict=False)
    ]


_EVENT_COLUMNS = "Timestamp", "Name", "Attributes"
_LINK_COLUMNS = "TraceId", "SpanId", "TraceState", "Attributes"
COLLECTOR = Schema(
    *("TraceId", "SpanId", "ParentSpanId", "SpanName", "Timestamp", "Duration"),
    fields={
        records.KIND: "SpanKind",
        records.STATUS: "StatusCode",
        records.STATUS_MESSAGE: "StatusMessage",
        records.TRACE_STATE: "TraceState",
        records.SCOPE: "ScopeName",
        records.SCOPE_VERSION: "ScopeVersion",
    },
    resource=lambda row: _of_service(_tags(row, "ResourceAttributes"), row, "ServiceName"),
    attributes=lambda row: _tags(row, "SpanAttributes"),
    events=lambda row: each(
        "event", _nested(row, "Events", *_EVENT_COLUMNS), lambda one: _event(one, *_EVENT_COLUMNS)
    ),
    links=lambda row: each(
        "link", _nested(row, "Links", *_LINK_COLUMNS), lambda one: _link(one, *_LINK_COLUMNS)
    ),
)


def _signoz_attributes(row: Record) -> Tags:
    """It keeps every number as a float."""
    numbers = {
        key: int(value) if isinstance(value, float) and value.is_integer() else value
        for key, value in _tags(row, "attributes_number").items()
    }
    return _tags(row, "attributes_string") | numbers | _tags(row, "attributes_bool")


def _in_text(key: str, text: Any) -> Any:
    try:
        return json.loads(text)
    except (TypeError, ValueError, RecursionError):
        raise unexpected(key, "JSON in a string", text) from None


def _signoz_events(row: Record) -> list[Event]:
    events = [_in_text("events", text) for text in optional(row, "events", list)]
    return each("event", events, lambda one: _event(one, "timeUnixNano", "name", "attributeMap"))


def _signoz_links(row: Record) -> list[Link]:
    """The parent is among them, as the only CHILD_OF."""
    if "FOLLOWS_FROM" not in (text := optional(row, "links", str)):
        return []
    references = optional({"links": _in_text("links", text)}, "links", list)
    links = each("link", references, lambda one: _link(one, "traceId", "spanId", "", ""))
    return [
        link
        for link, one in zip(links, references, strict=True)
        if one.get("refType") != "CHILD_OF"
    ]


SIGNOZ = Schema(
    *("trace_id", "span_id", "parent_span_id", "name", "timestamp", "duration_nano"),
    fields={
        records.KIND: "kind",
        records.STATUS: "status_code",
        records.STATUS_MESSAGE: "status_message",
        records.TRACE_STATE: "trace_state",
    },
    resource=lambda row: _tags(row, "resources_string"),
    attributes=_signoz_attributes,
    events=_signoz_events,
    links=_signoz_links,
)


def _undotted(tags: Tags, prefix: str = "") -> Tags:
    """Those under a prefix, with the dots that were written as @."""
    chosen = (key for key in tags if key.startswith(prefix))
    return {key[len(prefix) :].replace("@", "."): tags[key] for key in chosen}


def _prepared_event(record: Record) -> Event:
    event = _event(record, "time", "name", "attributes")
    return Event(event.time, event.name, _undotted(event.tags))


_PREPARED_LINK = "traceId", "spanId", "traceState", "attributes"
DATA_PREPPER = Schema(
    *("traceId", "spanId", "parentSpanId", "name", "startTime", "durationInNanos"),
    fields={
        records.KIND: "kind",
        records.STATUS: "status.code",
        records.STATUS_MESSAGE: "status.message",
        records.TRACE_STATE: "traceState",
        records.SCOPE: "instrumentationLibrary.name",
        records.SCOPE_VERSION: "instrumentationLibrary.version",
    },
    resource=lambda one: _of_service(
        _undotted(_flat(one), "resource.attributes."), one, "serviceName"
    ),
    # Its `otel` output format has them under `attributes`.
    attributes=lambda one: _undotted(_flat(one), "span.attributes.") | _tags(one, "attributes"),
    events=lambda one: each("event", optional(one, "events", list), _prepared_event),
    links=lambda one: each(
        "link", optional(one, "links", list), lambda link: _link(link, *_PREPARED_LINK)
    ),
)


def _elastics_time(record: Record, key: str) -> int:
    """Its exporter writes the milliseconds, a dot, and the nanoseconds, which it does not pad."""
    milliseconds, _, rest = str(record[key]).partition(".")
    if not (milliseconds + rest).isdecimal() or not milliseconds or len(milliseconds + rest) > 19:
        return instant(record, key)
    return within_years(key, int(milliseconds) * MS + int(rest or 0))


_ELASTICS_LINK = "trace_id", "span_id", "trace_state", "attributes"
ELASTIC = Schema(
    *("trace_id", "span_id", "parent_span_id", "name", "@timestamp", "duration"),
    fields={
        records.KIND: "kind",
        records.STATUS: "status.code",
        records.STATUS_MESSAGE: "status.message",
        records.TRACE_STATE: "trace_state",
        records.SCOPE: "scope.name",
        records.SCOPE_VERSION: "scope.version",
    },
    resource=lambda one: _tags(one, "resource.attributes"),
    attributes=lambda one: _tags(one, "attributes"),
    events=lambda one: [],  # which it keeps among its logs
    links=lambda one: each(
        "link", _listed(one, "links"), lambda link: _link(link, *_ELASTICS_LINK)
    ),
    time=_elastics_time,
)


def _listed(record: Record, key: str) -> list[Any]:
    """A source that Elasticsearch rebuilds from its index has a list of one as that one."""
    return [record[key]] if isinstance(record.get(key), dict) else optional(record, key, list)
