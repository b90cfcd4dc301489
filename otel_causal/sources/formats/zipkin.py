"""Zipkin's v2 JSON: a list of span records."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from otel_causal.basics import InputError
from otel_causal.fields import (
    Record,
    at,
    each,
    hex_id,
    nanoseconds,
    optional,
    unexpected,
    whole,
)
from otel_causal.sources.formats.documents import LargeList
from otel_causal.sources.formats.records import KIND, KINDS, Event, Link, SpanRecord, Tags

# More spans than this under one id is no call; trying a record on them all would be quadratic.
_MOST_SHARERS = 64
# Exporters copy the resource into each span's tags. These keys seldom describe anything else.
_RESOURCE_KEY = re.compile(
    r"(host|os|browser|telemetry|k8s\.(node|pod|namespace|cluster)|device\.model)\..+"
    r"|service\.(name|namespace|version|instance\.id)|process\.pid|container\.id"
    r"|device\.manufacturer"
)
# The attribute for each one's service, and the prefix of those for its address.
_ENDPOINTS = {
    "localEndpoint": ("service.name", "net.host"),
    "remoteEndpoint": ("peer.service", "net.peer"),
}
_PORT, _LINKS = "net.host.port", "otlp.link."
# How the Collector writes links and events, and how the SDKs write events.
_LINK = re.compile(r"([0-9a-f]{32})\|([0-9a-f]{16})\|([^{]*)\|(\{.*\})\|([0-9]{1,9})", re.DOTALL)
_EVENT = re.compile(r"([^|]*)\|(\{.*\})\|([0-9]{1,9})", re.DOTALL)


def is_zipkin(record: object) -> bool:
    return isinstance(record, dict) and "traceId" in record and "id" in record


def zipkin_traces(records: list[Any]) -> Iterator[list[SpanRecord]]:
    """A large list is read trace by trace."""
    if not isinstance(records, LargeList):
        yield _joined(records, each("Zipkin span", records, _span))
        return
    places = defaultdict(list)
    for place, short_id in enumerate(each("Zipkin span", records, _short_trace_id)):
        places[short_id].append(place)
    for own in places.values():
        parts, spans = [records[place] for place in own], []
        for place, record in zip(own, parts, strict=True):
            with at(f"Zipkin span {place + 1}"):
                spans.append(_span(record))
        yield _joined(parts, spans)


def _short_trace_id(record: Record) -> bytes:
    return hex_id(record, "traceId", 16)[8:]


def _span(record: Record) -> SpanRecord:
    if "binaryAnnotations" in record:
        raise _version_1()
    tags, resource, links = dict(optional(record, "tags", dict)), {}, []
    of_resource, of_links = _special_keys(tuple(tags))
    for key in of_resource:
        resource[key] = tags.pop(key)
    if of_links:
        links = _take_links(tags, of_links)
    if "remoteEndpoint" in record:
        tags = dict(_endpoint(record, "remoteEndpoint")) | tags
    resource.update(_endpoint(record, "localEndpoint"))
    if _PORT in resource:  # one process may listen on several ports, so the port is the span's
        tags[_PORT] = resource.pop(_PORT)
    if kind := _kind(record):
        tags[KIND] = kind
    start, duration = whole(record, "timestamp"), whole(record, "duration")
    began, ended = nanoseconds("timestamp", start), nanoseconds("duration", start + duration)
    return SpanRecord(
        hex_id(record, "traceId", 16),
        hex_id(record, "id", 8),
        hex_id(record, "parentId", 8) if record.get("parentId") else b"",
        optional(record, "name", str),
        began,
        ended if start and duration else 0,  # to Zipkin, zero means absent
        resource,
        tags,
        _events(record) if record.get("annotations") else (),
        links,
    )


@lru_cache(maxsize=1024)
def _special_keys(keys: tuple[str, ...]) -> tuple[list[str], list[str]]:
    """The tags that describe the resource, and those that are links."""
    return sorted(filter(_RESOURCE_KEY.fullmatch, keys)), [k for k in keys if k.startswith(_LINKS)]


def _events(record: Record) -> list[Event]:
    annotations = each("annotation", optional(record, "annotations", list), _annotation)
    return [_event(*annotation) for annotation in dict.fromkeys(annotations)]


def _version_1() -> InputError:
    return InputError("this is Zipkin's v1 format; fetch the trace from /api/v2/trace/ID instead")


def _annotation(record: Record) -> tuple[int, str]:
    if "endpoint" in record:
        raise _version_1()
    return nanoseconds("timestamp", whole(record, "timestamp")), optional(record, "value", str)


def _kind(record: Record) -> str:
    kind = optional(record, "kind", str).lower()
    if kind and kind not in KINDS:
        raise unexpected("kind", "CLIENT, SERVER, PRODUCER or CONSUMER", record["kind"])
    return kind or ("server" if record.get("shared") is True else "")


def _endpoint(record: Record, key: str) -> Tags:
    """As attributes. The caller must not change them."""
    endpoint = optional(record, key, dict)
    try:
        return _attributes_of(key, *endpoint.items())
    except TypeError:  # it holds a list or an object, which cannot be looked up
        return _attributes_of.__wrapped__(key, *endpoint.items())


@lru_cache(maxsize=1024)
def _attributes_of(key: str, *fields: tuple[str, Any]) -> Tags:
    endpoint, (service, prefix) = dict(fields), _ENDPOINTS[key]
    with at(key):
        name, ipv4, ipv6 = (
            optional(endpoint, part, str) for part in ("serviceName", "ipv4", "ipv6")
        )
        port = whole(endpoint, "port")
    addresses = {f"{prefix}.ip": ipv4 or ipv6, f"{prefix}.ipv6": ipv4 and ipv6}
    return _stated({service: name, f"{prefix}.port": port, **addresses})


def _stated(values: dict[str, Any]) -> dict[str, Any]:
    """To Zipkin, zero and the empty string mean absent."""
    return {key: value for key, value in values.items() if value}


def _joined(records: list[Record], spans: list[SpanRecord]) -> list[SpanRecord]:
    """A span may come as several records. A call's halves, and retries, stay apart."""
    if len(trace_ids := {span.trace_id for span in spans}) > 1:
        # A service with 64-bit trace ids keeps the low half of a longer one.
        longest = {trace_id[8:]: trace_id for trace_id in sorted(trace_ids)}
        for span in (span for span in spans if not any(span.trace_id[:8])):
            span.trace_id = longest[span.trace_id[8:]]
    if len({span.span_id for span in spans}) == len(spans):
        return spans
    by_id = defaultdict(list)
    for record, span in zip(records, spans, strict=True):
        by_id[span.trace_id, span.span_id].append((record, span))
    return [span for sharers in by_id.values() for span in _merged(sharers)]


