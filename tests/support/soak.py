"""Steady load through `serve` with a spool, while one thing after another goes wrong."""

import random
import resource
import socket
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from typing import NamedTuple

import grpc
import requests
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from otel_causal.basics import MS
from otel_causal.spans.model import CLIENT, SERVER
from tests.bench.meter import memory_mib
from tests.support.awkward import MIB, nested, of_records
from tests.support.running import COMMAND, GrpcBackend, HttpBackend, Sidecar, eventually
from tests.support.spans import START, put, spans_of

BUDGET_MIB = 64
PLAN_MIB = 100 + 2 * BUDGET_MIB
FAULTS = ["kill", "outage", "refusal", "full disk", "poison", "stalled upload", "large request"]
Code = grpc.StatusCode
_CODES = {503: Code.UNAVAILABLE, 429: Code.UNAVAILABLE, 400: Code.INVALID_ARGUMENT}
_CODES |= {401: Code.UNAUTHENTICATED, 403: Code.PERMISSION_DENIED}
_CODES |= {404: Code.UNIMPLEMENTED, 500: Code.INTERNAL}


class Outcome(NamedTuple):
    faults: Counter
    acknowledged: int
    lost: int  # at the backend that lacks most
    repeated: list  # for each backend, as a share of those acknowledged
    peak_mib: float


class Strict:
    """Counts span ids. It refuses a whole request for one bad string or one span named poison."""

    def __init__(self, over_grpc):
        self.status, self.ids, self._lock = 200, Counter(), threading.Lock()
        self.server = GrpcBackend(self._over_grpc) if over_grpc else HttpBackend(self._over_http)

    def _take(self, data):
        self.server.received["traces"].clear()
        if (status := self.status) != 200:
            return status
        try:
            spans = spans_of(ExportTraceServiceRequest.FromString(data))
        except DecodeError:
            return 400
        if any(span.name == "poison" for span in spans):
            return 400
        with self._lock:
            self.ids.update(span.span_id for span in spans)
        return 200

    def _over_grpc(self, data, context):
        if (status := self._take(data)) != 200:
            context.abort(_CODES[status], "no")

    def _over_http(self, data, request):
        return self._take(data), {}


def calls(draw, count, padding=100):
    """One in ten violates."""
    message = ExportTraceServiceRequest()
    clients, servers = (message.resource_spans.add() for _ in range(2))
    for group, host in ((clients, "a"), (servers, "b")):
        put(group.resource.attributes, {"service.name": host, "host.name": host})
        group.scope_spans.add()
    for _ in range(count):
        trace_id, parent, start = draw.randbytes(16), b"", START + draw.randrange(10**10)
        for group, kind in ((clients, CLIENT), (servers, SERVER)):
            span = group.scope_spans[0].spans.add(
                trace_id=trace_id, parent_span_id=parent, kind=kind
            )
            span.span_id, span.name = draw.randbytes(8), "call"
            span.start_time_unix_nano, span.end_time_unix_nano = (
                start,
                start + (9 - 3 * bool(parent)) * MS,
            )
            put(span.attributes, {"padding": "x" * padding})
            parent, start = span.span_id, start + draw.choice([MS] * 9 + [-5 * MS])
    return message


