"""Writes while it believes that it holds the lease: worker.py FOLDER NAME faulty|fixed

It reads the store's port, then one step a line, and prints what it did at each.
"""

import json
import socket
import sys
import time

from opentelemetry import propagate, trace
from tracing import traced, tracer

MARGIN_NS = 500 * 10**6  # it gives the lease up this long before the end


class Worker:
    def __init__(self, name: str, port: int, is_fixed: bool) -> None:
        self._name, self._port, self._is_fixed = name, port, is_fixed
        self._hold: trace.Span | None = None

    def acquire(self) -> str:
        self._asked_ns = time.monotonic_ns()
        self._lease = self._call("acquire")
        if not self._lease:
            sys.exit(f"{self._name} was refused the lease")
        self._hold = tracer.start_span("hold")
        return "takes the lease"

    def _time_left_ns(self) -> int:
        if self._is_fixed:
            return self._asked_ns + self._lease["length_ns"] - time.monotonic_ns()
        return self._lease["expires_ns"] - time.time_ns()  # the fault: two machines' clocks

    def write(self) -> str:
        if self._hold is None or self._time_left_ns() < MARGIN_NS:
            return self.release()
        with trace.use_span(self._hold):
            self._call("write")
        return "writes"

    def release(self) -> str:
        if self._hold is None:
            return ""
        self._hold.end()
        self._hold = None
        self._call("release")
        return "gives the lease up"

    def _call(self, verb: str) -> dict[str, int]:
        with (
            tracer.start_as_current_span(verb, kind=trace.SpanKind.CLIENT),
            socket.create_connection(("127.0.0.1", self._port), timeout=45) as connection,
            connection.makefile("rw") as stream,
        ):
            call = {"verb": verb, "worker": self._name, "headers": {}}
            propagate.inject(call["headers"])
            print(json.dumps(call), file=stream, flush=True)
            return json.load(stream)


def main(folder: str, name: str, version: str) -> None:
    with traced(name, folder):
        worker = Worker(name, int(input()), is_fixed=version == "fixed")
        steps = {"acquire": worker.acquire, "write": worker.write, "release": worker.release}
        print("ready", flush=True)
        for line in sys.stdin:
            print(steps[line.strip()](), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
