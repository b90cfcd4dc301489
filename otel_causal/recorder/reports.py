"""What a rank says of a few seconds: for each group, how long it spent inside its operations.

That is all it takes to name a slow rank, however many operations there were. Only while nothing
completes does a rank add its latest entries, which show who holds up whom.
"""

from __future__ import annotations

import json
import zlib
from collections import Counter, defaultdict
from typing import Any, NamedTuple

from otel_causal.basics import SECOND, InputError
from otel_causal.recorder.entries import BATCH, Entry, Groups

VERSION = 1
PERIOD = 5 * SECOND
_COMMON = 0.3  # a kind of operation that is so frequent, against the most frequent
_LARGEST, _MOST_RANKS = 2**62, 2**20


class Inside(NamedTuple):
    group: str
    size: int  # of the group; 0 for sends and receives, in which waiting hides the transfer
    shape: int  # the same for groups that perform the same operations on as much data
    operations: int
    time: int


class Tail(NamedTuple):
    groups: Groups
    entries: list[Entry]


class Report(NamedTuple):
    job: str
    rank: int
    world_size: int
    period: int  # its number, which is the same on every rank
    stage: int = 0
    elapsed: int = 0  # the time that `inside` covers
    inside: tuple[Inside, ...] = ()
    longest: int = 0  # of its operations
    step: int = 0  # the mean length of the optimizer's latest steps; 0 if none was seen
    stalled: int = 0  # for how long nothing has completed
    trouble: str = ""  # "off", "untimed" or "overran", of the recorder
    tail: Tail | None = None


def time_inside(entries: list[Entry], groups: Groups) -> tuple[Inside, ...]:
    by_group = defaultdict(list)
    for entry in entries:
        if entry.duration is not None:
            by_group[entry.group, entry.is_p2p or entry.operation == BATCH].append(entry)
    return tuple(
        _inside(name, groups.get(name, ()), is_message, own)
        for (name, is_message), own in by_group.items()
    )


def _inside(name: str, ranks: tuple[int, ...], is_message: bool, entries: list[Entry]) -> Inside:
    kinds = Counter((entry.operation, entry.size) for entry in entries)
    least = _COMMON * max(kinds.values())
    common = sorted(kind for kind, count in kinds.items() if count >= least)
    return Inside(
        name,
        0 if is_message else len(ranks),
        zlib.crc32(repr(common).encode()),
        len(entries),
        sum([entry.duration or 0 for entry in entries]),
    )


def encoded(report: Report) -> str:
    return json.dumps([VERSION, *report], separators=(",", ":"))


def report_in(text: bytes) -> Report:
    try:
        version, *fields = json.loads(text)
        report = Report(*_check(fields, str, *[int] * 5, list, int, int, int, str, object))
        if version == VERSION and report.rank < report.world_size <= _MOST_RANKS:
            inside = tuple(Inside(*_check(one, str, int, int, int, int)) for one in report.inside)
            return report._replace(inside=inside, tail=_tail(*report.tail) if report.tail else None)
    except (ValueError, TypeError, AttributeError, RecursionError):
        pass
    raise InputError("a rank's report is cut short, or is of another release")


def _tail(groups: Any, entries: Any) -> Tail:
    number = int, type(None)
    kinds = str, str, str, int, int, int, number, number, str, int, int, number, str, bool, bool
    return Tail(
        {name: tuple(_check(ranks, *[int] * len(ranks))) for name, ranks in groups.items()},
        [Entry(*_check(entry, *kinds)) for entry in entries],
    )


def _check(values: Any, *kinds: Any) -> Any:
    for value, kind in zip(values, kinds, strict=True):
        if not isinstance(value, kind) or (isinstance(value, int) and not 0 <= value < _LARGEST):
            raise TypeError
    return values
