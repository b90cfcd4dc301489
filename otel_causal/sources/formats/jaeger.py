"""Jaeger's JSON: its query API's replies, its UI's downloads, and the spans that it stores."""

from __future__ import annotations

import re
from base64 import b64decode
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import partial
from ipaddress import IPv4Address
from typing import Any

from otel_causal import attributes as names
from otel_causal.basics import InputError
from otel_causal.fields import (
    Record,
    at,
    each,
    hex_id,
    nanoseconds,
    optional,
    signed,
    unexpected,
    whole,
)
from otel_causal.sources.formats.records import Event, Link, SpanRecord, Tags

_SAMPLED = 1  # the one flag that Jaeger and W3C trace context share
_REF_TYPE = "opentracing.ref_type"
_OTLP_WARNINGS = "@jaeger@warnings"
_ADJUSTED = re.compile(r"This span's timestamps were adjusted by (-?)(.*)")
_GO_DURATION = re.compile(r"([0-9]{1,9}(?:\.[0-9]+)?)([^0-9.]+)")
_NANOSECONDS = {"h": 3600 * 10**9, "m": 60 * 10**9, "s": 10**9, "ms": 10**6, "µs": 1000, "ns": 1}
_AS_THEY_ARE = {"string": str, "bool": bool, "int64": int, "float64": float}
_TYPES: dict[str, Callable[[Any], object]] = {
    "bool": lambda value: {"true": True, "false": False}[str(value).lower()],
    "int64": lambda value: whole({"value": value}, "value"),
    "float64": float,
    "binary": partial(b64decode, validate=True),
}


def is_jaeger(document: Record) -> bool:
    if _is_adjusted_otlp(document):
        return True
    data = document.get("data")
    if "data" in document and not data:
        return data == [] or "errors" in document
    return any(map(_is_trace, data if isinstance(data, list) else [data or document]))


def _is_adjusted_otlp(document: Record) -> bool:
    """Whether this is a reply of /api/v3, which is OTLP, with a span that Jaeger has moved."""
    found = [document.get("result")]
    for key in ("resourceSpans", "scopeSpans", "spans", "attributes"):
        lists = (part.get(key) for part in found if isinstance(part, dict))
        found = [item for items in lists if isinstance(items, list) for item in items]
    return any(
        isinstance(tag, dict) and tag.get("key") == _OTLP_WARNINGS and _ADJUSTED.search(str(tag))
        for tag in found
    )


def was_adjusted(trace: Record) -> bool:
    return any(adjustment(span.get("warnings") or []) for span in trace["spans"])


def _is_trace(value: object) -> bool:
    return (
        isinstance(value, dict)
        and bool({"spans", "processes"} & value.keys())
        and bool({"traceID", "processes"} & value.keys())
    )


def is_jaeger_span(record: Record) -> bool:
    """As it stores one in OpenSearch, with its process."""
    return "traceID" in record and "spanID" in record


def stored_spans(record: Record) -> list[SpanRecord]:
    return [_span({}, record)]


def jaeger_traces(document: Record) -> Iterator[list[SpanRecord]]:
    if _is_adjusted_otlp(document):
        # Some versions move a span's end with its start and some do not, under the same warning.
        raise InputError(
            "Jaeger's clock skew adjuster has changed these times, and in an /api/v3 reply that"
            " cannot be undone. Ask with raw_traces=true (in a search, query.raw_traces=true)"
        )
    data = document.get("data", document)
    if not data and (errors := optional(document, "errors", list)):
        reason = each("error", errors, lambda error: optional(error, "msg", str))[0]
        raise InputError(f"Jaeger answered with an error and no trace: {reason!r:.200}")
    for number, trace in enumerate([data] if isinstance(data, dict) else data or [], 1):
        place = f"Jaeger trace {number}"
        if not isinstance(trace, dict):
            raise unexpected(place, "an object", trace)
        with at(place):
            spans = _spans(trace)
        yield spans


def _spans(trace: Record) -> list[SpanRecord]:
    if "spans" not in trace:
        raise unexpected("spans", "a list", None)
    processes = optional(trace, "processes", dict)
    resources = each("process", list(processes.values()), _resource)
    read = partial(_span, dict(zip(processes, resources, strict=True)))
    return each("span", optional(trace, "spans", list), read)


def _resource(process: Record) -> Tags:
    tags = _all_tags(process)
    if type(tags.get("ip")) is int:  # older clients pack it into 32 bits, signed or not
        tags["ip"] = str(IPv4Address(tags["ip"] % 2**32))
    if service := optional(process, "serviceName", str):
        tags["service.name"] = service
    return tags


