"""Where the spans stand in a request's bytes, so that they can be read and edited in place.

The bytes must have passed the stock parser already: nothing here looks for corruption.
"""

from __future__ import annotations

import struct
import sys
from array import array
from bisect import bisect_right
from collections.abc import Iterator
from itertools import groupby, pairwise
from operator import itemgetter

from otel_causal.basics import OverLimit
from otel_causal.spans.encode import Envelope, Run, framed, with_resource
from otel_causal.spans.wire import DELIMITED, field_at, tag

_GROUP, _SCOPE, _SPAN = tag(1, DELIMITED), tag(2, DELIMITED), tag(2, DELIMITED)
_LONGEST_RUN = 2**19  # bytes
# A field's size by the two bytes after its tag, the later one first; 0 if they do not tell.
_NUMBERS = list(range(2**14 + 3))
_SIZES = [
    _NUMBERS[2:130] + (_NUMBERS[3 + 128 * high : 131 + 128 * high] if high < 128 else [0] * 128)
    for high in range(256)
]


class Layout:
    """A span is known by its index in the request as it came. A run's spans stand end to end."""

    __slots__ = ("_changed", "_ends", "_room", "data", "envelopes", "firsts", "size", "starts")

    def __init__(self, data: bytes, most_parts: int = sys.maxsize) -> None:
        """Stops with OverLimit once it has met more resources, scopes and records than that."""
        self.data = data
        self.size = len(data)  # with its envelopes, which are copies
        self.starts = array("q")  # of each span, at its tag
        self.envelopes: list[Envelope] = []  # of each run
        self.firsts: list[int] = []  # the index of each run's first span
        self._ends: list[int] = []  # of each run
        self._changed: dict[int, bytes] = {}  # with no bytes for a span that was taken out
        self._room = most_parts
        for group in self._split(0, len(data), _GROUP)[0]:
            scopes, resource = self._split(*group, _SCOPE)
            self.size += len(resource)
            for scope in scopes:
                envelope = resource, self._add_spans(*scope)
                self.size += len(envelope[1])
                self.envelopes += [envelope] * (len(self.firsts) - len(self.envelopes))

    def _split(self, at: int, end: int, wanted: int) -> tuple[list[tuple[int, int]], bytes]:
        """Where the contents of a message's wanted fields lie, and the bytes of all its others."""
        inside, others = [], []
        while at < end:
            found, start, after = field_at(self.data, at)
            if found == wanted:
                inside.append((start, after))
            else:
                others.append(self.data[at:after])
            at = after
            self._count(1)
        return inside, b"".join(others)

    def _add_spans(self, at: int, end: int) -> bytes:
        """Returns the scope's other fields. The inner loop runs for every span that we see."""
        data, sizes, others = self.data, _SIZES, []
        while at < end:
            found, _, after = field_at(data, at)
            if found != _SPAN:
                others.append(data[at:after])
                at = after
                self._count(1)
                continue
            starts, at, last = [at], after, min(end - 2, at + _LONGEST_RUN)
            while at < last and data[at] == 0x12 and (size := sizes[data[at + 2]][data[at + 1]]):
                starts.append(at)
                at += size
            self._count(len(starts))
            self.firsts.append(len(self.starts))
            self.starts.frombytes(struct.pack(f"{len(starts)}q", *starts))
            self._ends.append(at)
        return b"".join(others)

    def _count(self, parts: int) -> None:
        self._room -= parts
        if self._room < 0:
            raise OverLimit

    def runs(self) -> Iterator[Run]:
        """As the request came."""
        data, bounds = self.data, pairwise([*self.firsts, len(self.starts)])
        for envelope, (first, until) in zip(self.envelopes, bounds, strict=False):
            fields = (field_at(data, at) for at in self.starts[first:until])
            yield envelope, [data[start:end] for _, start, end in fields]

    def get(self, index: int) -> tuple[Envelope, bytes]:
        envelope = self.envelopes[bisect_right(self.firsts, index) - 1]
        if index in self._changed:
            return envelope, self._changed[index]
        _, start, end = field_at(self.data, self.starts[index])
        return envelope, self.data[start:end]

    def put(self, index: int, record: bytes) -> None:
        """No bytes take the span out."""
        self._changed[index] = record

    def take(self, index: int) -> tuple[Envelope, bytes]:
        found = self.get(index)
        self._changed[index] = b""
        return found

    def edited(self) -> tuple[bytes, int]:
        """The request as it now stands, and how many spans it has."""
        if not self._changed:
            return self.data, len(self.starts)
        scopes = []
        runs = zip(self.envelopes, self._bodies(), strict=True)
        for (resource, scope), same in groupby(runs, itemgetter(0)):
            if any(body := [part for _, parts in same for part in parts]):
                scopes.append((resource, framed(b"".join([scope, *body]))))
        groups = groupby(scopes, itemgetter(0))
        parts = [with_resource(resource, [one for _, one in same]) for resource, same in groups]
        return b"".join(parts), len(self.starts) - list(self._changed.values()).count(b"")

    def _bodies(self) -> Iterator[list[bytes | memoryview]]:
        """Each run's bytes, in the stretches between its changes."""
        data, starts = memoryview(self.data), self.starts
        changed, untils = sorted(self._changed, reverse=True), [*self.firsts[1:], len(starts)]
        for first, until, end in zip(self.firsts, untils, self._ends, strict=True):
            parts: list[bytes | memoryview] = []
            at = starts[first]
            while changed and changed[-1] < until:
                index = changed.pop()
                record = self._changed[index]
                parts += data[at : starts[index]], record and framed(record)
                at = starts[index + 1] if index + 1 < until else end
            yield [*parts, data[at:end]]
