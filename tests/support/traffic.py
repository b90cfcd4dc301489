"""Seeded traffic whose true times are known, as a fleet with given clocks would report it.

It includes what healthy systems do that looks like skew: timeouts, work after the reply,
detached children, long polls, and a service that stamps whole milliseconds.
"""

import random
from collections import defaultdict
from dataclasses import dataclass, field

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from otel_causal.basics import MS, SECOND, US
from otel_causal.clocks.stamp import Stamp
from otel_causal.spans.model import CLIENT, CONSUMER, INTERNAL, PRODUCER, SERVER
from tests.support.spans import START, put

CALLS = {"web": ["login", "cart"], "cart": ["stock", "price"], "price": ["stock"]}
STAGES = ["camera", "decode", "detect", "track", "store"]


@dataclass(eq=False)
class Work:
    trace_id: bytes
    span_id: bytes
    host: str
    kind: int
    start: int  # true time since the run began
    end: int = 0
    parent: "Work | None" = None
    link: "Work | None" = None
    failed: bool = False
    fault: int = 0  # by how much faulty instrumentation misplaces it
    attributes: dict = field(default_factory=dict)
    name: str = ""


def steady(ms):
    return lambda true: round(ms * MS)


def drifting(ms, ppm):
    return lambda true: round(ms * MS + true * ppm / 1e6)


def stepping(before_ms, at_seconds, after_ms):
    return lambda true: round((before_ms if true < at_seconds * SECOND else after_ms) * MS)


