"""The span table: a row for each span, and one for each link or stamp that a span has.

A row holds only numbers. Names and origins are *labels*, which are numbers for values that many
rows share. What is true or false of a span is a bit among its *traits*. Its *serial* counts the
spans that came before it, and so leads back to its bytes and tells when it may be forgotten.
"""

from __future__ import annotations

from collections import Counter, OrderedDict
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass
from operator import add
from typing import Any

import numpy as np
from cachetools import LRUCache

from otel_causal.spans.kernels import Column, Records, distinct, factorize, hashed
from otel_causal.spans.model import Origin, Span

# The year 2116. Later times are read as this, so that no difference of two can overflow.
LATEST = 2**62 - 1

# Ids are their wire bytes, read as little-endian numbers. Zero means none.
SPAN = np.dtype(
    [
        ("trace_high", "<u8"),
        ("trace_low", "<u8"),
        ("id", "<u8"),
        ("parent", "<u8"),
        ("start", "i8"),
        ("end", "i8"),
        ("hlc", "u8"),
        ("serial", "i8"),  # how many spans arrived before it
        ("origin", "u4"),  # a label
        ("name", "u4"),  # a label
        ("shift", "f4"),  # what an earlier repair added to its times, to seven digits
        ("traits", "u2"),
        ("kind", "u1"),
    ],
    align=True,
)
# A span's traits.
BACKDATED = 1  # it may start before its cause
UNANSWERED = 2  # it is an end of a call whose caller may not have waited
ON_THE_GRID = 4  # its clock read a whole millisecond at its start
SHIFTED = 8  # an earlier repair marked it
LINKED = 16
STAMPED = 32
STAMP_MAY_BE_LOCAL = 64  # read from trace state, with no flag to say "remote"
JUDGED = 128
REPLIED = 256  # it is a client that recorded a reply's status code
SHARED = 512  # it is a client with several servers, of which one answered at most

# What a span says of one of its causes.
REFERENCE = np.dtype(
    [
        ("owner", "i8"),  # the span's serial
        ("owner_key", "u8"),
        ("trace", "u8"),  # the cause's, as `trace_keys` gives it
        ("id", "<u8"),
        ("sent", "i8"),  # by its stamp; zero without one
        ("received", "i8"),
        ("clock", "u4"),  # a label: the sender's clock, as the stamp names it
        ("role", "u1"),
        ("state", "u1"),
    ],
    align=True,
)
# A reference's roles. The last two join ranks of a collective for their clocks' sake alone.
PARENT, LINK, ROUND, STAMP, FROM_ANCHOR, TO_ANCHOR = range(6)
# Its states, which change only while it waits for its cause.
NEW, COUNTED, FOR_REPAIR, SETTLED = range(4)

# One rank's part in a collective or a message, as `Collective` describes it.
COLLECTIVE = np.dtype(
    [
        *((name, "i8") for name in ("serial", "start", "end", "sequence", "rank", "size", "step")),
        *((name, "i8") for name in ("root", "peer", "blocked")),  # each -1 if it is not given
        ("trace", "u8"),
        ("id", "<u8"),
        *((name, "u4") for name in ("origin", "job", "group", "operation")),  # labels
        *((name, "?") for name in ("completes", "dense", "failed", "pending")),
    ],
    align=True,
)
NO_STEP = -(2**63)

# How long a part of a span took, as an inference server's attributes say.
TIMING = np.dtype([("serial", "i8"), ("ns", "f8"), ("kind", "u1")], align=True)
# A first token counts from the start of its span, or from that of the span's parent.
QUEUE, PREFILL, TRANSFER, DECODE, FIRST_TOKEN, FIRST_TOKEN_OF_PARENT = range(6)

_NO_ID = bytes(8)
_SPAN_BITS = np.uint64(2**24 - 1)


def trace_keys(spans: Records) -> Column:
    """A trace is known by 64 bits of its id's hash."""
    return hashed(spans["trace_high"], spans["trace_low"])


def trace_key(trace_id: bytes) -> int:
    return int(hashed(*np.frombuffer(trace_id, "<u8").reshape(2, 1))[0])


