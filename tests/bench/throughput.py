"""Spans per CPU-second and peak memory, gRPC to gRPC, beside a Collector on the same load.

python -m tests.bench.throughput [NAME_PART]...
"""

import subprocess
import sys
import tempfile
from contextlib import contextmanager
from functools import partial
from importlib.resources import files
from statistics import median

import grpc

from otel_causal.spans.encode import count_records
from tests.bench.load import mixed, record, stamped
from tests.bench.meter import Sink, measure, push
from tests.interop.collector import running_collector
from tests.support.running import GrpcBackend, Sidecar, eventually, free_address

SPANS, HOLD, ROUNDS = 300_000, "1s", 3


@contextmanager
def ours(sink, *flags):
    with Sidecar("--export", sink.url, "--hold", HOLD, *flags) as sidecar:
        yield sidecar.process.pid, sidecar.grpc


@contextmanager
def rotel(sink):
    address = free_address()
    command = [
        *(files("rotel") / "rotel-agent", "start"),
        *("--otlp-grpc-endpoint", address, "--otlp-http-endpoint", free_address()),
        *("--otlp-exporter-endpoint", f"http://{sink.address}"),
        *("--otlp-exporter-protocol", "grpc", "--otlp-exporter-compression", "none"),
    ]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            yield process.pid, address
        finally:
            process.kill()


@contextmanager
def collector(sink, storage=None, **processors):
    address = free_address()
    exporter = {"endpoint": sink.address, "tls": {"insecure": True}, "compression": "none"}
    exporter["sending_queue"] = {"block_on_overflow": True}
    processors.setdefault("batch", {})
    pipeline = {"receivers": ["otlp"], "processors": list(processors), "exporters": ["otlp_grpc"]}
    config = {
        "receivers": {"otlp": {"protocols": {"grpc": {"endpoint": address}}}},
        "processors": processors,
        "exporters": {"otlp_grpc": exporter},
        "service": {"pipelines": {"traces": pipeline}},
    }
    if storage:
        config["extensions"] = {"file_storage": {"directory": storage, "fsync": True}}
        config["service"]["extensions"] = ["file_storage"]
        exporter["sending_queue"]["storage"] = "file_storage"
    with running_collector(config) as process:
        yield process.pid, address


@contextmanager
def grouping_collector(sink):
    """It does our job as nearly as it can: it groups by trace, and its queue is synced to disk."""
    with (
        tempfile.TemporaryDirectory() as folder,
        collector(sink, folder, groupbytrace={"wait_duration": HOLD}) as found,
    ):
        yield found


def from_a_collector():
    """The Collector writes fields in another order than the SDKs, so let a real one write them."""
    batch = {"send_batch_size": 2048, "send_batch_max_size": 2048}
    with GrpcBackend() as backend, collector(backend, batch=batch) as (_, address):
        push(address, record(SPANS, extra=mixed), 10**6)
        eventually(lambda: sum(map(count_records, backend.received["traces"][:])) == SPANS)
        return backend.received["traces"]


PLAIN, VIOLATING = partial(record, SPANS), partial(record, SPANS, 0.1)
SMALL = partial(record, SPANS // 10, batch=20)
GZIP = {"compression": grpc.Compression.Gzip}
ON_DISK = ours, grouping_collector
REPAIRING = lambda sink: ours(sink, "--repair"), grouping_collector
IN_MEMORY = lambda sink: ours(sink, "--no-spool"), collector
# Name: the requests, how they are sent, and the two programs.
CASES = {
    "Plain": (PLAIN, {}, ON_DISK),
    "Violating": (VIOLATING, {}, ON_DISK),
    "Violating, with `--repair`": (VIOLATING, {}, REPAIRING),
    "Batches of 20": (SMALL, {"spans_a_second": 3000}, ON_DISK),
    "Forwarding: plain": (PLAIN, {}, IN_MEMORY),
    "Forwarding: stamped": (partial(PLAIN, extra=stamped), {}, IN_MEMORY),
    "Forwarding: mixed": (partial(PLAIN, extra=mixed), {}, IN_MEMORY),
    "Forwarding: violating": (VIOLATING, {}, IN_MEMORY),
    "Forwarding: gzip from a Collector": (from_a_collector, GZIP, IN_MEMORY),
    "Forwarding: Rotel in our place": (PLAIN, {}, (rotel, collector)),
}


def _measured(start, requests, sending):
    with Sink() as sink, start(sink) as (pid, address):
        return measure(pid, address, sink, requests, **sending)


def main(*wanted):
    print("| Load | Spans per CPU-second | The Collector's | Ratio | Its range | Peak MiB |")
    print("|---|---|---|---|---|---|")
    for name, (load, sending, programs) in CASES.items():
        if wanted and not any(word in name for word in wanted):
            continue
        requests = load()
        # In turns, so that a slow spell of the machine falls on both alike.
        turns = [[_measured(each, requests, sending) for each in programs] for _ in range(ROUNDS)]
        ratios = [us.spans_per_cpu_second / them.spans_per_cpu_second for us, them in turns]
        sides = list(zip(*turns, strict=True))
        rates = [round(median(rate for rate, _ in side), -3) for side in sides]
        peaks = [max(peak for _, peak in side) for side in sides]
        print(
            f"| {name} | {rates[0]:,.0f} | {rates[1]:,.0f} | {median(ratios):.2f}"
            f" | {min(ratios):.2f} to {max(ratios):.2f} | {peaks[0]:.0f} against {peaks[1]:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
