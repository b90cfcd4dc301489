"""Acknowledge a request once it is on disk, and feed the pipeline from there."""

from __future__ import annotations

import asyncio

from otel_causal.basics import OverLimit
from otel_causal.processor.receipt import Receipt
from otel_causal.server.exporters.exporters import Exporters
from otel_causal.server.pipeline import Pipeline
from otel_causal.server.spool.backlog import Backlogs
from otel_causal.server.spool.disk import Disk, Unwritable
from otel_causal.server.spool.labels import Label
from otel_causal.server.spool.store import PIPELINE, Store
from otel_causal.server.tenants import Stream
from otel_causal.settings import Settings
from otel_causal.spans.pieces import Pieces

_IDLE_SECONDS, _LATE_SECONDS = 0.1, 1
_READ_BYTES = 2**21


class Spool:
    """One task does all the disk work, so requests that arrive together share one sync.

    Without `takes_backlogs`, a batch counts as safe only once its exporter has it.
    """

    def __init__(
        self,
        store: Store,
        pipeline: Pipeline,
        exporters: Exporters,
        settings: Settings,
        takes_backlogs: bool = True,
    ) -> None:
        self._disk, self._pipeline, self._settings = Disk(store), pipeline, settings
        self._exporters, self._takes_backlogs = exporters, takes_backlogs
        self._backlogs = Backlogs(self._disk, exporters)
        self._unwritten: list[tuple[Pieces, asyncio.Future[str | None]]] = []
        self._read_bytes = min(_READ_BYTES, settings.max_memory // 8)
        self._closing = self._is_working = False

    async def accept(self, request: Pieces, receipt: Receipt | None = None) -> None:
        """Returns once it is on disk, or raises Busy."""
        self._pipeline.refuse_if_stopping(request)
        if request.size > self._settings.max_spool * 7 // 8:
            raise OverLimit("the request is too large for the spool, even when that is empty")
        if failure := self._lack_of_room(request) or await self._written(request):
            told = f"the spool cannot take more: {failure}"
            raise self._pipeline.refusal(request.signal, request.records, "spool", told)
        if receipt:
            receipt.settle()

    def _lack_of_room(self, request: Pieces) -> str | None:
        stream, settings = Stream(request.signal, request.tenant), self._settings
        if self._disk.store.usage.is_over_its_share(stream, request.size, settings.max_spool):
            return f"the {stream} have filled their share of --max-spool"
        if sum([one.size for one, _ in self._unwritten]) > settings.max_memory // 8:
            return "its disk is too slow"
        return None

    async def _written(self, request: Pieces) -> str | None:
        """Returns the cause of a failure."""
        written: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
        self._unwritten.append((request, written))
        self._disk.wake.set()
        return await written

    @property
    def has_more(self) -> bool:
        """Whether it has more for the pipeline, or for a queue that is taking batches."""
        is_behind = PIPELINE in self._disk.file.unread or self._backlogs.may_deliver_more
        return self._is_working or bool(self._unwritten) or is_behind

    async def _tick(self) -> None:
        """Backlogs age, and memory frees up, with nothing to say so."""
        while True:
            await asyncio.sleep(_IDLE_SECONDS)
            self._disk.wake.set()

    async def run(self) -> None:
        ticking = asyncio.create_task(self._tick())
        while not self._closing:
            self._disk.wake.clear()
            self._is_working = True
            is_busy = await self._work()
            self._is_working = False
            if not is_busy:
                await self._disk.wake.wait()
        ticking.cancel()
        # Or the other exporters would get these again.
        while self._takes_backlogs and await self._backlogs.store(0):
            pass
        await self._write()

    def close(self) -> None:
        """`run` returns once it has deleted what was delivered."""
        self._closing = True

    async def _work(self) -> bool:
        """Returns whether there may be more to do at once."""
        await self._write()
        has_room = self._pipeline.has_room(Stream("traces"), self._read_bytes)
        age = _LATE_SECONDS if has_room else _IDLE_SECONDS
        is_busy = self._takes_backlogs and await self._backlogs.store(age)
        is_busy |= await self._backlogs.load()
        if has_room and PIPELINE in self._disk.file.unread:
            is_busy = True
            for request, receipt in await self._disk.read(PIPELINE, self._read_bytes):
                await self._pipeline.admit(request, receipt)
        return is_busy

    async def _write(self) -> None:
        waiting, self._unwritten, failure = self._unwritten, [], None
        if not (waiting or self._disk.file.delivered or self._disk.store.is_deleted):
            return
        pieces = [one._replace(pieces=[piece]) for one, _ in waiting for piece in one.pieces]
        try:
            ids = await self._disk.write([(self._label(one), one.pieces[0].data) for one in pieces])
            for id_, piece in zip(ids, pieces, strict=True):
                await self._admit(id_, piece)
        except Unwritable as error:
            failure = str(error)
        for _, written in waiting:
            if not written.cancelled():  # its sender has given up
                written.set_result(failure)

    def _label(self, request: Pieces) -> Label:
        return Label(Stream(request.signal, request.tenant), tuple(self._exporters.backends))

    async def _admit(self, id_: int, piece: Pieces) -> None:
        """Or leave it on disk, behind any that wait there."""
        unread = self._disk.file.unread
        if not self._pipeline.has_room(Stream(piece.signal, piece.tenant), piece.size):
            unread.setdefault(PIPELINE, id_)
        if PIPELINE not in unread:
            await self._pipeline.admit(piece, self._disk.receipt(id_))
