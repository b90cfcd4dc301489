"""Consume OTLP spans from a Kafka topic, in a group. Offsets follow delivery, never lead it."""

from __future__ import annotations

import asyncio
import logging
import time
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from otel_causal.basics import InputError
from otel_causal.processor.receipt import Receipt
from otel_causal.report.limiter import Limiter
from otel_causal.server.kafka import Endpoint
from otel_causal.server.metrics import Metrics
from otel_causal.server.tenants import Tenants
from otel_causal.spans.pieces import Tenant
from otel_causal.spans.schema import BareRequest, parse

log = logging.getLogger(__name__)

# Takes a request and settles the receipt once it is safe; or returns False for "not now".
Offer = Callable[[bytes, Tenant, Receipt], Awaitable[bool]]

_POLL_SECONDS, _POLL_MESSAGES, _CHUNK_BYTES = 0.1, 5000, 2**19
_DEFAULTS = {
    "group.id": "otel-causal",
    "auto.offset.reset": "earliest",
    "auto.commit.interval.ms": 1000,
    "queued.max.messages.kbytes": 16_384,
    "fetch.queue.backoff.ms": 50,
}
# Under the newer protocol this is the broker's to set, and librdkafka refuses it.
_CLASSIC_DEFAULTS = {"session.timeout.ms": 15_000}
_REQUIRED = {"enable.auto.commit": True, "enable.auto.offset.store": False}


@dataclass(slots=True)
class _Chunk:
    """One tenant's messages taken together, since requests laid end to end are one request."""

    tenant: Tenant
    messages: list[Any]
    ends: dict[int, int] = field(default_factory=dict)  # by partition, the offsets to commit
    is_safe: bool = False

    def mark_safe(self) -> None:
        self.is_safe = True


class KafkaReceiver:
    """Chunks are committed strictly in the order read, across rebalances too. So whoever takes
    over a partition starts at or before the first span that is not yet safe.
    """

    def __init__(
        self, endpoint: Endpoint, tenants: Tenants, offer: Offer, metrics: Metrics
    ) -> None:
        self._tenants = tenants
        self._endpoint, self._offer, self._metrics = endpoint, offer, metrics
        is_classic = endpoint.properties.get("group.protocol", "classic").lower() == "classic"
        defaults = _DEFAULTS | (_CLASSIC_DEFAULTS if is_classic else {})
        self._consumer = endpoint.client("Consumer", defaults, _REQUIRED)
        self._untaken: deque[_Chunk] = deque()
        self._uncommitted: deque[_Chunk] = deque()
        self._limiter = Limiter(10, 60, time.monotonic)
        self._closing = self._paused = False

    async def run(self) -> None:
        self._consumer.subscribe([self._endpoint.topic], on_assign=self._assigned)
        while not self._closing:
            self._untaken += await asyncio.to_thread(self._poll, bool(self._untaken))
            while self._untaken and await self._take(self._untaken[0]):
                pass
            self._store_offsets()
        self._store_offsets()
        await asyncio.to_thread(self._consumer.close)

    def close(self) -> None:
        """`run` returns once it has committed what is safe and left the group."""
        self._closing = True

    def _assigned(self, consumer: Any, partitions: list[Any]) -> None:
        numbers = ", ".join(str(partition.partition) for partition in partitions) or "none"
        log.info("Consuming %s, partitions: %s.", self._endpoint.name, numbers)
        self._paused = True  # a partition may come back as it was left, so resume it

    def _poll(self, is_full: bool) -> list[_Chunk]:
        """Polls even when full, with nothing to fetch, or the group would think us dead."""
        if is_full or self._paused:
            (self._consumer.pause if is_full else self._consumer.resume)(
                self._consumer.assignment()
            )
        self._paused = is_full
        self._metrics.kafka_partitions.set(len(self._consumer.assignment()))
        messages = []
        for message in self._consumer.consume(_POLL_MESSAGES, _POLL_SECONDS):
            if message.error():
                self._endpoint.complain(message.error())
            else:
                messages.append(message)
        return list(self._chunks(messages))

    def _chunks(self, messages: list[Any]) -> Iterator[_Chunk]:
        """Tenants take turns in a partition, so a last, empty chunk has the offsets of all."""
        by_tenant = defaultdict(list)
        for message in messages:
            try:
                by_tenant[self._tenants.of(_headers(message))].append(message)
            except InputError as error:
                self._skip(message, error)
        for tenant, own in by_tenant.items():
            yield from (_Chunk(tenant, some) for some in _in_chunks(own))
        if messages:
            yield _Chunk((), [], {one.partition(): one.offset() + 1 for one in messages}, True)

    async def _take(self, chunk: _Chunk) -> bool:
        values = [message.value() or b"" for message in chunk.messages]
        try:
            for value in values:  # one that is cut short would swallow the start of the next
                parse(BareRequest, value)
            receipt = Receipt(chunk.mark_safe)
            if values and not await self._offer(b"".join(values), chunk.tenant, receipt):
                return False
        except InputError as error:
            if len(values) > 1:
                self._untaken.popleft()
                singles = (_Chunk(chunk.tenant, [one]) for one in reversed(chunk.messages))
                self._untaken.extendleft(singles)
                return True
            self._skip(chunk.messages[0], error)
            chunk.mark_safe()
        chunk.messages = []
        self._uncommitted.append(self._untaken.popleft())
        return True

    def _skip(self, message: Any, error: InputError) -> None:
        partition, offset = message.partition(), message.offset()
        self._metrics.poison.add(())
        if self._limiter.allows((partition, offset)):
            place = f"{self._endpoint.name}, partition {partition}, offset {offset}"
            log.warning("Skipped the message at %s: %s.", place, error)

    def _store_offsets(self) -> None:
        from confluent_kafka import KafkaException, TopicPartition

        ends: dict[int, int] = {}
        while self._uncommitted and self._uncommitted[0].is_safe:
            ends |= self._uncommitted.popleft().ends
        for partition, end in ends.items():
            with suppress(KafkaException):  # no longer ours, so its new owner reads these again
                offset = TopicPartition(self._endpoint.topic, partition, end)
                self._consumer.store_offsets(offsets=[offset])


def _headers(message: Any) -> Iterator[tuple[str, str]]:
    return ((name, (value or b"").decode("latin-1")) for name, value in message.headers() or ())


def _in_chunks(messages: list[Any]) -> Iterator[list[Any]]:
    start = size = 0
    for end, message in enumerate(messages, 1):
        size += len(message)
        if size >= _CHUNK_BYTES or end == len(messages):
            yield messages[start:end]
            start, size = end, 0
