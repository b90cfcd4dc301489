"""Read the files that PyTorch's Flight Recorder writes, one for each rank, pickled or as JSON."""

from __future__ import annotations

import io
import json
import pickle
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from otel_causal.basics import InputError
from otel_causal.fields import Record, optional, whole
from otel_causal.recorder.entries import Entry, Groups, entries_of, groups_in, settled, table
from otel_causal.sources.files import HEAD, Progress, opened

_KEY = re.compile(r'"(pg_status|collective_seq_id|nccl_comm_state)"\s*:')
_RANK = re.compile(r"(\d{1,7})(\.[a-z]\w*)*$", re.IGNORECASE)
_PICKLE = re.compile(rb"\x80[\x02-\x05]")


class Refused(InputError):
    """Not merely damaged: the command must not go on as if it were."""


@dataclass
class Dump:
    path: Path
    rank: int
    groups: Groups
    entries: list[Entry]  # its operations, with their true states
    timed: list[Entry] = field(default_factory=list)  # as recorded, since a batch has one duration
    hides_messages: bool = False  # gloo counts its sends and receives, but records none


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
        groups, records = groups_in(dump), optional(dump, "entries", list)
        entries = entries_of(records)
        operations = settled(entries, table(dump, "pg_status"))
        hides = any(_hides_messages(record) for record in records)
    except InputError as error:
        raise type(error)(f"{path}: {error}") from None
    timed = [entry for entry in entries if entry.duration is not None]
    return Dump(path, rank, groups, operations, timed, hides)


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


def _hides_messages(record: Record) -> bool:
    is_gloo = optional(record, "profiling_name", str).startswith("gloo:")
    return is_gloo and whole(record, "op_id") > whole(record, "collective_seq_id")
