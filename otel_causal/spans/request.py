"""Check a trace request as it arrives, so that nothing later has to refuse it."""

from __future__ import annotations

import re
from itertools import compress
from typing import NamedTuple

from otel_causal.spans.encode import Run, runs_of
from otel_causal.spans.schema import Ids, MergedRequest, parse

# A merged span is written as all its trace ids, all its span ids, all its parents, and the rest.
_SOUND_IDS = re.compile(
    rb"(?:\x0a\x10(?!\0{16}).{16})*+(?:\x12\x08(?!\0{8}).{8})*+(?:\x22\x08.{8}|\x22\0)*+"
    rb"(?![\x0a\x12\x22])",
    re.DOTALL,
)


class Request(NamedTuple):
    data: bytes | None  # None if it had spans with bad ids, which `runs` leaves out
    runs: list[Run]
    spans: int
    bad_spans: list[Run]  # of one span each


def read_request(data: bytes) -> Request:
    """Raises InputError if any part is corrupt, since a backend would refuse its whole batch."""
    merged = parse(MergedRequest, data).group.scope.span
    runs = runs_of(data)
    count = sum([len(records) for _, records in runs])
    if len(merged.trace_ids) == len(merged.span_ids) == count and _SOUND_IDS.match(
        merged.SerializeToString()
    ):
        return Request(data, runs, count, [])
    bad: list[Run] = []
    for envelope, records in runs:
        is_sound = list(map(_has_sound_ids, records))
        bad += [
            (envelope, [one]) for one, sound in zip(records, is_sound, strict=True) if not sound
        ]
        records[:] = compress(records, is_sound)
    return Request(None if bad else data, runs, count - len(bad), bad)


def _has_sound_ids(record: bytes) -> bool:
    ids = Ids.FromString(record)
    sizes = len(ids.trace_id), len(ids.span_id), len(ids.parent_id) or 8
    return sizes == (16, 8, 8) and any(ids.trace_id) and any(ids.span_id)
