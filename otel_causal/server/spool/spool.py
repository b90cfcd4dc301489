"""Between the receivers and the pipeline, when there is a spool."""

from __future__ import annotations

import asyncio
from contextlib import suppress

from otel_causal.basics import OverLimit
from otel_causal.processor.hold import Receipt
from otel_causal.server.exporters.queue import Queue
from otel_causal.server.pipeline import Pipeline
from otel_causal.server.spool.disk import Disk, Unwritable
from otel_causal.server.spool.overflow import Overflow
from otel_causal.server.spool.store import Store
from otel_causal.settings import Settings
from otel_causal.spans.pieces import Pieces

_IDLE_SECONDS, _LATE_SECONDS = 0.1, 1
_READ_BYTES = 2**21
_PIPELINE = ""  # the reader of requests that are for every exporter


class Spool:
    """One task does all the disk work, so requests that arrive together share one sync."""

    def __init__(
        self, store: Store, pipeline: Pipeline, queues: list[Queue], settings: Settings
    ) -> None:
        self._disk, self._pipeline, self._settings = Disk(store), pipeline, settings
        self._overflows = [Overflow(self._disk, queue) for queue in queues]
        self._lanes = [overflow.lane for overflow in self._overflows]
        self._unwritten: list[tuple[Pieces, asyncio.Future[str | None]]] = []
        self._read_bytes = min(_READ_BYTES, settings.max_memory // 8)
        self._closing = self._is_working = False

    async def accept(self, request: Pieces, receipt: Receipt | None = None) -> None:
        """Returns once it is on disk, or raises Busy."""
        pipeline, settings = self._pipeline, self._settings
        pipeline.refuse_if_stopping(request)
        if request.size > settings.max_spool * 7 // 8:
            raise OverLimit("the request is too large for the spool, even when that is empty")
        if request.signal != "traces" and self._disk.store.size > settings.max_spool // 2:
            raise pipeline.refusal(request, "spool", "the rest of the spool is kept for spans")
        if sum([one.size for one, _ in self._unwritten]) > settings.max_memory // 8:
            raise pipeline.refusal(request, "spool", "the spool's disk is too slow")
        written: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
        self._unwritten.append((request, written))
        self._disk.wake.set()
        if failure := await asyncio.shield(written):
            raise pipeline.refusal(request, "spool", f"the spool cannot take more: {failure}")
        if receipt:
            receipt()

    @property
    def has_more(self) -> bool:
        """Whether it has spans that neither the pipeline nor a queue has now."""
        unread = map(self._disk.has_unread, (_PIPELINE, *self._lanes))
        return self._is_working or bool(self._unwritten) or any(unread)

    async def run(self) -> None:
        while not self._closing:
            self._disk.wake.clear()
            self._is_working = True
            is_busy = await self._work()
            self._is_working = False
            if not is_busy:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._disk.wake.wait(), _IDLE_SECONDS)
        for overflow in self._overflows:  # or the other exporters would get these again
            while await overflow.store(0):
                pass
        await self._write()

    def close(self) -> None:
        """`run` returns once it has deleted what was delivered."""
        self._closing = True

    async def _work(self) -> bool:
        """Returns whether there may be more to do at once."""
        await self._write()
        is_busy, has_room = False, self._pipeline.has_room("traces", self._read_bytes)
        for overflow in self._overflows:
            is_busy |= await overflow.store(_LATE_SECONDS if has_room else _IDLE_SECONDS)
            if overflow.can_load:
                is_busy = True
                await overflow.load()
        if has_room and self._disk.has_unread(_PIPELINE):
            is_busy = True
            # With the rows of any exporter that is no longer configured.
            found = await self._disk.read(_PIPELINE, self._read_bytes, self._lanes, inside=False)
            for request, receipt in found:
                await self._pipeline.admit(request, receipt)
        return is_busy

    async def _write(self) -> None:
        waiting, self._unwritten, failure = self._unwritten, [], None
        if not waiting and not self._disk.file.delivered:
            return
        pieces = [Pieces(one.signal, [piece]) for one, _ in waiting for piece in one.pieces]
        try:
            ids = await self._disk.write([(one.signal, one.pieces[0].data) for one in pieces])
            for id_, piece in zip(ids, pieces, strict=True):
                await self._admit(id_, piece)
        except Unwritable as error:
            failure = str(error)
        for _, written in waiting:
            written.set_result(failure)

    async def _admit(self, id_: int, piece: Pieces) -> None:
        """Or leave it on disk, behind any that wait there."""
        if not self._pipeline.has_room(piece.signal, piece.size):
            self._disk.leave_unread(_PIPELINE, id_)
        if not self._disk.has_unread(_PIPELINE):
            await self._pipeline.admit(piece, self._disk.receipt(id_))
