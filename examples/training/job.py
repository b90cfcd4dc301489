"""Starts `otel-causal serve`, and the job's ranks under `opentelemetry-instrument`."""

import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

import otel_causal

HERE, SCRIPTS = Path(__file__).parent, Path(sysconfig.get_path("scripts"))
RANKS, SLOW_RANK, AHEAD_RANK, HUNG_RANK = 4, 1, 2, 3
# The user's own telemetry settings and proxy must not steer the example.
_INHERITED = {k: v for k, v in os.environ.items() if "OTEL_" not in k and "_PROXY" not in k.upper()}
_PATIENCE_S = 120


class Failure(Exception):
    """The example went wrong. The message is for the user."""


@dataclass(frozen=True)
class Plan:
    kind: str
    work_ms: int
    slow_ms: int = 0
    ahead_ms: int = 0
    backend: str = "gloo"


@dataclass
class Running:
    folder: Path
    metrics: str
    children: dict[str, subprocess.Popen]

    def samples(self, name: str) -> list[dict[str, str]]:
        """The labels of each series of one of the sidecar's metrics."""
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with suppress(OSError), direct.open(f"http://{self.metrics}/metrics", timeout=10) as reply:
            families = text_string_to_metric_families(reply.read().decode())
            return [one.labels for family in families for one in family.samples if one.name == name]
        return []

    def named(self) -> dict[int, str]:
        """What the sidecar holds against each rank."""
        clocks = [
            c for c in self.samples("causal_clock_verdict") if c["verdict"] not in ("ok", "unknown")
        ]
        found = {int(clock["clock"].removeprefix("node-")): clock["verdict"] for clock in clocks}
        return found | {int(one["rank"]): one["kind"] for one in self.samples("causal_straggler")}

    def wait_until(self, condition: Callable[[], object]) -> float:
        """Returns the seconds that it took."""
        began = time.monotonic()
        while not condition():
            for name, child in self.children.items():
                if child.poll() is not None:
                    raise Failure(f"{name} ended:\n{(self.folder / f'{name}.log').read_text()}")
            if time.monotonic() - began > _PATIENCE_S:
                raise Failure(f"serve names only {self.named()}; the logs are in {self.folder}")
            time.sleep(0.5)
        return time.monotonic() - began


@contextmanager
def running(python: str, folder: Path, plan: Plan) -> Iterator[Running]:
    """Leaves the spans in `folder`/spans.jsonl, and DDP's profiles in `folder`/profiles."""
    shutil.rmtree(folder / "profiles", ignore_errors=True)
    (folder / "profiles").mkdir(parents=True)
    for name in ("rendezvous", "spans.jsonl", f"hang-{HUNG_RANK}"):
        (folder / name).unlink(missing_ok=True)
    with ExitStack() as probes:
        sockets = [probes.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)]
        grpc, http, metrics = (f"127.0.0.1:{one.getsockname()[1]}" for one in sockets)
    job = Running(folder, metrics, {})
    with ExitStack() as stack:

        def start(name: str, command: list, variables: dict[str, str]) -> None:
            log = stack.enter_context((folder / f"{name}.log").open("w"))
            child = subprocess.Popen(command, env=_INHERITED | variables, stdout=log, stderr=log)
            job.children[name] = stack.enter_context(child)
            stack.callback(child.terminate)

        flags = ["--grpc", grpc, "--http", http, "--metrics", metrics, "--hold", "6s", "--no-spool"]
        start(
            "serve",
            [SCRIPTS / "otel-causal", "serve", *flags, f"--export=file:{folder}/spans.jsonl"],
            {},
        )
        for rank in range(RANKS):
            work = f"--work-ms={plan.work_ms + plan.slow_ms * (rank == SLOW_RANK)}"
            script = [
                python,
                HERE / "train.py",
                plan.kind,
                folder,
                work,
                f"--backend={plan.backend}",
            ]
            clock = (
                _clock_ahead(folder, plan.ahead_ms) if plan.ahead_ms and rank == AHEAD_RANK else {}
            )
            variables = environment(rank, RANKS) | _telemetry(rank, http) | clock
            variables |= _sharing_a_gpu(rank) if plan.backend == "nccl" else {}
            start(f"rank-{rank}", [SCRIPTS / "opentelemetry-instrument", *script], variables)
        yield job
        # First, or the ranks' ending one by one would look like a fault.
        job.children["serve"].terminate()
        job.children["serve"].wait(_PATIENCE_S)


def environment(rank: int, ranks: int) -> dict[str, str]:
    # The ranks' Python brings PyTorch, and borrows OpenTelemetry and otel-causal from this one.
    packages = [str(Path(otel_causal.__file__).parents[1]), sysconfig.get_path("purelib")]
    return {
        "PYTHONPATH": os.pathsep.join(packages),
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
        "RANK": str(rank),
        "WORLD_SIZE": str(ranks),
    }


def _sharing_a_gpu(rank: int) -> dict[str, str]:
    """NCCL refuses two ranks on one GPU, unless it takes them for hosts that only sockets join."""
    return {
        "NCCL_HOSTID": f"node-{rank}",
        "NCCL_SOCKET_IFNAME": "lo",
        "NCCL_P2P_DISABLE": "1",
        "NCCL_SHM_DISABLE": "1",
        "NCCL_IB_DISABLE": "1",
        "NCCL_RAS_ENABLE": "0",
    }


def _telemetry(rank: int, address: str) -> dict[str, str]:
    return {
        "OTEL_SERVICE_NAME": "trainer",
        "OTEL_RESOURCE_ATTRIBUTES": f"host.name=node-{rank}",  # each process stands for a host
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{address}",
        "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
        "OTEL_METRICS_EXPORTER": "none",
        "OTEL_LOGS_EXPORTER": "none",
    }


def _clock_ahead(folder: Path, ahead_ms: int) -> dict[str, str]:
    """Variables that move a process's wall clock, for C++ and so for the profiler too."""
    if sys.platform != "linux" or not shutil.which("cc"):
        raise Failure("setting a clock ahead needs Linux and a C compiler")
    library, source = (folder / "shift_clock.so").resolve(), HERE.parent / "shift_clock.c"
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-o", library, source], check=True)
    return {"LD_PRELOAD": str(library), "SHIFT_CLOCK_NS": str(ahead_ms * 10**6)}
