"""A queue for one exporter and one stream, so that none waits for another."""

from __future__ import annotations

import asyncio
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from otel_causal.processor.receipt import Receipt
from otel_causal.server.exporters.refusals import RefusalHandler
from otel_causal.server.exporters.retry import Retrier
from otel_causal.server.exporters.sender import Batch
from otel_causal.server.tenants import Stream
from otel_causal.server.usage import Usage

_ENTRY_COST = 1000
_BATCHES_IN_FLIGHT = 3  # of the largest size, before the last to set off
_PROMPT_SECONDS = 0.02  # a backend that answers sooner is sent one batch at a time


@dataclass(eq=False, slots=True)
class Entry:
    batch: Batch
    receipts: list[Receipt]  # due once it is delivered, or stored for this exporter alone
    is_stored: bool = False
    queued: float = field(default_factory=time.monotonic)
    is_delivered: bool = False

    @property
    def cost(self) -> int:
        return len(self.batch.data) + _ENTRY_COST * (len(self.receipts) + len(self.batch.findings))

    def settle(self) -> None:
        while self.receipts:
            self.receipts.pop().settle()


class Queue:
    """It calls `start` when it has work, for a task to `run` it until it is empty."""

    def __init__(
        self,
        stream: Stream,
        retrier: Retrier,
        handler: RefusalHandler,
        at_once: int,
        usage: Usage,
        start: Callable[[Queue], None],
    ) -> None:
        self.stream, self.retrier = stream, retrier
        self.waiting: deque[Entry] = deque()
        self.flying: dict[Entry, int] = {}  # each with its cost
        self.is_in_use = False
        self._handler, self._at_once, self._usage, self._start = handler, at_once, usage, start
        self._room = _BATCHES_IN_FLIGHT * retrier.largest
        self._in_the_way: set[Entry] = set()  # those flying that take up a place
        self._wake = asyncio.Event()

    def put(self, entry: Entry, first: bool = False) -> None:
        (self.waiting.appendleft if first else self.waiting.append)(entry)
        self._usage.add(self.stream, entry.cost)
        self._wake.set()
        if not self.is_in_use:
            self.is_in_use = True
            self._start(self)

    def take(self) -> Entry:
        """The next few, as one. Requests laid end to end are one request."""
        taken = [self.waiting.popleft()]
        room = self.retrier.largest - len(taken[0].batch.data)
        while self.waiting and self.waiting[0].is_stored == taken[0].is_stored:
            if (room := room - len(self.waiting[0].batch.data)) < 0:
                break
            taken.append(self.waiting.popleft())
        self._usage.add(self.stream, -sum([entry.cost for entry in taken]))
        batches = [entry.batch for entry in taken]
        batch = Batch(
            self.stream,
            b"".join([batch.data for batch in batches]),
            sum([batch.records for batch in batches]),
            [finding for batch in batches for finding in batch.findings],
        )
        receipts = [receipt for entry in taken for receipt in entry.receipts]
        return Entry(batch, receipts, taken[0].is_stored, taken[0].queued)

    @property
    def is_failing(self) -> bool:
        return bool(self.flying) and not self.retrier.is_well.is_set()

    @property
    def has_a_place(self) -> bool:
        size = sum([len(entry.batch.data) for entry in self._in_the_way])
        return len(self._in_the_way) < self._at_once and size < self._room

    async def run(self) -> None:
        async with asyncio.TaskGroup() as deliveries:
            while self.waiting or self.flying:
                if self.waiting and self.has_a_place:
                    delivery = deliveries.create_task(self._deliver(self._take_off()))
                    await asyncio.wait([delivery], timeout=_PROMPT_SECONDS)
                else:
                    self._wake.clear()
                    await self._wake.wait()
            self.is_in_use = False

    def _take_off(self) -> Entry:
        entry = self.take()
        self._charge(entry, entry.cost)
        self._in_the_way.add(entry)
        return entry

    def _charge(self, entry: Entry, cost: int) -> None:
        self._usage.add(self.stream, cost - self.flying.get(entry, 0))
        self.flying[entry] = cost

    async def _deliver(self, entry: Entry) -> None:
        def step_aside(rest: Batch) -> None:
            if rest is not entry.batch:
                entry.batch, entry.is_stored = rest, False  # a spool will keep only these
                self._charge(entry, entry.cost)
            self._in_the_way.discard(entry)
            self._wake.set()

        await self._handler.deliver(entry.batch, step_aside)
        step_aside(entry.batch)
        self._usage.add(self.stream, -self.flying.pop(entry))
        entry.is_delivered = True
        entry.settle()
