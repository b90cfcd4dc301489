"""Zipkin's v2 JSON: a list of span records."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from msgspec.structs import asdict

from otel_causal.basics import US, InputError
from otel_causal.fields import (
    Record,
    at,
    each,
    from_hex,
    hex_id,
    nanoseconds,
    unexpected,
)
from otel_causal.sources.formats.documents import LargeList
from otel_causal.sources.formats.records import KIND, KINDS, Event, Link, SpanRecord, Tags
from otel_causal.sources.formats.typed import Fields, typed

# More spans than this under one id is no call; trying a record on them all would be quadratic.
_MOST_SHARERS = 64
# Exporters copy the resource into each span's tags. These keys seldom describe anything else.
_RESOURCE_KEY = re.compile(
    r"(host|os|browser|telemetry|k8s\.(node|pod|namespace|cluster)|device\.model)\..+"
    r"|service\.(name|namespace|version|instance\.id)|process\.pid|container\.id"
    r"|device\.manufacturer"
)
# How the Collector writes links and events, and how the SDKs write events.
_LINK = re.compile(r"([0-9a-f]{32})\|([0-9a-f]{16})\|([^{]*)\|(\{.*\})\|([0-9]{1,9})", re.DOTALL)
_EVENT = re.compile(r"([^|]*)\|(\{.*\})\|([0-9]{1,9})", re.DOTALL)


class _Endpoint(Fields, frozen=True):
    serviceName: str | None = None
    ipv4: str | None = None
    ipv6: str | None = None
    port: int | None = None


class _Annotation(Fields, frozen=True):
    timestamp: int | None = None
    value: str | None = None
    endpoint: Any = None  # only in version 1


class _Record(Fields, frozen=True):
    """All of a span, or some of it. Times are in microseconds. To Zipkin, zero means absent."""

    traceId: str
    id: str
    parentId: str | None = None
    name: str | None = None
    kind: str | None = None
    shared: bool | None = None
    timestamp: int | None = None
    duration: int | None = None
    localEndpoint: _Endpoint | None = None
    remoteEndpoint: _Endpoint | None = None
    tags: Tags | None = None
    annotations: tuple[_Annotation, ...] | None = None
    binaryAnnotations: Any = None  # only in version 1


def is_zipkin(record: object) -> bool:
    return isinstance(record, dict) and "traceId" in record and "id" in record


def zipkin_traces(records: list[Any]) -> Iterator[list[SpanRecord]]:
    """A large list is read trace by trace."""
    if not isinstance(records, LargeList):
        yield _spans(typed(records, list[_Record]))
        return
    places = defaultdict(list)
    for place, short_id in enumerate(each("Zipkin span", records, _short_trace_id)):
        places[short_id].append(place)
    for short_id, own in places.items():
        with at(f"trace {short_id.hex()}"):
            yield _spans(typed([records[place] for place in own], list[_Record]))


def _short_trace_id(record: Record) -> bytes:
    return hex_id(record, "traceId", 16)[8:]


def _spans(records: list[_Record]) -> list[SpanRecord]:
    spans: list[SpanRecord] = []
    try:
        for record in records:
            spans.append(_span(record))
    except InputError as error:
        raise InputError(f"Zipkin span {len(spans) + 1}: {error}") from None
    return _joined(records, spans)


def _span(record: _Record) -> SpanRecord:
    if record.binaryAnnotations is not None:
        raise _version_1()
    tags, local = record.tags.copy() if record.tags else {}, record.localEndpoint
    of_resource, of_links = _special_keys(tuple(tags))
    resource = _resource(local, of_resource, *map(str, map(tags.pop, of_resource)))
    links = _take_links(tags, of_links) if of_links else ()
    if record.remoteEndpoint:
        tags = _peer(record.remoteEndpoint) | tags
    if local and local.port:  # one process may listen on several ports, so it is the span's
        tags["net.host.port"] = local.port
    if record.kind or record.shared:
        tags[KIND] = _kind(record)
    start, duration = nanoseconds("timestamp", record.timestamp or 0), record.duration
    return SpanRecord(
        from_hex("traceId", record.traceId, 16),
        from_hex("id", record.id, 8),
        from_hex("parentId", record.parentId, 8) if record.parentId else b"",
        record.name or "",
        start,
        nanoseconds("duration", start // US + duration) if start and duration else 0,
        resource,
        tags,
        _events(record.annotations) if record.annotations else (),
        links,
    )


@lru_cache(maxsize=1024)
def _special_keys(keys: tuple[str, ...]) -> tuple[tuple[str, ...], list[str]]:
    """The tags that describe the resource, and those that are links."""
    links = [key for key in keys if key.startswith("otlp.link.")]
    return tuple(sorted(filter(_RESOURCE_KEY.fullmatch, keys))), links


@lru_cache(maxsize=256)
def _resource(endpoint: _Endpoint | None, keys: tuple[str, ...], *values: str) -> Tags:
    """The caller must not change it."""
    resource, endpoint = dict(zip(keys, values, strict=True)), endpoint or _Endpoint()
    return (
        resource | _stated({"service.name": endpoint.serviceName}) | _address("net.host", endpoint)
    )


def _peer(endpoint: _Endpoint) -> Tags:
    named = {"peer.service": endpoint.serviceName, "net.peer.port": endpoint.port}
    return _stated(named) | _address("net.peer", endpoint)


def _address(prefix: str, endpoint: _Endpoint) -> Tags:
    ipv4, ipv6 = endpoint.ipv4, endpoint.ipv6
    return _stated({f"{prefix}.ip": ipv4 or ipv6, f"{prefix}.ipv6": ipv4 and ipv6})


def _stated(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value}


def _version_1() -> InputError:
    return InputError("this is Zipkin's v1 format; fetch the trace from /api/v2/trace/ID instead")


def _kind(record: _Record) -> str:
    kind = (record.kind or "").lower()
    if kind and kind not in KINDS:
        raise unexpected("kind", "CLIENT, SERVER, PRODUCER or CONSUMER", record.kind)
    return kind or ("server" if record.shared else "")


def _joined(records: list[_Record], spans: list[SpanRecord]) -> list[SpanRecord]:
    """Join the records of one id into spans. A call's halves, and retries, stay apart."""
    if len(trace_ids := {span.trace_id for span in spans}) > 1:
        # A service with 64-bit trace ids keeps the low half of a longer one.
        longest = {trace_id[8:]: trace_id for trace_id in sorted(trace_ids)}
        for span in (span for span in spans if not any(span.trace_id[:8])):
            span.trace_id = longest[span.trace_id[8:]]
    if len({span.span_id for span in spans}) == len(spans):
        return spans
    by_id = defaultdict(list)
    for record, span in zip(records, spans, strict=True):
        by_id[span.trace_id, span.span_id].append(_Part(_facts(record, span), record, span))
    return [part.span for sharers in by_id.values() for part in _merged(sharers)]


