"""How the offset solver and the commands grow: python -m tests.bench.scale"""

import gc
import os
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

from otel_causal.basics import MS
from otel_causal.skew.solve import solve
from tests.support.running import COMMAND
from tests.support.spans import captured
from tests.support.traffic import Traffic, large_fleet, steady

SPANS = 500_000


def thousand_clocks():
    """The least CPU time of three solves, from evidence that has been gathered."""
    capture = captured(b"".join((traffic := large_fleet(1000)).requests()))
    capture.examine()
    gc.freeze()
    seconds = []
    for _ in range(3):
        began = time.process_time()
        clocks = solve(capture.processor.evidence.sample(), MS).clocks
        seconds.append(time.process_time() - began)
    named = {name for name, clock in clocks.items() if clock.is_wrong}
    right, false = traffic.errors.keys() & named, named - traffic.errors.keys()
    print(f"1,000 clocks: {min(seconds):.2f} CPU-s; {len(right)} of 30 named, {len(false)} falsely")


def cost(name, path):
    """CPU seconds and peak MiB. Read from /proc, since a forked child starts with our peak."""
    command = [*COMMAND, name, path, *{"repair": ["-o", "-"]}.get(name, [])]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    peak = 0
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        status = Path(f"/proc/{process.pid}/status").read_text()
        peak = max([peak, *(int(s.split()[1]) for s in status.splitlines() if "VmHWM" in s)])
        time.sleep(0.02)
    return ended[2].ru_utime + ended[2].ru_stime, peak / 1024


def _shop(spans):
    traces = spans // 14
    return Traffic(1, {"price-1": steady(5)}).run(Traffic.shop, traces, traces // 50).requests()


def _as_protobuf(requests):
    return b"".join(len(request).to_bytes(4) + request for request in requests)


def _as(output_format, requests):
    given = ["repair", "--undo", "-", "-o", "-", "--format", output_format]
    done = subprocess.run([*COMMAND, *given], input=_as_protobuf(requests), capture_output=True)
    assert done.stdout, done.stderr
    return done.stdout


# The format, how to write it, and the commands to run on it.
FILES = [
    ("protobuf", _as_protobuf, ["check", "latency", "repair", "replay"]),
    *((name, partial(_as, name), ["check"]) for name in ("otlp", "jaeger", "zipkin")),
]


def growth(folder):
    print("| Command | Format | CPU seconds | Peak MiB | Against a tenth |")
    print("|---|---|---|---|---|")
    captures = {Path(folder, str(spans)): [*_shop(spans)] for spans in (SPANS // 10, SPANS)}
    for name, write, commands in FILES:
        for path, requests in captures.items():
            path.write_bytes(write(requests))
        for command in commands:
            (tenth, _), (whole, peak) = (cost(command, path) for path in captures)
            print(f"| `{command}` | {name} | {whole:.1f} | {peak:.0f} | {whole / tenth:.1f} |")


if __name__ == "__main__":
    thousand_clocks()
    with tempfile.TemporaryDirectory() as scratch:
        growth(scratch)
