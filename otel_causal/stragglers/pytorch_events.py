"""The collectives, messages and work that one PyTorch profile shows, not yet matched."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from otel_causal.attributes import RECV, SEND
from otel_causal.basics import InputError
from otel_causal.fields import Record, each, optional, unexpected, whole
from otel_causal.recorder.operations import operation_named
from otel_causal.stragglers.work import coverage

_KERNEL = re.compile(r"nccl\w*?Kernel_?(\w*)")
_STEP = re.compile(r"ProfilerStep#(\d{1,18})")
_LAUNCHES = ("cuda_runtime", "cuda_driver", "runtime")
_MESSAGE = re.compile(r"(?:nccl|gloo):(send|recv)(?:AnySource)?(?: \d+(?:->|<-)(\d{1,7}))?")
_EMPTY_SPLIT = re.compile(r"\b0\b")

_LONGEST_NAME = 80

# From a peer's place in its group, if the file gives that, to its rank in the job, if that is sure.
Peers = Callable[[int | None], int | None]


class Part(NamedTuple):
    """This rank's part in one collective."""

    name: str
    operation: str
    start: int
    end: int
    issued: int  # when the host asked for it: the order that all ranks share
    completes: bool
    backend: str
    group: str | None
    group_size: int | None
    sequence: int | None
    dense: bool
    step: int | None
    peer: int | None = None
    blocked: int | None = None  # the part of it in which no other kernel ran

    @property
    def is_message(self) -> bool:
        return self.operation in (SEND, RECV)


class Events(NamedTuple):
    parts: list[Part]
    work: list[tuple[str, int, int]]  # each with its name, start and end
    has_kernels: bool


class _Event(NamedTuple):
    kind: str
    name: str
    start: int
    end: int
    thread: str
    args: Record


class _Timeline:
    """Events that do not overlap."""

    def __init__(self, events: Iterable[_Event]) -> None:
        self._events = sorted(events, key=lambda event: event.start)
        self._starts = [event.start for event in self._events]

    def around(self, time: int) -> _Event | None:
        index = bisect_right(self._starts, time) - 1
        return self._events[index] if index >= 0 and time <= self._events[index].end else None


class _Host:
    """What the CPU was doing, which tells what a kernel is for."""

    def __init__(self, events: dict[str, list[_Event]]) -> None:
        self._steps = _Timeline(events["step"])
        self._launches = {str(e.args.get("correlation")): e for e in events["launch"]}
        threads = defaultdict(list)
        for event in events["nccl"] + events["details"] + events["c10d"]:
            threads[event.kind, event.thread].append(event)
        self._threads = {key: _Timeline(found) for key, found in threads.items()}
        self.has_send_or_recv = any(
            event.name.startswith(("nccl:send", "nccl:recv", "nccl:coalesced"))
            for event in events["nccl"]
        )

    def launch_of(self, kernel: _Event) -> _Event | None:
        return self._launches.get(str(kernel.args.get("correlation", "")))

    def around(self, kind: str, event: _Event | None) -> _Event | None:
        timeline = event and self._threads.get((kind, event.thread))
        return timeline.around(event.start) if event and timeline else None

    def step_at(self, time: int) -> int | None:
        step = self._steps.around(time)
        return int(step.name.partition("#")[2]) if step else None


def nanoseconds_of(event: Record, key: str) -> int:
    """A count of microseconds, never through a float: 16 digits leave no room for a fraction."""
    value = event.get(key)
    if isinstance(value, str) and re.fullmatch(r"-?\d{1,20}(\.\d+)?", value):
        value = Decimal(value)
    if isinstance(value, bool) or not isinstance(value, int | Decimal):
        raise unexpected(key, "a number of microseconds", value)
    if not -(2**63) // 1000 < value < 2**63 // 1000:
        raise InputError(f"{key}: too large; it must be in microseconds")
    return round(value * 1000)


def events_in(trace_events: list[Record], base_ns: int, peers: Peers) -> Events:
    events = defaultdict(list)
    for event in each("event", trace_events, lambda record: _read_event(record, base_ns)):
        if event:
            events[event.kind].append(event)
    host = _Host(events)
    chosen = (events["kernel"] or events["nccl"]) + events["gloo"]
    parts = [part for event in chosen if (part := _part(event, host))]
    parts += _messages(events, host, peers)
    work = [
        (event.name.partition("<")[0][:_LONGEST_NAME], event.start, event.end)
        for event in events["compute"] or events["annotation"]
    ]
    return Events(_less_overlap(parts, events["compute"]), work, bool(events["compute"]))


def _less_overlap(parts: list[Part], kernels: list[_Event]) -> list[Part]:
    if not kernels or not parts:
        return parts
    computing, moving = (
        (np.array([(one.start, one.end) for one in some]) - kernels[0].start).astype(float)
        for some in (kernels, parts)
    )
    blocked = np.diff(moving - coverage(*computing.T)(moving)).ravel().tolist()
    return [part._replace(blocked=round(ns)) for part, ns in zip(parts, blocked, strict=True)]


