"""Check a trace request as it arrives, so that nothing later has to refuse it."""

from __future__ import annotations

import re
import sys
from typing import NamedTuple

from otel_causal.spans.encode import Run
from otel_causal.spans.layout import Layout
from otel_causal.spans.schema import Ids, MergedRequest, parse

_ZERO_TRACE_ID, _ZERO_SPAN_ID = b"\x0a\x10" + bytes(16), b"\x12\x08" + bytes(8)
_SOUND_PARENTS = re.compile(rb"(?:\x22\x08.{8}|\x22\0)*+(?!\x22)", re.DOTALL)


class Request(NamedTuple):
    layout: Layout
    bad_spans: list[Run]  # of one span each; they have been taken out of the layout

    @property
    def spans(self) -> int:
        return len(self.layout.starts)


def read_request(data: bytes, most_parts: int = sys.maxsize) -> Request:
    """Raises InputError if any part is corrupt, since a backend would refuse its whole batch."""
    merged = parse(MergedRequest, data).group.scope.span
    layout = Layout(data, most_parts)
    count = len(layout.starts)
    has_ids = len(merged.trace_ids) == len(merged.span_ids) == count
    if has_ids and _are_sound(merged.SerializeToString(), count, len(merged.parent_ids)):
        return Request(layout, [])
    bad = [layout.take(index) for index in range(count) if not _has_sound_ids(layout.get(index)[1])]
    return Request(Layout(layout.edited()[0]), [(envelope, [record]) for envelope, record in bad])


def _are_sound(merged: bytes, count: int, children: int) -> bool:
    """A merged span is written as all its trace ids, all its span ids, and all its parents."""
    span_ids, parents = 18 * count, 28 * count
    return (
        merged[1:span_ids:18] == b"\x10" * count
        and merged[span_ids + 1 : parents : 10] == b"\x08" * count
        and merged.find(_ZERO_TRACE_ID, 0, span_ids) < 0
        and merged.find(_ZERO_SPAN_ID, span_ids, parents) < 0
        and (
            merged[parents + 1 : parents + 10 * children : 10] == b"\x08" * children
            or _SOUND_PARENTS.match(merged, parents) is not None
        )
    )


def _has_sound_ids(record: bytes) -> bool:
    ids = Ids.FromString(record)
    sizes = len(ids.trace_id), len(ids.span_id), len(ids.parent_id) or 8
    return sizes == (16, 8, 8) and any(ids.trace_id) and any(ids.span_id)
