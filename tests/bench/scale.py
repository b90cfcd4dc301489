"""How the offset solver and `check` grow: python -m tests.bench.scale"""

import gc
import os
import random
import subprocess
import tempfile
import time
from pathlib import Path

from otel_causal.basics import MS
from otel_causal.skew.solve import solve
from tests.support.running import COMMAND
from tests.support.spans import examined
from tests.support.traffic import Traffic, drifting, steady, stepping


def thousand_clocks():
    """Each clock calls four others for two minutes; 20 are off, 5 drift and 5 step."""
    draw = random.Random(1)
    hosts = [f"host-{n}" for n in range(1000)]
    faults = [steady(25)] * 20 + [drifting(5, 100)] * 5 + [stepping(0, 60, -40)] * 5
    traffic = Traffic(1, dict(zip(draw.sample(hosts, 30), faults, strict=True)))
    pairs = [(host, peer) for host in hosts for peer in draw.sample(hosts, 4) if peer != host]
    traffic.run(lambda t, at: t.call(*draw.choice(pairs), at), 200_000)
    evidence = examined(*traffic.requests()).evidence
    gc.freeze()  # the simulation's own objects are no part of the work
    began = time.process_time()
    clocks = solve(evidence, MS).clocks
    seconds = time.process_time() - began
    named = {name for name, clock in clocks.items() if clock.is_wrong}
    right, false = named & traffic.errors.keys(), named - traffic.errors.keys()
    print(f"{len(clocks):,} clocks solved in {seconds:.2f} CPU-s:", end=" ")
    print(f"{len(right)} of 30 named, {len(false)} falsely")


def check(path):
    """CPU seconds and peak MiB. Read from /proc, since a forked child starts with our peak."""
    process = subprocess.Popen(
        [*COMMAND, "check", path, "--html", f"{path}.html"], stdout=subprocess.DEVNULL
    )
    peak = 0
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        status = Path(f"/proc/{process.pid}/status").read_text()
        peak = max([peak, *(int(s.split()[1]) for s in status.splitlines() if "VmHWM" in s)])
        time.sleep(0.02)
    return ended[2].ru_utime + ended[2].ru_stime, peak / 1024


def growth():
    results = []
    with tempfile.TemporaryDirectory() as folder:
        for traces in (7100, 71_000):
            traffic = Traffic(1, {"price-1": steady(5)}).run(Traffic.shop, traces, traces // 50)
            path = traffic.write(Path(folder, "capture"))
            seconds, peak = check(path)
            page = Path(f"{path}.html").stat().st_size / 1024
            results.append(seconds)
            print(f"check --html, {len(traffic.work):,} spans:", end=" ")
            print(f"{seconds:.1f} CPU-s, {peak:.0f} MiB, a page of {page:.0f} KiB")
    print(f"ten times the spans take {results[1] / results[0]:.1f} times the time")


if __name__ == "__main__":
    thousand_clocks()
    growth()
