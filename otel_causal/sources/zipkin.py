"""Zipkin's v2 JSON: a list of span records."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import Any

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
from otel_causal.sources.tagged import KINDS, Event, Link, TaggedSpan, Tags, request_of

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


@dataclass
class _Part:
    """One record: all of a span, or some of it."""

    trace_id: bytes
    span_id: bytes
    name: str
    facts: dict[str, Any]  # those that it states, of the ones on which a span's parts must agree
    tags: Tags
    annotations: list[tuple[int, str]]


def is_zipkin(record: object) -> bool:
    return isinstance(record, dict) and "traceId" in record and "id" in record


def zipkin_request(records: list[Any]) -> bytes:
    parts = each("Zipkin span", records, _part)
    # A service with 64-bit trace ids keeps the low half of a longer one.
    long_ids = {part.trace_id[8:]: part.trace_id for part in parts if any(part.trace_id[:8])}
    by_id: dict[tuple[bytes, bytes], list[_Part]] = {}
    for part in parts:
        if not any(part.trace_id[:8]):
            part.trace_id = long_ids.get(part.trace_id[8:], part.trace_id)
        by_id.setdefault((part.trace_id, part.span_id), []).append(part)
    return request_of(_span(part) for sharers in by_id.values() for part in _joined(sharers))


def _part(record: Record) -> _Part:
    annotations = each("annotation", optional(record, "annotations", list), _annotation)
    if "binaryAnnotations" in record:
        raise _version_1()
    tags = _peer(record) | optional(record, "tags", dict)
    ids = hex_id(record, "traceId", 16), hex_id(record, "id", 8)
    return _Part(*ids, optional(record, "name", str), _facts(record), tags, annotations)


def _version_1() -> InputError:
    return InputError("this is Zipkin's v1 format; fetch the trace from /api/v2/trace/ID instead")


def _annotation(record: Record) -> tuple[int, str]:
    if "endpoint" in record:
        raise _version_1()
    return nanoseconds("timestamp", whole(record, "timestamp")), optional(record, "value", str)


def _facts(record: Record) -> dict[str, Any]:
    start, duration = whole(record, "timestamp"), whole(record, "duration")
    facts = {
        "parent": hex_id(record, "parentId", 8) if record.get("parentId") else b"",
        "kind": _kind(record),
        "start": nanoseconds("timestamp", start),
        "duration": nanoseconds("duration", start + duration) - start * 1000,
    }
    return _stated(facts) | _endpoint(record, "localEndpoint")


def _kind(record: Record) -> str:
    kind = optional(record, "kind", str).lower()
    if kind and kind not in KINDS:
        raise unexpected("kind", "CLIENT, SERVER, PRODUCER or CONSUMER", record["kind"])
    return kind or ("server" if record.get("shared") is True else "")


def _endpoint(record: Record, key: str) -> dict[str, Any]:
    endpoint = optional(record, key, dict)
    with at(key):
        texts = {name: optional(endpoint, name, str) for name in ("serviceName", "ipv4", "ipv6")}
        return _stated({**texts, "port": whole(endpoint, "port")})


def _stated(values: dict[str, Any]) -> dict[str, Any]:
    """To Zipkin, zero and the empty string mean absent."""
    return {key: value for key, value in values.items() if value}


def _peer(record: Record) -> Tags:
    peer = _endpoint(record, "remoteEndpoint")
    named = {"peer.service": peer.get("serviceName"), "net.peer.port": peer.get("port")}
    return _stated(named) | _addresses("net.peer", peer)


def _addresses(prefix: str, endpoint: dict[str, Any]) -> Tags:
    ipv4, ipv6 = endpoint.get("ipv4"), endpoint.get("ipv6")
    return _stated({f"{prefix}.ip": ipv4 or ipv6, f"{prefix}.ipv6": ipv4 and ipv6})


def _joined(parts: list[_Part]) -> list[_Part]:
    """Join the records of one id into spans. A call's halves, and retries, stay apart."""
    spans: list[_Part] = []
    for part in sorted(parts, key=_precedence):
        span = next((span for span in spans[:_MOST_SHARERS] if _belongs(part, span)), None)
        if span is None:
            spans.append(part)
            continue
        span.name = span.name or part.name
        span.facts = part.facts | span.facts
        span.tags.update({key: value for key, value in part.tags.items() if key not in span.tags})
        span.annotations += part.annotations
    return spans


def _precedence(part: _Part) -> tuple[bool, bool, bool]:
    """Timed records first. One that fits either half goes to the client's, as in Zipkin."""
    return "start" not in part.facts, part.facts.get("kind") != "client", _is_note(part)


def _is_note(part: _Part) -> bool:
    """Late annotations may come with no endpoint, under a timestamp of their own."""
    return bool(part.annotations) and part.facts.keys() <= {"parent", "start"}


def _belongs(part: _Part, span: _Part) -> bool:
    return _is_note(part) or all(span.facts.get(k, v) == v for k, v in part.facts.items())


def _span(part: _Part) -> TaggedSpan:
    facts, tags = part.facts, part.tags
    resource = {key: tags.pop(key) for key in sorted(filter(_RESOURCE_KEY.fullmatch, tags))}
    resource |= _stated({"service.name": facts.get("serviceName")}) | _addresses("net.host", facts)
    links = _take_links(tags)
    # One process may listen on several ports, so the port is the span's.
    tags |= _stated({"span.kind": facts.get("kind"), "net.host.port": facts.get("port")})
    start, duration = facts.get("start", 0), facts.get("duration")
    return TaggedSpan(
        trace_id=part.trace_id,
        span_id=part.span_id,
        parent_id=facts.get("parent", b""),
        name=part.name,
        start=start,
        end=start + duration if start and duration else 0,
        resource=resource,
        tags=tags,
        events=[_event(*annotation) for annotation in dict.fromkeys(part.annotations)],
        links=links,
    )


def _take_links(tags: Tags) -> list[Link]:
    links = []
    for key in [key for key in tags if key.startswith("otlp.link.")]:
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
