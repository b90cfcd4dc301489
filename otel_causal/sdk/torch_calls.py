"""What is noted of a call to torch.distributed, and the span that is later made of it.

A span costs far more than the notes, so the watching thread makes them, a second's worth at a time.
"""

from __future__ import annotations

import atexit
import functools
import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from opentelemetry import context, trace
from opentelemetry.sdk.trace import Span, TracerProvider

from otel_causal import attributes as names
from otel_causal.sdk import faults
from otel_causal.sdk.process import PROCESS
from otel_causal.sdk.waits import WATCH, Part, flush

_RECORDING = threading.RLock()  # so that a flush waits for the span that is being made


class Group:
    def __init__(self, job: str, name: str, ranks: list[int], place: int) -> None:
        # The parts of a split group may share a name.
        self.name = f"pg-{name}" + f"@{ranks[0]}" * (ranks[0] != 0)
        self.job, self.ranks, self.rank = job, ranks, ranks[place]
        self.counts: Counter[object] = Counter()  # by channel
        self.without_futures: set[str] = set()


class Call(Part):
    """Ends when its future does. gloo's messages have none, and end only when they are awaited."""

    sequence = end = blocked = tag = 0
    peer: int | None = None  # a place in the group, as is the root
    root: int | None = None
    error: BaseException | None = None
    work: Callable[[], Any] | None = None  # weakly held, if it has no future

    def __init__(self, provider: Any, group: Group, operation: str, step: int) -> None:
        self.provider, self.group, self.operation, self.step = provider, group, operation, step
        self.completes, self.context, self.start = True, context.get_current(), time.time_ns()
        self.waits_since = self.stopped_at = time.monotonic_ns()  # 0 while the rank goes on working

    def count(self, peer: int | None = None) -> None:
        """Messages keep their order only within a tag."""
        channel = (
            (self.operation, peer, self.tag) if self.operation in (names.SEND, names.RECV) else 0
        )
        self.peer, self.sequence = peer, self.group.counts[channel]
        self.group.counts[channel] += 1

    def stop(self) -> None:
        self.stopped_at = self.stopped_at or time.monotonic_ns()
        self.waits_since = self.waits_since or self.stopped_at

    def finish(self, error: BaseException | None = None) -> None:
        self.blocked = self.stopped_at and time.monotonic_ns() - self.stopped_at
        self.error, self.end = error, time.time_ns()
        if error:  # a launcher is about to end the process, and this span says whose fault it is
            try:
                flush(self.provider)
            except Exception:
                faults.report("send a failed collective")

    def on_done(self, future: Any) -> None:
        try:
            future.value()
        except Exception as error:
            self.finish(error)
        else:
            self.finish()

    def attributes(self) -> dict[str, Any]:
        group = self.group
        found = {
            names.COLLECTIVE_JOB: group.job,
            names.COLLECTIVE_GROUP: f"{group.name} tag {self.tag}" if self.tag else group.name,
            names.COLLECTIVE_OPERATION: self.operation,
            names.COLLECTIVE_SEQUENCE: self.sequence,
            names.COLLECTIVE_RANK: group.rank,
            names.COLLECTIVE_WORLD_SIZE: len(group.ranks),
            names.COLLECTIVE_COMPLETES: self.completes,
            names.COLLECTIVE_BLOCKED_NS: self.blocked,
        }
        for key, place in ((names.COLLECTIVE_PEER, self.peer), (names.COLLECTIVE_ROOT, self.root)):
            if place is not None:
                found[key] = group.ranks[place]
        # What comes before the first step is start-up, and is not judged.
        return found | {names.COLLECTIVE_STEP: self.step} if self.step else found

    def look(self) -> bool:
        if self.work and self.work() is None and not self.end:  # never awaited from Python
            self.completes, self.end = False, self.start + 1
        self.record()
        return not self.end and super().look()

    def record(self) -> None:
        with _RECORDING:
            if not self.end or WATCH.open.pop(self, False) is False:
                return
            span = _tracer(self.provider).start_span(
                self.operation, self.context, attributes=self.attributes(), start_time=self.start
            )
            if isinstance(span, Span):
                span._causal = None  # type: ignore[attr-defined]  # a stamp now would be a late one
                span.set_attributes(PROCESS.clock_name(span.resource).span_attributes)
            if error := self.error:
                span.set_status(trace.StatusCode.ERROR, f"{type(error).__name__}: {error}")
            span.end(self.end)


@functools.lru_cache(maxsize=1)
def _tracer(provider: Any) -> trace.Tracer:
    return trace.get_tracer("otel_causal", None, provider)


def _record_all() -> None:
    try:
        for part in WATCH.open.copy():
            if isinstance(part, Call):
                part.record()
    except Exception:
        faults.report("make the spans of collectives")


def _after_recording(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        _record_all()
        return method(*args, **kwargs)

    return wrapped


@functools.cache
def record_before_every_flush() -> None:
    """Exit handlers run in reverse, so this one, added at the first call, precedes a provider's."""
    atexit.register(_record_all)
    for name in ("force_flush", "shutdown"):
        setattr(TracerProvider, name, _after_recording(getattr(TracerProvider, name)))
