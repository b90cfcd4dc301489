"""A queue with retries for each exporter and signal, so that none waits for another."""

from __future__ import annotations

import asyncio
import logging
import random
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from otel_causal.report import words
from otel_causal.report.limiter import Limiter
from otel_causal.server.exporters.sender import Batch, Rejected, Retry, Sender, TooLarge
from otel_causal.server.metrics import Metrics
from otel_causal.spans.encode import LARGEST_REQUEST, Payload, halves
from otel_causal.spans.model import Violation
from otel_causal.spans.schema import SIGNALS, Signal

log = logging.getLogger(__name__)

_FIRST_BACKOFF, _LONGEST_BACKOFF, _LONGEST_DELAY = 0.2, 5, 300
_ENTRY_COST = 1000
_MOST_FINDINGS = 10


@dataclass(slots=True)
class _Entry:
    """Shared by every exporter's queue, so that its bytes are held once."""

    batch: Batch
    owed: int
    receipts: Sequence[Callable[[], None]]

    @property
    def cost(self) -> int:
        return len(self.batch.data) + _ENTRY_COST * (1 + len(self.batch.findings))

    def settle(self) -> None:
        self.owed -= 1
        if not self.owed:
            for receipt in self.receipts:
                receipt()


class _Queue:
    """Sends one batch at a time, so that spans arrive in the order in which they left."""

    def __init__(self, name: str, sender: Sender, metrics: Metrics) -> None:
        self.name, self.cost = name, 0
        self.entries: deque[_Entry] = deque()
        self._sender, self._metrics = sender, metrics
        self._wake = asyncio.Event()
        self._limiter = Limiter(2, 60, time.monotonic)

    def put(self, entry: _Entry) -> None:
        self.entries.append(entry)
        self.cost += entry.cost
        self._wake.set()

    async def run(self) -> None:
        while await self._wake.wait():
            self._wake.clear()
            while self.entries:
                taken = self._next_batches()
                await self._deliver(_merged(taken))
                for _ in taken:
                    entry = self.entries.popleft()
                    self.cost -= entry.cost
                    entry.settle()

    def _next_batches(self) -> list[Batch]:
        taken: list[Batch] = []
        size = 0
        for entry in self.entries:
            size += len(entry.batch.data)
            if taken and size > LARGEST_REQUEST:
                break
            taken.append(entry.batch)
        return taken

    async def _deliver(self, batch: Batch) -> None:
        rejected = 0
        try:
            if batch.data:
                await self._send_until_answered(batch)
        except Rejected as refusal:
            if isinstance(refusal, TooLarge) and batch.records > 1:
                for data, records in halves(batch.data):
                    await self._deliver(Batch(batch.signal, data, records))
                return
            rejected = min(refusal.records or batch.records, batch.records)
            if self._limiter.allows("rejected"):
                what = "spans" if batch.signal == "traces" else batch.signal
                log.error("%s rejected %d %s for good: %s", self.name, rejected, what, refusal)
        if batch.signal == "traces":
            self._metrics.exported.add((self.name,), batch.records - rejected)
            self._metrics.rejected.add((self.name,), rejected)
        elif rejected:
            self._metrics.other_rejected.add((self.name, batch.signal), rejected)

    async def _send_until_answered(self, batch: Batch) -> None:
        backoff, complained = _FIRST_BACKOFF, False
        while failure := await self._try(batch):
            if self._limiter.allows("retry"):
                complained = True
                log.warning("%s failed; will keep trying: %s", self.name, failure)
            asked = min(failure.delay, _LONGEST_DELAY)
            await asyncio.sleep(max(asked, backoff * random.uniform(0.5, 1)))
            backoff = min(2 * backoff, _LONGEST_BACKOFF)
        if complained:
            log.info("%s is taking batches again.", self.name)

    async def _try(self, batch: Batch) -> Retry | None:
        try:
            await self._sender.send(batch)
        except Rejected:
            raise
        except Retry as failure:
            return failure.with_traceback(None)
        except Exception as error:  # unforeseen, so keep the spans; its text may hold a secret
            return Retry(type(error).__name__)
        return None


def _merged(batches: list[Batch]) -> Batch:
    """Requests laid end to end are one request."""
    return Batch(
        batches[0].signal,
        b"".join(batch.data for batch in batches),
        sum(batch.records for batch in batches),
        [finding for batch in batches for finding in batch.findings],
    )


class Exporters:
    def __init__(self, senders: dict[str, Sender], metrics: Metrics) -> None:
        self._senders = senders
        self._queues = {
            signal: [_Queue(name, sender, metrics) for name, sender in senders.items()]
            for signal in SIGNALS
        }
        for name in senders:
            metrics.exported.expect((name,))
            metrics.rejected.expect((name,))
            metrics.queue_bytes.labels(name).set_function(self._backlog_of(name))

    def _backlog_of(self, name: str) -> Callable[[], float]:
        return lambda: sum(queue.cost for queue in self._all() if queue.name == name)

    def _all(self) -> list[_Queue]:
        return [queue for queues in self._queues.values() for queue in queues]

    @property
    def cost(self) -> int:
        return sum(max(queue.cost for queue in queues) for queues in self._queues.values())

    @property
    def undelivered_spans(self) -> int:
        queues = self._queues["traces"]
        return max(sum(entry.batch.records for entry in queue.entries) for queue in queues)

    def put(
        self,
        signal: Signal,
        payloads: list[Payload],
        receipts: Sequence[Callable[[], None]],
        violations: Sequence[Violation] = (),
    ) -> None:
        """Queue payloads; call the receipts once these and all before them are delivered."""
        if not payloads and not receipts:
            return
        *earlier, last = payloads or [(b"", 0)]
        owed = len(self._senders)
        entries = [_Entry(Batch(signal, *payload), owed, ()) for payload in earlier]
        entries.append(_Entry(Batch(signal, *last, _findings(violations)), owed, receipts))
        for queue in self._queues[signal]:
            for entry in entries:
                queue.put(entry)

    async def run(self) -> None:
        await asyncio.gather(*(queue.run() for queue in self._all()))


def _findings(violations: Sequence[Violation]) -> list[str]:
    told = [f"{v.rule}: {words.sentence(v)}" for v in violations[:_MOST_FINDINGS]]
    if len(violations) > _MOST_FINDINGS:
        told.append(f"... and {words.counted(len(violations) - _MOST_FINDINGS, 'more violation')}.")
    return told
