"""Memory and refusals under abuse, at the default limits: python -m tests.bench.limits"""

import gzip
import random
import resource
import time
from contextlib import suppress

import grpc
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from otel_causal.basics import MS
from otel_causal.spans.model import SERVER
from tests.bench.load import record
from tests.bench.meter import Sink, cpu_seconds, memory_mib, push
from tests.support.running import GrpcBackend, Sidecar, eventually
from tests.support.spans import START, put

BUDGET_MIB = 256


def report(name, sidecar, idle):
    began = time.monotonic()
    size = len(sidecar.get("/metrics").content) / 1024
    seconds, above = time.monotonic() - began, memory_mib(sidecar.process.pid) - idle
    print(f"{name}: peak is idle + {above / BUDGET_MIB:.2f} budgets ({above:.0f} MiB);", end=" ")
    print(f"/metrics is {size:.0f} KiB in {seconds:.2f} s")


def dead_backend():
    requests, offered = record(100_000), 0
    down = GrpcBackend(lambda data, context: context.abort(grpc.StatusCode.UNAVAILABLE, "down"))
    with down, Sidecar("--export", down.url, "--no-spool") as sidecar:
        idle = memory_mib(sidecar.process.pid)
        print(f"idle: {idle:.0f} MiB")
        while offered < 10 * BUDGET_MIB * 2**20:
            refused = sidecar.total("causal_spans_refused_total")
            # New trace ids while it still accepts, so that its memory of spans fills too.
            for data in requests if refused else record(100_000, seed=offered):
                offered += len(data)
                with suppress(grpc.RpcError):
                    sidecar.send(data)
        report("dead backend, ten budgets offered", sidecar, idle)


def _strangers(first, count):
    """Pairs of spans that violate, each from a host and a service never seen before."""
    request, draw = ExportTraceServiceRequest(), random.Random(first)
    for number in range(first, first + count):
        if number % 2 == 0:
            trace_id, parent = draw.randbytes(16), b""
        group = request.resource_spans.add()
        put(group.resource.attributes, {"service.name": f"s{number}", "host.name": f"h{number}"})
        start = START - number % 2 * 5 * MS
        span = group.scope_spans.add().spans.add(
            trace_id=trace_id, span_id=draw.randbytes(8), parent_span_id=parent, kind=SERVER
        )
        span.start_time_unix_nano, span.end_time_unix_nano, parent = start, start + MS, span.span_id
    return request.SerializeToString()


def million_names():
    with Sink() as sink, Sidecar("--export", sink.url) as sidecar:
        idle = memory_mib(sidecar.process.pid)
        push(sidecar.grpc, (_strangers(first, 500) for first in range(0, 10**6, 500)), 10**6)
        report("a million hosts and services", sidecar, idle)
        eventually(lambda: sink.count == 10**6, 120)
        report("and once they have left", sidecar, idle)


def oversized():
    """Under a 512 MiB cap. Wall time would be mostly the sender's, so CPU time is shown."""
    bomb = gzip.compress(bytes(2**20)) * 1024
    attempts = {
        "HTTP, inflated": lambda s: s.post(bomb, Content_Encoding="gzip").status_code,
        "HTTP, 65 MiB": lambda s: s.post(bytes(65 * 2**20)).status_code,
        "gRPC, inflated": lambda s: s.send(bytes(2**30), compression=grpc.Compression.Gzip),
        "gRPC, 1 GiB": lambda s: s.send(bytes(2**30)),
    }
    with Sidecar(
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**29,) * 2)
    ) as capped:
        for name, attempt in attempts.items():
            before = cpu_seconds(capped.process.pid)
            try:
                answer = attempt(capped)
            except grpc.RpcError as refusal:
                answer = refusal.code().name
            seconds = cpu_seconds(capped.process.pid) - before
            peak = memory_mib(capped.process.pid)
            print(f"{name}: {answer} in {seconds:.2f} CPU-s, peak {peak:.0f} MiB")


if __name__ == "__main__":
    dead_backend()
    oversized()
    million_names()
