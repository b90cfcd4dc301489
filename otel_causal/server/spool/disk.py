"""The store, as the event loop uses it: off the loop, and getting over whatever goes wrong."""

from __future__ import annotations

import asyncio
import sqlite3
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from otel_causal.processor.hold import Receipt
from otel_causal.server.spool.store import Row, Store, is_damage
from otel_causal.spans.pieces import NO_LIMITS, Pieces, cut
from otel_causal.spans.schema import SIGNALS

_PAUSE_SECONDS = 0.1


class Unwritable(Exception):
    """The message is for the user."""


@dataclass
class File:
    """What is known of one file's rows. Ids mean nothing once it has been replaced."""

    delivered: list[int] = field(default_factory=list)  # and not yet deleted
    # For each reader, the first id that it has yet to read; None if it has read them all.
    unread: dict[str, int | None] = field(default_factory=dict)
    in_memory: set[int] = field(default_factory=set)  # unread, but with no need to be

    def note_deleted(self, ids: list[int]) -> None:
        del self.delivered[: len(ids)]
        self.in_memory.difference_update(ids)


class Disk:
    def __init__(self, store: Store) -> None:
        self.store, self.file, self.wake = store, File(), asyncio.Event()

    def receipt(self, id_: int) -> Receipt:
        """Deletes the row soon: until then, a kill would have it sent again."""
        return partial(self._note_delivered, self.file, id_)

    def _note_delivered(self, file: File, id_: int) -> None:
        file.delivered.append(id_)
        self.wake.set()

    async def write(self, rows: Sequence[tuple[str, bytes]]) -> list[int]:
        """Also deletes what has been delivered, in the same sync."""
        delivered = self.file.delivered[:]
        try:
            ids = await asyncio.to_thread(self.store.write, rows, delivered)
        except sqlite3.Error as error:
            await self._recover(error)
            is_full = getattr(error, "sqlite_errorname", "") == "SQLITE_FULL"
            cause = "it has reached --max-spool, or its disk is full" if is_full else str(error)
            raise Unwritable(cause) from None
        self.file.note_deleted(delivered)
        return ids

    async def _recover(self, error: sqlite3.Error) -> None:
        delivered = self.file.delivered[:]
        with suppress(sqlite3.Error, OSError):
            if is_damage(error):
                self.file = File()
                await asyncio.to_thread(self.store.set_aside, str(error))
                return
            try:
                await asyncio.to_thread(self.store.delete, delivered)
                self.file.note_deleted(delivered)
            except sqlite3.Error:
                if await asyncio.to_thread(self.store.start_afresh, delivered):
                    self.file = File()

    def has_unread(self, reader: str) -> bool:
        return self.file.unread.get(reader, 0) is not None

    def leave_unread(self, reader: str, id_: int) -> None:
        if not self.has_unread(reader):
            self.file.unread[reader] = id_

    async def read(
        self, reader: str, size: int, lanes: Sequence[str], inside: bool
    ) -> list[tuple[Pieces, Receipt]]:
        """The reader's next rows. One that cannot be decoded is set aside."""
        first = self.file.unread.get(reader) or 0
        try:
            rows = await asyncio.to_thread(self.store.read, first, size, lanes, inside)
        except sqlite3.Error as error:
            await self._recover(error)
            await asyncio.sleep(_PAUSE_SECONDS)
            return []
        self.file.unread[reader] = rows[-1].id + 1 if rows else None
        wanted = [row for row in rows if row.id not in self.file.in_memory]
        self.file.in_memory -= {row.id for row in rows}
        found = []
        for row in wanted:
            try:
                found.append((await asyncio.to_thread(_decoded, row), self.receipt(row.id)))
            except Exception:
                with suppress(OSError, TypeError):  # if it cannot be copied, it stays where it is
                    self.store.keep_undecodable(row)
                    self.receipt(row.id)()
        return found


def _decoded(row: Row) -> Pieces:
    """It was accepted, so today's limits do not apply."""
    (signal,) = (signal for signal in SIGNALS if signal == row.lane.partition(" ")[0])
    request = cut(signal, row.data, NO_LIMITS)
    if request.corrupt:
        raise ValueError("some of its records are corrupt")
    return request
