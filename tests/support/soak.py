"""Steady spans, metrics and logs of several tenants, while one thing after another goes wrong."""

import os
import random
import resource
import shutil
import socket
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from typing import NamedTuple

import grpc
import requests
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from otel_causal.basics import MS
from otel_causal.spans.model import CLIENT, SERVER
from otel_causal.spans.schema import SIGNALS
from tests.bench.meter import memory_mib
from tests.support.awkward import MIB, nested, of_records
from tests.support.running import GrpcBackend, HttpBackend, Sidecar, eventually
from tests.support.sending import request_of
from tests.support.spans import START, put, spans_of

BUDGET_MIB = 64
TIGHT = (
    "--repair",
    "--hold=1s",
    f"--max-memory={BUDGET_MIB}MiB",
    f"--max-request={BUDGET_MIB // 4}MiB",
)
TENANTS = None, "acme", "globex"
FAULTS = ["kill", "outage", "refusal", "full disk", "poison", "stalled upload", "large request"]
FAULTS += ["deleted spool"]
Code = grpc.StatusCode
_CODES = {503: Code.UNAVAILABLE, 429: Code.UNAVAILABLE, 400: Code.INVALID_ARGUMENT}
_CODES |= {401: Code.UNAUTHENTICATED, 403: Code.PERMISSION_DENIED}
_CODES |= {404: Code.UNIMPLEMENTED, 500: Code.INTERNAL}


class Outcome(NamedTuple):
    faults: Counter
    acknowledged: Counter  # by signal
    lost: int  # at the backend that lacks most
    mixed: int  # records that came under another tenant than their own
    repeated: list  # for each backend, as a share of those acknowledged
    peak_mib: float


def ids_in(signal, data):
    """Raises DecodeError. A span named poison has the id None."""
    if signal == "traces":
        spans = spans_of(ExportTraceServiceRequest.FromString(data))
        return [None if span.name == "poison" else span.span_id for span in spans]
    if signal == "logs":
        groups = ExportLogsServiceRequest.FromString(data).resource_logs
        return [r.body.string_value for g in groups for s in g.scope_logs for r in s.log_records]
    groups = ExportMetricsServiceRequest.FromString(data).resource_metrics
    return [metric.name for g in groups for s in g.scope_metrics for metric in s.metrics]


