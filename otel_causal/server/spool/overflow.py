"""Keep on disk what one exporter is late with, so that it holds up neither memory nor the others.

Once a batch is stored for that exporter alone, the request that it came from can be deleted.
"""

from __future__ import annotations

import time

from otel_causal.server.exporters.queue import Parcel, Queue
from otel_causal.server.exporters.sender import Batch
from otel_causal.server.spool.disk import Disk, Unwritable

_BYTES_AT_ONCE = 2**23  # so that senders do not wait long for the disk
_REST_SECONDS = 1


class Overflow:
    def __init__(self, disk: Disk, queue: Queue) -> None:
        self.lane = f"{queue.signal} {queue.name}"
        self._disk, self._queue = disk, queue
        self._resting_until = 0.0

    async def store(self, age: float) -> bool:
        """Some of those that have waited so many seconds, or any if the backend is failing.

        Returns whether there were some.
        """
        if time.monotonic() < self._resting_until:
            return False
        queue = self._queue
        latest = time.monotonic() - age * queue.courier.is_well.is_set()
        flying = [one for one in queue.flying if not one.is_stored and one.queued <= latest]
        waiting = self._take_waiting(latest)
        if not (parcels := flying + waiting):
            return False
        try:
            ids = await self._disk.write([(self.lane, parcel.batch.data) for parcel in parcels])
        except Unwritable:
            self._resting_until = time.monotonic() + _REST_SECONDS
            for parcel in reversed(waiting):
                queue.put(parcel, first=True)
            return False
        self._disk.leave_unread(self.lane, ids[0])
        self._disk.file.in_memory.update(ids[: len(flying)])
        for parcel, id_ in zip(parcels, ids, strict=True):
            parcel.settle()
            parcel.is_stored, parcel.receipts = True, [self._disk.receipt(id_)]
            if parcel.is_delivered:  # while it was being written
                parcel.settle()
        return True

    def _take_waiting(self, latest: float) -> list[Parcel]:
        """Those that were read back from the disk stay in the queue."""
        queue, size = self._queue, 0
        stored, taken = list[Parcel](), list[Parcel]()
        while queue.waiting and queue.waiting[0].queued <= latest and size < _BYTES_AT_ONCE:
            parcel = queue.take()
            (stored if parcel.is_stored else taken).append(parcel)
            size += len(parcel.batch.data) * (not parcel.is_stored)
        for parcel in reversed(stored):
            queue.put(parcel, first=True)
        return taken

    @property
    def can_load(self) -> bool:
        queue = self._queue
        return self._disk.has_unread(self.lane) and not queue.waiting and queue.has_a_place

    async def load(self) -> None:
        queue = self._queue
        for request, receipt in await self._disk.read(
            self.lane, queue.courier.largest, [self.lane], inside=True
        ):
            data = b"".join([piece.data for piece in request.pieces])
            queue.put(Parcel(Batch(queue.signal, data, request.records), [receipt], is_stored=True))