class _Part(NamedTuple):
    facts: dict[str, Any]  # those that it states, of the ones on which a span's parts must agree
    record: _Record
    span: SpanRecord


def _facts(record: _Record, span: SpanRecord) -> dict[str, Any]:
    facts = {"parent": span.parent_id, "kind": _kind(record), "start": span.start}
    endpoint = asdict(record.localEndpoint) if record.localEndpoint else {}
    return _stated({**facts, "duration": record.duration, **endpoint})


def _merged(sharers: list[_Part]) -> list[_Part]:
    wholes: list[_Part] = []
    for part in sorted(sharers, key=_precedence):
        fitting = (n for n, one in enumerate(wholes[:_MOST_SHARERS]) if _belongs(part, one))
        if (place := next(fitting, None)) is None:
            wholes.append(part)
        else:
            wholes[place] = _with_part(wholes[place], part)
    return wholes


def _with_part(so_far: _Part, part: _Part) -> _Part:
    first, second, facts = so_far.record, part.record, part.facts | so_far.facts
    gathered: dict[str, Any] = {
        "traceId": so_far.span.trace_id.hex(),
        "localEndpoint": _Endpoint(*map(facts.get, _Endpoint.__struct_fields__)),
        "tags": (second.tags or {}) | (first.tags or {}),
        "annotations": (first.annotations or ()) + (second.annotations or ()),
    }
    record = _Record(**_stated(asdict(second)) | _stated(asdict(first)) | gathered)
    return _Part(facts, record, _span(record))


def _precedence(part: _Part) -> tuple[bool, bool, bool]:
    """Timed records first. One that fits either half goes to the client's, as in Zipkin."""
    return "start" not in part.facts, part.facts.get("kind") != "client", _is_note(part)


def _is_note(part: _Part) -> bool:
    """Late annotations may come with no endpoint, under a timestamp of their own."""
    return bool(part.record.annotations) and part.facts.keys() <= {"parent", "start"}


def _belongs(part: _Part, span: _Part) -> bool:
    return _is_note(part) or all(span.facts.get(k, v) == v for k, v in part.facts.items())


def _take_links(tags: Tags, keys: list[str]) -> list[Link]:
    links = []
    for key in keys:
        match = _LINK.fullmatch(str(tags[key]))
        if match and (attributes := _json_object(match[4])) is not None:
            ids = bytes.fromhex(match[1]), bytes.fromhex(match[2])
            links.append(Link(*ids, attributes, match[3], int(match[5])))
            del tags[key]
    return links


def _events(annotations: tuple[_Annotation, ...]) -> list[Event]:
    if any(one.endpoint is not None for one in annotations):
        raise _version_1()
    distinct = dict.fromkeys(annotations)
    return [
        _event(nanoseconds("timestamp", one.timestamp or 0), one.value or "") for one in distinct
    ]


def _event(time: int, text: str) -> Event:
    """OpenTelemetry packs an event's attributes into the text; other text is just a name."""
    if (match := _EVENT.fullmatch(text)) and (tags := _json_object(match[2])) is not None:
        return Event(time, match[1], tags, int(match[3]))
    if text.endswith("}"):
        match list((_json_object(text if text[0] == "{" else f"{{{text}}}") or {}).items()):
            case [(name, dict() as tags)]:
                return Event(time, name, tags)
    return Event(time, text)


def _json_object(braced: str) -> Tags | None:
    try:
        return dict(json.loads(braced))
    except (ValueError, RecursionError):
        return None