def span_keys(traces: Column, ids: Column) -> Column:
    """Keys by which a trace's spans sort together. They may collide, so check what they find."""
    keys: Column = traces & ~_SPAN_BITS | hashed(ids) & _SPAN_BITS
    return keys


def key_ranges(traces: Column) -> tuple[Column, Column]:
    return traces & ~_SPAN_BITS, traces | _SPAN_BITS


def has(spans: Records, trait: int) -> Column:
    found: Column = spans["traits"] & trait != 0
    return found


_MOST_ALIASES = 100_000


class Labels:
    """Numbers for what many rows share, such as names and origins. Unused ones are given again."""

    def __init__(self) -> None:
        self.values: list[Any] = []
        self.aliases = LRUCache[str, str](_MOST_ALIASES)  # for a name in stamps, its clock's
        self.cost = 0
        self._free: list[int] = []
        # Each key's number, its cost, and a serial beyond every row that bears it. Oldest first.
        self._entries: OrderedDict[Hashable, tuple[int, int, int]] = OrderedDict()

    def number(
        self, key: Any, until: int, cost: int, make: Callable[..., Any] | None = None
    ) -> int:
        """The value is the key itself, or what `make` makes of its parts."""
        if entry := self._entries.pop(key, None):
            number = entry[0]
        else:
            if not self._free:
                self._free.append(len(self.values))
                self.values.append(None)
            number = self._free.pop()
            self.values[number] = make(*key) if make else key
            self.cost += cost
        self._entries[key] = number, cost, until
        return number

    def frozen(self) -> Labels:
        """A copy of the values as they are now, to read from."""
        copy = Labels()
        copy.values = self.values.copy()
        return copy

    def forget(self, oldest_serial: int) -> None:
        while self._entries and next(iter(self._entries.values()))[2] <= oldest_serial:
            number, cost, _ = self._entries.popitem(last=False)[1]
            self.values[number] = None
            self._free.append(number)
            self.cost -= cost


@dataclass
class Table:
    """What was read from some requests."""

    spans: Records
    references: Records
    collectives: Records
    reports: list[tuple[int, bytes]]  # from Flight Recorders, each after its origin's label
    timings: Records
    origins: dict[Origin, int]  # with how many spans each has
    bad_stamps: int
    leads: dict[str, int]  # by clock, the most that the HLC ran ahead of it

    @property
    def unnamed(self) -> Counter[str]:
        """By service, how many spans name no machine."""
        found: Counter[str] = Counter()
        for origin, count in self.origins.items():
            if not origin.named and not origin.device:
                found[origin.service] += count
        return found


def objects(spans: Records, labels: Labels, resolutions: Column, turns: Column) -> list[Span]:
    """Rows as objects, for the few that need it. A trace's spans share its id, to save memory."""
    firsts, trace = factorize(keys := trace_keys(spans))
    high, low = (_as_bytes(spans[name][firsts]) for name in ("trace_high", "trace_low"))
    columns = (
        _each([*map(add, high, low)], trace),
        _as_bytes(spans["id"]),
        [b"" if parent == _NO_ID else parent for parent in _as_bytes(spans["parent"])],
        _each(labels.values, spans["name"]),
        *(spans[name].tolist() for name in ("kind", "start", "end")),
        _each(labels.values, spans["origin"]),
        spans["serial"].tolist(),
        _each(keys[firsts].tolist(), trace),
        has(spans, BACKDATED).tolist(),
        [shift or 0 for shift in spans["shift"].tolist()],
        resolutions.tolist(),
        turns.tolist(),
    )
    return list(map(Span, *columns))


def _each(values: list[Any], numbers: Column) -> list[Any]:
    return [values[number] for number in numbers.tolist()]


def is_among(labels: Labels, column: Column, texts: Collection[str]) -> Column:
    """For a column of labels, which are one of these."""
    return np.isin(column, [n for n in distinct(column).tolist() if labels.values[n] in texts])


def _as_bytes(ids: Column) -> list[bytes]:
    found: list[bytes] = ids.astype("<u8").view("V8").tolist()
    return found
