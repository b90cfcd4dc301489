"""A request whose spans can be read, replaced or taken out, at no cost for all its other spans."""

from __future__ import annotations

from bisect import bisect_right
from itertools import accumulate

from otel_causal.spans.encode import Envelope, envelopes_in
from otel_causal.spans.schema import OpaqueRequest


class Opened:
    """A span is known by its index in the request as it came."""

    def __init__(self, data: bytes) -> None:
        self._request = OpaqueRequest.FromString(data)
        self._envelopes = envelopes_in(OpaqueRequest.FromString(data))
        self._records = [scope.records for group in self._request.groups for scope in group.scopes]
        self._starts = [0, *accumulate(map(len, self._records))]
        self.taken: list[int] = []

    def _place(self, index: int) -> tuple[int, int]:
        run = bisect_right(self._starts, index) - 1
        return run, index - self._starts[run]

    def get(self, index: int) -> tuple[Envelope, bytes]:
        run, place = self._place(index)
        return self._envelopes[run], self._records[run][place]

    def put(self, index: int, record: bytes) -> None:
        run, place = self._place(index)
        self._records[run][place] = record

    def close(self) -> bytes:
        """The request without the spans that were taken, and without what they left empty."""
        for index in sorted(self.taken, reverse=True):
            run, place = self._place(index)
            del self._records[run][place]
        groups = self._request.groups
        for number in reversed(range(len(groups))):
            if not any(scope.records for scope in groups[number].scopes):
                del groups[number]
        return bytes(self._request.SerializeToString())
