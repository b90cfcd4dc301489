"""A trace request's bytes to spans. This is the hot path: it runs once for every span."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from cachetools import LRUCache

from otel_causal import attributes as names
from otel_causal.clocks.stamp import Stamp, parse_stamp
from otel_causal.model import (
    CLIENT,
    CONSUMER,
    SERVER,
    YEAR_2000,
    Origin,
    Quirks,
    Span,
)
from otel_causal.otlp.encode import Run, runs_of
from otel_causal.otlp.origin import origin_of
from otel_causal.otlp.schema import ThinRequest, parse
from otel_causal.otlp.values import LONGEST_NAME, integer, text

_NO_TRACE, _NO_SPAN = bytes(16), bytes(8)
_KNOWS_IF_REMOTE, _REMOTE = 0x100, 0x200
_ERROR = 2
_STAMP_IN_STATE = re.compile(rb"(?:^|,)\s*%s=([^,\s]*)" % names.TRACESTATE_KEY.encode())
_HEX_HLC = re.compile(r"[0-9a-fA-F]{16}")
_PAGE_LOADS = ("documentload", "documentfetch")  # Zipkin stores names in lower case
_ORIGIN_CACHE_BYTES = 4 * 2**20

# Attributes by which a client span says that it did not wait for the server's work.
_UNANSWERED: dict[str, Callable[[str], bool]] = {
    "http.response.status_code": lambda code: code == "202" or code >= "400",
    "http.status_code": lambda code: code in ("0", "202") or code >= "400",
    "rpc.grpc.status_code": lambda code: code != "0",
    "rpc.response.status_code": lambda code: code not in ("0", "OK"),
    "error.type": bool,
    "error": lambda flag: flag != "false",
    "canceled": lambda flag: flag != "false",
    "messaging.system": bool,
}


@dataclass
class Decoded:
    spans: list[Span] = field(default_factory=list)
    bad_spans: list[Run] = field(default_factory=list)  # one span each, with invalid ids
    bad_stamps: int = 0
    unnamed: Counter[str] = field(default_factory=Counter)  # spans that name no machine
    leads: dict[str, int] = field(default_factory=dict)  # the most that the HLC ran ahead


class _Markers:
    """Which rare attributes a request may hold. One scan of its bytes saves a look-up a span."""

    def __init__(self, data: bytes) -> None:
        self.causal = b"causal." in data
        self.messaging = b"messaging.operation" in data
        self.follows_from = b"follows_from" in data
        self.cold_start = b"faas.coldstart" in data


class Decoder:
    def __init__(self, quirks: Quirks, keep_bytes: bool = True) -> None:
        self._quirks = quirks
        self._keep_bytes = keep_bytes
        self._origins: LRUCache[tuple[bytes, str, str], tuple[Origin, int]] = LRUCache(
            _ORIGIN_CACHE_BYTES, getsizeof=lambda entry: entry[1]
        )

    def decode(self, data: bytes) -> Decoded:
        groups = parse(ThinRequest, data).groups
        scopes = [(group, scope) for group in groups for scope in group.scopes]
        found, markers = Decoded(), _Markers(data)
        for (group, scope), run in zip(scopes, runs_of(data), strict=True):
            self._decode_scope(group, scope, run, markers, found)
        if not self._keep_bytes:
            for span in found.spans:
                span.raw, span.envelope = b"", (b"", b"")
        return found

    def _decode_scope(
        self, group: Any, scope: Any, run: Run, markers: _Markers, found: Decoded
    ) -> None:
        envelope, records = run
        origin = self._origin(group, envelope[0])
        origins, first = {("", ""): origin}, len(found.spans)
        may_backdate = (
            markers.messaging or markers.cold_start or origin.device or self._quirks.backdated
        )
        for wire, raw in zip(scope.spans, records, strict=True):
            trace_id, span_id, parent_id = wire.trace_id, wire.span_id, wire.parent_span_id
            if (
                len(trace_id) != 16
                or len(span_id) != 8
                or trace_id == _NO_TRACE
                or span_id == _NO_SPAN
                or (parent_id and len(parent_id) != 8)
            ):
                found.bad_spans.append((envelope, [raw]))
                continue
            name = wire.name[:LONGEST_NAME].decode("utf-8", "replace")
            kind, start, end = wire.kind, wire.start, wire.end
            span = Span(trace_id, span_id, parent_id, name, kind, start, end, origin, raw, envelope)
            if start < YEAR_2000 or end < start or parent_id == _NO_SPAN:
                span.plain = False
                span.parent_id = b"" if parent_id == _NO_SPAN else parent_id
            if kind == CLIENT:
                span.unanswered = _is_unanswered(wire)
            elif markers.follows_from:
                span.unanswered = text(wire.attributes, "opentracing.ref_type") == "follows_from"
            if may_backdate and self._is_backdated(span, wire.attributes, markers):
                span.backdated, span.plain = True, False
            if wire.links:
                span.links, span.plain = _links(wire), False
            if markers.causal:
                own = _read_own_attributes(span, wire.attributes, found)
                if own not in origins:
                    origins[own] = self._origin(group, envelope[0], *own)
                span.origin = origins[own]
                if span.received_at and span.hlc and span.origin.named:
                    clock, lead = span.origin.clock, span.hlc - span.received_at
                    found.leads[clock] = max(lead, found.leads.get(clock, 0))
            if wire.trace_state and not span.hlc and not span.stamps:
                _read_trace_state(span, wire, found)
            found.spans.append(span)
        if not origin.named and not origin.device:
            found.unnamed.update(
                s.origin.service for s in found.spans[first:] if not s.origin.named
            )

    def _origin(self, group: Any, resource: bytes, clock: str = "", host: str = "") -> Origin:
        key = resource, clock, host
        if entry := self._origins.get(key):
            return entry[0]
        origin = origin_of(group.resource.attributes, self._quirks, clock, host)
        size = len(resource) + 1000
        if size < _ORIGIN_CACHE_BYTES:
            self._origins[key] = origin, size
        return origin

    def _is_backdated(self, span: Span, attributes: Any, markers: _Markers) -> bool:
        if markers.messaging and "receive" in (
            text(attributes, "messaging.operation.type"),
            text(attributes, "messaging.operation"),
        ):
            return True
        return (
            (markers.cold_start and text(attributes, "faas.coldstart") == "true")
            or (span.origin.device and span.name.lower() in _PAGE_LOADS)
            or span.name in self._quirks.backdated
        )


def _is_unanswered(wire: Any) -> bool:
    if wire.status.code == _ERROR:
        return True
    attributes = wire.attributes
    for key, says_so in _UNANSWERED.items():
        if key in attributes and says_so(text(attributes, key)):
            return True
    return False


def _links(wire: Any) -> tuple[tuple[bytes, bytes], ...]:
    keys = ((link.trace_id, link.span_id) for link in wire.links)
    valid = (key for key in keys if len(key[0]) == 16 and len(key[1]) == 8 and any(key[1]))
    return tuple(dict.fromkeys(valid))


def _read_own_attributes(span: Span, attributes: Any, found: Decoded) -> tuple[str, str]:
    """Fill in what the add-on and repair wrote; return the span's own clock and host."""
    if hlc := text(attributes, names.HLC_START):
        is_hex = _HEX_HLC.fullmatch(hlc)
        span.hlc = int(hlc, 16) if is_hex else integer(attributes, names.HLC_START) or 0
    if names.SHIFT_NS in attributes:
        span.shift = integer(attributes, names.SHIFT_NS)
    if names.RECEIVED in attributes:
        value = attributes[names.RECEIVED]
        stamps = (_stamp(item.string_value, found) for item in value.array_value.values or [value])
        span.stamps, span.plain = tuple(filter(None, stamps)), False
        received_at = integer(attributes, names.RECEIVED_AT) or 0
        span.received_at = received_at if received_at >= YEAR_2000 else 0
    return text(attributes, names.CLOCK), text(attributes, names.HOST)


def _read_trace_state(span: Span, wire: Any, found: Decoded) -> None:
    """Local children inherit trace state, so only a span with a remote parent received it."""
    flags = wire.flags & (_KNOWS_IF_REMOTE | _REMOTE)
    remote = flags & _REMOTE if flags else span.kind in (SERVER, CONSUMER)
    match = _STAMP_IN_STATE.search(wire.trace_state) if remote and span.parent_id else None
    if match and (stamp := _stamp(match[1], found)):
        span.stamps, span.stamp_may_be_local, span.plain = (stamp,), not flags, False


def _stamp(value: bytes, found: Decoded) -> Stamp | None:
    stamp = parse_stamp(value.decode("ascii", "replace"))
    if stamp is None or stamp.sent_ns < YEAR_2000:
        found.bad_stamps += 1
        return None
    return stamp
