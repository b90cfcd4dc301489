"""Send one stream's batches to one backend, and retry what OTLP calls retryable."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from otel_causal.connections import backoff
from otel_causal.server.exporters.outcomes import Outcomes
from otel_causal.server.exporters.sender import (
    Batch,
    Declined,
    PartlyTaken,
    Rejected,
    Retry,
    TooLarge,
)

Refusal = Rejected | Declined

SMALLEST_BATCH = 2**16
_RETRYING = 0.2, 5  # the first and the longest pause, in seconds
_LONGEST_DELAY = 300


class Retrier:
    def __init__(
        self, send: Callable[[Batch], Awaitable[object]], outcomes: Outcomes, largest: int
    ) -> None:
        self.largest = largest  # of a merged batch; it shrinks to what the backend takes
        self.taken = 0  # batches
        self.is_well = asyncio.Event()  # its last answer was no failure of its own
        self.is_well.set()
        self._send, self._outcomes = send, outcomes
        self._resume_at = 0.0

    async def send(self, batch: Batch) -> Refusal | None:
        """None means that the backend took it."""
        pauses = backoff(*_RETRYING)
        while isinstance(failure := await self.attempt(batch), Retry):
            self._outcomes.complain("failed to take {}; will keep trying", failure)
            asked = time.monotonic() + min(failure.delay, _LONGEST_DELAY)
            self._resume_at = max(self._resume_at, asked)
            await self.pause(next(pauses))
        if failure is None or isinstance(failure, PartlyTaken):
            self._note_taken(batch, failure)
            return None
        if isinstance(failure, TooLarge) and batch.records > 1:
            self.largest = min(self.largest, max(len(batch.data) // 2, SMALLEST_BATCH))
        # What is unforeseen is no reason to drop the batch, and its text may hold a secret.
        return failure if isinstance(failure, Refusal) else Declined(type(failure).__name__)

    async def attempt(self, batch: Batch) -> Exception | None:
        while (delay := self._resume_at - time.monotonic()) > 0:
            await asyncio.sleep(delay)
        try:
            await self._send(batch)
        except Exception as failure:
            failure.__context__ = None  # with the traceback, it would keep the batch alive
            return failure.with_traceback(None)
        return None

    async def pause(self, seconds: float) -> None:
        """After a failure of the backend's own. It ends early if another batch gets through."""
        self.is_well.clear()
        await asyncio.sleep(shortest := min(seconds, _RETRYING[0]))
        with suppress(TimeoutError):
            await asyncio.wait_for(self.is_well.wait(), seconds - shortest)

    def _note_taken(self, batch: Batch, partly: PartlyTaken | None) -> None:
        rejected = min(partly.rejected, batch.records) if partly else 0
        self._outcomes.taken(batch.records - rejected)
        if rejected:
            self._outcomes.dropped(rejected, str(partly))
        self.taken += 1
        self.is_well.set()
