"""One stage's ends of the pipeline, over ZeroMQ. A message is a context and a body."""

import zmq

_PATIENCE_MS = 60_000  # so that a stage whose neighbour died does not wait for ever


class Transport:
    def __init__(self) -> None:
        self._zmq = zmq.Context()
        self._inbox = self._zmq.socket(zmq.PULL)
        self._outbox = self._zmq.socket(zmq.PUSH)
        self._inbox.rcvtimeo = self._outbox.sndtimeo = self._outbox.linger = _PATIENCE_MS
        self._inbox.bind("tcp://127.0.0.1:*")
        self.address = self._inbox.last_endpoint.decode()

    def connect(self, downstream: str) -> None:
        self._outbox.connect(downstream)

    def send(self, context: bytes, body: bytes) -> None:
        self._outbox.send_multipart([context, body])

    def receive(self) -> tuple[bytes, bytes]:
        context, body = self._inbox.recv_multipart()
        return context, body

    def close(self) -> None:
        """Returns once everything sent has left."""
        self._zmq.destroy()
