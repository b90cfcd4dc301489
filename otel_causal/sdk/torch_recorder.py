"""On NCCL: turn the Flight Recorder's timing on, and report from it every few seconds.

The host only enqueues an operation, so its times must come from the device. A reading holds the
interpreter for a moment. So all ranks read together, and the job pays for that once. They also
sample the same operations then, if there are more than the recorder holds.
"""

from __future__ import annotations

import pickle
import random
import threading
import time
from collections.abc import Callable
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context

from otel_causal import attributes as names
from otel_causal.basics import SECOND
from otel_causal.fields import Record
from otel_causal.recorder.follower import Follower
from otel_causal.recorder.reports import PERIOD, Report, encoded
from otel_causal.sdk import collective, faults
from otel_causal.sdk.waits import flush

_JITTER = SECOND  # or the readings could keep falling on one part of a step


class Pace:
    """The optimizer's steps, which the training thread counts."""

    def __init__(self) -> None:
        self._latest = self._read = 0, 0  # how many steps, and when the last ended
        self._length = 0

    def count(self) -> None:
        self._latest = self._latest[0] + 1, time.monotonic_ns()

    def length(self) -> int:
        """The mean since the last call; or the same again, if no step has ended since."""
        (before, since), (steps, until) = self._read, self._latest
        if before and steps > before:
            self._length = (until - since) // (steps - before)
        self._read = steps, until
        return self._length


class Reporter:
    def __init__(
        self, dist: Any, world: Any, dump: Callable[..., bytes], pace: Pace, provider: Any
    ) -> None:
        self._dist, self._dump, self._pace, self._provider = dist, dump, pace, provider
        self._follower = Follower(collective.launcher_job(), world.rank(), world.size())
        self._timed: set[str] = set()  # groups, by name
        self._stop = threading.Event()

    def start(self) -> None:
        self._time_new_groups()
        threading.Thread(target=self._run, name="otel-causal-recorder", daemon=True).start()

    def stop(self) -> None:
        self._stop.set()

    def _run(self) -> None:
        period = 0
        try:
            while True:
                period = _next_period(period, time.time_ns())
                if self._stop.wait(min(_due(period) - time.time_ns(), 2 * PERIOD) / SECOND):
                    return
                self._time_new_groups()
                if self._timed and not collective.is_marked_by_hand:
                    self.report(period)
        except Exception:
            faults.report("read PyTorch's Flight Recorder")

    def _time_new_groups(self) -> None:
        for group in nccl_groups(self._dist):
            if group.group_name not in self._timed:
                self._timed.add(group.group_name)
                group._enable_collectives_timing()

    def report(self, period: int) -> None:
        dump: Record = pickle.loads(self._dump(includeStackTraces=False))
        step, report = self._pace.length(), self._follower.report(dump, period)
        if step and not dump.get("entries"):
            faults.warn_once(
                "otel-causal cannot time this job: PyTorch's Flight Recorder is off."
                " Set TORCH_FR_BUFFER_SIZE=2000."
            )
            report = report._replace(trouble="off")
        if dump.get("entries") or report.trouble:
            send(report._replace(step=step), self._provider)


def nccl_groups(dist: Any) -> list[Any]:
    configs = dict(dist.distributed_c10d._world.pg_backend_config)
    return [group for group, config in configs.items() if "nccl" in config]


def send(report: Report, provider: Any) -> None:
    """At once, so that all ranks' reports of a period arrive together."""
    tracer = trace.get_tracer("otel_causal", None, provider)
    attributes = {names.RECORDER: encoded(report)}
    tracer.start_span("flight recorder", Context(), attributes=attributes).end()
    flush(provider)


def _next_period(last: int, now: int) -> int:
    """The one after the last, unless the clock has jumped."""
    period = now // PERIOD + 1
    return period + (period == last)


def _due(period: int) -> int:
    return period * PERIOD + random.Random(period).randrange(_JITTER)
