"""Move a span's times in its bytes, and take that back."""

from __future__ import annotations

from typing import Any

from otel_causal import attributes as names
from otel_causal.spans.annotate import is_ranked, set_attributes, without
from otel_causal.spans.model import Span
from otel_causal.spans.schema import WholeSpan
from otel_causal.spans.values import integer, key_value, of_span

_WITNESS = (
    names.VIOLATION,
    names.VIOLATION_CLASS,
    names.VIOLATION_BY_NS,
    names.VIOLATION_CAUSE_SPAN_ID,
    names.VIOLATION_CAUSE_CLOCK,
    names.VIOLATION_BLAMED_CLOCK,
    names.VIOLATION_EFFECT_SPAN_ID,
)
_SHIFT_KEY = names.SHIFT_NS.encode()


def shift(span: Span, by: int, total: int) -> None:
    """Move start, end and events by `by`, and record how far they now are from the original."""
    span.raw = _moved(span.raw, by)
    set_attributes(span, {names.SHIFT_NS: total})


def shift_of(raw: bytes) -> int | None:
    """What repair has added to a span's times; None if it bears no mark."""
    if raw.find(_SHIFT_KEY) < 0:
        return None
    return integer(of_span(raw), names.SHIFT_NS)


def unshifted(raw: bytes, by: int) -> bytes:
    # `serve` ranks what it flags and `repair` does not: a ranked witness was there before.
    ours = () if is_ranked(raw) else _WITNESS
    return without(_moved(raw, -by), (names.SHIFT_NS, names.NOTE, *ours))


def _moved(raw: bytes, by: int) -> bytes:
    if not by:
        return raw
    whole = WholeSpan.FromString(raw)
    move_times(whole, by)
    return bytes(whole.SerializeToString())


def move_times(span: Any, by: int) -> None:
    span.start_time_unix_nano = moved_time(span.start_time_unix_nano, by)
    span.end_time_unix_nano = moved_time(span.end_time_unix_nano, by)
    for event in span.events:
        event.time_unix_nano = moved_time(event.time_unix_nano, by)


def moved_time(time: int, by: int) -> int:
    """Zero means unknown. Wrapping keeps even a nonsensical time reversible."""
    return (time + by) % 2**64 if time else 0


def put_attribute(pairs: Any, key: str, value: str | int) -> None:
    for pair in [pair for pair in pairs if pair.key == key.encode()]:
        pairs.remove(pair)
    pairs.add(**key_value(key, value))
