"""Starts the job's ranks, with their faults, and waits for them."""

import os
import shutil
import subprocess
import sys
import sysconfig
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import otel_causal

HERE = Path(__file__).parent
RANKS, STEPS, WORK_MS = 4, 40, 60
SLOW_RANK, AHEAD_RANK = 1, 2
_PATIENCE_S = 150


class Failure(Exception):
    """The example went wrong. The message is for the user."""


@dataclass(frozen=True)
class Faults:
    slow_ms: int = 0
    ahead_ms: int = 0


def run_job(python: str, folder: Path, faults: Faults) -> None:
    """Fill `folder`/spans and `folder`/profiles."""
    for kind in ("spans", "profiles"):
        (folder / kind).mkdir(parents=True, exist_ok=True)
    (folder / "rendezvous").unlink(missing_ok=True)
    wrong_clock = _clock_ahead(folder, faults.ahead_ms) if faults.ahead_ms else {}
    with ExitStack() as stack:
        ranks = []
        for rank in range(RANKS):
            work_ms = WORK_MS + (faults.slow_ms if rank == SLOW_RANK else 0)
            flags = f"--rank {rank} --ranks {RANKS} --steps {STEPS} --work-ms {work_ms}".split()
            environment = _environment() | (wrong_clock if rank == AHEAD_RANK else {})
            log = stack.enter_context((folder / f"rank-{rank}.log").open("w"))
            command = [python, HERE / "train.py", folder, *flags]
            ranks.append(subprocess.Popen(command, env=environment, stdout=log, stderr=log))
            stack.enter_context(ranks[-1])
            stack.callback(ranks[-1].kill)
        _wait(ranks, folder)


def _wait(ranks: list[subprocess.Popen], folder: Path) -> None:
    """Watch them all at once: when one dies, the others wait for it."""
    deadline = time.monotonic() + _PATIENCE_S
    while (codes := [rank.poll() for rank in ranks]) != [0] * RANKS:
        for rank, code in enumerate(codes):
            if code:
                log = (folder / f"rank-{rank}.log").read_text()
                raise Failure(f"rank {rank} exited with {code}:\n{log}")
        if time.monotonic() > deadline:
            raise Failure(f"the job took over {_PATIENCE_S} s; its logs are in {folder}")
        time.sleep(0.2)


def _environment() -> dict[str, str]:
    # The ranks' Python brings PyTorch, and borrows OpenTelemetry and otel-causal from this one.
    packages = [str(Path(otel_causal.__file__).parents[1]), sysconfig.get_path("purelib")]
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    return inherited | {
        "PYTHONPATH": os.pathsep.join(packages),
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
    }


def _clock_ahead(folder: Path, ahead_ms: int) -> dict[str, str]:
    """Variables that move a process's wall clock, for C++ and so for the profiler too."""
    if sys.platform != "linux" or not shutil.which("cc"):
        raise Failure("setting a clock ahead needs Linux and a C compiler")
    library, source = (folder / "shift_clock.so").resolve(), HERE.parent / "shift_clock.c"
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-o", library, source], check=True)
    return {"LD_PRELOAD": str(library), "SHIFT_CLOCK_NS": str(ahead_ms * 10**6)}
