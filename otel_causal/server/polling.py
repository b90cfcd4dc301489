"""Ask another program again and again, on a thread of its own, and say when it cannot be read."""

from __future__ import annotations

import asyncio
import logging
import math
import threading
import time
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from otel_causal.basics import InputError
from otel_causal.sources.backends.client import Client

log = logging.getLogger(__name__)

_Answer = TypeVar("_Answer")
_STALE_SECONDS = 90


class Poller(Generic[_Answer]):
    """Large answers take long to parse, and would otherwise keep probes and senders waiting."""

    def __init__(
        self, client: Client, poll: Callable[[], Awaitable[_Answer]], seconds: int
    ) -> None:
        self._client, self._poll, self._seconds = client, poll, seconds
        self._failure: str | None = None
        self._began = time.monotonic()
        self._read_at = -math.inf

    @property
    def has_been_read(self) -> bool:
        return self._read_at > self._began

    @property
    def problem(self) -> str | None:
        """A sentence, if its last answer was a failure or is long past."""
        is_stale = time.monotonic() - max(self._read_at, self._began) > _STALE_SECONDS
        cause = self._failure or f"it has taken over {_STALE_SECONDS} s to answer"
        return (
            f"{self._client.root} cannot be read: {cause}." if self._failure or is_stale else None
        )

    async def run(self, take: Callable[[_Answer], Awaitable[None]]) -> None:
        loop = asyncio.new_event_loop()
        threading.Thread(target=loop.run_forever, daemon=True).start()
        while True:
            began = time.monotonic()
            try:
                answer = await asyncio.wrap_future(
                    asyncio.run_coroutine_threadsafe(self._ask(), loop)
                )
            except InputError as error:
                self._note(str(error))
            except Exception as error:  # its text may hold a secret
                self._note(f"its answer met a fault of ours, {type(error).__name__}")
            else:
                self._read_at = time.monotonic()
                self._note(None)
                await take(answer)
            await asyncio.sleep(max(self._seconds - (time.monotonic() - began), 1))

    async def _ask(self) -> _Answer:
        async with self._client:
            return await self._poll()

    def _note(self, failure: str | None) -> None:
        before, self._failure = self._failure, failure
        if failure and failure != before:
            log.warning("%s It is asked again every %d s.", self.problem, self._seconds)
        elif before and not failure:
            log.info("%s can be read again.", self._client.root)
