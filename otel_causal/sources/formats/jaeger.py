"""Jaeger's JSON: its query API's replies, its UI's downloads, and the spans that it stores."""

from __future__ import annotations

import re
from base64 import b64decode
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import lru_cache, partial
from ipaddress import IPv4Address
from typing import Any

from otel_causal import attributes as names
from otel_causal.basics import US, InputError
from otel_causal.fields import (
    Record,
    each,
    from_hex,
    nanoseconds,
    optional,
    unexpected,
    whole,
)
from otel_causal.sources.formats.documents import LargeList, unparsed
from otel_causal.sources.formats.records import Event, Link, SpanRecord, Tags
from otel_causal.sources.formats.typed import Fields, typed

_SAMPLED = 1  # the one flag that Jaeger and W3C trace context share
_REF_TYPE = "opentracing.ref_type"
_OTLP_WARNINGS = "@jaeger@warnings"
_ADJUSTED = re.compile(r"This span's timestamps were adjusted by (-?)(.*)")
_GO_DURATION = re.compile(r"([0-9]{1,9}(?:\.[0-9]+)?)([^0-9.]+)")
_NANOSECONDS = {"h": 3600 * 10**9, "m": 60 * 10**9, "s": 10**9, "ms": 10**6, "µs": 1000, "ns": 1}
_WRAP = 2**64  # Jaeger writes times unsigned, so negative ones wrap around
_TYPES: dict[str, tuple[type, Callable[[Any], object]]] = {
    "bool": (bool, lambda value: {"true": True, "false": False}[str(value).lower()]),
    "int64": (int, lambda value: whole({"value": value}, "value")),
    "float64": (float, float),
    "binary": (bytes, partial(b64decode, validate=True)),
}


class _Tag(Fields, frozen=True):
    key: str = ""
    type: str | None = None
    value: Any = None


class _Process(Fields, frozen=True):
    serviceName: str | None = None
    tags: tuple[_Tag, ...] | None = None
    tag: Tags | None = None


class _Reference(Fields, frozen=True):
    traceID: str
    spanID: str
    refType: str | None = None


class _Log(Fields, frozen=True):
    timestamp: int | None = None
    fields: tuple[_Tag, ...] | None = None


class _Span(Fields, frozen=True):
    """Times are in microseconds."""

    traceID: str
    spanID: str
    parentSpanID: str | None = None
    operationName: str | None = None
    startTime: int | None = None
    duration: int | None = None
    flags: int | None = None
    processID: str | None = None
    process: _Process | None = None
    tags: tuple[_Tag, ...] | None = None
    tag: Tags | None = None
    logs: tuple[_Log, ...] | None = None
    references: tuple[_Reference, ...] | None = None
    warnings: list[Any] | None = None


class _Trace(Fields, frozen=True):
    spans: list[_Span] | None
    processes: dict[str, _Process] | None = None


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
    return [_span({}, typed(record, _Span))]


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
    for number, trace in enumerate([data] if isinstance(data, dict) else unparsed(data or []), 1):
        try:
            if isinstance(trace, dict) and isinstance(trace.get("spans"), LargeList):
                trace = trace | {"spans": [*trace["spans"]]}
            yield _spans(typed(trace, _Trace))
        except InputError as error:
            raise InputError(f"Jaeger trace {number}: {error}") from None


def _spans(found: _Trace) -> list[SpanRecord]:
    resources = {key: _resource(process) for key, process in (found.processes or {}).items()}
    spans: list[SpanRecord] = []
    try:
        for span in found.spans or ():
            spans.append(_span(resources, span))
    except InputError as error:
        raise InputError(f"span {len(spans) + 1}: {error}") from None
    return spans


def _resource(process: _Process) -> Tags:
    """The caller must not change it."""
    try:
        return _shared_resource(process)
    except TypeError:  # it holds a list or an object, which cannot be looked up
        return _shared_resource.__wrapped__(process)


@lru_cache(maxsize=256)
def _shared_resource(process: _Process) -> Tags:
    tags = _tags(process.tags, process.tag)
    if type(tags.get("ip")) is int:  # older clients pack it into 32 bits, signed or not
        tags["ip"] = str(IPv4Address(tags["ip"] % 2**32))
    if process.serviceName:
        tags["service.name"] = process.serviceName
    return tags


