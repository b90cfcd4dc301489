"""Requests on their way in. Each has a deadline, and together they have so much room."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

_Result = TypeVar("_Result")

# How much of its message a gRPC call may send before its turn.
PREFETCH = 2**21
# Ticks, unlike seconds, do not pass while the loop is busy, which is no sender's fault.
_TICK_SECONDS, _LATE_TICKS, _MOST_TICKS = 0.05, 2, 100


@dataclass(eq=False, slots=True)
class Upload:
    deadline: asyncio.Timeout | None  # None once it is being worked on
    size: int = 0
    was_crowded_out: bool = False

    def crowd_out(self) -> None:
        if self.deadline and not self.deadline.expired():
            self.was_crowded_out = True
            self.deadline.reschedule(0)


class Uploads:
    """When they outgrow their room, the largest gives way. So small requests always get in."""

    def __init__(self, room: int, on_change: Callable[[int], None]) -> None:
        self._room, self._on_change = room, on_change
        self._all: set[Upload] = set()
        self._size = 0

    def resize(self, upload: Upload, size: int) -> None:
        """Zero forgets it."""
        self._size += size - upload.size
        upload.size = size
        (self._all.add if size else self._all.discard)(upload)
        self._on_change(self._size)
        if size and self._size > self._room:
            staying = [one for one in self._all if not one.was_crowded_out]
            unfinished = [one for one in staying if one.deadline]
            if unfinished and sum(one.size for one in staying) > self._room:
                max(unfinished, key=lambda one: one.size).crowd_out()


class Turns:
    """grpcio tells no message's size until it has read all of it, so only a few read at a time.

    The others wait, having sent no more than PREFETCH. Most have then sent everything.
    """

    def __init__(self, readers: int, most_late: int) -> None:
        self._turns, self._most_late = asyncio.Semaphore(readers), most_late
        # Each with the tick at which it came, oldest first.
        self._waiting: dict[Upload, int] = {}
        self._reading: dict[Upload, int] = {}
        self._tick = 0

    async def take(self, upload: Upload, read: Callable[[], Awaitable[_Result]]) -> _Result:
        self._waiting[upload] = self._tick
        try:
            async with self._turns:
                self._reading[upload] = self._waiting.pop(upload)
                return await read()
        finally:
            self._waiting.pop(upload, None)
            self._reading.pop(upload, None)

    async def run(self) -> None:
        """While there is a line, keep it short. The oldest reader alone has its whole deadline."""
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            self._tick += 1
            late = [one for one, came in self._waiting.items() if self._tick - came >= _LATE_TICKS]
            others = [*self._reading.items(), *self._waiting.items()][1:] if late else []
            slow = [one for one, came in others if self._tick - came > _MOST_TICKS]
            for upload in late[: -self._most_late] + slow:
                upload.crowd_out()
