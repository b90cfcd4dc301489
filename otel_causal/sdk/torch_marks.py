"""A span for each operation of torch.distributed, which stays as asynchronous as it was.

DDP issues its collectives from C++, so no Python function sees them all. PyTorch's dispatcher does:
every process group calls its backend through the operators of the `c10d` library.
"""

from __future__ import annotations

import functools
import sys
import time
import weakref
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
import torch.distributed as dist
from opentelemetry import trace
from torch.optim import optimizer

from otel_causal import attributes as names
from otel_causal.sdk import collective, faults
from otel_causal.sdk.waits import WATCH, Part, flush

_OPERATORS = {
    "all_reduce": ("allreduce_", "allreduce_coalesced_"),
    "all_gather": (
        "allgather_",
        "_allgather_base_",
        "allgather_coalesced_",
        "allgather_into_tensor_coalesced_",
    ),
    "reduce_scatter": (
        "reduce_scatter_",
        "_reduce_scatter_base_",
        "reduce_scatter_tensor_coalesced_",
    ),
    "all_to_all": ("alltoall_", "alltoall_base_"),
    "barrier": ("barrier",),
    "broadcast": ("broadcast_",),
    "reduce": ("reduce_",),
    "gather": ("gather_",),
    "scatter": ("scatter_",),
    names.SEND: ("send",),
    names.RECV: ("recv_", "recv_any_source_"),
}
_BETWEEN = ("otel_causal.", "torch._compile", "torch._dynamo.")  # us and our caller
_KEYS = torch._C.DispatchKey
# An enqueue shows little but the job's pace, and tensor parallelism makes thousands of them.
_MOST_ENQUEUES = 16  # for each group and step


class _Group:
    def __init__(self, group: Any) -> None:
        self.ranks: list[int] = dist.get_process_group_ranks(group)
        # The parts of a split group may share a name.
        self.name = f"pg-{group.group_name}" + f"@{self.ranks[0]}" * (self.ranks[0] != 0)
        self.rank = self.ranks[group.rank()]
        self.counts: Counter[object] = Counter()
        self.without_futures: set[str] = set()

    def next(self, channel: object) -> int:
        self.counts[channel] += 1
        return self.counts[channel] - 1

    def message(self, operation: str, place: int, tag: int) -> dict[str, Any]:
        """Messages keep their order only within a tag."""
        return {
            names.COLLECTIVE_GROUP: f"{self.name} tag {tag}" if tag else self.name,
            names.COLLECTIVE_PEER: self.ranks[place],
            names.COLLECTIVE_SEQUENCE: self.next((operation, place, tag)),
        }


class _Call(Part):
    """Ends when its future does. gloo's messages have none, and end only when they are awaited."""

    def __init__(self, provider: Any, tracer: trace.Tracer, attributes: dict[str, Any]) -> None:
        super().__init__(provider, attributes, time.time_ns())
        self.span = tracer.start_span(attributes[names.COLLECTIVE_OPERATION], attributes=attributes)
        self.start = getattr(self.span, "start_time", self.start)
        self.stopped_at: int | None = self.waits_since  # None while the rank goes on working
        self.work: Callable[[], Any] | None = None  # weakly held, if it has no future
        self.once_received: Callable[[int], dict[str, Any]] | None = None

    def stop(self) -> None:
        self.stopped_at = self.stopped_at or time.monotonic_ns()
        self.waits_since = self.waits_since or self.stopped_at

    def end(self, error: BaseException | None = None) -> None:
        WATCH.discard(self)
        try:
            blocked = time.monotonic_ns() - self.stopped_at if self.stopped_at else 0
            self.span.set_attribute(names.COLLECTIVE_BLOCKED_NS, blocked)
            if error:
                self.span.set_status(trace.StatusCode.ERROR, f"{type(error).__name__}: {error}")
            self.span.end()
            if (
                error
            ):  # a launcher is about to end the process, and this span says whose fault it is
                flush(self.provider)
        except Exception:
            faults.report("end a span")

    def on_done(self, future: Any) -> None:
        try:
            future.value()
        except Exception as error:
            self.end(error)
        else:
            self.end()

    def look(self) -> bool:
        if self.work and self.work() is None and WATCH.is_open(self):  # never awaited from Python
            WATCH.discard(self)
            self.span.set_attribute(names.COLLECTIVE_COMPLETES, False)
            self.span.end(self.start + 1)
        return super().look()


