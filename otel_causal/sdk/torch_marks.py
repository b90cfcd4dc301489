"""Mark the operations of torch.distributed. On the CPU, each gets a span and stays asynchronous.

DDP issues its collectives from C++, so no Python function sees them all. PyTorch's dispatcher does:
every process group calls its backend through the operators of the `c10d` library.
"""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

import torch
import torch.distributed as dist
from torch.optim import optimizer

from otel_causal import attributes as names
from otel_causal.sdk import collective, faults
from otel_causal.sdk.torch_calls import Call, Group, record_before_every_flush
from otel_causal.sdk.torch_recorder import Pace, Reporter, nccl_groups
from otel_causal.sdk.waits import WATCH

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


class Marker:
    """How it marks depends on the backend, so it waits for the default process group."""

    def __init__(self) -> None:
        self.provider: Any = None
        self._undo: ExitStack | None = None
        self._job, self._step, self._has_marked = collective.launcher_job(), 0, False
        self._groups: weakref.WeakKeyDictionary[Any, Group | None] = weakref.WeakKeyDictionary()
        self._calls: weakref.WeakKeyDictionary[Any, Call] = weakref.WeakKeyDictionary()
        self._latest_work: Any = None  # kept, so that the caller is handed the very same object
        self._outer_optimizer, self._pace = 0, Pace()
        self._marking = ExitStack()  # for the present default group

    def enable(self) -> None:
        if self._undo:
            return
        undo, c10d = ExitStack(), dist.distributed_c10d
        self._undo, set_default = undo, c10d._update_default_pg

        def set_and_mark(group: Any) -> None:
            set_default(group)
            self._mark(group)

        undo.callback(setattr, c10d, "_update_default_pg", set_default)
        c10d._update_default_pg = set_and_mark
        undo.callback(self._mark, None)
        undo.enter_context(optimizer.register_optimizer_step_pre_hook(self._before_a_step))
        undo.enter_context(optimizer.register_optimizer_step_post_hook(self._after_a_step))
        self._mark(dist.group.WORLD)

    def disable(self) -> None:
        if self._undo:
            self._undo.close()
        self._undo, self._outer_optimizer = None, 0

    def _mark(self, world: Any) -> None:
        """Its caller is PyTorch, which no fault of ours may reach."""
        try:
            self._marking.close()
            if not isinstance(world, dist.ProcessGroup):
                return
            if (is_nccl := world in nccl_groups(dist)) or dist.is_nccl_available():
                dump = torch._C._distributed_c10d._dump_nccl_trace
                reporter = Reporter(dist, world, dump, self._pace, self.provider)
                self._marking.callback(reporter.stop)
                reporter.start()
            if not is_nccl:
                self._mark_each_operation(self._marking)
        except Exception:
            faults.report("mark PyTorch's collectives")

    def _mark_each_operation(self, undo: ExitStack) -> None:
        library = torch.library.Library("c10d", "IMPL")
        undo.callback(library._destroy)
        for operation, operators in _OPERATORS.items():
            for name in (name for name in operators if hasattr(torch.ops.c10d, name)):
                kernel = _uncompiled(self._kernel(operation, name))
                library.impl(name, kernel, "BackendSelect", with_keyset=True)
        undo.callback(setattr, dist.Work, "wait", vars(dist.Work)["wait"])
        dist.Work.wait = _uncompiled(self._timed(dist.Work.wait))

    def _before_a_step(self, which: Any, *_: object) -> None:
        if not torch.compiler.is_compiling():
            self._outer_optimizer = self._outer_optimizer or id(which)

    def _after_a_step(self, which: Any, *_: object) -> None:
        """Optimizers that wrap one another, or take their turns together, make one step."""
        if not torch.compiler.is_compiling() and self._outer_optimizer == id(which):
            self._outer_optimizer = 0
            self._step, self._has_marked = self._step + self._has_marked, False
            self._pace.count()

    def _kernel(self, operation: str, name: str) -> Callable[..., Any]:
        operator = getattr(torch.ops.c10d, name).default
        titles = [argument.name for argument in operator._schema.arguments]
        below = torch._C._dispatch_keyset_full_after(_KEYS.BackendSelect)

        def kernel(keys: Any, *values: Any) -> Any:
            call, given = None, dict(zip(titles, values, strict=False))
            try:
                if not collective.is_marked_by_hand:
                    call = self._begin(operation, given, keys)
            except Exception:
                faults.report("mark a collective")
            try:
                result = operator.redispatch(keys & below, *values)
            except BaseException as error:
                if call:
                    call.finish(error)
                raise
            if call:
                self._follow(call, name, given.get("async_op", True), result)
            return result

        return kernel

    def _group(self, boxed: Any) -> Group | None:
        """None for a group of one, and for one that was made behind torch.distributed's back."""
        group = dist.ProcessGroup.unbox(boxed)
        try:
            return self._groups[group]
        except KeyError:
            self._groups[group] = None
        with suppress(KeyError, ValueError):
            if len(ranks := dist.get_process_group_ranks(group)) > 1:
                self._groups[group] = Group(self._job, group.group_name, ranks, group.rank())
                record_before_every_flush()
        return self._groups[group]

    def _begin(self, operation: str, given: dict[str, Any], keys: Any) -> Call | None:
        """On a device, the host would time only the enqueue."""
        if not keys.has(_KEYS.CPU) or not (group := self._group(given["process_group"])):
            return None
        call = Call(self.provider, group, operation, self._step)
        call.root, call.tag = given.get("root_rank"), given.get("tag", 0)
        call.count(given.get("dst", given.get("src")))
        self._has_marked = True
        WATCH.add(call)
        return call

    def _follow(self, call: Call, name: str, is_async: bool, result: Any) -> None:
        try:
            boxed = result[-1] if isinstance(result, tuple) else result
            work = self._latest_work = dist.Work.unbox(boxed)
            self._calls[work] = call
            if is_async:
                _note_that_the_rank_goes_on(call)
            if name not in call.group.without_futures:
                try:
                    return work.get_future().add_done_callback(call.on_done)  # type: ignore[no-any-return]
                except RuntimeError:
                    call.group.without_futures.add(name)
            call.work, call.waits_since = weakref.ref(work), None
        except Exception:
            WATCH.open.pop(call, None)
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
                    call.finish(error)
                raise
            if call.operation == names.RECV and call.peer is None:
                call.count(work._source_rank())
            if call.work:
                call.finish()
            return result

        return timed


def _uncompiled(function: Callable[..., Any]) -> Any:
    """Keeps torch.compile out of it. In recent versions that needs no wrapper, which is slow."""
    frames = torch._C._dynamo.eval_frame
    if not hasattr(frames, "set_code_exec_strategy"):
        return torch._disable_dynamo(function)
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function


def _note_that_the_rank_goes_on(call: Call) -> None:
    """DDP waits when the backward pass ends, and Python code in `wait`. Other C++ code, whose
    waiting cannot be seen, mostly waits at once."""
    if torch._C._current_graph_task_id() != -1:
        call.stopped_at = 0
        torch.autograd.Variable._execution_engine.queue_callback(call.stop)
        return
    frame: Any = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").startswith(_BETWEEN):
        frame = frame.f_back
    if frame and frame.f_globals.get("__name__") == "torch.distributed.distributed_c10d":
        call.stopped_at = 0
