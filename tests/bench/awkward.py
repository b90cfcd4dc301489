"""How long one costly request keeps `serve --repair` from answering, and the memory it takes.

python -m tests.bench.awkward [WORDS]
"""

import re
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

from tests.bench.meter import memory_mib
from tests.support.awkward import AT_FULL_SIZE, MIB
from tests.support.running import HttpBackend, Sidecar

QUIET_SECONDS = 3


def longest_wait(sidecar, sending):
    """For /metrics, until the request is answered and all of it has left."""
    longest, busy_at = 0, time.monotonic()
    while time.monotonic() - busy_at < QUIET_SECONDS:
        asked = time.monotonic()
        text = sidecar.get("/metrics").text
        longest = max(longest, time.monotonic() - asked)
        held = re.search(r"^causal_(held|queue)_bytes\S* [1-9]", text, re.MULTILINE)
        busy_at = time.monotonic() if held or not sending.done() else busy_at
        time.sleep(0.05)
    return longest


def measure(name, body, headers):
    with tempfile.TemporaryDirectory() as folder, HttpBackend() as backend:
        exports = "--export", backend.url, "--export", f"file:{folder}/out"
        with Sidecar(*exports, "--repair", "--hold=1s") as sidecar, ThreadPoolExecutor() as pool:
            sending = pool.submit(sidecar.post, body, **headers)
            wait, status = longest_wait(sidecar, sending), sending.result().status_code
            sent, peak = sum(map(len, backend.received["traces"])), memory_mib(sidecar.process.pid)
    sizes = f"{len(body) / MIB:.1f} | {status} | {sent / MIB:.1f}"
    print(f"| {name} | {sizes} | {wait:.1f} | {peak:.0f} |")


if __name__ == "__main__":
    print("| Request | MiB in | Answer | MiB out | Longest wait, s | Peak MiB |")
    print("|---" * 6 + "|")
    for name, make in AT_FULL_SIZE.items():
        if " ".join(sys.argv[1:]) in name:
            measure(name, *make())
