"""Between the receivers and the pipeline, when there is a spool."""

from __future__ import annotations

import asyncio
import logging
import sqlite3
from contextlib import suppress
from functools import partial

from otel_causal.basics import InputError
from otel_causal.server.pipeline import Accepted, Pipeline, Prepared
from otel_causal.server.spool.store import Row, Store, is_damage
from otel_causal.settings import Settings
from otel_causal.spans.schema import SIGNALS, Signal

log = logging.getLogger(__name__)

_IDLE_SECONDS = 0.1
_READ_BYTES = 2**21


class Spool:
    """One task does all the disk work, so requests that arrive together share one sync."""

    def __init__(self, store: Store, pipeline: Pipeline, settings: Settings) -> None:
        self._store, self._pipeline, self._settings = store, pipeline, settings
        self._unwritten: list[tuple[Prepared, asyncio.Future[str | None]]] = []
        self._unwritten_cost = 0
        self._delivered: list[int] = []
        # The first id that is on disk only: from an earlier run, or for want of memory.
        self._backlog: int | None = 0
        self._wake = asyncio.Event()
        self._closing = False

    async def accept(self, signal: Signal, data: bytes) -> Accepted:
        pipeline = self._pipeline
        pipeline.refuse_if_stopping(signal, data)
        if len(data) > self._settings.largest_request:
            raise InputError("the request is too large for the spool, even when that is empty")
        if self._unwritten_cost > self._settings.max_memory // 8:
            raise pipeline.refusal(signal, data, "spool", "the spool's disk is too slow")
        request = pipeline.prepare(signal, data)
        written: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
        self._unwritten.append((request, written))
        self._unwritten_cost += request.cost
        self._wake.set()
        if failure := await asyncio.shield(written):
            raise pipeline.refusal(signal, data, "spool", f"the spool cannot take more: {failure}")
        return request.accepted

    async def run(self) -> None:
        while not self._closing:
            if not self._can_read():
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._wake.wait(), _IDLE_SECONDS)
            self._wake.clear()
            await self._write()
            if self._can_read():
                await self._read_backlog()
        await self._write()

    def close(self) -> None:
        """`run` returns once it has deleted what was delivered."""
        self._closing = True

    def _can_read(self) -> bool:
        pipeline = self._pipeline
        return self._backlog is not None and pipeline.accepting and pipeline.has_room(_READ_BYTES)

    async def _write(self) -> None:
        waiting, self._unwritten = self._unwritten, []
        delivered = self._delivered[:]
        if not waiting and not delivered:
            return
        rows = [(request.signal, request.data) for request, _ in waiting]
        failure = None
        try:
            ids = await asyncio.to_thread(self._store.write, rows, delivered)
            del self._delivered[: len(delivered)]
            for id_, (request, _) in zip(ids, waiting, strict=True):
                self._admit(id_, request)
        except sqlite3.Error as error:
            is_full = getattr(error, "sqlite_errorname", "") == "SQLITE_FULL"
            failure = "it has reached --max-spool, or its disk is full" if is_full else str(error)
            await self._recover(error)
        for request, written in waiting:
            self._unwritten_cost -= request.cost
            written.set_result(failure)

    def _admit(self, id_: int, request: Prepared) -> None:
        self._pipeline.count(request)
        if self._backlog is None and not self._pipeline.has_room(request.cost):
            self._backlog = id_
        if self._backlog is None:
            self._pipeline.admit(request, partial(self._delivered.append, id_))

    async def _recover(self, error: sqlite3.Error) -> None:
        if is_damage(error):
            # Receipts still out belong to the old file, and must not delete from the new one.
            self._delivered, self._backlog = [], 0
            await asyncio.to_thread(self._store.set_aside, str(error))
            return
        # Deleting alone needs no new space, and may make some. A few at a time fit the journal.
        with suppress(sqlite3.Error):
            while delivered := self._delivered[:4]:
                await asyncio.to_thread(self._store.write, [], delivered)
                del self._delivered[: len(delivered)]

    async def _read_backlog(self) -> None:
        try:
            rows = await asyncio.to_thread(self._store.read, self._backlog or 0, _READ_BYTES)
        except sqlite3.Error as error:
            await self._recover(error)
            await asyncio.sleep(_IDLE_SECONDS)
            return
        if rows and self._backlog == 0:
            log.info("Sending what the spool holds from before: %d KiB.", self._store.size // 1024)
        self._backlog = rows[-1].id + 1 if rows else None
        for row in rows:
            self._reload(row)

    def _reload(self, row: Row) -> None:
        receipt = partial(self._delivered.append, row.id)
        try:
            if row.signal not in SIGNALS or not isinstance(row.data, bytes):
                raise InputError("not a request")
            self._pipeline.admit(self._pipeline.prepare(row.signal, row.data), receipt)
        except InputError:
            with suppress(OSError, TypeError):  # if it cannot be copied, it stays where it is
                self._store.keep_undecodable(row)
                receipt()
