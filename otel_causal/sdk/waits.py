"""A span is sent only when it ends, so one that hangs says nothing. A thread speaks for it."""

from __future__ import annotations

import os
import threading
import time
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import TracerProvider

from otel_causal import attributes as names
from otel_causal.basics import SECOND
from otel_causal.sdk import faults

_FIRST_NOTICE, _BETWEEN_NOTICES = 3 * SECOND, 30 * SECOND


class Part:
    """A rank's part in an operation, until it has its span."""

    provider: Any = None
    start = 0
    waits_since: int | None = None  # by the monotonic clock; None while nothing waits for it
    notices = 0

    def attributes(self) -> dict[str, Any]:
        raise NotImplementedError

    def look(self) -> bool:
        """Called every second. Returns whether it has sent a notice."""
        waited = time.monotonic_ns() - (self.waits_since or time.monotonic_ns())
        if waited < _FIRST_NOTICE + self.notices * _BETWEEN_NOTICES:
            return False
        self.notices += 1
        marks = {names.COLLECTIVE_PENDING: True, names.COLLECTIVE_BLOCKED_NS: waited}
        marks = {**self.attributes(), **marks, names.COLLECTIVE_COMPLETES: False}
        tracer = trace.get_tracer("otel_causal", None, self.provider)
        name = f"{marks[names.COLLECTIVE_OPERATION]} pending"
        tracer.start_span(name, Context(), attributes=marks, start_time=self.start).end()
        return True


def flush(provider: Any) -> None:
    if isinstance(provider := provider or trace.get_tracer_provider(), TracerProvider):
        provider.force_flush()


class _Watch:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.open: dict[Part, None] = {}  # in order
        self._thread: threading.Thread | None = None

    def add(self, part: Part) -> None:
        self.open[part] = None
        if self._thread is None:
            self._thread = threading.Thread(target=self._run, name="otel-causal", daemon=True)
            self._thread.start()

    def _run(self) -> None:
        told: list[Part] = []
        while True:
            time.sleep(1)
            try:
                news = [part for part in self.open.copy() if part.look()]
                # That a wait is over is as urgent as that it goes on.
                news += [part for part in told if part not in self.open]
                told = [part for part in self.open.copy() if part.notices]
                for provider in {part.provider for part in news}:
                    flush(provider)
            except Exception:
                faults.report("report on a collective")


WATCH = _Watch()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=WATCH.reset)
