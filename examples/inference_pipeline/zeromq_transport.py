"""One stage's ends of the pipeline, over ZeroMQ. A message is a context and a body."""

import time

import zmq
from opentelemetry.context import Context

import otel_causal

_PATIENCE_MS = 60_000  # so that a stage whose neighbour died does not wait for ever


class Transport:
    def __init__(self, delay_s: float) -> None:
        self._delay_s = delay_s
        self._zmq = zmq.Context()
        self._inbox = self._zmq.socket(zmq.PULL)
        self._outbox = self._zmq.socket(zmq.PUSH)
        self._inbox.rcvtimeo = self._outbox.sndtimeo = self._outbox.linger = _PATIENCE_MS
        self._inbox.bind("tcp://127.0.0.1:*")
        self.address = self._inbox.last_endpoint.decode()

    def connect(self, downstream: str) -> None:
        self._outbox.connect(downstream)

    def send(self, body: bytes) -> None:
        self._outbox.send_multipart([otel_causal.context_to_bytes(), body])

    def receive(self) -> tuple[Context, bytes]:
        context, body = self._inbox.recv_multipart()
        if self._delay_s:
            time.sleep(self._delay_s)
        return otel_causal.context_from_bytes(context), body

    def close(self) -> None:
        """Returns once everything sent has left."""
        self._zmq.destroy()
