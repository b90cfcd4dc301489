"""What only some spans have: links, stamps, our own attributes, and a reason to be backdated."""

from __future__ import annotations

import re
import sys
from typing import Any

from otel_causal import attributes as names
from otel_causal.clocks.stamp import Stamp, parse_stamp
from otel_causal.spans.model import CONSUMER, SERVER, YEAR_2000, Collective, Span
from otel_causal.spans.outcome import ERROR
from otel_causal.spans.values import integer, text

OWN_KEYS = frozenset({names.HLC_START, names.RECEIVED, names.SHIFT_NS, names.CLOCK, names.HOST})
BACKDATING = {
    "messaging.operation.type": "receive",
    "messaging.operation": "receive",
    "faas.coldstart": "true",
}
PAGE_LOADS = ("documentload", "documentfetch")  # Zipkin stores names in lower case

_WORDS = (
    names.COLLECTIVE_JOB,
    names.COLLECTIVE_GROUP,
    names.COLLECTIVE_OPERATION,
    names.COLLECTIVE_COMPLETES,
    names.COLLECTIVE_DENSE,
)
_NUMBERS = (
    names.COLLECTIVE_SEQUENCE,
    names.COLLECTIVE_RANK,
    names.COLLECTIVE_WORLD_SIZE,
    names.COLLECTIVE_ROOT,
    names.COLLECTIVE_STEP,
)
_KNOWS_IF_REMOTE, _REMOTE = 0x100, 0x200
_STAMP_IN_STATE = re.compile(rb"(?:^|,)\s*%s=([^,\s]*)" % names.TRACESTATE_KEY.encode())
_HEX_HLC = re.compile(r"[0-9a-fA-F]{16}")


def read_links(span: Span, details: Any) -> None:
    keys = ((link.trace_id, link.span_id) for link in details.links)
    valid = (key for key in keys if len(key[0]) == 16 and len(key[1]) == 8 and any(key[1]))
    span.links, span.plain = tuple(dict.fromkeys(valid)), False


def read_own_attributes(span: Span, attributes: Any) -> int:
    """Fill in what the add-on and repair wrote; return the number of bad stamps."""
    if hlc := text(attributes, names.HLC_START):
        is_hex = _HEX_HLC.fullmatch(hlc)
        span.hlc = int(hlc, 16) if is_hex else integer(attributes, names.HLC_START) or 0
    if names.SHIFT_NS in attributes:
        span.shift = integer(attributes, names.SHIFT_NS)
    if names.RECEIVED not in attributes:
        return 0
    value = attributes[names.RECEIVED]
    stamps = [_stamp(item.string_value) for item in value.array_value.values or [value]]
    span.stamps, span.plain = tuple(filter(None, stamps)), False
    received_at = integer(attributes, names.RECEIVED_AT) or 0
    span.received_at = received_at if received_at >= YEAR_2000 else 0
    return stamps.count(None)


def read_collective(span: Span, details: Any) -> None:
    """A span that lacks a part of the marking stays an ordinary one."""
    attributes = details.attributes
    job, group, operation, completes, dense = [sys.intern(text(attributes, key)) for key in _WORDS]
    sequence, rank, size, root, step = [integer(attributes, key) for key in _NUMBERS]
    if (
        job
        and operation
        and sequence is not None
        and rank is not None
        and size
        and span.start >= YEAR_2000
    ):
        flags = completes == "true", root, dense == "true", step, details.status.code == ERROR
        span.collective = Collective(job, group, operation, sequence, rank, size, *flags)
        span.plain = False


def read_trace_state(span: Span, state: bytes, flags: int) -> int:
    """Local children inherit trace state, so only a span with a remote parent received it."""
    flags &= _KNOWS_IF_REMOTE | _REMOTE
    remote = flags & _REMOTE if flags else span.kind in (SERVER, CONSUMER)
    match = _STAMP_IN_STATE.search(state) if remote and span.parent_id else None
    if match is None:
        return 0
    if stamp := _stamp(match[1]):
        span.stamps, span.stamp_may_be_local, span.plain = (stamp,), not flags, False
    return stamp is None


def _stamp(value: bytes) -> Stamp | None:
    stamp = parse_stamp(value.decode("ascii", "replace"))
    return stamp if stamp and stamp.sent_ns >= YEAR_2000 else None
