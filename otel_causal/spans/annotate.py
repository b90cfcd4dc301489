"""Write findings into a span's bytes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

from otel_causal import attributes as names
from otel_causal.spans.model import Span, Violation
from otel_causal.spans.schema import WholeSpan
from otel_causal.spans.values import key_value

_GRAVEST_FIRST = ("skew", "likely", "local", "device")
_OCCASIONAL = names.VIOLATION_EFFECT_SPAN_ID, names.VIOLATION_BLAMED_CLOCK
_ORDER_KEY = names.ORDER.encode()


def is_ranked(record: bytes) -> bool:
    return record.find(_ORDER_KEY) >= 0  # `in` is slower, since it first tries for an integer


def ranked(record: bytes, rank: int) -> bytes:
    """With its place in its trace's causal order."""
    if is_ranked(record):
        record = without(record, [names.ORDER])
    return record + _encoded(names.ORDER, rank)


def witnesses(
    spans: list[Span], violations: Iterable[Violation]
) -> Iterator[tuple[Span, dict[str, str | int]]]:
    """Each span with the attributes of its worst violation, if it has one."""
    leaving = set(spans)
    worst: dict[tuple[int, bytes, int, int], dict[str, str | int]] = {}
    for violation in sorted(violations, key=lambda v: (_GRAVEST_FIRST.index(v.category), -v.by_ns)):
        witness = _witness(violation)
        if violation.blamed:
            witness[names.VIOLATION_BLAMED_CLOCK] = violation.blamed
        bearer = violation.effect
        if bearer not in leaving:
            bearer = violation.cause
            witness[names.VIOLATION_EFFECT_SPAN_ID] = violation.effect.span_id.hex()
        worst.setdefault(_identity(bearer), witness)
    return ((span, worst.get(_identity(span), {})) for span in spans)


def _identity(span: Span) -> tuple[int, bytes, int, int]:
    """The same for a span delivered twice, so that both copies are annotated."""
    return span.trace, span.span_id, span.kind, span.start


def _witness(violation: Violation) -> dict[str, str | int]:
    return {
        names.VIOLATION: violation.rule,
        names.VIOLATION_CLASS: violation.category,
        names.VIOLATION_BY_NS: violation.by_ns,
        names.VIOLATION_CAUSE_SPAN_ID: violation.cause.span_id.hex(),
        names.VIOLATION_CAUSE_CLOCK: violation.cause.origin.clock,
    }


def set_attributes(span: Span, values: Mapping[str, str | int]) -> None:
    if span.raw.find(b"causal.") >= 0:
        stale = [*values, *_OCCASIONAL] if names.VIOLATION in values else values
        span.raw = without(span.raw, stale)
    # Protobuf appends a repeated field's items wherever in the message they stand.
    span.raw += b"".join([_encoded(key, value) for key, value in values.items()])


def without(raw: bytes, keys: Iterable[str]) -> bytes:
    present = {key.encode() for key in keys if key.encode() in raw}
    if not present:
        return raw
    whole = WholeSpan.FromString(raw)
    for index in reversed(range(len(whole.attributes))):
        if whole.attributes[index].key in present:
            del whole.attributes[index]
    return bytes(whole.SerializeToString())


@lru_cache(maxsize=1024)
def _encoded(key: str, value: str | int) -> bytes:
    return bytes(WholeSpan(attributes=[key_value(key, value)]).SerializeToString())
