"""Whether solving 1,000 clocks keeps senders waiting: python -m tests.bench.solving"""

import gc
import sys
import time

import numpy as np

from tests.support.running import COMMAND, GrpcBackend, Sidecar
from tests.support.traffic import large_fleet

REQUESTS_A_SECOND = 20
_NEVER_SOLVES = """
import asyncio
from otel_causal.cli import main
from otel_causal.server.surveyor import Surveyor
Surveyor.run = lambda self: asyncio.Event().wait()
main()
"""


def waits(sidecar, requests):
    """From when each request was due, so that a stall counts for all that it holds up."""
    began = time.monotonic()
    for number, data in enumerate(requests):
        due = began + number / REQUESTS_A_SECOND
        time.sleep(max(due - time.monotonic(), 0))
        sidecar.send(data)
        yield time.monotonic() - due


def measure(name, command, requests):
    with GrpcBackend() as backend, Sidecar("--export", backend.url, command=command) as sidecar:
        figures = np.quantile(list(waits(sidecar, requests)), [0.5, 0.99, 1]) * 1000
        named = sidecar.total("causal_clock_at_fault")
    print(f"| {name} |", *(f"{ms:.0f} |" for ms in figures), f"{named:.0f} |")


if __name__ == "__main__":
    requests = [
        b"".join(by_host[part::REQUESTS_A_SECOND])
        for _, by_host in large_fleet(1000).seconds()
        for part in range(REQUESTS_A_SECOND)
    ]
    gc.freeze()
    print("| `serve` | Median wait, ms | p99 | Longest | Clocks named |")
    print("|---" * 5 + "|")
    measure("As it is", COMMAND, requests)
    measure("With solving switched off", [sys.executable, "-c", _NEVER_SOLVES], requests)
