"""The replay clock: a vector clock that forgets whatever the skew bound already orders.

After Lagwankar and Kulkarni, "Replay Clocks". docs/replay-clock.md gives our rules, which
differ from theirs, and specifies the packed and text forms.
"""

from __future__ import annotations

import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import NamedTuple

MOST_PROCESSES = 1 << 16
MOST_EPS = 1 << 16
SHORTEST_EPOCH_NS = 1000
LONGEST_TEXT = 8192
LONGEST_MEMBER = 256  # W3C's limit on a tracestate value

_WORD = 64
_MX_BITS, _WORDS_BITS, _WIDTH_BITS, _INDEX_BITS = 58, 6, 6, 16
_READING = re.compile(
    r"1\.([0-9a-f]{1,16})\.([0-9a-f]{1,16})\.([0-9a-f]{1,4})\.([0-9a-f]{1,16})\.([\w-]+)", re.ASCII
)


@dataclass(frozen=True, slots=True)
class ReplayStamp:
    """`mx` is the highest epoch known. `entries` map a process to its (epoch, count)."""

    mx: int
    entries: Mapping[int, tuple[int, int]]
    eps: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "entries", MappingProxyType(dict(self.entries)))

    def __hash__(self) -> int:
        return hash((self.mx, frozenset(self.entries.items()), self.eps))

    def precedes(self, other: ReplayStamp) -> bool:
        """A strict partial order, so no key for a sort. Unequal `eps` leaves stamps unordered."""
        if self.mx > other.mx or self.eps != other.eps:
            return False
        floor, theirs = (other.mx - other.eps, 0), other.entries
        for process, entry in self.entries.items():
            if entry > theirs.get(process, floor):
                return False
        return self.mx != other.mx or self.entries != theirs

    def advance(self, process: int, epoch: int, message: ReplayStamp | None = None) -> ReplayStamp:
        """The stamp of `process`'s next event, at its local `epoch`, which receives `message`."""
        mx = max(self.mx, epoch, message.mx if message else epoch)
        floor = mx - self.eps, 0
        entries = {key: entry for key, entry in self.entries.items() if entry > floor}
        if message:
            for key, entry in message.entries.items():
                if entry > entries.get(key, floor):
                    entries[key] = entry
        latest, count = max(entries.get(process, floor), (epoch, 0))
        entries[process] = latest, count + 1
        return ReplayStamp(mx, entries, self.eps)


class Reading(NamedTuple):
    """A stamp, with the parameters and the run of a process that made it."""

    skew_ns: int
    epoch_ns: int
    process: int
    incarnation: int
    stamp: ReplayStamp

    def __str__(self) -> str:
        packed = base64.urlsafe_b64encode(pack(self.stamp)).rstrip(b"=").decode()
        return (
            f"1.{self.skew_ns:x}.{self.epoch_ns:x}.{self.process:x}.{self.incarnation:x}.{packed}"
        )


def default_epoch(skew_ns: int) -> int:
    return max(-(-skew_ns // 10), SHORTEST_EPOCH_NS)


def whole_epochs(skew_ns: int, epoch_ns: int) -> int:
    """The skew bound rounded up, as a wider bound is still a true one."""
    return -(-skew_ns // epoch_ns) * epoch_ns


def parse_reading(text: object) -> Reading | None:
    """The reading in `text`, or None if it is malformed or of an unknown version."""
    if not isinstance(text, str) or len(text) > LONGEST_TEXT:
        return None
    match = _READING.fullmatch(text)
    if match is None:
        return None
    skew, epoch, process, incarnation = (int(field, 16) for field in match.groups()[:4])
    if not 0 < epoch <= skew <= epoch * MOST_EPS or skew % epoch:
        return None
    try:
        stamp = unpack(base64.urlsafe_b64decode(match[5] + "=="), skew // epoch)
    except ValueError:
        return None
    return Reading(skew, epoch, process, incarnation, stamp) if process in stamp.entries else None


def pack(stamp: ReplayStamp) -> bytes:
    """The packed form, lowest bit first. Its reader has to know `eps`."""
    processes = sorted(stamp.entries)
    words, members = _members(processes)
    width = (max((count for _, count in stamp.entries.values()), default=1) - 1).bit_length()
    fields = [(stamp.mx, _MX_BITS), (words, _WORDS_BITS), *members, (width, _WIDTH_BITS)]
    for process in processes:
        epoch, count = stamp.entries[process]
        fields += (stamp.mx - epoch, stamp.eps.bit_length()), (count - 1, width)
    packed = used = 0
    for value, bits in fields:
        if value >> bits:
            raise ValueError(f"{value} does not fit in {bits} bits")
        packed |= value << used
        used += bits
    return packed.to_bytes((used + 7) // 8, "little")


def _members(processes: list[int]) -> tuple[int, list[tuple[int, int]]]:
    """A bitmap and its length in words. Length 0 marks a list, for few but high indexes."""
    words = max(processes, default=0) // _WORD + 1
    listed = [len(processes), *processes]
    if words >> _WORDS_BITS or (words > 1 and len(listed) * _INDEX_BITS < words * _WORD):
        return 0, [(number, _INDEX_BITS) for number in listed]
    return words, [(sum(1 << process for process in processes), words * _WORD)]


def unpack(data: bytes, eps: int) -> ReplayStamp:
    """The stamp that `pack` wrote. Anything that is no stamp raises ValueError."""
    bits = _Bits(data)
    mx = bits.take(_MX_BITS)
    processes = _read_members(bits)
    width, age_bits = bits.take(_WIDTH_BITS), eps.bit_length()
    size = age_bits + width
    fields, entries = bits.take(size * len(processes)), {}
    for process in processes:
        count, age = divmod(fields & (1 << size) - 1, 1 << age_bits)
        if age > eps:
            raise ValueError("an entry is below the floor")
        entries[process] = mx - age, count + 1
        fields >>= size
    if bits.left >= 8 or bits.rest or len(entries) < len(processes):
        raise ValueError("the stamp has spare bits or repeats a process")
    return ReplayStamp(mx, entries, eps)


def _read_members(bits: _Bits) -> list[int]:
    words = bits.take(_WORDS_BITS)
    if not words:
        return [bits.take(_INDEX_BITS) for _ in range(bits.take(_INDEX_BITS))]
    bitmap, processes = bits.take(words * _WORD), []
    while bitmap:
        processes.append((bitmap & -bitmap).bit_length() - 1)
        bitmap &= bitmap - 1
    return processes


class _Bits:
    def __init__(self, data: bytes) -> None:
        self.rest, self.left = int.from_bytes(data, "little"), 8 * len(data)

    def take(self, bits: int) -> int:
        if bits > self.left:
            raise ValueError("the stamp is cut short")
        value = self.rest & ((1 << bits) - 1)
        self.rest >>= bits
        self.left -= bits
        return value
