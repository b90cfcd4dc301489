"""The common fields of many spans at once, as lists, with no Python object for each message.

Spans laid end to end parse as one message, whose repeated fields are then columns.
"""

from __future__ import annotations

from itertools import pairwise
from typing import Any, NamedTuple

from otel_causal.spans.schema import SpanColumns, parse

_ALWAYS = {"trace_id": b"", "span_id": b"", "name": b"", "kind": 0, "start": 0, "end": 0}
# A field that is often absent would slip out of line, so a mark precedes each span's values.
_OFTEN_ABSENT = ("parent_id", "link", "trace_state")
_MARK = b"\xff"
_MARKS = SpanColumns(**{name: [_MARK] for name in _OFTEN_ABSENT}).SerializeToString()


class Columns(NamedTuple):
    trace_ids: list[bytes]
    span_ids: list[bytes]
    names: list[bytes]
    kinds: list[int]
    starts: list[int]
    ends: list[int]
    parent_ids: list[bytes]
    links: list[bytes]  # not empty for a span that has any
    trace_states: list[bytes]
    keys: frozenset[str]  # of every span's attributes


def columns_of(records: list[bytes]) -> Columns:
    """Also checks that each record is a sound message, or a backend would refuse its batch."""
    merged = parse(SpanColumns, _MARKS.join([b"", *records]))
    found = [getattr(merged, name)[:] or [none] * len(records) for name, none in _ALWAYS.items()]
    found += [_unmarked(getattr(merged, name)[:], len(records)) for name in _OFTEN_ABSENT]
    if any(len(column) != len(records) for column in found):
        found = _one_by_one(records)
    return Columns._make([*found, frozenset(merged.attributes)])


def _unmarked(values: list[bytes], count: int) -> list[bytes]:
    if len(values) == count:
        return [b""] * count
    if len(values) == 2 * count and values[::2] == [_MARK] * count and _MARK not in values[1::2]:
        return values[1::2]
    pairs = pairwise([*values, _MARK])
    return [b"" if value == _MARK else value for before, value in pairs if before == _MARK]


def _one_by_one(records: list[bytes]) -> list[list[Any]]:
    spans = [parse(SpanColumns, record) for record in records]
    defaults = _ALWAYS | dict.fromkeys(_OFTEN_ABSENT, b"")
    return [
        [(getattr(span, name) or [default])[-1] for span in spans]
        for name, default in defaults.items()
    ]
