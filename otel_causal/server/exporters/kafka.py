"""OTLP to Kafka, as the Collector writes it: protobuf, one trace a message, keyed by its id."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Iterator
from typing import Any

from otel_causal.server.exporters.sender import Batch, Rejected, Retry, TooLarge
from otel_causal.server.kafka import Endpoint
from otel_causal.spans.encode import Payload, by_trace, pack, runs_of

_LARGEST_MESSAGE = 1_000_000 - 200  # the Collector's limit, less a record's own framing
_OTHER_TOPICS = {"metrics": "otlp_metrics", "logs": "otlp_logs"}
_DEFAULTS = {
    "enable.idempotence": True,
    "partitioner": "fnv1a_random",  # the Collector's, so that both put a trace in one partition
    "message.timeout.ms": 30_000,
    "queue.buffering.max.messages": 0,  # no limit: a batch is bounded already
}
_REQUIRED = {"acks": "all", "delivery.report.only.error": True}


class KafkaSender:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._producer = endpoint.client("Producer", _DEFAULTS, _REQUIRED)
        self._closing = threading.Event()

    async def send(self, batch: Batch) -> None:
        await asyncio.to_thread(self._send, batch)

    def _send(self, batch: Batch) -> None:
        topic = _OTHER_TOPICS.get(batch.signal, self._endpoint.topic)
        errors: list[Any] = []
        oversized = 0

        def on_failure(error: Any, message: Any) -> None:
            errors.extend([error] if error else [])

        for key, (data, records) in _messages(batch):
            if len(data) > _LARGEST_MESSAGE:
                oversized += records
            else:
                self._producer.produce(topic, data, key, on_delivery=on_failure)
        while self._producer.flush(0.2):
            if self._closing.is_set():
                raise Retry("shutting down")
        if errors:
            failure = TooLarge if errors[0].name() == "MSG_SIZE_TOO_LARGE" else Retry
            raise failure(self._endpoint.describe(errors[0]))
        if oversized:
            raise Rejected("a single record is over Kafka's 1,000,000 bytes", oversized)

    async def close(self) -> None:
        self._closing.set()


def _messages(batch: Batch) -> Iterator[tuple[str | None, Payload]]:
    runs = runs_of(batch.data)
    if batch.signal != "traces":
        return ((None, payload) for payload in pack(runs, _LARGEST_MESSAGE))
    traces = by_trace(runs).items()
    return (
        (id_.hex(), payload) for id_, part in traces for payload in pack(part, _LARGEST_MESSAGE)
    )
