"""How the stages are run: over which transport, and on which clocks."""

import importlib
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from workload import REQUESTS, STAGES

TRANSPORTS = {"zeromq": "ZeroMQ", "kafka": "Kafka", "aeron": "Aeron"}
_HERE = Path(__file__).resolve().parent
_SKEWED_STAGE = "inference"
_JVM = ("-Xmx96m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")
_OPEN_TO_AERON = ("--add-opens", "java.base/jdk.internal.misc=ALL-UNNAMED")


@dataclass(frozen=True)
class Pipeline:
    title: str
    broker: str = ""
    java: tuple[object, ...] = ()  # the command of an Aeron stage
    requests: int = REQUESTS
    delay_ms: float = 0  # each stage holds a message this long before it counts as received
    python_ahead_ms: float = 0  # moves only the time that Python reads, but needs no compiler
    clock: dict[str, str] = field(default_factory=dict)  # variables that move the real clock

    @property
    def spans(self) -> int:
        """On each hop, Kafka's instrumentation adds `send`, `recv` and `process`."""
        added = 3 * (len(STAGES) - 1) if self.broker else 0
        return self.requests * (len(STAGES) + added)

    def ahead(self, ms: float) -> Self:
        if self.java:
            return replace(self, clock=_from_tests("shift_clock").shifted(ms))
        return replace(self, python_ahead_ms=ms)

    def command(self, stage: str, otlp_address: str) -> list[object]:
        arguments = stage, otlp_address, self.requests, self.delay_ms
        if self.java:
            return [*self.java, *arguments]
        ahead_ms = self.python_ahead_ms if stage == _SKEWED_STAGE else 0
        skewed = (_HERE / "skewed.py", ahead_ms) if ahead_ms else ()
        return [sys.executable, *skewed, _HERE / "stage.py", *arguments, self.broker]

    def variables(self, stage: str) -> dict[str, str]:
        return self.clock if stage == _SKEWED_STAGE else {}


@contextmanager
def prepared(transport: str, broker: str = "") -> Iterator[Pipeline]:
    """Installs and starts what the transport needs. ZeroMQ needs nothing."""
    title = TRANSPORTS[transport]
    if transport == "zeromq":
        yield Pipeline(title)
    elif transport == "aeron":
        programs = _from_tests("programs")
        java = programs.java(), *_JVM, *_OPEN_TO_AERON, "-cp", programs.aeron_stages()
        with tempfile.TemporaryDirectory() as buffers:
            yield Pipeline(title, java=(*java, "Stage", buffers))
    elif broker:
        yield Pipeline(title, broker)
    else:
        with _from_tests("kafka").running_kafka() as kafka:
            yield Pipeline(title, kafka.address)


def _from_tests(module: str) -> Any:
    """The checkout's interop tests know how to install and start the real programs."""
    if (root := str(_HERE.parents[1])) not in sys.path:
        sys.path.append(root)
    return importlib.import_module(f"tests.interop.{module}")
