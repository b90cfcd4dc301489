"""Push recorded requests through a process, and read its CPU time and memory from /proc."""

import os
import re
import resource
import time
from pathlib import Path
from typing import NamedTuple

import grpc

from otel_causal.spans.encode import count_records
from otel_causal.spans.schema import GRPC_SERVICES
from tests.support.running import GrpcBackend, eventually, run

_ENOUGH = 0.999


class Figures(NamedTuple):
    spans_per_cpu_second: float
    peak_mib: float


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def timed_run(*arguments):
    """A command's output, and the CPU seconds that it took."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    output = run(*arguments).stdout
    return output, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def memory_mib(pid, field="VmHWM"):
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


class Sink(GrpcBackend):
    """Counts spans and keeps none."""

    def __init__(self):
        super().__init__(self._count, options=[("grpc.max_receive_message_length", -1)])
        self._counts = []

    def _count(self, data, context):
        self._counts.append(count_records(data))
        self.received["traces"].clear()

    @property
    def count(self):
        return sum(self._counts)


def push(address, requests, spans_a_second, compression=None):
    """Send at a steady rate, again after each refusal, as an SDK would."""
    options = [("grpc.max_reconnect_backoff_ms", 200)]
    with grpc.insecure_channel(address, options, compression) as channel:
        export = channel.unary_unary(f"/{GRPC_SERVICES['traces']}/Export")
        due = time.monotonic()
        for data in requests:
            eventually(lambda: _accepted(export, data), 120)  # noqa: B023 - called at once
            due += count_records(data) / spans_a_second
            time.sleep(max(0, due - time.monotonic()))


def _accepted(export, data):
    try:
        export(data, timeout=60)
    except grpc.RpcError as refusal:
        if refusal.code() != grpc.StatusCode.UNAVAILABLE:
            raise
        return False
    return True


def measure(pid, address, sink, requests, spans_a_second=30_000, compression=None):
    """From the first request until the sink has every span. A peer may drop one in a thousand,
    since the grouping Collector does not always deliver the very last of them."""
    spans = sum(map(count_records, requests))
    push(address, [b""], spans_a_second)  # returns once it listens
    before = cpu_seconds(pid)
    push(address, requests, spans_a_second, compression)
    eventually(lambda: sink.count >= spans * _ENOUGH, 120)
    return Figures(spans / (cpu_seconds(pid) - before), memory_mib(pid))
