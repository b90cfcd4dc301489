"""Acknowledge a request only once every exporter has it. That needs no disk.

Until then the request is its sender's to keep. While an exporter fails, the sender is told to
retry, but the request stays queued in case the sender gives up. A retry then waits for that copy.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from functools import partial

from cachetools import TTLCache

from otel_causal.processor.receipt import Receipt
from otel_causal.server.exporters.exporters import Exporters
from otel_causal.server.pipeline import Pipeline
from otel_causal.server.tenants import Stream
from otel_causal.spans.pieces import Pieces

# Returns when the sender may be told that its request is safe, or raises Busy.
Confirmation = Callable[[], Awaitable[None]]

_LONGEST_WAIT, _WAIT_FOR_A_FAILING_EXPORTER = 8, 1  # seconds; SDKs give up after ten
_MOST_UNANSWERED, _RETRY_SECONDS = 10_000, 600
_REST_A_STEP, _LONGEST_REST = 4, 0.1


class Relay:
    def __init__(self, pipeline: Pipeline, exporters: Exporters) -> None:
        self._pipeline, self._exporters = pipeline, exporters
        self._arrived = asyncio.Event()
        self._unanswered: TTLCache[Hashable, asyncio.Event] = TTLCache(
            _MOST_UNANSWERED, _RETRY_SECONDS
        )

    async def accept(self, request: Pieces) -> Confirmation:
        stream = Stream(request.signal, request.tenant)
        digest = stream, *(hash(piece.data) for piece in request.pieces)
        if not (delivered := self._unanswered.pop(digest, None)):
            delivered = asyncio.Event()
            await self._pipeline.accept(request, Receipt(delivered.set))
            self._arrived.set()
        return partial(self._confirm, stream, request.records, digest, delivered)

    async def _confirm(
        self, stream: Stream, records: int, digest: Hashable, delivered: asyncio.Event
    ) -> None:
        try:
            for _ in range(_LONGEST_WAIT // _WAIT_FOR_A_FAILING_EXPORTER):
                with suppress(TimeoutError):
                    await asyncio.wait_for(delivered.wait(), _WAIT_FOR_A_FAILING_EXPORTER)
                if delivered.is_set():
                    return
                if self._exporters.is_failing(stream):
                    break
            told = "an exporter has not yet taken the request"
            raise self._pipeline.refusal(stream.signal, records, "exporter", told)
        finally:
            if not delivered.is_set():
                self._unanswered[digest] = delivered

    async def run(self) -> None:
        """Senders are waiting, so judge at once. Judging costs much the same for few spans as
        for many, so then rest for a few times as long as that took."""
        while await self._arrived.wait():
            self._arrived.clear()
            began = time.monotonic()
            await self._pipeline.flush()
            await asyncio.sleep(min(_REST_A_STEP * (time.monotonic() - began), _LONGEST_REST))