class Soak:
    """With a broker, the sidecar also exports to Kafka, which a second one consumes."""

    def __init__(self, seed, folder, broker=None, command=COMMAND):
        self.draw, self.folder, self.broker, self.command = (
            random.Random(seed),
            folder,
            broker,
            command,
        )
        self.backends = [Strict(True), Strict(False)] + [Strict(True)] * bool(broker)
        self.acknowledged, self.peak_mib = set(), 0
        self._stopping = threading.Event()

    def run(self, faults):
        with ExitStack() as self._stack:
            for backend in self.backends:
                self._stack.enter_context(backend.server)
            self._start_sidecars()
            with ExitStack() as load:
                for seed, over_grpc in enumerate([True, False]):
                    sender = threading.Thread(target=self._send_steadily, args=[seed, over_grpc])
                    sender.start()
                    load.callback(sender.join)
                load.callback(self._stopping.set)
                for fault in faults:
                    getattr(self, fault.replace(" ", "_"))()
                    time.sleep(self.draw.uniform(0, 0.4))
                    assert self.sidecar.process.poll() is None, self.sidecar.output
            with suppress(AssertionError):
                eventually(lambda: time.sleep(0.5) or not self._lost(), 150)
            self._note_peak()
        count = len(self.acknowledged)
        repeated = [(one.ids.total() - len(one.ids)) / count for one in self.backends]
        return Outcome(Counter(faults), count, self._lost(), repeated, self.peak_mib)

    def _lost(self):
        return max(len(self.acknowledged.difference(one.ids)) for one in self.backends)

    def _start_sidecars(self):
        urls = [backend.server.url for backend in self.backends[:2]]
        if self.broker:
            self.broker.create_topic(topic := f"soak-{self.draw.getrandbits(32)}", 2)
            urls.append(f"kafka://{self.broker.address}/{topic}")
            flags = "--kafka", urls[-1], "--export", self.backends[2].server.url, "--park=always"
            self._stack.enter_context(Sidecar(*flags, "--hold=1s"))
        self._flags = [f"--export={url}" for url in urls] + ["--spool", self.folder, "--repair"]
        self._flags += (
            "--hold=1s",
            f"--max-memory={BUDGET_MIB}MiB",
            f"--max-request={BUDGET_MIB // 4}MiB",
        )
        self.sidecar = Sidecar(*self._flags, command=self.command).__enter__()
        self._stack.callback(lambda: self.sidecar.__exit__())

    def _send_steadily(self, seed, over_grpc):
        draw = random.Random(f"sender {seed}")
        while not self._stopping.wait(0.05):
            message = calls(draw, 25)
            self._offer(message.SerializeToString(), spans_of(message), over_grpc)

    def _offer(self, data, healthy, over_grpc=False):
        sidecar = self.sidecar
        with suppress(grpc.RpcError, requests.RequestException, ValueError):  # a closed channel
            if sidecar.send(data) is not None if over_grpc else sidecar.post(data).ok:
                self.acknowledged.update(span.span_id for span in healthy)

    def _note_peak(self):
        self.peak_mib = max(self.peak_mib, memory_mib(self.sidecar.process.pid))

    def _for_a_while(self, statuses):
        """Other faults begin before this one ends."""
        backend = self.draw.choice(self.backends)
        backend.status = self.draw.choice(statuses)
        threading.Timer(self.draw.uniform(0.1, 2.5), setattr, [backend, "status", 200]).start()

    def kill(self):
        self._note_peak()
        self.sidecar.process.kill()
        self.sidecar.__exit__()
        again = Sidecar(*self._flags, command=self.command, addresses=self.sidecar.addresses)
        self.sidecar = again.__enter__()

    def calm(self):
        time.sleep(2)

    def outage(self):
        self._for_a_while([503, 429])

    def lasting_outage(self):
        self.backends[0].status = 503

    def recovery(self):
        self.backends[0].status = 200

    def refusal(self):
        self._for_a_while([401, 403, 404, 500])

    def full_disk(self):
        """No file may grow past a size that may be below the spool's own."""
        size = (self.folder / "spool.sqlite3").stat().st_size * self.draw.choice([1, 2, 2]) // 2
        pid, limit = self.sidecar.process.pid, resource.RLIMIT_FSIZE
        resource.prlimit(pid, limit, (max(size, MIB), resource.RLIM_INFINITY))
        time.sleep(self.draw.uniform(0.1, 0.6))
        resource.prlimit(pid, limit, (resource.RLIM_INFINITY,) * 2)

    def poison(self):
        """Among healthy spans of the same request."""
        message = calls(self.draw, 25)
        healthy = spans_of(message)
        bad, kind = healthy.pop(self.draw.randrange(len(healthy))), self.draw.randrange(4)
        bad.name = ["poison", "cafQ", "call", "call"][kind]
        put(bad.attributes, {"causal.shift_ns": "-" + "9" * 20} if kind == 2 else {})
        data = message.SerializeToString().replace(b"cafQ", b"caf\xe9")
        self._offer(data + of_records(nested(48)) * (kind == 3), healthy)

    def stalled_upload(self):
        host, port = self.sidecar.http.split(":")
        connection = socket.create_connection((host, int(port)), 10)
        head = "POST /v1/traces HTTP/1.1\r\nHost: a\r\nContent-Type: application/x-protobuf\r\n"
        with suppress(OSError):
            connection.sendall(f"{head}Content-Length: {9 * MIB}\r\n\r\n".encode() + bytes(8 * MIB))
        threading.Timer(2, connection.close).start()

    def large_request(self):
        message = calls(self.draw, 100, self.draw.choice([5000, 30_000]))
        self._offer(message.SerializeToString(), spans_of(message), self.draw.random() < 0.5)

    def broker_restart(self):
        self.broker.restart()


def drawn(seed, count, restarts=0):
    """Each kind as often as the others, in a random order, and some restarts of the broker."""
    faults = (FAULTS * count)[: count - restarts] + ["broker restart"] * restarts
    random.Random(seed).shuffle(faults)
    return faults
