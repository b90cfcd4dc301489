"""Starts the store and two workers, and takes the workers through their steps."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

HERE = Path(__file__).parent
SKEWED = HERE.parent / "inference_pipeline" / "skewed.py"
BEHIND_S = 10
# The user's own telemetry settings must not steer the example.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}

# Seconds to wait, who, and what. The waits outlast the lease. Each step follows the answer to the
# one before, so a busy machine cannot reorder them; the pipes that carry them leave no span.
STEPS = [
    (0, "worker-a", "acquire"),
    (0, "worker-a", "write"),
    (0.55, "worker-a", "write"),
    (0.55, "worker-b", "acquire"),
    (0, "worker-b", "write"),
    (0, "worker-a", "write"),
    (0, "worker-a", "release"),
    (0, "worker-b", "release"),
]

Child = subprocess.Popen[str]


def play(folder: Path, version: str, replay_clock: bool) -> list[str]:
    """What the workers did, in its true order. Afterwards `folder` holds the spans."""
    worker = HERE / "worker.py", folder
    commands = {
        "store": [HERE / "store.py", folder],
        "worker-a": [SKEWED, -1000 * BEHIND_S, *worker, "worker-a", version],
        "worker-b": [*worker, "worker-b", version],
    }
    with ExitStack() as stack:
        children = {
            name: stack.enter_context(_running(command, _variables(index, replay_clock)))
            for index, (name, command) in enumerate(commands.items())
        }
        story = list(_conduct(children))
        for name, child in children.items():
            child.stdin.close()
            if child.wait(45):
                sys.exit(f"{name} failed")
        return story


def _conduct(children: dict[str, Child]) -> Iterator[str]:
    port = _answer(children["store"])
    for name in ("worker-a", "worker-b"):
        _ask(children[name], port)
    for wait_s, name, step in STEPS:
        time.sleep(wait_s)
        if done := _ask(children[name], step):
            yield f"{name} {done}"


def _ask(child: Child, line: str) -> str:
    print(line, file=child.stdin, flush=True)
    return _answer(child)


def _answer(child: Child) -> str:
    return (child.stdout.readline() or sys.exit("a process stopped early")).strip()


def _variables(index: int, replay_clock: bool) -> dict[str, str]:
    found = {"PYTHONPATH": str(HERE)}  # under skewed.py, a script's own folder is not searched
    if replay_clock:
        found["OTEL_CAUSAL_REPLAY_SKEW"] = f"{3 * BEHIND_S}s"
        found["OTEL_CAUSAL_REPLAY_PROCESS"] = str(index)
    return found


@contextmanager
def _running(arguments: list[object], variables: dict[str, str]) -> Iterator[Child]:
    command = [sys.executable, *map(str, arguments)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, env=ENVIRONMENT | variables, **pipes) as child:
        try:
            yield child
        finally:
            child.kill()