def _span(resources: dict[str, Tags], span: _Span) -> SpanRecord:
    tags, moved = _tags(span.tags, span.tag), 0
    if span.warnings:
        if jaegers := [one for one in span.warnings if not str(one).startswith(names.NOTE_OPENING)]:
            tags["jaeger.warnings"] = jaegers
        moved = adjustment(span.warnings)
    if (resource := resources.get(span.processID or "")) is None:
        if not span.process:
            raise unexpected("processID", "one of the trace's processes", span.processID)
        resource = _resource(span.process)
    start, duration, end = _time("startTime", span.startTime, moved), span.duration, 0
    if start and duration is not None:
        end = nanoseconds("duration", start // US + duration - _WRAP * (duration >= _WRAP // 2))
    found = SpanRecord(
        from_hex("traceID", span.traceID, 16),
        from_hex("spanID", span.spanID, 8),
        from_hex("parentSpanID", span.parentSpanID, 8) if span.parentSpanID else b"",
        span.operationName or "",
        start,
        end,
        resource,
        tags,
        [_event(log, moved) for log in span.logs] if span.logs else (),
        (),
        (span.flags or 0) & _SAMPLED,
    )
    match span.references:
        case [only] if (
            only.refType == "CHILD_OF" and only.traceID == span.traceID and not found.parent_id
        ):
            found.parent_id = from_hex("spanID", only.spanID, 8)
        case [_, *_] as references:
            _take_references(found, [*map(_link, references)])
    return found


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


def _time(key: str, time: int | None, moved: int) -> int:
    """Go's unset time is negative."""
    return nanoseconds(key, time - moved) if time and 0 < time < _WRAP // 2 else 0


def _event(log: _Log, moved: int) -> Event:
    tags = _tags(log.fields, None)
    key = "event" if "event" in tags else "message"
    name = tags.pop(key) if isinstance(tags.get(key), str) else ""
    return Event(_time("timestamp", log.timestamp, moved), name, tags)


def _link(reference: _Reference) -> Link:
    relation = (reference.refType or "child_of").lower()
    if relation not in ("child_of", "follows_from"):
        raise unexpected("refType", "CHILD_OF or FOLLOWS_FROM", reference.refType)
    ids = from_hex("traceID", reference.traceID, 16), from_hex("spanID", reference.spanID, 8)
    return Link(*ids, {_REF_TYPE: relation})


def _take_references(span: SpanRecord, links: list[Link]) -> None:
    """As Jaeger does, the parent is the first CHILD_OF within the trace, else the first
    FOLLOWS_FROM. The others are links."""
    inside = [link for link in links if link.trace_id == span.trace_id and any(link.span_id)]
    if any(span.parent_id):
        inside = [link for link in inside if link.span_id == span.parent_id]
    if inside:
        parent = min(inside, key=lambda link: link.tags[_REF_TYPE] != "child_of")
        links.remove(parent)
        span.parent_id = parent.span_id
        if parent.tags[_REF_TYPE] != "child_of":
            span.tags |= parent.tags
    span.links = links


def _tags(tags: tuple[_Tag, ...] | None, as_fields: Tags | None) -> Tags:
    """In a store, some may be the fields of an object, with @ for their dots."""
    found = {tag.key: tag.value if tag.type == "string" else _value(tag) for tag in tags or ()}
    if as_fields:
        found |= {key.replace("@", "."): value for key, value in as_fields.items()}
    return found


def _value(tag: _Tag) -> object:
    """It may be quoted whatever its type, as large integers and stored spans' are."""
    kind, read = _TYPES.get((tag.type or "").lower(), (None, None))
    if not read or type(tag.value) is kind or tag.value is None:
        return tag.value
    try:
        return read(tag.value)
    except (InputError, KeyError, TypeError, ValueError, OverflowError):
        raise unexpected(
            f"the tag {tag.key!r:.50}", f"a value of type {tag.type}", tag.value
        ) from None
