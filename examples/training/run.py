"""Trains on four gloo ranks twice: healthy, then with one rank slow and another's clock ahead."""

import argparse
import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from job import AHEAD_RANK, RANKS, SLOW_RANK, STEPS, Failure, Faults, run_job

# The clock is further ahead than the slow rank is late, so start times blame the wrong rank.
FAULTS = Faults(slow_ms=40, ahead_ms=80)
OTEL_CAUSAL = Path(sys.executable).with_name("otel-causal")


def findings(path: Path) -> dict[int, str]:
    """What `otel-causal stragglers` holds against each rank that it names."""
    command = [OTEL_CAUSAL, "stragglers", path, "--format", "json"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode not in (0, 1) or not done.stdout:
        raise Failure(f"otel-causal stragglers failed: {done.stderr.strip()}")
    named = {}
    print(f"  From {path}\n    rank  verdict  caused wait  clock        offset")
    for row in json.loads(done.stdout)["ranks"]:
        rank, verdict, clock = row["rank"], row["verdict"], row["clock_verdict"]
        wait, offset = row["caused_wait_ns"] / 1e6, (row["offset_ns"] or 0) / 1e6
        print(f"    {rank:4}  {verdict:7}  {wait:8.1f} ms  {clock:7}  {offset:+7.2f} ms")
        if faults := [each for each in (verdict, clock) if each != "ok"]:
            named[rank] = " and ".join(faults)
    return named


def run(python: str, folder: Path, faults: Faults, expected: dict[int, str]) -> None:
    run_job(python, folder, faults)
    for kind in ("spans", "profiles"):
        if (found := findings(folder / kind)) != expected:
            raise Failure(f"expected {expected} from {folder / kind}, but found {found}")


def main(python: str, folder: Path) -> None:
    if not shutil.which(python):
        raise Failure(f"--python {python}: no such program")
    print(f"{RANKS} healthy ranks, {STEPS} steps", flush=True)
    run(python, folder / "healthy", Faults(), {})
    slow = f"Rank {SLOW_RANK} {FAULTS.slow_ms} ms slow"
    print(f"\n{slow}, and rank {AHEAD_RANK}'s clock {FAULTS.ahead_ms} ms ahead", flush=True)
    run(python, folder / "faulty", FAULTS, {SLOW_RANK: "slow", AHEAD_RANK: "ahead"})
    print(f"\nFor the full report: otel-causal stragglers {folder / 'faulty' / 'profiles'}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--python", default=sys.executable, help="a Python of this version that has PyTorch"
    )
    parser.add_argument("--out", type=Path, default="build/training", help="folder for captures")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # unwinds, and so stops the ranks
    try:
        main(arguments.python, arguments.out)
    except Failure as failure:
        sys.exit(f"\nThe example failed: {failure}")
    except KeyboardInterrupt:
        sys.exit(130)
