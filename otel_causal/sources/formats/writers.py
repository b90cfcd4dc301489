"""OTLP requests as Jaeger's and Zipkin's JSON, in the forms that their UIs open and we read."""

from __future__ import annotations

import base64
import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from otel_causal import attributes as names
from otel_causal.basics import US
from otel_causal.fields import Record
from otel_causal.sources.formats.records import KINDS, Tags
from otel_causal.spans.schema import WHOLE

# By a span's trace id, id and kind.
Notes = Mapping[tuple[bytes, bytes, int], str]

_KIND_NAMES = {number: name for name, number in KINDS.items()}
_STATUS_NAMES = {1: "OK", 2: "ERROR"}
_JAEGER_TYPES = {bool: "bool", int: "int64", float: "float64"}
_EXACT_IN_JAVASCRIPT = 2**53
_SAMPLED = 1


def jaeger_json(requests: Iterable[bytes], notes: Notes) -> Iterator[str]:
    """As its query API gives traces."""
    spans, processes = defaultdict(list), defaultdict[bytes, dict[str, str]](dict)
    for resource, scope, span in _spans_in(requests):
        service = resource.pop("service.name", "unknown_service")
        process = json.dumps({"serviceName": str(service), "tags": _jaeger_tags(resource)})
        keys = processes[span.trace_id]
        record = _jaeger_span(scope, span, notes.get((span.trace_id, span.span_id, span.kind)))
        record["processID"] = keys.setdefault(process, f"p{len(keys) + 1}")
        spans[span.trace_id].append(json.dumps(record))
    traces = (
        f'{{"traceID":"{trace_id.hex()}","spans":[{",".join(own)}],"processes":{{'
        + ",".join(f'"{key}":{process}' for process, key in processes[trace_id].items())
        + "}}"
        for trace_id, own in spans.items()
    )
    yield from _joined('{"data":[', traces, "]}")


def zipkin_json(requests: Iterable[bytes], notes: Notes) -> Iterator[str]:
    """As the Collector's exporter writes spans."""
    records = (
        _zipkin_span(*found, notes.get((found[2].trace_id, found[2].span_id, found[2].kind)))
        for found in _spans_in(requests)
    )
    yield from _joined("[", map(json.dumps, records), "]")


WRITERS: dict[str, Callable[[Iterable[bytes], Notes], Iterator[str]]] = {
    "jaeger": jaeger_json,
    "zipkin": zipkin_json,
}


def _joined(opening: str, items: Iterable[str], closing: str) -> Iterator[str]:
    yield opening
    for number, item in enumerate(items):
        yield f"{',' if number else ''}\n{item}"
    yield f"\n{closing}\n"


def _spans_in(requests: Iterable[bytes]) -> Iterator[tuple[Tags, Any, Any]]:
    """Each with its own copy of its resource's attributes, and its scope."""
    for data in requests:
        for group in WHOLE["traces"].FromString(data).resource_spans:
            resource = _tags(group.resource.attributes)
            for scope in group.scope_spans:
                yield from ((dict(resource), scope.scope, span) for span in scope.spans)


def _jaeger_span(scope: Any, span: Any, note: str | None) -> Record:
    tags = _span_tags(scope, span) | _stated({"span.kind": _KIND_NAMES.get(span.kind)})
    references = [("CHILD_OF", span.trace_id, span.parent_span_id)] * any(span.parent_span_id)
    references += [("FOLLOWS_FROM", link.trace_id, link.span_id) for link in span.links]
    return {
        "traceID": span.trace_id.hex(),
        "spanID": span.span_id.hex(),
        "flags": span.flags & _SAMPLED,
        "operationName": _text(span.name),
        "references": [
            {"refType": kind, "traceID": trace_id.hex(), "spanID": span_id.hex()}
            for kind, trace_id, span_id in references
        ],
        "startTime": span.start_time_unix_nano // US,
        "duration": _duration(span),
        "tags": _jaeger_tags(tags),
        "logs": [
            {
                "timestamp": event.time_unix_nano // US,
                "fields": _jaeger_tags({"event": _text(event.name)} | _tags(event.attributes)),
            }
            for event in span.events
        ],
        "warnings": [note] if note else None,
    }


def _jaeger_tags(tags: Tags) -> list[Record]:
    found = []
    for key, value in tags.items():
        kind = _JAEGER_TYPES.get(type(value), "string")
        is_plain = kind != "string" and math.isfinite(value) and abs(value) < _EXACT_IN_JAVASCRIPT
        found.append({"key": key, "type": kind, "value": value if is_plain else _as_text(value)})
    return found


def _zipkin_span(resource: Tags, scope: Any, span: Any, note: str | None) -> Record:
    service = resource.pop("service.name", "unknown_service")
    tags = resource | _span_tags(scope, span) | _stated({names.NOTE: note})
    for number, link in enumerate(span.links):
        ids = f"{link.trace_id.hex()}|{link.span_id.hex()}"
        tags[f"otlp.link.{number}"] = f"{ids}|{_text(link.trace_state)}|{_packed(link)}"
    kind = _KIND_NAMES.get(span.kind, "internal")
    return _stated(
        {
            "traceId": span.trace_id.hex(),
            "id": span.span_id.hex(),
            "parentId": any(span.parent_span_id) and span.parent_span_id.hex(),
            "name": _text(span.name),
            "kind": kind != "internal" and kind.upper(),
            "timestamp": span.start_time_unix_nano // US,
            "duration": span.end_time_unix_nano and max(_duration(span), 1),  # 0 would mean unknown
            "localEndpoint": {"serviceName": str(service)},
            "annotations": [
                {"timestamp": event.time_unix_nano // US, "value": _annotation(event)}
                for event in span.events
            ],
            "tags": {key: _as_text(value) for key, value in tags.items()},
        }
    )


def _annotation(event: Any) -> str:
    return f"{_text(event.name)}|{_packed(event)}" if event.attributes else _text(event.name)


def _packed(part: Any) -> str:
    return f"{json.dumps(_tags(part.attributes))}|{part.dropped_attributes_count}"


def _duration(span: Any) -> int:
    start, end = span.start_time_unix_nano, span.end_time_unix_nano
    return int(end // US - start // US) if start and end else 0


def _span_tags(scope: Any, span: Any) -> Tags:
    """With those that stand for fields, by OpenTelemetry's mapping for formats that lack them."""
    status = _STATUS_NAMES.get(span.status.code)
    fields = {
        "otel.scope.name": _text(scope.name),
        "otel.scope.version": _text(scope.version),
        "otel.status_code": status,
        "otel.status_description": _text(span.status.message),
        "error": status == "ERROR",
        "w3c.tracestate": _text(span.trace_state),
    }
    return _tags(span.attributes) | _stated(fields)


def _stated(fields: Record) -> Record:
    return {key: value for key, value in fields.items() if value}


def _tags(pairs: Iterable[Any]) -> Tags:
    return {_text(pair.key): _value(pair.value) for pair in pairs}


def _value(value: Any) -> object:
    match kind := value.WhichOneof("value"):
        case None:
            return ""
        case "string_value":
            return _text(value.string_value)
        case "bytes_value":
            return base64.b64encode(value.bytes_value).decode()
        case "array_value":
            return [_value(item) for item in value.array_value.values]
        case "kvlist_value":
            return _tags(value.kvlist_value.values)
    return getattr(value, kind)


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _text(data: bytes) -> str:
    return data.decode(errors="replace")