class Traffic:
    """`errors` maps a host to a function from true time to how far its clock is ahead."""

    def __init__(self, seed, errors=None, replicas=3, stamped=False):
        self.random = random.Random(seed)
        self.errors, self.replicas, self.stamped = errors or {}, replicas, stamped
        self.work = []
        self.ticks = {}  # by host
        self.resources = {}  # by host, attributes that replace its usual ones

    def run(self, one, count, seconds=120):
        for at in sorted(self.random.randrange(seconds * SECOND) for _ in range(count)):
            one(self, at)
        return self

    def _wait(self, least_us, mean_us):
        return round((least_us + self.random.gammavariate(1.5, mean_us / 1.5)) * US)

    def _begin(self, host, kind, at, parent=None):
        trace = parent.trace_id if parent else self.random.randbytes(16)
        self.work.append(Work(trace, self.random.randbytes(8), host, kind, at, parent=parent))
        return self.work[-1]

    def _host(self, service):
        return f"{service}-{self.random.randrange(self.replicas)}"

    def shop(self, at):
        self._handle("web", at, None)

    def browser(self, at):
        fetch = self._begin(f"browser-{len(self.work)}", CLIENT, at)
        self.errors[fetch.host] = steady(self.random.uniform(-600_000, 600_000))
        fetch.end = self._handle("web", at + self._wait(5000, 20_000), fetch) + 5 * MS

    def call(self, caller, callee, at):
        client = self._begin(caller, CLIENT, at)
        server = self._begin(callee, SERVER, at + self._wait(100, 700), client)
        server.end = server.start + self._wait(100, 1500)
        client.end = server.end + self._wait(90, 120)

    def _handle(self, service, at, caller):
        server = self._begin(self._host(service), SERVER, at, caller)
        now = at + self._wait(100, 1500)
        for callee in CALLS.get(service, ()):
            client = self._begin(server.host, CLIENT, now, server)
            client.end = self._handle(callee, now + self._wait(100, 700), client)
            client.end += self._wait(90, 120)
            if self.random.random() < 0.03:
                client.failed, client.end = True, self.random.randrange(now, client.end)
            now = client.end + 5 * US
        if service == "web":
            self._notify(server, now)
        if service == "cart" and self.random.random() < 0.1:
            detached = self._begin(server.host, INTERNAL, now + 2 * MS, server)
            detached.end = detached.start + self._wait(0, 30_000)
        server.end = now + (self._wait(0, 2000) if service == "login" else 0)
        return now

    def _notify(self, server, at):
        host = self._host("mailer")
        use = self._message(server, at, host, self._wait(200, 1000))
        poll = self._begin(host, CONSUMER, at - self._wait(0, 100_000))
        poll.end, poll.link = use.start - US, use.parent
        poll.attributes["messaging.operation.type"] = "receive"

    def _message(self, sender, at, host, latency):
        send = self._begin(sender.host, PRODUCER, at, sender)
        send.end = at + self._wait(100, 2000)
        use = self._begin(host, CONSUMER, at + latency, send)
        use.end = use.start + self._wait(500, 3000)
        return use

    def pipeline(self, at):
        """Stages that never answer, on hops of at least 3.5 ms."""
        stage = self._begin(f"{STAGES[0]}-0", INTERNAL, at)
        stage.end = at + MS
        for name in STAGES[1:]:
            stage = self._message(stage, stage.end, f"{name}-0", self._wait(3500, 1200))

    def error(self, work):
        return self.errors[work.host](work.start) if work.host in self.errors else 0

    def reading(self, work, true):
        reading = START + true + self.error(work) + work.fault
        if tick := self.ticks.get(work.host):
            return reading - (reading - 371) % tick
        return reading // MS * MS if work.host.startswith("mailer") else reading

    def seconds(self, keep=lambda work: True):
        """Each second of the run, with the requests that the hosts send at its end."""
        batches = defaultdict(lambda: defaultdict(list))
        for work in sorted(filter(keep, self.work), key=lambda work: work.end):
            batches[work.end // SECOND][work.host].append(work)
        for second, by_host in batches.items():
            yield second, [self.request(works) for works in by_host.values()]

    def requests(self):
        return [data for _, requests in self.seconds() for data in requests]

    def request(self, works):
        message, scopes = ExportTraceServiceRequest(), {}
        for work in works:
            if work.host not in scopes:
                group, service = message.resource_spans.add(), work.host.rpartition("-")[0]
                where = {"browser.mobile": False} if service == "browser" else {}
                usual = {"service.name": service} | (where or {"host.name": work.host})
                put(group.resource.attributes, usual | self.resources.get(work.host, {}))
                scopes[work.host] = group.scope_spans.add()
            self._encode(work, scopes[work.host].spans.add())
        return message.SerializeToString()

    def _encode(self, work, span):
        span.trace_id, span.span_id, span.kind = work.trace_id, work.span_id, work.kind
        kind = span.SpanKind.Name(work.kind)[10:].lower()
        span.name = work.name or f"{work.host.rpartition('-')[0]} {kind}"
        span.start_time_unix_nano = self.reading(work, work.start)
        span.end_time_unix_nano = self.reading(work, work.end)
        span.events.add(name="began", time_unix_nano=span.start_time_unix_nano)
        put(span.attributes, work.attributes)
        if work.failed:
            span.status.code = 2
        if work.link:
            span.links.add(trace_id=work.link.trace_id, span_id=work.link.span_id)
        if parent := work.parent:
            span.parent_span_id = parent.span_id
            if self.stamped and parent.host != work.host:
                sent = self.reading(parent, parent.start)
                stamp = Stamp(sent & ~0xFFFF, sent, int.from_bytes(parent.span_id), parent.host)
                span.trace_state = f"causal={stamp}"

    def write(self, path):
        path.write_bytes(b"".join(len(data).to_bytes(4) + data for data in self.requests()))
        return path


def large_fleet(clocks):
    """Each calls four others for two minutes; 20 are off, 5 drift and 5 step."""
    draw = random.Random(1)
    hosts = [f"host-{n}" for n in range(clocks)]
    faults = [steady(25)] * 20 + [drifting(5, 100)] * 5 + [stepping(0, 60, -40)] * 5
    traffic = Traffic(1, dict(zip(draw.sample(hosts, 30), faults, strict=True)))
    pairs = [(host, peer) for host in hosts for peer in draw.sample(hosts, 4) if peer != host]
    return traffic.run(lambda t, at: t.call(*draw.choice(pairs), at), 200 * clocks)
