"""`collective`: a stamped span around one rank's part in a collective operation."""

from __future__ import annotations

import itertools
import operator
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry import trace
from opentelemetry.sdk.trace import Span

from otel_causal import attributes as names
from otel_causal.sdk import faults
from otel_causal.sdk.decorator import Call
from otel_causal.sdk.waits import WATCH, Part

WORLD = "world"

_counters: dict[tuple[object, ...], Iterator[int]] = {}
is_marked_by_hand = False  # from then on, PyTorch's collectives are left to the script


class _Block(Part):
    marks: dict[str, str | int]

    def attributes(self) -> dict[str, str | int]:
        return self.marks


@contextmanager
def collective(
    operation: str,
    *,
    job: str | None = None,
    group: str = WORLD,
    sequence: int | None = None,
    rank: int | None = None,
    world_size: int | None = None,
    completes: bool = True,
    step: int | None = None,
    root: int | None = None,
    dense: bool = False,
    peer: int | None = None,
) -> Iterator[None]:
    """Mark the block as this rank's part in a collective. An exception is recorded and raised.

    Args:
        operation: all_reduce, all_gather, reduce_scatter, barrier, all_to_all, broadcast,
            reduce, scatter, gather, send or recv.
        job: A name that the ranks of this run share with no other run. By default
            torchrun's or Slurm's id for it.
        group: The name of the ranks that take part.
        sequence: The same on every rank, and rising within the group. By default a count
            of the calls for this job and group, or for this direction between two ranks.
        rank: In the job, not in the group. By default `RANK`.
        world_size: Of the group. For the default group, by default `WORLD_SIZE`.
        completes: False if the block only enqueues the operation, as under NCCL.
        step: The training step.
        root: The job's rank that is the root of a broadcast, reduce, scatter or gather.
        dense: True for an all_to_all in which no split is empty.
        peer: The job's rank at the other end of a send or a recv.
    """

    global is_marked_by_hand
    is_marked_by_hand, part = True, _Block()

    def start() -> trace.Span:
        tracer = trace.get_tracer("otel_causal")
        try:
            route = _route(str(operation), peer)
            attributes = _identity(
                job, str(group), sequence, rank, 2 if route else world_size, route
            )
            attributes |= _details(str(operation), completes, step, root, dense)
        except Exception:
            faults.report("mark a span as a collective")
            attributes = {}
        span = tracer.start_span(str(operation), attributes=attributes)
        if attributes and isinstance(span, Span):
            part.marks, part.start = attributes, span.start_time or 0
            part.waits_since = time.monotonic_ns()
            WATCH.add(part)
        return span

    try:
        with Call(start) as call, call.running():
            yield
    finally:
        WATCH.open.pop(part, None)


def _route(operation: str, peer: int | None) -> tuple[str, int] | None:
    if peer is None or operation not in (names.SEND, names.RECV):
        return None
    return operation, operator.index(peer)


def _identity(
    job: str | None,
    group: str,
    sequence: int | None,
    rank: int | None,
    world_size: int | None,
    route: tuple[str, int] | None,
) -> dict[str, str | int]:
    job = launcher_job() if job is None else str(job)
    rank = _given_or_variable(rank, "rank", "RANK")
    if sequence is None:
        sequence = next(_counters.setdefault((job, group, rank, route), itertools.count()))
    if world_size is None and group != WORLD:
        raise ValueError(f"group {group} needs its own world_size")
    found: dict[str, str | int] = {
        names.COLLECTIVE_JOB: job,
        names.COLLECTIVE_GROUP: group,
        names.COLLECTIVE_SEQUENCE: operator.index(sequence),
        names.COLLECTIVE_RANK: rank,
        names.COLLECTIVE_WORLD_SIZE: _given_or_variable(world_size, "world_size", "WORLD_SIZE"),
    }
    return found | {names.COLLECTIVE_PEER: route[1]} if route else found


def _details(
    operation: str, completes: bool, step: int | None, root: int | None, dense: bool
) -> dict[str, str | int]:
    found: dict[str, str | int] = {
        names.COLLECTIVE_OPERATION: operation,
        names.COLLECTIVE_COMPLETES: bool(completes),
    }
    if step is not None:
        found[names.COLLECTIVE_STEP] = operator.index(step)
    if root is not None:
        found[names.COLLECTIVE_ROOT] = operator.index(root)
    if dense:
        found[names.COLLECTIVE_DENSE] = True
    return found


def _given_or_variable(given: int | None, argument: str, variable: str) -> int:
    if given is not None:
        return operator.index(given)
    if variable not in os.environ:
        raise ValueError(f"pass {argument}, or set {variable}")
    return int(os.environ[variable])


def launcher_job() -> str:
    run = os.environ.get("TORCHELASTIC_RUN_ID", "none")  # "none" is torchrun's own default
    job = run if run != "none" else os.environ.get("SLURM_JOB_ID", "default")
    # Restarted ranks count from zero again, and must not be matched with their former selves.
    restarts = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    return job if restarts == "0" else f"{job}-restart-{restarts}"
