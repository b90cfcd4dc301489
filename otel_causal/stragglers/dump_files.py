"""Read the files that PyTorch's Flight Recorder writes, one for each rank, pickled or as JSON."""

from __future__ import annotations

import io
import json
import math
import pickle
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from otel_causal.basics import InputError
from otel_causal.sources.fields import Record, each, optional, whole
from otel_causal.sources.files import HEAD, Progress, opened
from otel_causal.stragglers.pytorch_events import operation_named

_KEY = re.compile(r'"(pg_status|collective_seq_id|nccl_comm_state)"\s*:')
_RANK = re.compile(r"(\d{1,7})(\.[a-z]\w*)*$", re.IGNORECASE)
_MESSAGE = re.compile(r"(send|recv) \d+(?:->|<-)(\d{1,7})")
_PICKLE = re.compile(rb"\x80[\x02-\x05]")
_SAME_SIZE_EVERYWHERE = ("all_reduce", "broadcast", "reduce")


class Refused(InputError):
    """Not merely damaged: the command must not go on as if it were."""


class Entry(NamedTuple):
    group: str
    title: str  # the group's description
    operation: str
    values: int  # how many, if every rank must give as many; else 0
    sequence: int
    place_of_peer: int | None  # in the group, for a send or a receive
    state: str  # scheduled, started or completed; or retired, where that is all that is recorded
    created: int
    local_id: str  # the group's key in `pg_status`, which differs from rank to rank
    is_p2p: bool


@dataclass
class Dump:
    path: Path
    rank: int
    groups: dict[str, tuple[int, ...]]
    entries: list[Entry]
    hides_messages: bool  # gloo counts its sends and receives, but records none


def is_dump(path: Path) -> bool:
    """Judged by the first 64 KiB. A pipe is never one, since a look would consume it."""
    if path.is_file():
        with suppress(InputError), opened(path) as stream:
            head = stream.read(HEAD)
            return bool(
                _PICKLE.match(head)
                or _KEY.search(head.decode(json.detect_encoding(head), "replace"))
            )
    return False


def rank_in(path: Path) -> int | None:
    """A dump does not say whose it is. PyTorch ends the file's name with the rank."""
    found = _RANK.search(path.name)
    return int(found[1]) if found else None


class _PlainData(pickle.Unpickler):
    """A pickle runs code only through the classes and functions that it names."""

    def find_class(self, module: str, name: str) -> Any:
        raise Refused(
            f"refused, since the pickle names {module:.50}.{name:.50}, which could run code"
        )


def read_dump(path: Path, rank: int, progress: Progress | None = None) -> Dump:
    with opened(path, progress) as stream:
        data = stream.read()
    try:
        dump = _parsed(data)
        groups = {name: _members(group) for name, group in _table(dump, "pg_config").items()}
        records = optional(dump, "entries", list)
        entries = _settled(each("entry", records, _entry), _table(dump, "pg_status"))
        hides = any(_hides_messages(record) for record in records)
    except InputError as error:
        raise type(error)(f"{path}: {error}") from None
    return Dump(path, rank, groups, entries, hides)


def _parsed(data: bytes) -> Record:
    try:
        is_json = data.decode(json.detect_encoding(data), "replace").lstrip().startswith("{")
        dump = json.loads(data) if is_json else _PlainData(io.BytesIO(data)).load()
    except Refused:
        raise
    except Exception as error:  # a damaged pickle may raise anything
        raise InputError(f"cut short or damaged ({error})") from None
    if not isinstance(dump, dict) or not {"entries", "pg_config", "pg_status"} & dump.keys():
        raise InputError("not a Flight Recorder dump")
    return dump


def _table(dump: Record, key: str) -> dict[str, Record]:
    table = optional(dump, key, dict)
    return {name: optional(table, name, dict) for name in table if isinstance(name, str)}


def _members(group: Record) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d{1,7}", optional(group, "ranks", str))))


def _entry(record: Record) -> Entry:
    names = record.get("process_group")
    if not isinstance(names, list | tuple) or [*map(type, names)] != [str, str]:
        raise InputError(
            "process_group: expected a name and a description; is PyTorch older than 2.4?"
        )
    backend, _, name = optional(record, "profiling_name", str).partition(":")
    message, is_p2p = _MESSAGE.match(name), record.get("is_p2p") is True
    operation = message[1] if message else operation_named(name) or name
    is_retired = backend == "gloo" and not is_p2p and record.get("retired") is True
    return Entry(
        names[0],
        names[1],
        operation,
        _values(record) if operation in _SAME_SIZE_EVERYWHERE else 0,
        whole(record, "p2p_seq_id" if is_p2p else "collective_seq_id"),
        int(message[2]) if message else None,
        "retired" if is_retired else optional(record, "state", str),
        whole(record, "time_created_ns"),
        str(whole(record, "pg_id")),
        is_p2p,
    )


def _values(record: Record) -> int:
    shapes = [shape for shape in optional(record, "input_sizes", list) if isinstance(shape, list)]
    return sum(math.prod(size for size in shape if isinstance(size, int)) for shape in shapes)


def _hides_messages(record: Record) -> bool:
    is_gloo = optional(record, "profiling_name", str).startswith("gloo:")
    return is_gloo and whole(record, "op_id") > whole(record, "collective_seq_id")


def _settled(entries: list[Entry], status: dict[str, Record]) -> list[Entry]:
    """The operations of a batch share a number, and only the batch's own entry has a true state."""
    batches = {
        (e.group, e.is_p2p, e.sequence): e.state for e in entries if e.operation == "coalesced"
    }
    newest = {entry.local_id: entry.sequence for entry in entries if entry.is_p2p}
    settled = []
    for entry in (entry for entry in entries if entry.operation != "coalesced"):
        state = batches.get((entry.group, entry.is_p2p, entry.sequence), entry.state)
        # A dump of only the active entries lacks the batches that are done, but not their members.
        counts = status.get(entry.local_id, {})
        last, done = (whole(counts, f"last_{key}_collective") for key in ("enqueued", "completed"))
        is_counted = last == newest.get(entry.local_id)  # or the counts are of collectives
        if entry.is_p2p and (0 < done == last or (is_counted and entry.sequence <= done)):
            state = "completed"
        settled.append(entry._replace(state=state))
    return settled
