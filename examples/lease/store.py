"""Grants one lease and accepts writes: store.py FOLDER

It prints its port, and leaves once its input is closed.
"""

import json
import socketserver
import sys
import threading
import time

from opentelemetry import propagate
from opentelemetry.trace import SpanKind
from tracing import traced, tracer

LEASE_NS = 10**9


class Store(socketserver.TCPServer):
    holder, expires_ns = "", 0

    def answer(self, verb: str, worker: str) -> dict[str, int]:
        now = time.time_ns()
        if verb == "acquire" and now >= self.expires_ns:
            self.holder, self.expires_ns = worker, now + LEASE_NS
            return {"expires_ns": self.expires_ns, "length_ns": LEASE_NS}
        if verb == "release" and worker == self.holder:
            self.holder, self.expires_ns = "", 0
        return {}


class Call(socketserver.StreamRequestHandler):
    def handle(self) -> None:
        call = json.loads(self.rfile.readline())
        context = propagate.extract(call["headers"])
        with tracer.start_as_current_span(call["verb"], context, SpanKind.SERVER):
            reply = self.server.answer(call["verb"], call["worker"])
        self.wfile.write(json.dumps(reply).encode())


def main(folder: str) -> None:
    with traced("store", folder), Store(("127.0.0.1", 0), Call) as store:
        threading.Thread(target=store.serve_forever, args=[0.05], daemon=True).start()
        print(store.server_address[1], flush=True)
        sys.stdin.read()
        store.shutdown()


if __name__ == "__main__":
    main(*sys.argv[1:])
