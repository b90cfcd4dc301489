"""Runs three unmarked jobs on four ranks, and shows what `otel-causal serve` names, live."""

import argparse
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from job import AHEAD_RANK, HUNG_RANK, SCRIPTS, SLOW_RANK, Failure, Plan, Running, running

# The clock is further ahead than the slow rank is late, so start times blame the wrong rank.
# Ranks that share a GPU take turns on it, which would hide a few milliseconds.
FAULTS = {"gloo": {"slow_ms": 20, "ahead_ms": 80}, "nccl": {"slow_ms": 100, "ahead_ms": 400}}
# On NCCL a slow rank is found with no clock, so no clock is judged.
AT_FAULT = {"gloo": {SLOW_RANK: "slow", AHEAD_RANK: "ahead"}, "nccl": {SLOW_RANK: "slow"}}


def wait_for(job: Running, expected: dict[int, str]) -> None:
    seconds = job.wait_until(
        lambda: job.samples("causal_job_lost_ratio") and job.named() == expected
    )
    told = ", ".join(f"rank {rank} {what}" for rank, what in expected.items()) or "nobody"
    print(f"  After {seconds:.0f} s, serve names {told}.", flush=True)


def show(path: Path) -> None:
    print(f"  $ otel-causal stragglers {path}", flush=True)
    done = subprocess.run(
        [SCRIPTS / "otel-causal", "stragglers", path], capture_output=True, text=True
    )
    if done.returncode not in (0, 1):
        raise Failure(done.stderr.strip())
    print(*(f"    {line}" for line in done.stdout.splitlines()), sep="\n")


def main(python: str, folder: Path, backend: str) -> None:
    if not shutil.which(python):
        raise Failure(f"--python {python}: no such program")
    print(f"DDP, healthy until rank {HUNG_RANK} hangs", flush=True)
    with running(python, folder / "hang", Plan("ddp", 16, backend=backend)) as job:
        wait_for(job, {})
        time.sleep(5)
        (job.folder / f"hang-{HUNG_RANK}").touch()
        wait_for(job, {HUNG_RANK: "absent"})
    show(folder / "hang" / "spans.jsonl")
    faults, at_fault = FAULTS[backend], AT_FAULT[backend]
    told = f"rank {SLOW_RANK} slow, and rank {AHEAD_RANK}'s clock {faults['ahead_ms']} ms ahead"
    print(f"\nDDP with {told}", flush=True)
    with running(python, folder / "faulty", Plan("ddp", 16, **faults, backend=backend)) as job:
        wait_for(job, at_fault)
    show(folder / "faulty" / ("profiles" if backend == "gloo" else "spans.jsonl"))
    print(f"\nTwo copies of a two-stage pipeline, with {told}", flush=True)
    plan = Plan("pipeline", 40, **faults, backend=backend)
    with running(python, folder / "pipeline", plan) as job:
        wait_for(job, at_fault)
    show(folder / "pipeline" / "spans.jsonl")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--python", default=sys.executable, help="a Python of this version that has PyTorch"
    )
    parser.add_argument("--out", type=Path, default="build/training", help="folder for captures")
    parser.add_argument("--backend", choices=FAULTS, default="gloo", help="nccl needs one GPU")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # unwinds, and so stops the ranks
    try:
        main(arguments.python, arguments.out, arguments.backend)
    except Failure as failure:
        sys.exit(f"\nThe example failed: {failure}")
    except KeyboardInterrupt:
        sys.exit(130)
