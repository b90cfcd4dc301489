"""Hand each payload to every exporter's queue, and say when all of them have it."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from otel_causal.processor.hold import Receipt
from otel_causal.server.exporters.courier import Courier
from otel_causal.server.exporters.queue import Parcel, Queue
from otel_causal.server.exporters.rejects import Rejects
from otel_causal.server.exporters.sender import Batch, Sender
from otel_causal.server.metrics import Metrics
from otel_causal.settings import Settings
from otel_causal.spans.encode import Payload
from otel_causal.spans.schema import SIGNALS, Signal


@dataclass(slots=True)
class _Debt:
    parcels: int
    receipt: Receipt | None


class Exporters:
    def __init__(self, senders: dict[str, Sender], settings: Settings, metrics: Metrics) -> None:
        spool = settings.spool
        rejects = Rejects(spool / "rejected", settings.max_spool // 16) if spool else None
        self._queues: dict[Signal, list[Queue]] = {signal: [] for signal in SIGNALS}
        self._debts: dict[Signal, deque[_Debt]] = {signal: deque() for signal in SIGNALS}
        for name, sender in senders.items():
            for signal, queues in self._queues.items():
                courier = Courier(name, signal, sender, settings, metrics, rejects)
                queues.append(Queue(name, signal, courier, sender.at_once))
            metrics.exported.expect((name,))
            metrics.rejected.expect((name,))
            metrics.parked.labels(name)
            metrics.queue_bytes.labels(name).set_function(partial(self._backlog_of, name))

    def _backlog_of(self, name: str) -> int:
        return sum(queue.cost for queue in self.queues if queue.name == name)

    @property
    def queues(self) -> list[Queue]:
        return [queue for queues in self._queues.values() for queue in queues]

    def cost_of(self, signal: Signal) -> int:
        """The queues share the bytes that wait in them."""
        return max([queue.cost for queue in self._queues[signal]])

    @property
    def cost(self) -> int:
        return sum(map(self.cost_of, SIGNALS))

    @property
    def undelivered_spans(self) -> int:
        return max(
            sum(parcel.batch.records for parcel in (*queue.waiting, *queue.flying))
            for queue in self._queues["traces"]
        )

    def put(
        self,
        signal: Signal,
        payloads: list[Payload],
        receipt: Receipt | None,
        findings: Sequence[str] = (),
    ) -> None:
        """Call the receipt once these payloads are safe, and all before them, since those may
        hold spans that were taken out of these."""
        debts, queues = self._debts[signal], self._queues[signal]
        debts.append(debt := _Debt(len(payloads) * len(queues) + 1, receipt))
        settle = partial(_settle, debts, debt)
        for number, payload in enumerate(payloads):
            batch = Batch(signal, *payload, () if number else findings)
            for queue in queues:
                queue.put(Parcel(batch, [settle]))
        settle()

    async def run(self) -> None:
        await asyncio.gather(*(queue.run() for queue in self.queues))


def _settle(debts: deque[_Debt], debt: _Debt) -> None:
    debt.parcels -= 1
    while debts and not debts[0].parcels:
        if receipt := debts.popleft().receipt:
            receipt()
