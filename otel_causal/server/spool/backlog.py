"""Keep on disk what one exporter is late with, so that it holds up neither memory nor the others.

Once a batch is stored for that exporter alone, the request that it came from can be deleted.
"""

from __future__ import annotations

import time

from otel_causal.server.exporters.exporters import Exporters
from otel_causal.server.exporters.queue import Entry, Queue
from otel_causal.server.exporters.sender import Batch
from otel_causal.server.spool.disk import Disk, Unwritable
from otel_causal.server.spool.labels import Label

_BYTES_AT_ONCE = 2**23  # so that senders do not wait long for the disk
_REST_SECONDS = 1


class Backlogs:
    def __init__(self, disk: Disk, exporters: Exporters) -> None:
        self._disk, self._exporters = disk, exporters
        self._resting_until = 0.0

    @property
    def unread(self) -> list[Label]:
        """Of the exporters that there are now."""
        labels = (label for label in self._disk.file.unread if label)
        return [label for label in labels if label.exporters[0] in self._exporters]

    @property
    def may_deliver_more(self) -> bool:
        return any(
            label.stream.signal not in self._exporters[label.exporters[0]].signals.unsupported_since
            for label in self.unread
        )

    async def store(self, age: float) -> bool:
        """Some of the batches that have waited so many seconds, or any whose backend is failing.

        Returns whether there were some.
        """
        has_stored = False
        for name, exporter in self._exporters.items():
            for stream, queue in list(exporter.queues.items()):
                if queue.is_in_use and time.monotonic() >= self._resting_until:
                    latest = time.monotonic() - (0 if queue.is_failing else age)
                    has_stored |= await self._store(Label(stream, (name,), True), queue, latest)
        return has_stored

    async def _store(self, label: Label, queue: Queue, latest: float) -> bool:
        flying = [one for one in queue.flying if not one.is_stored and one.queued <= latest]
        waiting = _take_waiting(queue, latest)
        if not (entries := flying + waiting):
            return False
        try:
            ids = await self._disk.write([(label, entry.batch.data) for entry in entries])
        except Unwritable:
            self._resting_until = time.monotonic() + _REST_SECONDS
            for entry in reversed(waiting):
                self._queue_of(label).put(entry, first=True)
            return False
        self._disk.file.unread.setdefault(label, ids[0])
        self._disk.file.in_memory.update(ids[: len(flying)])
        for entry, id_ in zip(entries, ids, strict=True):
            entry.settle()
            entry.is_stored, entry.receipts = True, [self._disk.receipt(id_)]
            if entry.is_delivered:  # while it was being written
                entry.settle()
        return True

    async def load(self) -> bool:
        """Into the queues that have run dry. Returns whether there were some."""
        unread, has_loaded = self.unread, False
        for label in unread:
            queue = self._queue_of(label)
            if queue.has_a_place and not queue.waiting:
                has_loaded = True
                size = queue.retrier.largest // len(unread)  # they may all be failing
                for request, receipt in await self._disk.read(label, size):
                    data = b"".join([piece.data for piece in request.pieces])
                    batch = Batch(label.stream, data, request.records)
                    self._queue_of(label).put(Entry(batch, [receipt], is_stored=True))
        return has_loaded

    def _queue_of(self, label: Label) -> Queue:
        return self._exporters[label.exporters[0]].queue(label.stream)


def _take_waiting(queue: Queue, latest: float) -> list[Entry]:
    """Those that were read back from the disk stay in the queue."""
    stored, taken, size = list[Entry](), list[Entry](), 0
    while queue.waiting and queue.waiting[0].queued <= latest and size < _BYTES_AT_ONCE:
        entry = queue.take()
        (stored if entry.is_stored else taken).append(entry)
        size += len(entry.batch.data) * (not entry.is_stored)
    for entry in reversed(stored):
        queue.put(entry, first=True)
    return taken
