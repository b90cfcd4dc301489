"""What the chart's pods take, with its own flags: python -m tests.bench.pods"""

import tempfile
import time

from tests.bench.load import record
from tests.bench.meter import Sink, cpu_seconds, memory_mib, push
from tests.interop.cluster import rendered
from tests.support.running import Sidecar, eventually

SECONDS = 330  # longer than --remember, so that memory has levelled off
LOADS = {"agent": (1000, 100), "gateway": (20_000, 512)}  # spans a second, and in a batch


def pod(role, url, folder):
    kind = {"agent": "DaemonSet", "gateway": "StatefulSet"}[role]
    found = rendered({"export": [url], "agent": {"enabled": True}})[kind, role]
    (container,) = found["spec"]["template"]["spec"]["containers"]
    flags = [flag for flag in container["args"][1:] if not flag.startswith("--export")]
    return Sidecar(*flags, "--export", url, *["--spool", folder] * (role == "gateway"))


def measure(role):
    rate, batch = LOADS[role]
    requests = record(rate * SECONDS, batch=batch)
    with Sink() as sink, tempfile.TemporaryDirectory() as folder, pod(role, sink.url, folder) as it:
        before, began = cpu_seconds(it.process.pid), time.monotonic()
        push(it.grpc, requests, rate)
        cores = (cpu_seconds(it.process.pid) - before) / (time.monotonic() - began)
        eventually(lambda: sink.count >= rate * SECONDS, 120)
        print(f"{role}, {rate:,} a second: {cores:.2f} cores, {memory_mib(it.process.pid):.0f} MiB")


if __name__ == "__main__":
    for role in LOADS:
        measure(role)
