"""A queue for one exporter and one signal, so that none waits for another."""

from __future__ import annotations

import asyncio
import time
from collections import deque
from dataclasses import dataclass, field

from otel_causal.processor.hold import Receipt
from otel_causal.server.exporters.courier import Courier
from otel_causal.server.exporters.sender import Batch
from otel_causal.spans.schema import Signal

_ENTRY_COST = 1000
_PROMPT_SECONDS = 0.02  # a backend that answers sooner is sent one batch at a time


@dataclass(eq=False, slots=True)
class Parcel:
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
            self.receipts.pop()()


class Queue:
    def __init__(self, name: str, signal: Signal, courier: Courier, at_once: int) -> None:
        self.name, self.signal, self.courier, self._at_once = name, signal, courier, at_once
        self.cost, self._room = 0, 3 * courier.largest  # in flight, before the last to set off
        self.waiting: deque[Parcel] = deque()
        self.flying: dict[Parcel, int] = {}  # each with its cost
        self._in_the_way: set[Parcel] = set()  # those of them that take up a place
        self._wake = asyncio.Event()

    def put(self, parcel: Parcel, first: bool = False) -> None:
        (self.waiting.appendleft if first else self.waiting.append)(parcel)
        self.cost += parcel.cost
        self._wake.set()

    def take(self) -> Parcel:
        """The next few, as one. Requests laid end to end are one request."""
        taken = [self.waiting.popleft()]
        room = self.courier.largest - len(taken[0].batch.data)
        while self.waiting and self.waiting[0].is_stored == taken[0].is_stored:
            if (room := room - len(self.waiting[0].batch.data)) < 0:
                break
            taken.append(self.waiting.popleft())
        self.cost -= sum([parcel.cost for parcel in taken])
        batches = [parcel.batch for parcel in taken]
        batch = Batch(
            self.signal,
            b"".join([batch.data for batch in batches]),
            sum([batch.records for batch in batches]),
            [finding for batch in batches for finding in batch.findings],
        )
        receipts = [receipt for parcel in taken for receipt in parcel.receipts]
        return Parcel(batch, receipts, taken[0].is_stored, taken[0].queued)

    @property
    def has_a_place(self) -> bool:
        size = sum([len(parcel.batch.data) for parcel in self._in_the_way])
        return len(self._in_the_way) < self._at_once and size < self._room

    async def run(self) -> None:
        async with asyncio.TaskGroup() as deliveries:
            while await self._wake.wait():
                self._wake.clear()
                while self.waiting and self.has_a_place:
                    delivery = deliveries.create_task(self._deliver(self._board()))
                    await asyncio.wait([delivery], timeout=_PROMPT_SECONDS)

    def _board(self) -> Parcel:
        parcel = self.take()
        self.flying[parcel] = parcel.cost
        self.cost += parcel.cost
        self._in_the_way.add(parcel)
        return parcel

    async def _deliver(self, parcel: Parcel) -> None:
        def step_aside(rest: Batch) -> None:
            if rest is not parcel.batch:
                parcel.batch, parcel.is_stored = rest, False  # a spool will keep only these
                self.cost += parcel.cost - self.flying[parcel]
                self.flying[parcel] = parcel.cost
            self._in_the_way.discard(parcel)
            self._wake.set()

        await self.courier.deliver(parcel.batch, step_aside)
        step_aside(parcel.batch)
        self.cost -= self.flying.pop(parcel)
        parcel.is_delivered = True
        parcel.settle()
