"""Spans back into requests, without decoding any of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import groupby
from operator import attrgetter, itemgetter

from otel_causal.spans.model import Span
from otel_causal.spans.schema import OpaqueRequest, TraceId, parse

# Most backends refuse a gRPC request of 4 MiB.
LARGEST_REQUEST = 4 * 2**20 - 2**16
_FIRST_FIELD, _SECOND_FIELD = b"\x0a", b"\x12"  # the tags of length-delimited fields

# The bytes of a resource and of a scope, and records that share them.
Envelope = tuple[bytes, bytes]
Run = tuple[Envelope, list[bytes]]
# A request's bytes, and how many records it holds.
Payload = tuple[bytes, int]


def grouped(spans: Iterable[Span]) -> list[Run]:
    """The fewest runs, for spans whose order does not matter."""
    runs: dict[Envelope, list[bytes]] = defaultdict(list)
    for span in spans:
        runs[span.envelope].append(span.raw)
    return list(runs.items())


def in_order(spans: Iterable[Span]) -> list[Run]:
    runs = groupby(spans, attrgetter("envelope"))
    return [(envelope, [span.raw for span in run]) for envelope, run in runs]


def runs_of(data: bytes) -> list[Run]:
    """The runs in a request of any signal."""
    runs = []
    for group in parse(OpaqueRequest, data).groups:
        scopes = []
        for scope in group.scopes:
            records = scope.records[:]
            scope.ClearField("records")
            scopes.append((scope.SerializeToString(), records))
        group.ClearField("scopes")
        resource = group.SerializeToString()
        runs += [((resource, scope), records) for scope, records in scopes]
    return runs


def by_trace(runs: Iterable[Run]) -> dict[bytes, list[Run]]:
    """Each trace's spans, in the order given."""
    traces: dict[bytes, list[Run]] = defaultdict(list)
    for envelope, records in runs:
        for record in records:
            found = traces[TraceId.FromString(record).trace_id]
            if not found or found[-1][0] is not envelope:
                found.append((envelope, []))
            found[-1][1].append(record)
    return traces


def count_records(data: bytes) -> int:
    groups = parse(OpaqueRequest, data).groups
    return sum(len(scope.records) for group in groups for scope in group.scopes)


def pack(runs: Iterable[Run], limit: int = LARGEST_REQUEST) -> Iterator[Payload]:
    """Requests of at most `limit` bytes, but for a single record that is larger."""
    parts: list[bytes] = []
    size = count = 0
    for run in runs:
        for framed, run_size, records in _framed(run, limit):
            if count and size + run_size > limit:
                yield b"".join(parts), count
                parts, size, count = [], 0, 0
            parts += framed
            size, count = size + run_size, count + records
    if count:
        yield b"".join(parts), count


def halves(data: bytes) -> Iterator[Payload]:
    """A request of two or more records, as requests with fewer in each."""
    records = [(envelope, record) for envelope, run in runs_of(data) for record in run]
    middle = len(records) // 2
    for half in (records[:middle], records[middle:]):
        runs = groupby(half, itemgetter(0))
        yield from pack((envelope, [record for _, record in run]) for envelope, run in runs)


def _framed(run: Run, limit: int) -> Iterator[tuple[list[bytes], int, int]]:
    """A run's parts, size and count, in pieces that fit. Protobuf would copy each span thrice."""
    (resource, scope), records = run
    body = records * 2
    body[::2], body[1::2] = map(_second_field, map(len, records)), records
    scope_size = len(scope) + sum(map(len, body))
    head = resource + _second_field(scope_size)
    head = _FIRST_FIELD + _second_field(len(head) + scope_size)[1:] + head
    if len(head) + scope_size <= limit or len(records) <= 1:
        yield [head, scope, *body], len(head) + scope_size, len(records)
    else:
        middle = len(records) // 2
        yield from _framed((run[0], records[:middle]), limit)
        yield from _framed((run[0], records[middle:]), limit)


@lru_cache(maxsize=8192)
def _second_field(length: int) -> bytes:
    """The tag and the length, as a varint."""
    header = bytearray(_SECOND_FIELD)
    while length > 0x7F:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*header, length])
