"""The one way from any format's spans to an OTLP request."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from struct import Struct
from typing import Any

from otel_causal import attributes as names
from otel_causal.spans.encode import whole
from otel_causal.spans.wire import DELIMITED, FIXED32, FIXED64, VARINT, tag
from otel_causal.spans.wire_writing import sized, string_attribute, utf8, varint

Tags = dict[str, Any]

KINDS = {"internal": 1, "server": 2, "client": 3, "producer": 4, "consumer": 5}
_OK, _ERROR = 1, 2
_STATUSES = {"unset": 0, "ok": _OK, "error": _ERROR}
# Exporters write an array as JSON or join it with commas. These ones' items hold no punctuation.
_ARRAYS = (names.RECEIVED, "host.ip")
_ITEM = re.compile(r"""[^\s,"'\[\]()]+""")
_INTEGERS = (names.RECEIVED_AT, names.SHIFT_NS, names.VIOLATION_BY_NS, names.ORDER)
_INTEGER = re.compile(r"-?[0-9]{1,19}")
_DEEPEST = 16  # protobuf refuses to parse messages that nest much further

# Tags that stand for fields of a span or of its scope.
KIND, STATUS, STATUS_MESSAGE = "span.kind", "otel.status_code", "otel.status_description"
TRACE_STATE, SCOPE, SCOPE_VERSION = "w3c.tracestate", "otel.scope.name", "otel.scope.version"
_DROPPED = {
    "otel.dropped_attributes_count": 10,
    "otel.dropped_events_count": 12,
    "otel.dropped_links_count": 14,
}
_OLD_SCOPE, _OLD_VERSION = "otel.library.name", "otel.library.version"
_OF_THE_SCOPE = SCOPE, _OLD_SCOPE, SCOPE_VERSION, _OLD_VERSION
_FIELD_TAGS = {KIND, STATUS, STATUS_MESSAGE, "error", TRACE_STATE, *_OF_THE_SCOPE, *_DROPPED}

# The tags of protobuf's fields, by their numbers in OTLP's messages.
_BYTES = [varint(tag(number, DELIMITED)) for number in range(16)]
_NUMBER = [varint(tag(number, VARINT)) for number in range(16)]
_FIXED = [tag(number, FIXED64) for number in range(16)]
_FLAGS = varint(tag(16, FIXED32))
_IDS, _TIMES = Struct("<BB16sBB8s"), Struct("<BQBQ")
_TIME, _DOUBLE = Struct("<BQ"), Struct("<Bd")
_TRACE_ID, _SPAN_ID, _PARENT_ID = tag(1, DELIMITED), tag(2, DELIMITED), _BYTES[4] + varint(8)


@dataclass(slots=True)
class Event:
    time: int
    name: str
    tags: Tags = field(default_factory=dict)
    dropped: int = 0


@dataclass(slots=True)
class Link:
    trace_id: bytes
    span_id: bytes
    tags: Tags
    trace_state: str = ""
    dropped: int = 0


@dataclass(slots=True)
class SpanRecord:
    """One span, as any format's reader gives it.

    A root's parent is empty. Times are in ns, and 0 if unknown. Its kind, status, scope and trace
    state are among its tags, under the names above, as Jaeger and Zipkin keep them. Its resource
    has `service.name`, and whatever names its clock, such as `host.name`.
    """

    trace_id: bytes
    span_id: bytes
    parent_id: bytes
    name: str
    start: int
    end: int
    resource: Tags
    tags: Tags
    events: Sequence[Event] = ()
    links: Sequence[Link] = ()
    flags: int = 0


def request_of(spans: list[SpanRecord]) -> bytes:
    """It takes the fields out of each span's tags."""
    writer, groups = _Writer(), defaultdict[bytes, dict[bytes, list[bytes]]](dict)
    by_identity: dict[int, dict[bytes, list[bytes]]] = {}  # since spans often share one object
    for span in spans:
        if (scopes := by_identity.get(id(span.resource))) is None:
            resource = writer.attributes(_BYTES[1], span.resource)
            scopes = by_identity[id(span.resource)] = groups[resource]
        scope, record = writer.span(span)
        scopes.setdefault(scope, []).append(record)
    return whole(
        ((_BYTES[1] + sized(resource), scope), records)
        for resource, scopes in groups.items()
        for scope, records in scopes.items()
    )


