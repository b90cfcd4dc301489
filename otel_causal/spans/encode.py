"""Spans back into requests, without decoding any of them.

Traces, logs and metrics all nest as resource, scope and record, under the same field numbers. So a
request of any signal is a list of *runs*: records, and the bytes of the resource and scope that
they share. Only the lengths around them have to be written anew.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import groupby

from otel_causal.spans.schema import Ids, OpaqueRequest, parse
from otel_causal.spans.wire_writing import varint

# Most backends refuse a gRPC request of 4 MiB.
LARGEST_REQUEST = 4 * 2**20 - 2**16
_FIRST_FIELD, _SECOND_FIELD = b"\x0a", b"\x12"  # the tags of length-delimited fields
_FRAME = 6  # the most that a field's tag and length take
_BLOAT, _BLOAT_A_RUN, _MOST_BLOAT = 2**18, 2**13, 2**25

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
    piece: list[Run] = []
    size = 0
    for envelope, records in runs:
        resource, scope = envelope
        for some, more in _fitting(records, limit - len(resource) - len(scope) - 2 * _FRAME):
            more += len(scope) + _FRAME
            is_shared = bool(piece) and piece[-1][0][0] == resource
            if piece and size + more + (0 if is_shared else len(resource) + _FRAME) > limit:
                yield _request(piece)
                piece, size, is_shared = [], 0, False
            piece.append((envelope, some))
            size += more + (0 if is_shared else len(resource) + _FRAME)
    if piece:
        yield _request(piece)


def _fitting(records: list[bytes], room: int) -> Iterator[tuple[list[bytes], int]]:
    """In stretches of at most this size, each with its own."""
    if 0 < (size := sum(map(len, records)) + _FRAME * len(records)) <= room:
        yield records, size
        return
    start = size = 0
    for end, record in enumerate(records):
        if size and size + len(record) + _FRAME > room:
            yield records[start:end], size
            start, size = end, 0
        size += len(record) + _FRAME
    if size:
        yield records[start:], size


def _request(runs: list[Run]) -> Payload:
    """Joined only once, since a record may be very large."""
    parts: list[bytes] = []
    for resource, same in groupby(runs, lambda run: run[0][0]):
        group, size = [resource], len(resource)
        for (_, scope), records in same:
            body = [scope] * (2 * len(records) + 1)
            body[1::2] = [_header(_SECOND_FIELD, len(record)) for record in records]
            body[2::2] = records
            length = sum(map(len, body))
            group += (header := _header(_SECOND_FIELD, length)), *body
            size += len(header) + length
        parts += _header(_FIRST_FIELD, size), *group
    return b"".join(parts), sum([len(records) for _, records in runs])


def without_bloat(runs: list[Run]) -> list[Run]:
    """Records that take turns among large resources would repeat each many times. Those are
    gathered by resource and scope instead, and so lose their order."""
    envelopes = sum([len(resource) + len(scope) for (resource, scope), _ in runs])
    if envelopes < _BLOAT or envelopes < min(_BLOAT_A_RUN * len(runs), _MOST_BLOAT):
        return runs
    gathered: dict[bytes, dict[bytes, list[bytes]]] = {}
    for (resource, scope), records in runs:
        gathered.setdefault(resource, {}).setdefault(scope, []).extend(records)
    return [((r, s), records) for r, scopes in gathered.items() for s, records in scopes.items()]


def within_limit(data: bytes, records: int) -> list[Payload]:
    """A request as it is, or in pieces if it is too large."""
    if len(data) > LARGEST_REQUEST:
        return list(pack(runs_of(data)))
    return [(data, records)] if data else []


def whole(runs: Iterable[Run]) -> bytes:
    """One request, however large."""
    return b"".join([data for data, _ in pack(runs, limit=2**31)])


def with_resource(resource: bytes, scopes: list[bytes]) -> bytes:
    """A request with one resource."""
    group = b"".join([resource, *scopes])
    return _header(_FIRST_FIELD, len(group)) + group


def framed(message: bytes) -> bytes:
    """A record as a field of its scope, or a scope as one of its resource."""
    return _header(_SECOND_FIELD, len(message)) + message


@lru_cache(maxsize=8192)
def _header(tag: bytes, length: int) -> bytes:
    return tag + varint(length)
