"""A seeded synchronous training job whose faults are known.

Hosts have 8 ranks, and a switch has 4 hosts. In each step every rank computes, reduces within its
host, computes again, and reduces with the same GPU of 7 other hosts. Those groups are staggered,
so that every rank is tied to every other.
"""

import random
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from otel_causal.basics import MS, US
from otel_causal.processor.capture import Capture
from otel_causal.settings import Settings
from otel_causal.spans import model
from otel_causal.spans.model import Origin
from otel_causal.stragglers.captured import chosen_job
from otel_causal.stragglers.pytorch import read_profiles
from tests.support.spans import START, put

PER_HOST, HOSTS_A_SWITCH = 8, 4


class Collective(NamedTuple):
    """The attributes `causal.collective.*`."""

    job: str
    group: str
    operation: str
    sequence: int
    rank: int
    world_size: int
    completes: bool
    root: int | None = None
    dense: bool = False
    step: int | None = None
    failed: bool = False
    peer: int | None = None
    blocked_ns: int | None = None
    pending: bool = False


class Span(model.Span):
    collective = None


def job_of(spans):
    capture = Capture(Settings())
    capture.add(request(spans))
    return chosen_job(capture.close(), read_profiles([]), None, (None, None))[0]


@dataclass
class Job:
    seed: int = 1
    ranks: int = 64
    steps: int = 30
    skew_ms: float = 0  # each host's clock is off by up to this
    ahead_ms: dict = field(default_factory=dict)  # by host number
    drift_ppm: dict = field(default_factory=dict)
    slow_ms: dict = field(default_factory=dict)  # by rank
    slow_switch: int | None = None
    faulty: range = range(10**9)  # the steps in which those are slow
    completes: bool = True

    def __post_init__(self):
        self._draw, self.spans, self.sent_at = random.Random(self.seed), [], []
        hosts = range(self.ranks // PER_HOST)
        self.offsets = [
            round((self.ahead_ms.get(host, 0) + self._draw.uniform(-1, 1) * self.skew_ms) * MS)
            for host in hosts
        ]
        self._origins = [Origin("trainer", f"node-{host}") for host in hosts]
        self._free = [0] * self.ranks
        local, remote = self._groups()
        for step in range(self.steps):
            self._phase(step, local, 60 * MS, 2 * MS, self.slow_ms)
            self._phase(step, remote, 30 * MS, 8 * MS, {})

    def _groups(self):
        local, remote = defaultdict(list), defaultdict(list)
        hosts = self.ranks // PER_HOST
        for rank in range(self.ranks):
            host, gpu = divmod(rank, PER_HOST)
            local[f"tp-{host}"].append(rank)
            remote[f"dp-{gpu}-{(host + gpu) % hosts // 8}"].append(rank)
        return local, remote

    def _phase(self, step, groups, work, transfer, slow_ms):
        draw, is_faulty = self._draw, step in self.faulty
        for name, members in groups.items():
            entries = {
                rank: self._free[rank]
                + round(
                    work + draw.expovariate(1 / (400 * US)) + is_faulty * slow_ms.get(rank, 0) * MS
                )
                + (20 * MS if draw.random() < 0.002 else 0)  # a pause, as for garbage collection
                for rank in members
            }
            switches = {rank // PER_HOST // HOSTS_A_SWITCH for rank in members}
            is_congested = is_faulty and name[0] == "d" and self.slow_switch in switches
            done = max(entries.values()) + round(
                transfer * draw.uniform(1, 1.15) * (1 + 2 * is_congested)
            )
            for rank, entry in entries.items():
                self._free[rank] = done + int(draw.random() * 20 * US)
                part = Collective(
                    "llm", name, "all_reduce", step, rank, len(members), self.completes, step=step
                )
                self._record(part, entry, self._free[rank] if self.completes else entry + 50 * US)

    def _record(self, part, entry, exit_):
        host = part.rank // PER_HOST
        zero = START + self.offsets[host] + round(entry * self.drift_ppm.get(host, 0) / 1e6)
        span_id = (len(self.spans) + 1).to_bytes(8)
        span = Span(
            span_id * 2,
            span_id,
            b"",
            b"all_reduce",
            1,
            zero + entry,
            zero + exit_,
            self._origins[host],
        )
        span.collective = part
        self.spans.append(span)
        self.sent_at.append(exit_)

    def topology(self):
        return [
            {
                "rank": str(rank),
                "host": f"node-{rank // PER_HOST}",
                "nic": f"mlx5_{rank % PER_HOST}",
                "switch": f"leaf-{rank // PER_HOST // HOSTS_A_SWITCH}",
                "port": str(rank % (PER_HOST * HOSTS_A_SWITCH)),
                "rail": str(rank % PER_HOST),
            }
            for rank in range(self.ranks)
        ]

    def write(self, path):
        parts = (request(self.spans[n : n + 2048]) for n in range(0, len(self.spans), 2048))
        path.write_bytes(b"".join(len(data).to_bytes(4) + data for data in parts))
        return path

    def write_topology(self, path):
        rows = self.topology()
        path.write_text("\n".join(",".join(row) for row in [rows[0], *(r.values() for r in rows)]))
        return path


def request(spans):
    message, scopes = ExportTraceServiceRequest(), {}
    for span in spans:
        if span.origin not in scopes:
            group = message.resource_spans.add()
            put(
                group.resource.attributes,
                {"service.name": "trainer", "host.name": span.origin.clock},
            )
            scopes[span.origin] = group.scope_spans.add()
        wire = scopes[span.origin].spans.add(
            trace_id=span.trace_id, span_id=span.span_id, name=span.name
        )
        wire.start_time_unix_nano, wire.end_time_unix_nano = span.start, span.end
        fields = span.collective._asdict() if span.collective else {}
        wire.status.code = 2 * fields.pop("failed", False)
        put(
            wire.attributes,
            {f"causal.collective.{k}": v for k, v in fields.items() if v is not None},
        )
    return message.SerializeToString()