class _Writer:
    """Most attributes repeat from span to span, so each is written once for a request."""

    def __init__(self) -> None:
        self._attribute = lru_cache(maxsize=None, typed=True)(_attribute)
        self._fields = lru_cache(maxsize=None, typed=True)(_scope_and_fields)

    def attributes(self, field_tag: bytes, tags: Tags) -> bytes:
        if not tags:
            return b""
        try:
            return field_tag + field_tag.join(map(self._attribute, tags, tags.values()))
        except TypeError:  # a list or an object, which cannot be looked up
            return field_tag + field_tag.join(map(_attribute, tags, tags.values()))

    def span(self, span: SpanRecord) -> tuple[bytes, bytes]:
        """Its scope, and the span itself."""
        tags = span.tags
        keys = tuple(_FIELD_TAGS.intersection(tags))
        values = tuple(map(tags.pop, keys))
        try:
            scope, fields = self._fields(span.name, keys, *values)
        except TypeError:
            scope, fields = _scope_and_fields(span.name, keys, *values)
        parts = [
            _IDS.pack(_TRACE_ID, 16, span.trace_id, _SPAN_ID, 8, span.span_id),
            span.parent_id and _PARENT_ID + span.parent_id,
            _TIMES.pack(_FIXED[7], span.start, _FIXED[8], span.end),
            self.attributes(_BYTES[9], tags),
            fields,
        ]
        if span.events:
            parts += [_BYTES[11] + sized(self._event(event)) for event in span.events]
        if span.links:
            parts += [_BYTES[13] + sized(self._link(link)) for link in span.links]
        if span.flags:
            parts += _FLAGS, span.flags.to_bytes(4, "little")
        return scope, b"".join(parts)

    def _event(self, event: Event) -> bytes:
        head = _TIME.pack(_FIXED[1], event.time) + _text(2, event.name)
        return head + self.attributes(_BYTES[3], event.tags) + _count(4, event.dropped)

    def _link(self, link: Link) -> bytes:
        ids = _IDS.pack(_TRACE_ID, 16, link.trace_id, _SPAN_ID, 8, link.span_id)
        attributes = self.attributes(_BYTES[4], link.tags)
        return ids + _text(3, link.trace_state) + attributes + _count(5, link.dropped)


def _text(number: int, text: str) -> bytes:
    return _BYTES[number] + sized(utf8(text)) if text else b""


def _count(number: int, count: int) -> bytes:
    return _NUMBER[number] + varint(count) if count else b""


def _scope_and_fields(
    span_name: str, keys: tuple[str, ...], *values: object
) -> tuple[bytes, bytes]:
    """A tag whose value does not fit its field stays an attribute."""
    tags: Tags = dict(zip(keys, values, strict=True))
    name, old_name, version, old_version = (_take_text(tags, key) for key in _OF_THE_SCOPE)
    scope = _text(1, name or old_name) + _text(2, version or old_version)
    state, kind = _take_text(tags, TRACE_STATE), _take_choice(tags, KIND, KINDS)
    parts = [_text(3, state), _text(5, span_name), _count(6, kind)]
    for key, number in _DROPPED.items():
        if re.fullmatch(r"[0-9]{1,9}", str(tags.get(key))):
            parts.append(_count(number, int(tags.pop(key))))
    if status := _take_status(tags):
        parts.append(_BYTES[15] + sized(status))
    parts += [_BYTES[9] + _attribute(*pair) for pair in sorted(tags.items())]
    return _BYTES[1] + sized(scope), b"".join(parts)


def _take_text(tags: Tags, key: str) -> str:
    return str(tags.pop(key)) if isinstance(tags.get(key), str) else ""


def _take_choice(tags: Tags, key: str, choices: dict[str, int]) -> int:
    return choices[tags.pop(key).lower()] if str(tags.get(key)).lower() in choices else 0


def _take_status(tags: Tags) -> bytes:
    code, message = _take_choice(tags, STATUS, _STATUSES), _take_text(tags, STATUS_MESSAGE)
    error = str(tags.get("error", False)).lower()
    if error not in ("false", "0") and code != _OK:
        code = _ERROR
        if error == "true":
            del tags["error"]
        elif not message:
            message = _take_text(tags, "error")
    return _text(2, message) + _count(3, code)


def _attribute(key: str, value: object, depth: int = 0) -> bytes:
    """A KeyValue, after its length. Those that analysis reads get back the types that they had."""
    if type(value) is str and not depth:
        if key in _ARRAYS:
            value = _ITEM.findall(value)
        elif key in _INTEGERS and _INTEGER.fullmatch(value):
            value = int(value)
        else:
            return string_attribute(key, value)
    return sized(_BYTES[1] + sized(utf8(key)) + _BYTES[2] + sized(_value(value, depth)))


def _value(value: object, depth: int) -> bytes:
    match value:
        case str():
            return _BYTES[1] + sized(utf8(value))
        case bool():
            return _NUMBER[2] + varint(int(value))
        case int() if -(2**63) <= value < 2**63:
            return _NUMBER[3] + varint(value)
        case float():
            return _DOUBLE.pack(_FIXED[4], value)
        case list() if depth < _DEEPEST:
            items = [_BYTES[1] + sized(_value(item, depth + 1)) for item in value]
            return _BYTES[5] + sized(b"".join(items))
        case dict() if depth < _DEEPEST:
            pairs = [_BYTES[1] + _attribute(key, item, depth + 1) for key, item in value.items()]
            return _BYTES[6] + sized(b"".join(pairs))
        case bytes():
            return _BYTES[7] + sized(value)
    return b"" if value is None else _value(str(value), depth)
