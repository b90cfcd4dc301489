"""Spans per CPU-second and peak memory, gRPC to gRPC, beside peers on the same load.

python -m tests.bench.throughput [SPANS] [NAME_PART]...
"""

import subprocess
import sys
import tempfile
from contextlib import contextmanager
from functools import partial
from importlib.resources import files
from statistics import median

from tests.bench.load import record
from tests.bench.meter import Sink, measure
from tests.interop.collector import running_collector
from tests.support.running import Sidecar, free_address

HOLD, ROUNDS = "1s", 3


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
def spooling(sink):
    with tempfile.TemporaryDirectory() as folder, ours(sink, "--spool", folder) as running:
        yield running


@contextmanager
def collector(sink, **processors):
    address = free_address()
    exporter = {"endpoint": sink.address, "tls": {"insecure": True}, "compression": "none"}
    exporter["sending_queue"] = {"block_on_overflow": True}
    processors["batch"] = {}
    pipeline = {"receivers": ["otlp"], "processors": list(processors), "exporters": ["otlp_grpc"]}
    config = {
        "receivers": {"otlp": {"protocols": {"grpc": {"endpoint": address}}}},
        "processors": processors,
        "exporters": {"otlp_grpc": exporter},
        "service": {"pipelines": {"traces": pipeline}},
    }
    with running_collector(config) as process:
        yield process.pid, address


# Name: how to start it, and the share of its traces that violate.
CONTENDERS = {
    "otel-causal, healthy": (ours, 0),
    "otel-causal, 10% violating": (ours, 0.1),
    "otel-causal, with spool": (spooling, 0),
    "otel-causal, 10% repaired": (lambda sink: ours(sink, "--repair"), 0.1),
    "Collector, batch": (collector, 0),
    "Collector, groupbytrace": (partial(collector, groupbytrace={"wait_duration": HOLD}), 0),
    "Rotel": (rotel, 0),
}


def main(spans="400000", *wanted):
    loads = {share: record(int(spans), share) for share in (0, 0.1)}
    results = {name: [] for name in CONTENDERS if not wanted or any(w in name for w in wanted)}
    for _ in range(ROUNDS):  # in turns, so that a slow spell of the machine falls on all alike
        for name, figures in results.items():
            start, share = CONTENDERS[name]
            with Sink() as sink, start(sink) as (pid, address):
                figures.append(measure(pid, address, sink, loads[share]))
    rates = {name: [rate for rate, _ in figures] for name, figures in results.items()}
    first = median(next(iter(rates.values())))
    print("| Program | Spans per CPU-second | Range | Ratio | Peak MiB |\n|---|---|---|---|---|")
    for name, figures in results.items():
        rate, low, high = (round(pick(rates[name]), -3) for pick in (median, min, max))
        ratio, peak = median(rates[name]) / first, max(peak for _, peak in figures)
        print(f"| {name} | {rate:,.0f} | {low:,.0f} to {high:,.0f} | {ratio:.2f} | {peak:.0f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
