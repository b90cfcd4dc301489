"""How the offset solver and `check` grow: python -m tests.bench.scale"""

import gc
import os
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

from otel_causal.basics import MS
from otel_causal.skew.solve import solve
from tests.bench.load import record
from tests.support.running import COMMAND
from tests.support.spans import captured
from tests.support.traffic import Traffic, large_fleet, steady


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


def check(path):
    """CPU seconds and peak MiB. Read from /proc, since a forked child starts with our peak."""
    command = [*COMMAND, "check", path, "--html", f"{path}.html"]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    peak = 0
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        status = Path(f"/proc/{process.pid}/status").read_text()
        peak = max([peak, *(int(s.split()[1]) for s in status.splitlines() if "VmHWM" in s)])
        time.sleep(0.02)
    return ended[2].ru_utime + ended[2].ru_stime, peak / 1024


def _shop(spans):
    traces = spans // 14
    return Traffic(1, {"price-1": steady(5)}).run(Traffic.shop, traces, traces // 50).requests()


def growth(folder):
    print("| Capture | CPU seconds | Peak MiB | Against a tenth |")
    print("|---|---|---|---|")
    for name, load in {"Plain": record, "Shop": _shop}.items():
        paths = [Path(folder, str(spans)) for spans in (10**5, 10**6)]
        for path in paths:
            path.write_bytes(b"".join(len(r).to_bytes(4) + r for r in load(int(path.name))))
        turns = [[*map(check, paths)] for _ in range(3)]
        tenth, whole = (median(s for s, _ in side) for side in zip(*turns, strict=True))
        peak = max(turn[1][1] for turn in turns)
        print(f"| {name} | {whole:.1f} | {peak:.0f} | {whole / tenth:.1f} |")


if __name__ == "__main__":
    thousand_clocks()
    with tempfile.TemporaryDirectory() as scratch:
        growth(scratch)