def _messages(events: dict[str, list[_Event]], host: _Host, peers: Peers) -> Iterator[Part]:
    """NCCL runs a batch of calls as one kernel: the next that their thread launches."""
    calls = [e for e in events["details"] if e.args.get("Collective name") in (SEND, RECV)]
    calls = calls or [event for event in events["nccl"] if _MESSAGE.fullmatch(event.name)]
    kernels = defaultdict(list)
    for kernel in (kernel for kernel in events["kernel"] if "SendRecv" in kernel.name):
        if launch := host.launch_of(kernel):
            kernels[launch.thread].append((launch.start, kernel.start, kernel.end))
    launched = {thread: sorted(found) for thread, found in kernels.items()}
    for call in calls:
        later = launched.get(call.thread, [])
        if (index := bisect_right(later, (call.start,))) < len(later):
            yield _message(call, host, peers)._replace(start=later[index][1], end=later[index][2])
        elif not events["kernel"]:
            yield _message(call, host, peers)._replace(completes=False)
    yield from (_message(e, host, peers) for e in events["gloo"] if _MESSAGE.fullmatch(e.name))


def _message(call: _Event, host: _Host, peers: Peers) -> Part:
    named, args = _MESSAGE.fullmatch(call.name), call.args
    operation = named[1] if named else args["Collective name"]
    place = named and named[2]
    # gloo's own event begins only once the message is on its way.
    outer = host.around("c10d", call) or call
    if inputs := outer.args.get("Concrete Inputs"):
        place = place or (isinstance(inputs, list) and len(inputs) == 4 and inputs[2])
    peer = count(args, "Dst Rank" if operation == SEND else "Src Rank")
    if peer is None:
        peer = peers(int(place) if isinstance(place, str) and place.isdecimal() else None)
    return Part(
        name=call.name,
        operation=operation,
        start=outer.start,
        end=call.end,
        issued=call.start,
        completes=True,
        backend="gloo" if call.kind == "gloo" else "nccl",
        group=_group(args),
        group_size=2,
        sequence=None,  # `Seq` counts the whole group's messages
        dense=False,
        step=host.step_at(call.start),
        peer=peer,
    )


def _group(args: Record) -> str | None:
    group = args.get("Process Group Name")
    return None if group in (None, "") else str(group)


def _read_event(record: Record, base_ns: int) -> _Event | None:
    name = record.get("name")
    if record.get("ph") != "X" or not isinstance(name, str):
        return None
    kind = _kind(name, str(record.get("cat")).lower())
    if kind is None:
        return None
    start = base_ns + nanoseconds_of(record, "ts")
    # The profiler gives an event that it saw no end of a negative duration.
    duration = nanoseconds_of(record, "dur")
    if duration < 0:
        return None
    thread = str(record.get("tid"))
    return _Event(kind, name, start, start + duration, thread, optional(record, "args", dict))


def _kind(name: str, category: str) -> str | None:
    if category == "gpu_user_annotation":  # a host event's copy, on a GPU's lane
        return None
    if category == "kernel":
        return "kernel" if _KERNEL.search(name) else "compute"
    if category in _LAUNCHES:
        return "launch" if "Launch" in name else None
    if name.startswith(("nccl:", "gloo:")):
        return name[:4]
    if name == "record_param_comms":
        return "details"
    if name in ("c10d::send", "c10d::recv_"):
        return "c10d"
    if _STEP.fullmatch(name):
        return "step"
    return "annotation" if category == "user_annotation" else None


def _part(event: _Event, host: _Host) -> Part | None:
    launch = host.launch_of(event) if event.kind == "kernel" else event
    call = host.around("nccl", launch) if event.kind == "kernel" else event
    details = host.around("details", launch)
    args = {key: v for each in (details, call, event) if each for key, v in each.args.items()}
    called = args.get("Collective name") or (call and call.name.partition(":")[2])
    operation = operation_named(str(called)) if called else _kernel_operation(event.name, host)
    if operation is None:
        return None
    issued = (launch or event).start
    return Part(
        name=event.name.partition("(")[0],
        operation=operation,
        start=event.start,
        end=event.end,
        issued=issued,
        completes=event.kind != "nccl",
        backend="gloo" if event.kind == "gloo" else "nccl",
        group=_group(args),
        group_size=count(args, "Group size") or None,
        sequence=count(args, "Seq"),
        dense=operation == "all_to_all" and event.kind == "kernel" and not _shows_empty_split(args),
        step=host.step_at(issued),
    )


def count(record: Record, key: str) -> int | None:
    """A whole number, or None if it is absent or negative, as PyTorch writes "unknown"."""
    value = record.get(key)
    number = whole({key: str(value) if isinstance(value, Decimal) else value}, key)
    return None if value is None or number < 0 else number


def _kernel_operation(name: str, host: _Host) -> str | None:
    """For a kernel whose call is not in the file."""
    if "SendRecv" in name:
        return None if host.has_send_or_recv else "all_to_all"
    return operation_named(_KERNEL.findall(name)[0])


def _shows_empty_split(args: Record) -> bool:
    sizes = ("In split size", "Out split size", "In msg nelems", "Out msg nelems", "Input Dims")
    return any(_EMPTY_SPLIT.search(str(args.get(key, ""))) for key in sizes)
