"""One stage's ends of the pipeline, over Kafka. Its address is a topic of its own.

The stock instrumentation writes and reads the headers. Nothing here knows of the stamp.
"""

import time
import uuid

from confluent_kafka import Consumer, KafkaException, Message, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec
from opentelemetry.context import Context, get_current
from opentelemetry.instrumentation.confluent_kafka import ConfluentKafkaInstrumentor

_PATIENCE_S = 60  # so that a stage whose neighbour died does not wait for ever


class _DistantConsumer(Consumer):
    """The instrumentation takes the end of `poll` for the receipt, so a delay goes inside it."""

    delay_s = 0.0

    def poll(self, timeout: float) -> Message | None:
        message = super().poll(timeout)
        if self.delay_s:
            time.sleep(self.delay_s)
        return message


def _create_topic(admin: AdminClient, topic: str) -> None:
    """Waits until it can be read: a consumer that comes too early backs off, and a queue forms."""
    admin.create_topics([NewTopic(topic, 1)])[topic].result(_PATIENCE_S)
    deadline = time.monotonic() + _PATIENCE_S
    while True:
        try:
            (end,) = admin.list_offsets({TopicPartition(topic, 0): OffsetSpec.latest()}).values()
            end.result(_PATIENCE_S)
            return
        except KafkaException:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)


class Transport:
    def __init__(self, delay_s: float, broker: str) -> None:
        self.address = f"pipeline-{uuid.uuid4().hex[:12]}"
        client = {"bootstrap.servers": broker, "socket.nagle.disable": True}
        self._admin = AdminClient(client)
        _create_topic(self._admin, self.address)
        consumer = _DistantConsumer(
            client | {"group.id": self.address, "enable.auto.commit": False}
        )
        consumer.delay_s = delay_s
        consumer.assign([TopicPartition(self.address, 0, offset=0)])
        self._consumer = ConfluentKafkaInstrumentor.instrument_consumer(consumer)
        producer = Producer(client | {"linger.ms": 0})
        self._producer = ConfluentKafkaInstrumentor.instrument_producer(producer)

    def connect(self, downstream: str) -> None:
        self._downstream = downstream
        self._producer.original_producer().list_topics(downstream, _PATIENCE_S)

    def send(self, body: bytes) -> None:
        self._producer.produce(self._downstream, body)

    def receive(self) -> tuple[Context, bytes]:
        """The context is the instrumentation's `process` span, which links to the sender."""
        message = self._consumer.poll(_PATIENCE_S)
        if message is None:
            raise TimeoutError(f"nothing came on {self.address}")
        if message.error():
            raise KafkaException(message.error())
        return get_current(), message.value()

    def close(self) -> None:
        """Returns once everything sent has left."""
        self._producer.flush(_PATIENCE_S)
        self._consumer.close()
        self._admin.delete_topics([self.address])[self.address].result(_PATIENCE_S)
