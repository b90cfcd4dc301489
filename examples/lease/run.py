"""Two workers hold one lease at once, though by their clocks they take turns. Then the fix."""

import argparse
import shlex
import subprocess
import sys
from pathlib import Path

from scenario import BEHIND_S, ENVIRONMENT, play

from otel_causal.replay import load

COLUMNS = 60
EXPECTED_EXITS = {"faulty": 1, "fixed": 0}


def show_waterfall(folder: Path) -> None:
    holds = [event for event in load(folder).events if event.name == "hold"]
    times = {(event.process, event.kind): event.time_ns for event in holds}
    first, last = min(times.values()), max(times.values())
    for process in sorted({event.process for event in holds}):
        start, end = (times[process, kind] - first for kind in ("start", "end"))
        left, right = (COLUMNS * ns // (last - first) for ns in (start, end))
        bar = " " * left + "#" * max(right - left, 1)
        print(f"  {process}  {bar:<{COLUMNS + 1}} {start / 1e9:5.2f} to {end / 1e9:5.2f} s")


def check(folder: Path) -> int:
    arguments = ["replay", str(folder), "--never-overlap", "hold", "--html", f"{folder}.html"]
    print(f"\n$ otel-causal {shlex.join(arguments)}", flush=True)
    command = [sys.executable, "-m", "otel_causal", *arguments]
    return subprocess.run(command, env=ENVIRONMENT).returncode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("build/lease"), help="for spans and pages")
    parser.add_argument("--replay-clock", action="store_true", help="stamp with the replay clock")
    given = parser.parse_args()
    for version, expected in EXPECTED_EXITS.items():
        folder = given.out / version
        folder.mkdir(parents=True, exist_ok=True)
        print(f"== The {version} lease, with worker-a's clock {BEHIND_S} s behind\n", flush=True)
        print("What happened:", *play(folder, version, given.replay_clock), sep="\n  ")
        print("\nWho held the lease, by the wall clocks:")
        show_waterfall(folder)
        if check(folder) != expected:
            sys.exit(f"the check of the {version} lease should have exited {expected}")
        print()


if __name__ == "__main__":
    main()
