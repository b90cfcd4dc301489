"""The store, as the event loop uses it: off the loop, and getting over whatever goes wrong."""

from __future__ import annotations

import asyncio
import sqlite3
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from otel_causal.basics import InputError
from otel_causal.processor.receipt import Receipt
from otel_causal.server.spool.labels import Label
from otel_causal.server.spool.store import Reader, Row, Store, is_damage, reader_of
from otel_causal.spans.pieces import NO_LIMITS, Pieces, cut
from otel_causal.spans.schema import CORRUPT

_PAUSE_SECONDS = 0.1


class Unwritable(Exception):
    """The message is for the user."""


@dataclass
class File:
    """What is known of one file's rows. Ids mean nothing once it has been replaced."""

    unread: dict[Reader, int]  # for each reader that is behind, the first id to read
    delivered: list[int] = field(default_factory=list)  # and not yet deleted
    in_memory: set[int] = field(default_factory=set)  # unread, but with no need to be

    def note_deleted(self, ids: list[int]) -> None:
        del self.delivered[: len(ids)]
        self.in_memory.difference_update(ids)


class Disk:
    def __init__(self, store: Store) -> None:
        self.store, self.wake = store, asyncio.Event()
        self.file = self._from_the_start()

    def _from_the_start(self) -> File:
        return File(dict.fromkeys(map(reader_of, self.store.sizes), 0))

    def receipt(self, id_: int) -> Receipt:
        """Deletes the row soon: until then, a kill would have it sent again."""
        return Receipt(partial(self._note_delivered, self.file, id_))

    def _note_delivered(self, file: File, id_: int) -> None:
        file.delivered.append(id_)
        self.wake.set()

    async def write(self, rows: Sequence[tuple[Label, bytes]]) -> list[int]:
        """Also deletes what has been delivered, in the same sync."""
        delivered = self.file.delivered[:]
        try:
            ids = await asyncio.to_thread(self.store.write, rows, delivered)
        except OSError as error:
            raise Unwritable(
                f"it was deleted, and cannot be made again: {error.strerror}"
            ) from None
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
                self.file = File({})
                await asyncio.to_thread(self.store.set_aside, str(error))
                self.file = self._from_the_start()
                return
            try:
                await asyncio.to_thread(self.store.delete, delivered)
                self.file.note_deleted(delivered)
            except sqlite3.Error:
                if await asyncio.to_thread(self.store.start_afresh, delivered):
                    self.file = File({})

    async def read(self, reader: Reader, size: int) -> list[tuple[Pieces, Receipt]]:
        """The reader's next rows. One that cannot be decoded is set aside."""
        first = self.file.unread.get(reader, 0)
        try:
            rows = await asyncio.to_thread(self.store.read, reader, first, size)
        except sqlite3.Error as error:
            await self._recover(error)
            await asyncio.sleep(_PAUSE_SECONDS)
            return []
        if rows:
            self.file.unread[reader] = rows[-1].id + 1
        else:
            self.file.unread.pop(reader, None)
        wanted = [row for row in rows if row.id not in self.file.in_memory]
        self.file.in_memory -= {row.id for row in rows}
        found = []
        for row in wanted:
            try:
                found.append((await asyncio.to_thread(_decoded, row), self.receipt(row.id)))
            except Exception:
                with suppress(OSError, TypeError):  # if it cannot be copied, it stays where it is
                    self.store.keep_undecodable(row)
                    self.receipt(row.id).settle()
        return found


def _decoded(row: Row) -> Pieces:
    """It was accepted, so today's limits do not apply."""
    if not row.label:
        raise InputError(CORRUPT)
    signal, tenant = row.label.stream
    request = cut(signal, row.data, NO_LIMITS)
    if request.corrupt:
        raise InputError(CORRUPT)
    return request._replace(tenant=tenant)
