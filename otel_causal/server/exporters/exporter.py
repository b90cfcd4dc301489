"""One backend, with a queue for each stream."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from functools import partial

from otel_causal.report.limiter import Limiter
from otel_causal.server.exporters.outcomes import Outcomes
from otel_causal.server.exporters.queue import Queue
from otel_causal.server.exporters.refusals import RefusalHandler
from otel_causal.server.exporters.rejects import Rejects
from otel_causal.server.exporters.retry import SMALLEST_BATCH, Retrier
from otel_causal.server.exporters.sender import Batch, Sender, Unsupported
from otel_causal.server.exporters.signals import Signals
from otel_causal.server.metrics import Metrics
from otel_causal.server.tenants import Stream
from otel_causal.server.usage import Usage
from otel_causal.settings import Settings
from otel_causal.spans.encode import LARGEST_REQUEST
from otel_causal.spans.schema import SIGNALS, Signal

_BATCHES_A_BUDGET = 32  # each exporter has a few in flight, which it copies on their way
_IDLE_QUEUES = 100  # which remember what their backend asked for


class Exporter:
    """`is_taken_elsewhere` says whether any exporter has taken a signal."""

    def __init__(
        self,
        name: str,
        sender: Sender,
        settings: Settings,
        metrics: Metrics,
        rejects: Rejects | None,
        is_taken_elsewhere: Callable[[Signal], bool],
    ) -> None:
        self.name, self.usage = name, Usage()
        self.queues: dict[Stream, Queue] = {}
        self.signals = Signals(name, settings.spool)
        self._sender, self._settings, self._metrics = sender, settings, metrics
        self._rejects, self._is_taken_elsewhere = rejects, is_taken_elsewhere
        self._places = {signal: asyncio.Semaphore(sender.at_once) for signal in SIGNALS}
        self._telling = Limiter(10, 60, time.monotonic)
        self._new: asyncio.Queue[Queue] = asyncio.Queue()
        self._show(metrics)

    def _show(self, metrics: Metrics) -> None:
        metrics.exported.expect((self.name,))
        metrics.rejected.expect((self.name,))
        metrics.parked.labels(self.name)
        metrics.queue_bytes.labels(self.name).set_function(self.awaited_bytes)
        for signal in SIGNALS:
            metrics.failing.labels(self.name, signal).set_function(
                partial(self._is_failing, signal)
            )

    def awaited_bytes(self) -> int:
        """What it seems to have no place for is not worth waiting for."""
        sizes = self.usage.of_signal.items()
        return sum(size for signal, size in sizes if signal not in self.signals.unsupported_since)

    def _is_failing(self, signal: Signal) -> bool:
        queues = (queue for stream, queue in self.queues.items() if stream.signal == signal)
        return not self.signals.lacks(signal) and any(queue.is_failing for queue in queues)

    def queue(self, stream: Stream) -> Queue:
        if stream not in self.queues:
            if len(self.queues) % _IDLE_QUEUES == 0:
                self.queues = {one: queue for one, queue in self.queues.items() if queue.is_in_use}
            self.queues[stream] = self._new_queue(stream)
        return self.queues[stream]

    def _new_queue(self, stream: Stream) -> Queue:
        settings = self._settings
        share = settings.max_memory // (_BATCHES_A_BUDGET * max(len(settings.export), 1))
        outcomes = Outcomes(self.name, stream, self._metrics, self._rejects, self._telling)
        retrier = Retrier(self._send, outcomes, min(max(share, SMALLEST_BATCH), LARGEST_REQUEST))
        is_for_others = partial(self._is_for_others, stream.signal)
        handler = RefusalHandler(stream, retrier, outcomes, settings, is_for_others)
        at_once, start = self._sender.at_once, self._new.put_nowait
        return Queue(stream, retrier, handler, at_once, self.usage, start)

    def _is_for_others(self, signal: Signal) -> bool:
        return self.signals.lacks(signal) and self._is_taken_elsewhere(signal)

    async def _send(self, batch: Batch) -> None:
        signal = batch.stream.signal
        try:
            async with self._places[signal]:
                await self._sender.send(batch)
        except Unsupported:
            self.signals.note_unsupported(signal)
            raise
        self.signals.note_taken(signal)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as running:
            while True:
                running.create_task((await self._new.get()).run())
