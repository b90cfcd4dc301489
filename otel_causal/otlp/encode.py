"""Spans back into requests, without decoding any of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import attrgetter, itemgetter

from otel_causal.model import Span
from otel_causal.otlp.schema import OpaqueRequest, parse

# Most backends refuse a gRPC request of 4 MiB.
LARGEST_REQUEST = 4 * 2**20 - 2**16
_FRAMING = 5  # at most, for each length-delimited field

# Records that share a resource and a scope, behind the bytes of those two.
Run = tuple[tuple[bytes, bytes], list[bytes]]
# A request's bytes, and how many records it holds.
Payload = tuple[bytes, int]


def grouped(spans: Iterable[Span]) -> list[Run]:
    """The fewest runs, for spans whose order does not matter."""
    runs: dict[tuple[bytes, bytes], list[bytes]] = defaultdict(list)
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


def pack(runs: Iterable[Run], limit: int = LARGEST_REQUEST) -> Iterator[Payload]:
    """Requests of at most `limit` bytes, but for a single record that is larger."""
    request, size, count = OpaqueRequest(), 0, 0
    for run in runs:
        for ((resource, scope), records), run_size in _pieces(run, limit):
            if count and size + run_size > limit:
                yield request.SerializeToString(), count
                request, size, count = OpaqueRequest(), 0, 0
            group = request.groups.add()
            group.MergeFromString(resource)
            group.scopes.add(records=records).MergeFromString(scope)
            size, count = size + run_size, count + len(records)
    if count:
        yield request.SerializeToString(), count


def halves(data: bytes) -> Iterator[Payload]:
    """A request of two or more records, as requests with fewer in each."""
    records = [(envelope, record) for envelope, run in runs_of(data) for record in run]
    middle = len(records) // 2
    for half in (records[:middle], records[middle:]):
        runs = groupby(half, itemgetter(0))
        yield from pack((envelope, [record for _, record in run]) for envelope, run in runs)


def _pieces(run: Run, limit: int) -> Iterator[tuple[Run, int]]:
    envelope, records = run
    size = sum(map(len, (*envelope, *records))) + _FRAMING * (len(records) + 2)
    if size <= limit or len(records) <= 1:
        yield run, size
    else:
        middle = len(records) // 2
        yield from _pieces((envelope, records[:middle]), limit)
        yield from _pieces((envelope, records[middle:]), limit)