class Strict:
    """Counts records. It refuses a whole request for one bad string or one span named poison."""

    def __init__(self, over_grpc, signals=SIGNALS):
        self.status, self.ids, self.signals = 200, Counter(), signals
        self.server = GrpcBackend(self._over_grpc) if over_grpc else HttpBackend(self._over_http)
        self._lock = threading.Lock()

    def _take(self, signal, tenant, data):
        self.server.forget()
        if (status := self.status) != 200:
            return status
        try:
            ids = ids_in(signal, data)
        except DecodeError:
            return 400
        if None in ids:
            return 400
        with self._lock:
            self.ids.update((signal, tenant, id_) for id_ in ids)
        return 200

    def _over_grpc(self, data, context):
        tenant = dict(context.invocation_metadata()).get("x-scope-orgid")
        if (status := self._take(context.signal, tenant, data)) != 200:
            context.abort(_CODES[status], "no")

    def _over_http(self, data, request):
        return self._take(
            request.path.rpartition("/")[2], request.headers["X-Scope-OrgID"], data
        ), {}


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
    """The gateway has the default spool, in `folder`. Senders reach it, or else an agent that has
    no disk. With a broker, it also exports to Kafka, which another `serve` consumes."""

    def __init__(self, seed, folder, flags=(), has_agent=False, broker=None):
        self.draw, self.folder, self.broker = random.Random(seed), folder, broker
        self._flags, self._has_agent = [flags], has_agent
        self.backends = [Strict(True), Strict(False)] + [Strict(True, ["traces"])] * bool(broker)
        self.acknowledged, self.sent, self.peak_mib = set(), set(), 0
        self._stopping = threading.Event()

    def run(self, faults):
        with ExitStack() as self._stack:
            for backend in self.backends:
                self._stack.enter_context(backend.server)
            self._start_sidecars()
            with ExitStack() as load:
                for seed, signal in enumerate(["traces", *SIGNALS]):
                    sender = threading.Thread(target=self._send_steadily, args=[seed, signal])
                    sender.start()
                    load.callback(sender.join)
                load.callback(self._stopping.set)
                for fault in faults:
                    getattr(self, fault.replace(" ", "_"))()
                    time.sleep(self.draw.uniform(0, 0.4))
                    for sidecar in self.chain:
                        assert sidecar.process.poll() is None, sidecar.output
            with suppress(AssertionError):
                eventually(lambda: time.sleep(0.5) or not self._lost(), 150)
            self._note_peak()
        signals = Counter(signal for signal, _, _ in self.acknowledged)
        mixed = sum(len(one.ids.keys() - self.sent) for one in self.backends)
        repeated = [(one.ids.total() - len(one.ids)) / len(one.ids) for one in self.backends]
        return Outcome(Counter(faults), signals, self._lost(), mixed, repeated, self.peak_mib)

    def _lost(self):
        missing = [(one, self.acknowledged.difference(one.ids)) for one in self.backends]
        return max(sum(signal in one.signals for signal, _, _ in own) for one, own in missing)

    def _start_sidecars(self):
        urls = [backend.server.url for backend in self.backends[:2]]
        if self.broker:
            self.broker.create_topic(topic := f"soak-{self.draw.getrandbits(32)}", 2)
            urls.append(f"kafka://{self.broker.address}/{topic}")
            flags = "--kafka", urls[-1], "--export", self.backends[2].server.url, "--no-spool"
            self._stack.enter_context(Sidecar(*flags, "--hold=1s"))
        self._flags[0] = [*self._flags[0], *(f"--export={url}" for url in urls)]
        self.chain = [self._started(0)]  # the gateway first
        if self._has_agent:
            self._flags.append(["--hold=0", f"--export=grpc://{self.chain[0].grpc}"])
            self.chain.append(self._started(1))
        self._stack.callback(lambda: [sidecar.__exit__() for sidecar in self.chain])

    def _started(self, link, addresses=None):
        state = os.devnull if link else str(self.folder)
        env = {"XDG_STATE_HOME": state}
        return Sidecar(*self._flags[link], env=env, addresses=addresses).__enter__()

    def _send_steadily(self, seed, signal):
        draw = random.Random(f"sender {seed}")
        while not self._stopping.wait(0.05):
            if signal == "traces":
                data = calls(draw, 25).SerializeToString()
            else:
                data = request_of(signal, *(draw.randbytes(8).hex() for _ in range(10)))
            self._offer(draw, signal, data, ids_in(signal, data))

    def _offer(self, draw, signal, data, healthy, others=()):
        sidecar, tenant = self.chain[-1], draw.choice(TENANTS)
        headers = {"x-scope-orgid": tenant} if tenant else {}
        self.sent.update((signal, tenant, id_) for id_ in (*healthy, *others))
        with suppress(grpc.RpcError, requests.RequestException, ValueError):  # a closed channel
            if draw.random() < 0.5:
                sidecar.send(data, signal, metadata=[*headers.items()])
            else:
                sidecar.post(data, signal, **headers).raise_for_status()
            self.acknowledged.update((signal, tenant, id_) for id_ in healthy)

    def _note_peak(self):
        self.peak_mib = max(self.peak_mib, memory_mib(self.chain[0].process.pid))

    def _for_a_while(self, statuses):
        """Other faults begin before this one ends."""
        backend = self.draw.choice(self.backends)
        backend.status = self.draw.choice(statuses)
        threading.Timer(self.draw.uniform(0.1, 2.5), setattr, [backend, "status", 200]).start()

    def kill(self):
        self._note_peak()
        old = self.chain[link := self.draw.randrange(len(self.chain))]
        old.process.kill()
        old.__exit__()
        self.chain[link] = self._started(link, old.addresses)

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
        (spool,) = self.folder.rglob("spool.sqlite3")
        size = spool.stat().st_size * self.draw.choice([1, 2, 2]) // 2
        pid, limit = self.chain[0].process.pid, resource.RLIMIT_FSIZE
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
        data += of_records(nested(48)) * (kind == 3)
        self._offer(self.draw, "traces", data, [span.span_id for span in healthy], [bad.span_id])

    def stalled_upload(self):
        host, port = self.chain[-1].http.split(":")
        connection = socket.create_connection((host, int(port)), 10)
        head = "POST /v1/traces HTTP/1.1\r\nHost: a\r\nContent-Type: application/x-protobuf\r\n"
        with suppress(OSError):
            connection.sendall(f"{head}Content-Length: {9 * MIB}\r\n\r\n".encode() + bytes(8 * MIB))
        threading.Timer(2, connection.close).start()

    def large_request(self):
        data = calls(self.draw, 100, self.draw.choice([5000, 30_000])).SerializeToString()
        self._offer(self.draw, "traces", data, ids_in("traces", data))

    def deleted_spool(self):
        """It is safe again once it is back, which takes a moment."""
        (spool,) = self.folder.rglob("spool.sqlite3")
        shutil.rmtree(spool.parent, ignore_errors=True)
        eventually(lambda: self.chain[0].get("/readyz").ok)

    def broker_restart(self):
        self.broker.restart()


def drawn(seed, count, restarts=0):
    """Each kind as often as the others, in a random order, and some restarts of the broker."""
    faults = (FAULTS * count)[: count - restarts] + ["broker restart"] * restarts
    random.Random(seed).shuffle(faults)
    return faults
