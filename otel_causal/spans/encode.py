"""Spans back into requests, without decoding any of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import groupby

from otel_causal.spans.schema import Ids, OpaqueRequest, parse

# Most backends refuse a gRPC request of 4 MiB.
LARGEST_REQUEST = 4 * 2**20 - 2**16
_FIRST_FIELD, _SECOND_FIELD = b"\x0a", b"\x12"  # the tags of length-delimited fields

# The bytes of a resource and of a scope, and records that share them.
Envelope = tuple[bytes, bytes]
Run = tuple[Envelope, list[bytes]]
# A request's bytes, and how many records it holds.
Payload = tuple[bytes, int]


def in_runs(records: Iterable[tuple[Envelope, bytes]]) -> list[Run]:
    runs: list[Run] = []
    for envelope, record in records:
        if runs and runs[-1][0] == envelope:
            runs[-1][1].append(record)
        else:
            runs.append((envelope, [record]))
    return runs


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
    parts: list[bytes] = []
    size = count = 0
    for resource, same in groupby((run for run in runs if run[1]), lambda run: run[0][0]):
        for data, records in _pieces(resource, [*same], limit):
            if count and size + len(data) > limit:
                yield b"".join(parts), count
                parts, size, count = [], 0, 0
            parts.append(data)  # requests laid end to end are one request
            size, count = size + len(data), count + records
    if count:
        yield b"".join(parts), count


def within_limit(data: bytes, records: int) -> list[Payload]:
    """A request as it is, or in pieces if it is too large."""
    if len(data) > LARGEST_REQUEST:
        return list(pack(runs_of(data)))
    return [(data, records)] if data else []


def whole(runs: Iterable[Run]) -> bytes:
    """One request, however large."""
    return b"".join([data for data, _ in pack(runs, limit=2**31)])


def halves(data: bytes) -> Iterator[Payload]:
    """A request of two or more records, as requests with fewer in each."""
    records = [(envelope, record) for envelope, run in runs_of(data) for record in run]
    middle = len(records) // 2
    for half in (records[:middle], records[middle:]):
        yield from pack(in_runs(half))


def _pieces(resource: bytes, runs: list[Run], limit: int) -> list[Payload]:
    """A resource with its scopes, in pieces that fit."""
    scopes, count = [], 0
    for (_, scope), records in runs:
        scopes.append(framed(b"".join([scope, *map(framed, records)])))
        count += len(records)
    if len(data := with_resource(resource, scopes)) <= limit or count == 1:
        return [(data, count)]
    del data, scopes
    if len(runs) > 1:
        two = runs[: len(runs) // 2], runs[len(runs) // 2 :]
    else:
        ((envelope, records),) = runs
        two = [(envelope, records[: count // 2])], [(envelope, records[count // 2 :])]
    return [piece for half in two for piece in _pieces(resource, half, limit)]


def with_resource(resource: bytes, scopes: list[bytes]) -> bytes:
    """A request with one resource."""
    group = b"".join([resource, *scopes])
    return _header(_FIRST_FIELD, len(group)) + group


def framed(message: bytes) -> bytes:
    """A record as a field of its scope, or a scope as one of its resource."""
    return _header(_SECOND_FIELD, len(message)) + message


@lru_cache(maxsize=8192)
def _header(tag: bytes, length: int) -> bytes:
    header = bytearray(tag)
    while length > 0x7F:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*header, length])
