"""A quick way to read and write traces in OTLP's JSON, as nearly all programs write it.

Only a span's ids and times are its own. All else repeats from span to span, so the general code
in `json_format` sees each different piece only once.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from functools import lru_cache, partial
from json.encoder import encode_basestring_ascii as quoted
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import Raw

from otel_causal.spans.encode import LARGEST_REQUEST
from otel_causal.spans.json_format import fields_of, members_of, to_json
from otel_causal.spans.schema import STOCK, KeyValue, OpaqueRequest, OwnParts, Signal
from otel_causal.spans.wire import DELIMITED, FIXED64, tag
from otel_causal.spans.wire_writing import sized, string_attribute

_GROUP = STOCK["traces"].fields_by_name["resource_spans"].message_type
_SCOPE = _GROUP.fields_by_name["scope_spans"].message_type
_SPAN = _SCOPE.fields_by_name["spans"].message_type
_KEY_VALUE = _SPAN.fields_by_name["attributes"].message_type
_OWN_PARTS = [field.name for field in OwnParts.DESCRIPTOR.fields]
_TRACE_ID, _SPAN_ID, _PARENT_ID = (bytes([tag(number, DELIMITED)]) for number in (1, 2, 4))
_FIRST, _SECOND, _ATTRIBUTE = (bytes([tag(number, DELIMITED)]) for number in (1, 2, 9))
_TIMES, _START, _END = struct.Struct("<BQBQ"), tag(7, FIXED64), tag(8, FIXED64)
_DROPPED = [f"dropped_{part}_count" for part in ("attributes", "events", "links")]
_REPEATING = "name", "kind", "flags", "trace_state", *_DROPPED
_repeating_values = attrgetter(*_REPEATING)
_NULL, _MOST_KEPT = Raw(b"null"), 4096


class _Usual(msgspec.Struct, rename="camel", forbid_unknown_fields=True, gc=False):
    pass


class _Span(_Usual):
    trace_id: str
    span_id: str
    start_time_unix_nano: int
    end_time_unix_nano: int
    parent_span_id: str = ""
    attributes: tuple[Raw, ...] = ()
    status: Raw = _NULL
    events: Any = None
    links: Any = None
    name: str = ""
    kind: int | str = 0
    flags: int = 0
    trace_state: str = ""
    dropped_attributes_count: int = 0
    dropped_events_count: int = 0
    dropped_links_count: int = 0


class _Scope(_Usual):
    spans: tuple[_Span, ...] = ()
    scope: Any = None
    schema_url: str | None = None


class _Group(_Usual):
    scope_spans: tuple[_Scope, ...] = ()
    resource: Any = None
    schema_url: str | None = None


class _Request(_Usual):
    resource_spans: tuple[Raw, ...]  # read one at a time, to take little memory


class _String(_Usual):
    string_value: str


class _StringAttribute(_Usual):
    key: str
    value: _String


_request_decoder = msgspec.json.Decoder(_Request)
_group_decoder = msgspec.json.Decoder(_Group, strict=False)
_string_decoder = msgspec.json.Decoder(_StringAttribute)


def from_usual_json(text: bytes | bytearray) -> bytes | None:
    """None for anything else, which is then the general reader's to read or to refuse."""
    try:
        groups = map(_group_decoder.decode, _request_decoder.decode(text).resource_spans)
        write = partial(_span, lru_cache(_MOST_KEPT)(_attribute), lru_cache(_MOST_KEPT)(_repeating))
        return b"".join([_FIRST + sized(_group(group, write)) for group in groups])
    except (ValueError, RecursionError, struct.error):
        return None


def _group(group: _Group, write: Callable[[_Span], bytes]) -> bytes:
    head = fields_of(_GROUP, {"resource": group.resource, "schema_url": group.schema_url})
    return head + b"".join([_SECOND + sized(_scope(scope, write)) for scope in group.scope_spans])