class _Part(NamedTuple):
    """One record: all of a span, or some of it."""

    facts: dict[str, Any]  # those that it states, of the ones on which a span's parts must agree
    record: Record
    span: SpanRecord


def _merged(sharers: list[tuple[Record, SpanRecord]]) -> list[SpanRecord]:
    if len(sharers) == 1:
        return [sharers[0][1]]
    wholes: list[_Part] = []
    for part in sorted((_Part(_facts(*one), *one) for one in sharers), key=_precedence):
        fitting = (n for n, one in enumerate(wholes[:_MOST_SHARERS]) if _belongs(part, one))
        if (place := next(fitting, None)) is None:
            wholes.append(part)
        else:
            wholes[place] = _with_part(wholes[place], part)
    return [one.span for one in wholes]


def _facts(record: Record, span: SpanRecord) -> dict[str, Any]:
    times = {"start": span.start, "duration": whole(record, "duration")}
    facts = _stated({"parent": span.parent_id, "kind": _kind(record), **times})
    return facts | _endpoint(record, "localEndpoint")


def _with_part(whole_span: _Part, part: _Part) -> _Part:
    first, second = _stated(whole_span.record), _stated(part.record)
    record = second | first
    for key in ("localEndpoint", "remoteEndpoint", "tags"):
        record[key] = second.get(key, {}) | first.get(key, {})
    record["annotations"] = [*first.get("annotations", ()), *second.get("annotations", ())]
    span = replace(_span(record), trace_id=whole_span.span.trace_id)
    return _Part(part.facts | whole_span.facts, record, span)


def _precedence(part: _Part) -> tuple[bool, bool, bool]:
    """Timed records first. One that fits either half goes to the client's, as in Zipkin."""
    return "start" not in part.facts, part.facts.get("kind") != "client", _is_note(part)


def _is_note(part: _Part) -> bool:
    """Late annotations may come with no endpoint, under a timestamp of their own."""
    return bool(part.span.events) and part.facts.keys() <= {"parent", "start"}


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
