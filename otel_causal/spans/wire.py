"""Protobuf's wire format, read for thousands of messages at once.

Every message takes one step to its next field together with all the others, so the cost in Python
follows the number of fields in a message and not the number of messages. The bytes must have
passed the stock parser already: nothing here looks for corruption.
"""

from __future__ import annotations

import sys
from array import array
from typing import NamedTuple

import numpy as np

from otel_causal.basics import OverLimit
from otel_causal.spans.kernels import Column, factorize, hashed

VARINT, FIXED64, DELIMITED, GROUP, END_OF_GROUP, FIXED32 = range(6)
# A span's `flags` is the one field that we read whose tag takes two bytes. This is the first.
FLAGS_TAG = 0x85

_FIXED_SIZES = {FIXED64: 8, FIXED32: 4, END_OF_GROUP: 0}
_WIDE = 32  # numpy gathers this many bytes as quickly as two
PADDING = bytes(512)  # lets a read run past the last message
_FEWEST_TOGETHER = 24  # for fewer messages, a plain loop is quicker than numpy
_LONGEST_HASHED = 320
# By a text's length, the bits of a wide read that belong to it.
_MASKS = (np.tri(_WIDE + 1, _WIDE, -1, np.uint8) * 0xFF).view("<u8")
_WEIGHTS = hashed(np.arange(1, _WIDE // 8 + 1)) | np.uint64(1)


def tag(number: int, wire_type: int) -> int:
    return number << 3 | wire_type


def _field_sizes() -> Column:
    """A field's size by its first two bytes, or 0 if they do not tell."""
    second, first = np.divmod(np.arange(2**16), 256)
    kind, is_short = np.where(first < 0x80, first & 7, -1), second < 0x80
    cases = {
        9: kind == FIXED64,
        5: kind == FIXED32,
        2: (kind == VARINT) & is_short,
        6: (first == FLAGS_TAG) & (second == 1),
    }
    delimited = np.where((kind == DELIMITED) & is_short, 2 + second, 0)
    return np.select(list(cases.values()), list(cases), delimited).astype(np.uint8)


_SIZES = _field_sizes()
_SIZE_LIST = _SIZES.tobytes()


class Slices(NamedTuple):
    """Stretches of a buffer, each of which belongs to a row."""

    row: Column
    start: Column
    end: Column

    def where(self, chosen: Column) -> Slices:
        if chosen.dtype == bool:
            chosen = chosen.nonzero()[0]
        return Slices(self.row.take(chosen), self.start.take(chosen), self.end.take(chosen))

    def sized(self, size: int) -> Slices:
        return self.where(self.end - self.start == size)


class Places(NamedTuple):
    """Where some fields begin, at their tags, and the row to which each belongs."""

    row: Column
    start: Column


class Fields(NamedTuple):
    """Those of one message are in the order in which they stand."""

    tags: Column
    row: Column
    start: Column

    def tagged(self, wanted: int) -> Places:
        chosen = (self.tags == wanted).nonzero()[0]
        return Places(self.row.take(chosen), self.start.take(chosen))


class Buffer:
    """Messages in some bytes, which end with PADDING.

    `odd` gathers the rows that only the stock parser can be trusted on. Past `most_steps` in
    Python through one level of messages, it stops with OverLimit.
    """

    def __init__(self, data: bytes, most_steps: int = sys.maxsize) -> None:
        self.data, self.most_steps = data, most_steps
        self.zeros = len(data) - len(PADDING)  # a place from which only zeros follow
        self.odd: set[int] = set()
        self._bytes = np.frombuffer(self.data, np.uint8)

    def byte(self, at: Column, offset: int = 0) -> Column:
        return self._bytes[offset:].take(at)

    def pair(self, at: Column, offset: int = 0) -> Column:
        """Two bytes as one number. Two reads of a byte are quicker than one that is unaligned."""
        pairs: Column = self.byte(at, offset + 1).astype(np.uint16) << 8
        pairs |= self.byte(at, offset)
        return pairs

    def read(self, kind: str, at: Column, offset: int = 0) -> Column:
        """The value of this type that begins at each place."""
        return np.ndarray((len(self.data) - 2 * _WIDE - offset,), kind, self.data, offset, (1,))[at]

    def fields(self, messages: Slices) -> Fields:
        steps: list[tuple[Column, Column, Column]] = []
        while (room := self.most_steps - _FEWEST_TOGETHER * len(steps)) > 0:
            if not (more := messages.start < messages.end).all():
                messages = messages.where(more)
            if len(messages.row) < _FEWEST_TOGETHER:
                break
            tags, after = self.step(messages)
            steps.append((tags, messages.row, messages.start))
            messages = Slices(messages.row, after, messages.end)
        steps.append(self._finish_singly(messages, room))
        return Fields(*map(np.concatenate, zip(*steps, strict=True)))

    def step(self, messages: Slices) -> tuple[Column, Column]:
        """The tag of the first field in each, and where that field ends."""
        heads = self.pair(messages.start)
        sizes = _SIZES.take(heads)
        tags, after = heads.astype(np.uint8), messages.start + sizes
        if not sizes.all():
            long = (sizes == 0).nonzero()[0]
            after[long] = self._end_of_long(tags[long], messages.where(long))
        return tags, after

    def _end_of_long(self, tags: Column, messages: Slices) -> Column:
        values, after = self.varints(messages.start + 1)
        kind = tags & 0x87
        is_known = (kind == VARINT) | (kind == DELIMITED)
        self.odd.update(messages.row[~is_known].tolist())
        return np.where(is_known, after + values * (kind == DELIMITED), messages.end)

    def _finish_singly(self, messages: Slices, room: int) -> tuple[Column, Column, Column]:
        data, found = self.data, array("q")
        for row, at, end in zip(*(column.tolist() for column in messages), strict=True):
            while at < end:
                if (room := room - 1) < 0:
                    raise OverLimit
                size = _SIZE_LIST[data[at] | data[at + 1] << 8]
                if not size and data[at] > 0x7F:
                    self.odd.add(row)
                    break
                found.extend((row, at))
                at = at + size if size else field_at(data, at)[2]
        rows, starts = np.array(found, np.int64).reshape(-1, 2).T
        return self.byte(starts), rows, starts

    def varints(self, at: Column) -> tuple[Column, Column]:
        """Their values, and where they end."""
        values, after = self.byte(at).astype(np.int64), at + 1
        more = (values > 0x7F).nonzero()[0]
        for bits in range(7, 70, 7):
            if not len(more):
                break
            byte = self.byte(after[more]).astype(np.int64)
            values[more] += (byte - 1) << bits  # the 1 takes away the last byte's top bit
            after[more] += 1
            more = more[byte > 0x7F]
        return values, after

    def contents(self, fields: Places | Slices) -> Slices:
        """Length-delimited fields, less their tags and lengths."""
        lengths, start = self.varints(fields.start + 1)
        return Slices(fields.row, start, start + lengths)

    def begin_with(self, at: Column, text: bytes) -> Column:
        found: Column = self.read(f"S{len(text)}", at) == text
        return found

    def distinct(self, slices: Slices) -> tuple[list[bytes], Column]:
        """The different texts among these, and which of them each slice is."""
        sizes = slices.end - slices.start
        keys = self._hash(slices.start, sizes)
        longer = np.arange(len(sizes))
        for offset in range(_WIDE, _LONGEST_HASHED, _WIDE):
            if not len(longer := longer.compress(sizes.take(longer) > offset)):
                break
            more = self._hash(slices.start[longer] + offset, sizes[longer] - offset)
            keys[longer] = hashed(keys[longer], more)
        keys[longer] += (slices.start[longer] * (sizes[longer] > _LONGEST_HASHED)).view(np.uint64)
        firsts, numbers = factorize(keys)
        return self.texts(slices.where(firsts)), numbers

    def _hash(self, at: Column, sizes: Column) -> Column:
        """Of each text's length and its first few words."""
        words = self.read(f"V{_WIDE}", at).view("<u8").reshape(-1, _WIDE // 8)
        words &= _MASKS.take(sizes, axis=0, mode="clip")
        words ^= words >> np.uint64(32)  # or a product would lose what the high bytes hold
        keys: Column = words @ _WEIGHTS + sizes.view(np.uint64)
        return keys

    def texts(self, slices: Slices) -> list[bytes]:
        bounds = zip(slices.start.tolist(), slices.end.tolist(), strict=True)
        return [self.data[start:end] for start, end in bounds]


def last_of_each(rows: Column, starts: Column) -> Column:
    """Of a field that a row has twice, the later one counts. This is a mask of those that do."""
    latest = np.zeros(rows.max(initial=0) + 1, np.int64)
    np.maximum.at(latest, rows, starts)
    is_last: Column = latest.take(rows) == starts
    return is_last


def field_at(data: bytes, at: int) -> tuple[int, int, int]:
    """Its tag, where its contents begin, and where it ends."""
    found, start = data[at], at + 1
    if found & 0x87 == DELIMITED:  # by far the commonest, and seldom 16 KiB long
        if (low := data[start]) < 0x80:
            return found, at + 2, at + 2 + low
        if (high := data[at + 2]) < 0x80:
            return found, at + 3, at + low + (high << 7) - 125
    found, start = varint(data, at)
    kind = found & 7
    if kind == DELIMITED:
        length, start = varint(data, start)
        return found, start, start + length
    if kind == GROUP:  # the stock parser has limited how deep these go
        inner, end = found, start
        while inner & 7 != END_OF_GROUP:
            inner, _, end = field_at(data, end)
        return found, start, end
    return found, start, varint(data, start)[1] if kind == VARINT else start + _FIXED_SIZES[kind]


def varint(data: bytes, at: int) -> tuple[int, int]:
    """Its value, and where it ends."""
    value, bits = 0, 0
    while (byte := data[at]) > 0x7F and bits < 63:
        value, at, bits = value + (byte - 0x80 << bits), at + 1, bits + 7
    return value + (byte << bits), at + 1
