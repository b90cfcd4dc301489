"""What one rank's recorder holds, from the plain data that PyTorch dumps."""

from __future__ import annotations

import math
import re
from functools import lru_cache
from typing import NamedTuple

from otel_causal.basics import MS, InputError
from otel_causal.fields import Record, each, optional, whole
from otel_causal.recorder.operations import operation_named

WORLD = "default_pg"  # the description of the group of all ranks
BATCH = "coalesced"  # follows a batch's own entries, and alone has its state and its duration

_MESSAGE = re.compile(r"(send|recv) (\d{1,7})(?:->|<-)(\d{1,7})")
_SAME_SIZE_EVERYWHERE = ("all_reduce", "broadcast", "reduce")
_LONGEST_MS = 10**9

Groups = dict[str, tuple[int, ...]]  # the ranks of each, by its name


class Entry(NamedTuple):
    group: str
    title: str  # the group's description
    operation: str
    size: int  # how many values this rank gives
    collectives: int  # how many its group has had, with this one
    messages: int  # and how many messages, or batches of them
    place: int | None  # its own in the group, for a send or a receive
    place_of_peer: int | None
    state: str  # scheduled, started or completed; or retired, where that is all that is recorded
    created: int  # when the host enqueued it
    noticed: int  # when its start or its end was seen, which until it is retired is at the dump
    duration: int | None  # on the device, if timing is on
    local_id: str  # the group's key in `pg_status`, which differs from rank to rank
    is_p2p: bool
    is_retired: bool  # PyTorch's watchdog has seen its end

    @property
    def sequence(self) -> int:
        return self.messages if self.is_p2p else self.collectives

    @property
    def values(self) -> int:
        """Its size, if every rank must give as many; else 0."""
        return self.size if self.operation in _SAME_SIZE_EVERYWHERE else 0


def groups_in(dump: Record) -> Groups:
    return {name: _members(group) for name, group in table(dump, "pg_config").items()}


def table(dump: Record, key: str) -> dict[str, Record]:
    found = optional(dump, key, dict)
    return {name: optional(found, name, dict) for name in found if isinstance(name, str)}


def _members(group: Record) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d{1,7}", optional(group, "ranks", str))))


def entries_of(records: list[Record]) -> list[Entry]:
    return each("entry", records, _entry)


def _entry(record: Record) -> Entry:
    names = record.get("process_group")
    if not isinstance(names, list | tuple) or [*map(type, names)] != [str, str]:
        raise InputError(
            "process_group: expected a name and a description; is PyTorch older than 2.4?"
        )
    backend, operation, places = _read_name(optional(record, "profiling_name", str))
    is_p2p = record.get("is_p2p") is True
    is_retired = record.get("retired") is True
    return Entry(
        names[0],
        names[1],
        operation,
        _size(record),
        whole(record, "collective_seq_id"),
        whole(record, "p2p_seq_id"),
        *places,
        "retired"
        if is_retired and backend == "gloo" and not is_p2p
        else optional(record, "state", str),
        whole(record, "time_created_ns"),
        whole(record, "time_discovered_completed_ns")
        or whole(record, "time_discovered_started_ns"),
        _duration(record),
        str(whole(record, "pg_id")),
        is_p2p,
        is_retired,
    )


@lru_cache(maxsize=256)
def _read_name(text: str) -> tuple[str, str, tuple[int | None, int | None]]:
    backend, _, name = text.partition(":")
    if message := _MESSAGE.match(name):
        return backend, message[1], (int(message[2]), int(message[3]))
    return backend, operation_named(name) or name, (None, None)


def _size(record: Record) -> int:
    shapes = [shape for shape in optional(record, "input_sizes", list) if isinstance(shape, list)]
    return sum([math.prod([n for n in shape if isinstance(n, int)]) for shape in shapes])


def _duration(record: Record) -> int | None:
    ms = record.get("duration_ms")
    return round(ms * MS) if isinstance(ms, int | float) and 0 <= ms < _LONGEST_MS else None


def settled(entries: list[Entry], status: dict[str, Record]) -> list[Entry]:
    """Each operation with its true state, and without the entries that only close a batch."""
    batches = {_batch_of(entry): entry.state for entry in entries if entry.operation == BATCH}
    newest = {entry.local_id: entry.sequence for entry in entries if entry.is_p2p}
    found = []
    for entry in (entry for entry in entries if entry.operation != BATCH):
        state = batches.get(_batch_of(entry), entry.state)
        # A dump of only the active entries lacks the batches that are done, but not their members.
        counts = status.get(entry.local_id, {})
        last, done = (whole(counts, f"last_{key}_collective") for key in ("enqueued", "completed"))
        is_counted = last == newest.get(entry.local_id)  # or the counts are of collectives
        if entry.is_p2p and (0 < done == last or (is_counted and entry.sequence <= done)):
            state = "completed"
        found.append(entry._replace(state=state))
    return found


def _batch_of(entry: Entry) -> tuple[str, int, int]:
    return entry.group, entry.collectives, entry.messages


def stage_in(entries: list[Entry]) -> int | None:
    """A rank's place along its pipeline, whose stages stand evenly apart in their group."""
    ends = {(entry.place, entry.place_of_peer) for entry in entries}
    strides = [(abs(own - peer), own) for own, peer in ends if own is not None and peer is not None]
    stride, place = min((pair for pair in strides if pair[0]), default=(0, 0))
    return place // stride if stride else None
