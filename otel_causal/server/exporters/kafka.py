"""OTLP to Kafka, as the Collector writes it: protobuf, one trace a message, keyed by its id."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Iterator
from typing import Any

from otel_causal.server.exporters.sender import Batch, Retry, TooLarge, Unsupported
from otel_causal.server.kafka import Endpoint
from otel_causal.spans.encode import by_trace, pack, runs_of

_LARGEST_MESSAGE = 1_000_000  # the Collector's
_FRAMING, _HEADER_FRAMING = 200, 10  # of a message beside its value, and of a header
_UNSENT_BYTES = 2**23  # each message repeats its resource, so a batch may grow many times over
_DEFAULTS = {
    "enable.idempotence": True,
    "partitioner": "fnv1a_random",  # the Collector's, so that both put a trace in one partition
    "message.timeout.ms": 30_000,
    "message.max.bytes": _LARGEST_MESSAGE,
    "topic.metadata.propagation.max.ms": 5000,  # before a topic counts as missing
    "queue.buffering.max.messages": 0,  # no limit: a batch is bounded already
}
_REQUIRED = {"acks": "all", "delivery.report.only.error": True}
_TOO_LARGE = "MSG_SIZE_TOO_LARGE", "RECORD_LIST_TOO_LARGE"
_NO_SUCH_TOPIC = "_UNKNOWN_TOPIC", "UNKNOWN_TOPIC_OR_PART", "TOPIC_AUTHORIZATION_FAILED"


class KafkaSender:
    at_once, keeps = 1, True

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        # One for each signal, since a producer can only wait for all of its topics.
        self._producers = {"traces": endpoint.client("Producer", _DEFAULTS, _REQUIRED)}
        limit = endpoint.properties.get("message.max.bytes", _LARGEST_MESSAGE)
        self._largest = int(limit) - _FRAMING
        self._closing = threading.Event()

    async def send(self, batch: Batch) -> None:
        if batch.stream.signal not in self._producers:
            self._producers[batch.stream.signal] = self._endpoint.client(
                "Producer", _DEFAULTS, _REQUIRED
            )
        await asyncio.to_thread(self._send, batch)

    def _send(self, batch: Batch) -> None:
        from confluent_kafka import KafkaException

        producer, topic = (
            self._producers[batch.stream.signal],
            self._endpoint.topics[batch.stream.signal],
        )
        errors: list[Any] = []
        headers, unsent = list(batch.stream.tenant), 0

        def on_delivery(error: Any, message: Any) -> None:
            errors.extend([error] if error else [])

        try:
            for key, data in self._messages(batch):
                producer.produce(topic, data, key, headers=headers, on_delivery=on_delivery)
                if (unsent := unsent + len(data)) > _UNSENT_BYTES:
                    unsent = 0
                    self._flush(producer)
                if errors:
                    break
        except KafkaException as error:
            errors.append(error.args[0])
        self._flush(producer)
        if errors:
            raise self._meaning_of(errors[0], batch)

    def _flush(self, producer: Any) -> None:
        while producer.flush(0.2):
            if self._closing.is_set():
                raise Retry("shutting down")

    def _messages(self, batch: Batch) -> Iterator[tuple[str | None, bytes]]:
        """A record that cannot fit is found before any is sent, or the others would go twice."""
        headers = sum(
            len(name) + len(value) + _HEADER_FRAMING for name, value in batch.stream.tenant
        )
        runs, largest = runs_of(batch.data), self._largest - headers
        sizes = (sum(map(len, envelope)) + max(map(len, run), default=0) for envelope, run in runs)
        if max(sizes, default=0) > largest:
            raise TooLarge(f"a record is over message.max.bytes, {self._largest + _FRAMING:,}")
        if batch.stream.signal != "traces":
            return ((None, data) for data, _ in pack(runs, largest))
        traces = by_trace(runs).items()
        return ((id_.hex(), data) for id_, part in traces for data, _ in pack(part, largest))

    def _meaning_of(self, error: Any, batch: Batch) -> Exception:
        topic = self._endpoint.topics[batch.stream.signal]
        reason = f"topic {topic}: {self._endpoint.describe(error)}"
        if error.name() in _TOO_LARGE:
            return TooLarge(reason)
        # Spans wait for their topic. Many brokers will never have one for metrics or logs.
        is_unwanted = batch.stream.signal != "traces" and error.name() in _NO_SUCH_TOPIC
        return Unsupported(reason) if is_unwanted else Retry(reason)

    async def close(self) -> None:
        self._closing.set()
