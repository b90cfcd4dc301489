"""How the offset solver and `check` grow: python -m tests.bench.scale"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from tests.bench.load import record
from tests.support.running import COMMAND
from tests.support.traffic import Traffic, large_fleet, steady

ROOT, RELEASED = Path(__file__).parents[2], "371431e"


# Each prints the least CPU time of three solves, from evidence that has been gathered.
_SOLVE = """
import gc, sys, time
{setup}
gc.freeze()
seconds = []
for _ in range(3):
    began = time.process_time()
    clocks = {solve}.clocks
    seconds.append(time.process_time() - began)
print(min(seconds), *(name for name, clock in clocks.items() if clock.is_wrong))
"""
_OURS = _SOLVE.format(
    setup="from otel_causal.skew.solve import solve\n"
    "from tests.support.spans import captured\n"
    "capture = captured(sys.stdin.buffer.read()); capture.examine()",
    solve="solve(capture.processor.evidence.sample(), 10**6)",
)
_THE_RELEASES = _SOLVE.format(
    setup="from tests.bench.scale import decoded, examine, solve\n"
    "evidence = examine(decoded(sys.stdin.buffer.read())).judge.evidence",
    solve="solve(evidence, 10**6)",
)


def thousand_clocks(released):
    data = b"".join((traffic := large_fleet(1000)).requests())
    (ours, *named), (theirs, *_) = (
        subprocess.check_output([sys.executable, "-c", code], input=data, cwd=cwd).decode().split()
        for code, cwd in ((_OURS, ROOT), (_THE_RELEASES, released))
    )
    right, false = traffic.errors.keys() & named, set(named) - traffic.errors.keys()
    print(f"1,000 clocks: {float(ours):.2f} CPU-s, {float(ours) / float(theirs):.2f} of 0.1.0's")
    print(f"{len(right)} of 30 named, and {len(false)} falsely")


def check(path, source=ROOT):
    """CPU seconds and peak MiB. Read from /proc, since a forked child starts with our peak."""
    command = [*COMMAND, "check", path, "--html", f"{path}.html"]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=source)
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
    print("| Capture | CPU seconds | Peak MiB | Against a tenth | Against 0.1.0 |")
    print("|---|---|---|---|---|")
    for name, load in {"Plain": record, "Shop": _shop}.items():
        paths = [Path(folder, str(spans)) for spans in (10**5, 10**6)]
        for path in paths:
            path.write_bytes(b"".join(len(r).to_bytes(4) + r for r in load(int(path.name))))
        turns = [(*map(check, paths), check(paths[1], folder)) for _ in range(3)]
        tenth, whole, released = (median(s for s, _ in side) for side in zip(*turns, strict=True))
        peak = max(turn[1][1] for turn in turns)
        ratios = f"{whole / tenth:.1f} | {whole / released:.2f}"
        print(f"| {name} | {whole:.1f} | {peak:.0f} | {ratios} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as released:
        archive = subprocess.check_output(["git", "archive", RELEASED], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=released, check=True)
        thousand_clocks(released)
        growth(released)
