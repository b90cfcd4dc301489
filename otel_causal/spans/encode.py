"""Spans back into requests, without decoding any of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import groupby
from operator import attrgetter, itemgetter
from typing import Any

from otel_causal.spans.model import Span
from otel_causal.spans.schema import Ids, OpaqueRequest, parse

# Most backends refuse a gRPC request of 4 MiB.
LARGEST_REQUEST = 4 * 2**20 - 2**16
_FIRST_FIELD, _SECOND_FIELD = b"\x0a", b"\x12"  # the tags of length-delimited fields

# The bytes of a resource and of a scope, and records that share them.
Envelope = tuple[bytes, bytes]
Run = tuple[Envelope, list[bytes]]
# A request's bytes, and how many records it holds.
Payload = tuple[bytes, int]


def in_order(spans: Iterable[Span]) -> list[Run]:
    runs = groupby(spans, attrgetter("envelope"))
    return [(envelope, [span.raw for span in run]) for envelope, run in runs]


def runs_of(data: bytes) -> list[Run]:
    """The runs in a request of any signal."""
    request = parse(OpaqueRequest, data)
    records = [scope.records[:] for group in request.groups for scope in group.scopes]
    return list(zip(envelopes_in(request), records, strict=True))


def envelopes_in(request: Any) -> list[Envelope]:
    """One for each scope of an opaque request, which loses its records."""
    envelopes = []
    for group in request.groups:
        scopes = []
        for scope in group.scopes:
            scope.ClearField("records")
            scopes.append(scope.SerializeToString())
        group.ClearField("scopes")
        resource = group.SerializeToString()
        envelopes += [(resource, scope) for scope in scopes]
    return envelopes


def by_trace(runs: Iterable[Run]) -> dict[bytes, list[Run]]:
    """Each trace's spans, in the order given."""
    traces: dict[bytes, list[Run]] = defaultdict(list)
    for envelope, records in runs:
        for record in records:
            found = traces[Ids.FromString(record).trace_id]
            if not found or found[-1][0] is not envelope:
                found.append((envelope, []))
            found[-1][1].append(record)
    return traces


def count_records(data: bytes) -> int:
    groups = parse(OpaqueRequest, data).groups
    return sum(len(scope.records) for group in groups for scope in group.scopes)


def pack(runs: Iterable[Run], limit: int = LARGEST_REQUEST) -> Iterator[Payload]:
    """Requests of at most `limit` bytes, but for a single record that is larger."""
    groups = (
        piece
        for resource, same in groupby(runs, lambda run: run[0][0])
        for piece in _group(resource, [(scope, records) for (_, scope), records in same], limit)
    )
    return merged(groups, limit)


def within_limit(data: bytes, records: int) -> list[Payload]:
    """A request as it is, or in pieces if it is too large."""
    if len(data) > LARGEST_REQUEST:
        return list(pack(runs_of(data)))
    return [(data, records)] if records else []


def whole(runs: Iterable[Run]) -> bytes:
    """One request, however large."""
    return b"".join([data for data, _ in pack(runs, limit=2**31)])


def merged(payloads: Iterable[Payload], limit: int = LARGEST_REQUEST) -> Iterator[Payload]:
    """Requests laid end to end are one request."""
    parts: list[bytes] = []
    size = count = 0
    for data, records in payloads:
        if count and size + len(data) > limit:
            yield b"".join(parts), count
            parts, size, count = [], 0, 0
        parts.append(data)
        size, count = size + len(data), count + records
    if count:
        yield b"".join(parts), count


def halves(data: bytes) -> Iterator[Payload]:
    """A request of two or more records, as requests with fewer in each."""
    records = [(envelope, record) for envelope, run in runs_of(data) for record in run]
    middle = len(records) // 2
    for half in (records[:middle], records[middle:]):
        runs = groupby(half, itemgetter(0))
        yield from pack((envelope, [record for _, record in run]) for envelope, run in runs)


def _group(resource: bytes, scopes: list[tuple[bytes, list[bytes]]], limit: int) -> list[Payload]:
    """A resource with its scopes, in pieces that fit. Protobuf would copy each span thrice."""
    parts, size, count = [b"", resource], len(resource), 0
    for scope, records in scopes:
        if records:
            body = records * 2
            body[::2], body[1::2] = map(_second_field, map(len, records)), records
            scope_size = len(scope) + sum(map(len, body))
            parts += (head := _second_field(scope_size)), scope, *body
            size, count = size + len(head) + scope_size, count + len(records)
    parts[0] = _FIRST_FIELD + _second_field(size)[1:]
    if len(parts[0]) + size <= limit or count <= 1:
        return [(b"".join(parts), count)] if count else []
    if len(scopes) > 1:
        two = scopes[: len(scopes) // 2], scopes[len(scopes) // 2 :]
    else:
        two = [(scope, records[: count // 2])], [(scope, records[count // 2 :])]
    return [piece for half in two for piece in _group(resource, half, limit)]


@lru_cache(maxsize=8192)
def _second_field(length: int) -> bytes:
    """The tag and the length, as a varint."""
    header = bytearray(_SECOND_FIELD)
    while length > 0x7F:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*header, length])