class Marker:
    def __init__(self) -> None:
        self.provider: Any = None
        self.is_on = False
        self._job, self._step, self._marked = collective.launcher_job(), 0, Counter[str]()
        self._groups: weakref.WeakKeyDictionary[Any, _Group | None] = weakref.WeakKeyDictionary()
        self._calls: weakref.WeakKeyDictionary[Any, _Call] = weakref.WeakKeyDictionary()
        self._latest_work: Any = None  # kept, so that the caller is handed the very same object
        self._outer_optimizer = 0
        self._library = torch.library.Library("c10d", "IMPL")
        for operation, operators in _OPERATORS.items():
            for name in (name for name in operators if hasattr(torch.ops.c10d, name)):
                kernel = torch._disable_dynamo(self._kernel(operation, name))
                self._library.impl(name, kernel, "BackendSelect", with_keyset=True)
        dist.Work.wait = torch._disable_dynamo(self._timed(dist.Work.wait))
        optimizer.register_optimizer_step_pre_hook(self._before_a_step)
        optimizer.register_optimizer_step_post_hook(self._after_a_step)

    def _before_a_step(self, which: Any, *_: object) -> None:
        if not torch.compiler.is_compiling():
            self._outer_optimizer = self._outer_optimizer or id(which)

    def _after_a_step(self, which: Any, *_: object) -> None:
        """Optimizers that wrap one another, or take their turns together, make one step."""
        if not torch.compiler.is_compiling() and self._outer_optimizer == id(which):
            self._outer_optimizer = 0
            self._step += bool(self._marked)
            self._marked.clear()

    def _kernel(self, operation: str, name: str) -> Callable[..., Any]:
        operator = getattr(torch.ops.c10d, name).default
        titles = [argument.name for argument in operator._schema.arguments]
        below = torch._C._dispatch_keyset_full_after(_KEYS.BackendSelect)

        def kernel(keys: Any, *values: Any) -> Any:
            group, call, given = None, None, dict(zip(titles, values, strict=False))
            try:
                is_real = (
                    self.is_on and not collective.is_marked_by_hand and not keys.has(_KEYS.Meta)
                )
                group = self._group(given["process_group"]) if is_real else None
                call = group and self._begin(group, operation, given, keys.has(_KEYS.CPU))
            except Exception:
                faults.report("mark a collective")
            try:
                result = operator.redispatch(keys & below, *values)
            except BaseException as error:
                if call:
                    call.end(error)
                raise
            if group and call:
                self._follow(group, call, name, given, result)
            return result

        return kernel

    def _group(self, boxed: Any) -> _Group | None:
        """None for a group of one, and for one that was made behind torch.distributed's back."""
        group = dist.ProcessGroup.unbox(boxed)
        if group not in self._groups:
            self._groups[group] = None
            with suppress(KeyError, ValueError):
                self._groups[group] = _Group(group) if group.size() > 1 else None
        return self._groups[group]

    def _begin(
        self, group: _Group, operation: str, given: dict[str, Any], is_on_cpu: bool
    ) -> _Call | None:
        attributes = {
            names.COLLECTIVE_JOB: self._job,
            names.COLLECTIVE_GROUP: group.name,
            names.COLLECTIVE_OPERATION: operation,
            names.COLLECTIVE_RANK: group.rank,
            names.COLLECTIVE_WORLD_SIZE: len(group.ranks),
            names.COLLECTIVE_COMPLETES: is_on_cpu,
        }
        if (place := given.get("dst", given.get("src"))) is not None:
            attributes |= group.message(operation, place, given["tag"])
        else:
            attributes[names.COLLECTIVE_SEQUENCE] = group.next(operation == names.RECV)
        if "root_rank" in given:
            attributes[names.COLLECTIVE_ROOT] = group.ranks[given["root_rank"]]
        if self._step:  # what comes before the first is start-up, and is not judged
            attributes[names.COLLECTIVE_STEP] = self._step
        self._marked[group.name] += 1
        if not is_on_cpu and self._marked[group.name] > _MOST_ENQUEUES:
            return None
        call = _Call(self.provider, _tracer(self.provider), attributes)
        if operation == names.RECV and place is None:
            call.once_received = lambda source: group.message(operation, source, given["tag"])
        return call

    def _follow(
        self, group: _Group, call: _Call, name: str, given: dict[str, Any], result: Any
    ) -> None:
        try:
            if not call.attributes[names.COLLECTIVE_COMPLETES] or not call.span.is_recording():
                return call.end()
            work = self._latest_work = dist.Work.unbox(
                result[-1] if isinstance(result, tuple) else result
            )
            self._calls[work] = call
            if given.get("async_op", True):
                _note_that_the_rank_goes_on(call)
            WATCH.add(call)
            if name not in group.without_futures:
                try:
                    return work.get_future().add_done_callback(call.on_done)  # type: ignore[no-any-return]
                except RuntimeError:
                    group.without_futures.add(name)
            call.work, call.waits_since = weakref.ref(work), None
        except Exception:
            faults.report("follow a collective")

    def _timed(self, wait: Callable[..., bool]) -> Callable[..., bool]:
        @functools.wraps(wait)
        def timed(work: Any, *args: Any, **kwargs: Any) -> bool:
            if (call := self._calls.pop(work, None)) is None:
                return wait(work, *args, **kwargs)
            call.stop()
            self._latest_work = None
            try:
                result = wait(work, *args, **kwargs)
            except BaseException as error:
                if call.work:
                    call.end(error)
                raise
            if call.once_received:
                call.span.set_attributes(call.once_received(work._source_rank()))
            if call.work:
                call.end()
            return result

        return timed


@functools.lru_cache(maxsize=1)
def _tracer(provider: Any) -> trace.Tracer:
    return trace.get_tracer("otel_causal", None, provider)


def _note_that_the_rank_goes_on(call: _Call) -> None:
    """DDP waits when the backward pass ends, and Python code in `wait`. Other C++ code, whose
    waiting cannot be seen, mostly waits at once."""
    if torch._C._current_graph_task_id() != -1:
        call.stopped_at = None
        torch.autograd.Variable._execution_engine.queue_callback(call.stop)
        return
    frame: Any = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").startswith(_BETWEEN):
        frame = frame.f_back
    if frame and frame.f_globals.get("__name__") == "torch.distributed.distributed_c10d":
        call.stopped_at = None
