"""Hand each payload to every exporter."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator, Sequence

from otel_causal.processor.receipt import Receipt
from otel_causal.server.exporters.exporter import Exporter
from otel_causal.server.exporters.queue import Entry
from otel_causal.server.exporters.rejects import Rejects
from otel_causal.server.exporters.sender import Batch, Sender
from otel_causal.server.metrics import Metrics
from otel_causal.server.tenants import Stream
from otel_causal.settings import Settings
from otel_causal.spans.encode import Payload
from otel_causal.spans.schema import SIGNALS, Signal


class Exporters(dict[str, Exporter]):
    def __init__(self, senders: dict[str, Sender], settings: Settings, metrics: Metrics) -> None:
        spool, self._budget = settings.spool, settings.max_memory
        rejects = Rejects(spool / "rejected", settings.max_spool // 16) if spool else None
        for name, sender in senders.items():
            self[name] = Exporter(name, sender, settings, metrics, rejects, self._is_taken)
        self.backends = {name: self[name] for name in senders if senders[name].keeps}

    def _is_taken(self, signal: Signal) -> bool:
        return any(signal in backend.signals.taken_at for backend in self.backends.values())

    def all_lack(self, signal: Signal) -> bool:
        lacking = [backend.signals.lacks(signal) for backend in self.backends.values()]
        return bool(lacking) and all(lacking)

    @property
    def cost(self) -> int:
        """The exporters share the bytes that wait for them."""
        usages = [exporter.usage.of_signal for exporter in self.values()]
        return sum([max([usage[signal] for usage in usages]) for signal in SIGNALS])

    def is_over_its_share(self, stream: Stream, size: int) -> bool:
        return any(one.usage.is_over_its_share(stream, size, self._budget) for one in self.values())

    def is_failing(self, stream: Stream) -> bool:
        return any(stream in one.queues and one.queues[stream].is_failing for one in self.values())

    @property
    def may_deliver_more(self) -> bool:
        return any(exporter.awaited_bytes() for exporter in self.values())

    @property
    def undelivered_records(self) -> int:
        return max(sum(_records_in(exporter)) for exporter in self.values())

    def put(
        self,
        stream: Stream,
        payloads: list[Payload],
        receipt: Receipt,
        findings: Sequence[str] = (),
    ) -> None:
        """Settles the caller's share of the receipt once every exporter has these payloads."""
        for number, payload in enumerate(payloads):
            batch = Batch(stream, *payload, () if number else findings)
            for exporter in self.values():
                exporter.queue(stream).put(Entry(batch, [receipt.share()]))
        receipt.settle()

    async def run(self) -> None:
        await asyncio.gather(*(exporter.run() for exporter in self.values()))


def _records_in(exporter: Exporter) -> Iterator[int]:
    for queue in exporter.queues.values():
        yield from (entry.batch.records for entry in (*queue.waiting, *queue.flying))