def _span(resources: dict[str, Tags], record: Record) -> SpanRecord:
    tags, moved = _all_tags(record), 0
    if record.get("warnings"):
        warnings = optional(record, "warnings", list)
        if jaegers := [one for one in warnings if not str(one).startswith(names.NOTE_OPENING)]:
            tags["jaeger.warnings"] = jaegers
        moved = adjustment(warnings)
    start = _time(record, "startTime", moved)
    span = SpanRecord(
        hex_id(record, "traceID", 16),
        hex_id(record, "spanID", 8),
        hex_id(record, "parentSpanID", 8) if record.get("parentSpanID") else b"",
        optional(record, "operationName", str),
        start,
        _end(record, start),
        _resource_of(record, resources),
        tags,
    )
    if record.get("flags"):
        span.flags = whole(record, "flags") & _SAMPLED
    if record.get("logs"):
        span.events = each("log", optional(record, "logs", list), partial(_event, moved))
    if record.get("references"):
        _take_references(span, optional(record, "references", list))
    return span


def _resource_of(span: Record, resources: dict[str, Tags]) -> Tags:
    key = optional(span, "processID", str)
    if key in resources:
        return resources[key]
    if process := optional(span, "process", dict):
        with at("process"):
            return _resource(process)
    raise unexpected("processID", "one of the trace's processes", span.get("processID"))


def adjustment(warnings: list[Any]) -> int:
    """How far Jaeger's skew adjuster moved the span, in µs. Left in, it would hide the skew."""
    for warning in warnings:
        if match := _ADJUSTED.fullmatch(str(warning)):
            parts = _GO_DURATION.findall(match[2])
            size = round(sum(Decimal(n) * _NANOSECONDS.get(unit, 0) for n, unit in parts))
            # Down, as Jaeger cut the moved time. A start that came back 1 µs off a whole
            # millisecond would lose its allowance for a coarse clock.
            return (-size if match[1] else size) // 1000
    return 0


def _time(record: Record, key: str, moved: int) -> int:
    time = signed(record, key)
    return nanoseconds(key, time - moved) if time > 0 else 0  # Go's unset time is negative


def _end(record: Record, start: int) -> int:
    duration = signed(record, "duration")
    known = start and record.get("duration") is not None
    return nanoseconds("duration", start // 1000 + duration) if known else 0


def _event(moved: int, log: Record) -> Event:
    tags = _tags(log, "fields")
    key = "event" if "event" in tags else "message"
    name = tags.pop(key) if isinstance(tags.get(key), str) else ""
    return Event(_time(log, "timestamp", moved), name, tags)


def _link(reference: Record) -> Link:
    relation = optional(reference, "refType", str).lower() or "child_of"
    if relation not in ("child_of", "follows_from"):
        raise unexpected("refType", "CHILD_OF or FOLLOWS_FROM", reference["refType"])
    ids = hex_id(reference, "traceID", 16), hex_id(reference, "spanID", 8)
    return Link(*ids, {_REF_TYPE: relation})


def _take_references(span: SpanRecord, references: list[Any]) -> None:
    """As Jaeger does, the parent is the first CHILD_OF within the trace, else the first
    FOLLOWS_FROM. The others are links."""
    span.links = links = each("reference", references, _link)
    inside = [link for link in links if link.trace_id == span.trace_id and any(link.span_id)]
    if any(span.parent_id):
        inside = [link for link in inside if link.span_id == span.parent_id]
    if inside:
        parent = inside[0] if len(inside) == 1 else min(inside, key=_only_follows)
        links.remove(parent)
        span.parent_id = parent.span_id
        if _only_follows(parent):
            span.tags |= parent.tags


def _only_follows(link: Link) -> bool:
    return bool(link.tags[_REF_TYPE] != "child_of")


def _all_tags(record: Record) -> Tags:
    """In a store, some may be the fields of an object, with @ for their dots."""
    tags = _tags(record, "tags")
    if "tag" in record:
        tags |= {key.replace("@", "."): one for key, one in optional(record, "tag", dict).items()}
    return tags


def _tags(record: Record, key: str) -> Tags:
    tags = optional(record, key, list)
    try:  # nearly all have the type that they say, and need no closer look
        found = {
            tag["key"]: tag["value"]
            for tag in tags
            if _AS_THEY_ARE[tag["type"]] is type(tag["value"])
        }
        if len(found) == len(tags) and "".join(found):
            return found
    except (KeyError, TypeError):
        pass
    return dict(each(key.removesuffix("s"), tags, _tag))


def _tag(tag: Record) -> tuple[str, object]:
    """Values may be quoted whatever their type, as large integers and stored spans' are."""
    key, kind, value = optional(tag, "key", str), optional(tag, "type", str), tag.get("value")
    if value is None or kind.lower() not in _TYPES:
        return key, value
    try:
        return key, _TYPES[kind.lower()](value)
    except (InputError, KeyError, TypeError, ValueError, OverflowError):
        raise unexpected(f"{key!r:.50}", f"a value of type {kind}", value) from None