def _scope(scope: _Scope, write: Callable[[_Span], bytes]) -> bytes:
    head = fields_of(_SCOPE, {"scope": scope.scope, "schema_url": scope.schema_url})
    return _SECOND.join([head, *map(sized, map(write, scope.spans))])


def _span(
    attribute: Callable[[bytes], bytes], repeating: Callable[..., bytes], span: _Span
) -> bytes:
    parts = [
        _TRACE_ID + sized(bytes.fromhex(span.trace_id)),
        _SPAN_ID + sized(bytes.fromhex(span.span_id)),
        _PARENT_ID + sized(bytes.fromhex(span.parent_span_id)) if span.parent_span_id else b"",
        repeating(bytes(span.status), *_repeating_values(span)),
        _TIMES.pack(_START, span.start_time_unix_nano, _END, span.end_time_unix_nano),
        *map(attribute, map(bytes, span.attributes)),
    ]
    if span.events or span.links:
        parts.append(fields_of(_SPAN, {"events": span.events, "links": span.links}))
    return b"".join(parts)


def _repeating(status: bytes, *values: object) -> bytes:
    fields = {name: value for name, value in zip(_REPEATING, values, strict=True) if value}
    return fields_of(_SPAN, fields | {"status": msgspec.json.decode(status)})


def _attribute(text: bytes) -> bytes:
    """Strings are the ones that seldom repeat."""
    try:
        pair = _string_decoder.decode(text)
    except msgspec.ValidationError:
        return fields_of(_SPAN, {"attributes": [msgspec.json.decode(text)]})
    return _ATTRIBUTE + string_attribute(pair.key, pair.value.string_value)


def to_usual_json(signal: Signal, request: bytes) -> str:
    if signal != "traces" or len(request) > LARGEST_REQUEST:  # which would be copied many times
        return to_json(signal, request)
    members, attribute = lru_cache(_MOST_KEPT)(members_of), lru_cache(_MOST_KEPT)(_attribute_json)
    groups = []
    for group in OpaqueRequest.FromString(request).groups:
        scopes = []
        for scope in group.scopes:
            spans = [_span_json(members, attribute, record) for record in scope.records]
            scope.ClearField("records")
            scopes.append(_object(members(_SCOPE, scope.SerializeToString()), "spans", spans))
        group.ClearField("scopes")
        groups.append(_object(members(_GROUP, group.SerializeToString()), "scopeSpans", scopes))
    return _object("", "resourceSpans", groups)


def _object(members: str, key: str, items: list[str]) -> str:
    listed = f'"{key}":[{",".join(items)}]' if items else ""
    return f"{{{members},{listed}}}" if members and listed else f"{{{members}{listed}}}"


def _span_json(
    members: Callable[..., str], attribute: Callable[[bytes], str], record: bytes
) -> str:
    span = OwnParts.FromString(record)
    trace_id, span_id, parent_id = span.trace_id, span.span_id, span.parent_id
    start, end, attributes = span.start, span.end, ",".join(map(attribute, span.attributes[:]))
    if not (trace_id and span_id and start and end):
        return f"{{{members_of(_SPAN, record)}}}"
    for field in _OWN_PARTS:
        span.ClearField(field)
    parent = f',"parentSpanId":"{parent_id.hex()}"' if parent_id else ""
    rest = members(_SPAN, span.SerializeToString())
    listed = f',"attributes":[{attributes}]' if attributes else ""
    return (
        f'{{"traceId":"{trace_id.hex()}","spanId":"{span_id.hex()}"{parent}{rest and ","}{rest},'
        f'"startTimeUnixNano":"{start}","endTimeUnixNano":"{end}"{listed}}}'
    )


def _attribute_json(data: bytes) -> str:
    pair = KeyValue.FromString(data)
    if not (key := pair.key) or not (text := pair.value.string_value):
        return f"{{{members_of(_KEY_VALUE, data)}}}"
    key, text = quoted(key.decode(errors="replace")), quoted(text.decode(errors="replace"))
    return f'{{"key":{key},"value":{{"stringValue":{text}}}}}'
