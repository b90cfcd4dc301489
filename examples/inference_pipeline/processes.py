"""Starts `otel-causal serve` and the five stages, and leaves none of them running."""

import os
import socket
import subprocess
import sysconfig
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from pipeline import Pipeline
from workload import STAGES

OTEL_CAUSAL = Path(sysconfig.get_path("scripts")) / "otel-causal"
# The user's own telemetry settings and proxy must not steer the example.
ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if not name.startswith("OTEL_") and not name.lower().endswith("_proxy")
}
_PATIENCE_S = 45


class Failure(Exception):
    """The example could not run to its end."""


@contextmanager
def _running(*command: object, **options: Any) -> Iterator[subprocess.Popen[str]]:
    options.setdefault("env", ENVIRONMENT)
    with subprocess.Popen(list(map(str, command)), text=True, **options) as child:
        try:
            yield child
        finally:
            child.kill()


def _free_addresses(count: int) -> list[str]:
    with ExitStack() as held:
        probes = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{probe.getsockname()[1]}" for probe in probes]


def _becomes_ready(server: subprocess.Popen[str], address: str) -> bool:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + _PATIENCE_S
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), direct.open(f"http://{address}/readyz", timeout=5):
            return True
        time.sleep(0.05)
    return False


@contextmanager
def serving(capture: Path) -> Iterator[str]:
    """Gives the OTLP gRPC address. Afterwards `capture` holds every span that was sent."""
    grpc, http, metrics = _free_addresses(3)
    flags = ["--grpc", grpc, "--http", http, "--metrics", metrics]
    flags += ["--export", f"file:{capture}", "--hold", "2s", "--no-spool"]
    capture.unlink(missing_ok=True)
    with (
        (capture.parent.parent / f"{capture.stem}.log").open("w") as log,
        _running(OTEL_CAUSAL, "serve", *flags, stdout=log, stderr=log) as server,
    ):
        if not _becomes_ready(server, metrics):
            raise Failure(f"otel-causal serve did not start; see {log.name}")
        yield grpc
        server.terminate()
        if server.wait(_PATIENCE_S):
            raise Failure(f"otel-causal serve did not drain; see {log.name}")


def run_stages(otlp_address: str, pipeline: Pipeline) -> list[str]:
    """The pipeline's outputs."""
    with ExitStack() as stack:
        stages = [stack.enter_context(_stage(name, otlp_address, pipeline)) for name in STAGES]
        addresses = [stage.stdout.readline().strip() for stage in stages]
        if not all(addresses):
            raise Failure(f"the {STAGES[addresses.index('')]} stage did not start")
        for stage, downstream in zip(stages, [*addresses[1:], ""], strict=True):
            print(downstream, file=stage.stdin, flush=True)
        outputs = stages[-1].communicate(timeout=_PATIENCE_S + pipeline.requests / 50)[0]
        for stage in stages:
            stage.stdin.close()
        for name, stage in zip(STAGES, stages, strict=True):
            if stage.wait(_PATIENCE_S):
                raise Failure(f"the {name} stage failed")
        return outputs.splitlines()


def _stage(name: str, otlp_address: str, pipeline: Pipeline) -> Any:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    env = ENVIRONMENT | pipeline.variables(name)
    return _running(*pipeline.command(name, otlp_address), env=env, **pipes)
