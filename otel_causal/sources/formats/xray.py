"""AWS X-Ray's segments, each with its subsegments within it."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from otel_causal.basics import US
from otel_causal.fields import Record, each, hex_id, optional, unexpected, within_years
from otel_causal.sources.formats.gaps import ORPHANED, Gap
from otel_causal.sources.formats.records import KIND, Link, SpanRecord, Tags

# Under `aws`: the attribute that each says, by its platform and key.
_MACHINES = {
    ("ec2", "instance_id"): "host.id",
    ("eks", "pod"): "k8s.pod.name",
    ("ecs", "task_arn"): "aws.ecs.task.arn",
    ("ecs", "container"): "container.id",
}
_DEEPEST = 100
_HTTP = {
    ("request", "method"): "http.request.method",
    ("request", "url"): "url.full",
    ("response", "status"): "http.response.status_code",
}


class _Segment(list[SpanRecord]):
    """Its spans. Those of a subsegment that was sent alone have no resource yet."""


def is_segment(record: Record) -> bool:
    return "trace_id" in record and "id" in record and "start_time" in record


def segment_in(entry: Record) -> Any:
    """`batch-get-traces` gives each as JSON in a string, and the console as an object."""
    document = entry["Document"]
    with suppress(TypeError, ValueError, RecursionError):
        document = json.loads(document)
    if not isinstance(document, dict):
        raise unexpected("Document", "a segment's JSON", document)
    return document


def segment_spans(segment: Record) -> list[SpanRecord]:
    if segment.get("inferred"):  # X-Ray made it up from its caller's times
        return []
    is_alone = segment.get("type") == "subsegment"
    own = {"service.name": optional(segment, "name", str), **_picked(segment, "aws", _MACHINES)}
    resource = {} if is_alone else own
    trace_id, parent_id = _trace_id(segment), _parent_id(segment)
    spans, waiting = _Segment(), [(segment, parent_id)]
    for part, parent_id in waiting:  # which grows
        spans.append(span := _span(part, trace_id, parent_id, resource))
        children = each("subsegment", optional(part, "subsegments", list), dict)
        waiting += [(child, span.span_id) for child in children]
    # A segment with no request of its own may have come through a queue, so it is no server.
    if "request" in optional(segment, "http", dict) and not is_alone:
        spans[0].tags[KIND] = "server"
    return spans


def assembled(
    parts: Iterable[tuple[str, bytes | list[SpanRecord]]],
) -> Iterator[tuple[str, bytes | list[SpanRecord]]]:
    """A subsegment may be sent apart from its segment, and either may first be sent unfinished.
    Those wait for the end of the file. Other formats pass through."""
    resources: dict[tuple[bytes, bytes], Tags] = {}  # by trace and span
    waiting: dict[tuple[bytes, bytes], SpanRecord] = {}
    place = ""
    for place, part in parts:
        if isinstance(part, _Segment):
            spans, part = part, []
            for span in spans:
                key = span.trace_id, span.span_id
                if key in resources:
                    continue
                if span.end and span.resource:
                    resources[key] = span.resource
                    part.append(span)
                elif span.end or key not in waiting:
                    waiting[key] = span
        yield place, part
    rest = [span for key, span in waiting.items() if key not in resources]
    for span in rest:
        span.resource = _inherited(span, waiting, resources)
        yield place, [span] if span.resource else Gap.of(ORPHANED)


def _inherited(
    span: SpanRecord,
    waiting: dict[tuple[bytes, bytes], SpanRecord],
    resources: dict[tuple[bytes, bytes], Tags],
) -> Tags:
    for _ in range(_DEEPEST):
        parent = span.trace_id, span.parent_id
        if span.resource or parent in resources or parent not in waiting:
            return span.resource or resources.get(parent, {})
        span = waiting[parent]
    return {}


def _span(part: Record, trace_id: bytes, parent_id: bytes, resource: Tags) -> SpanRecord:
    tags = optional(part, "annotations", dict) | _picked(part, "http", _HTTP)
    if part.get("namespace") in ("remote", "aws"):
        tags[KIND] = "client"
    if any(map(part.get, ("fault", "error", "throttle"))):
        tags["error"] = True
    return SpanRecord(
        trace_id,
        hex_id(part, "id", 8),
        parent_id,
        optional(part, "name", str),
        _time(part, "start_time"),
        _time(part, "end_time"),
        resource,
        tags,
        links=each("link", optional(part, "links", list), _link),
    )


def _link(link: Record) -> Link:
    return Link(_trace_id(link), hex_id(link, "id", 8), optional(link, "attributes", dict))


def _picked(part: Record, key: str, names: dict[tuple[str, str], str]) -> Tags:
    found = optional(part, key, dict)
    values = {
        name: optional(found, outer, dict).get(inner) for (outer, inner), name in names.items()
    }
    return {name: value for name, value in values.items() if value is not None}


def _trace_id(record: Record) -> bytes:
    """It is written as a version, a time and the rest, with hyphens between them."""
    digits = optional(record, "trace_id", str).removeprefix("1-").replace("-", "")
    return hex_id({"trace_id": digits}, "trace_id", 16)


def _parent_id(segment: Record) -> bytes:
    return hex_id(segment, "parent_id", 8) if segment.get("parent_id") else b""


def _time(part: Record, key: str) -> int:
    """In seconds. A float has no more than microseconds, and whole milliseconds must stay so."""
    seconds = part.get(key) or 0
    if not isinstance(seconds, int | float) or not 0 <= seconds < 2**33:
        raise unexpected(key, "a time in seconds", seconds)
    return within_years(key, round(seconds * 1e6) * US)
