"""Protobuf's wire format, read for thousands of messages at once.

Every message takes one step to its next field together with all the others, so the cost in Python
follows the number of fields in a message and not the number of messages. The bytes must have
passed the stock parser already: nothing here looks for corruption.
"""

from __future__ import annotations

from array import array
from typing import NamedTuple

import numpy as np

from otel_causal.spans.kernels import Column, factorize, hashed

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5
# A span's `flags` is the one field that we read whose tag takes two bytes. This is the first.
FLAGS_TAG = 0x85

_PADDING = bytes(64)  # lets a wide read begin at any byte
_FEWEST_TOGETHER = 24  # for fewer messages, a plain loop is quicker than numpy
_LONGEST_HASHED = 320
_LOW_BYTES = np.array([2 ** (8 * count) - 1 for count in range(9)], np.uint64)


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
        return Slices(self.row[chosen], self.start[chosen], self.end[chosen])

    def sized(self, size: int) -> Slices:
        return self.where(self.end - self.start == size)


class Fields(NamedTuple):
    """Whole fields, with their tags. Those of one message are in the order in which they stand."""

    tags: Column
    slices: Slices

    def tagged(self, wanted: int) -> Slices:
        return self.slices.where((self.tags == wanted).nonzero()[0])


class Buffer:
    """Messages end to end. `odd` gathers the rows that only the stock parser can be trusted on."""

    def __init__(self, records: list[bytes]) -> None:
        self.data = b"".join([*records, _PADDING])
        ends = np.fromiter(map(len, records), np.int64, len(records)).cumsum()
        self.records = Slices(np.arange(len(records)), np.append(0, ends[:-1]), ends)
        self.odd: set[int] = set()
        self.bytes, self.pairs, self.words = map(self.view, ("u1", "<u2", "<u8"))

    def view(self, kind: str) -> Column:
        """The value of this type that begins at each byte."""
        return np.ndarray((len(self.data) - 16,), kind, self.data, strides=(1,))

    def fields(self, messages: Slices) -> Fields:
        row, at, end = messages
        steps = []
        while True:
            if not (more := at < end).all():
                row, at, end = row[more], at[more], end[more]
            if len(at) < _FEWEST_TOGETHER:
                break
            tags, after = self.step(Slices(row, at, end))
            steps.append((tags, row, at, after))
            at = after
        steps.append(self._finish_singly(Slices(row, at, end)))
        tags, *columns = map(np.concatenate, zip(*steps, strict=True))
        return Fields(tags, Slices(*columns))

    def step(self, messages: Slices) -> tuple[Column, Column]:
        """The tag of the first field in each, and where that field ends."""
        heads = self.pairs[messages.start]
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

    def _finish_singly(self, messages: Slices) -> tuple[Column, Column, Column, Column]:
        data, found = self.data, array("q")
        for row, at, end in zip(*(column.tolist() for column in messages), strict=True):
            while at < end:
                after = at + _SIZE_LIST[data[at] | data[at + 1] << 8]
                if after == at and (kind := data[at] & 0x87) in (VARINT, DELIMITED):
                    value, after = varint(data, at + 1)
                    after += value if kind == DELIMITED else 0
                elif after == at:
                    self.odd.add(row)
                    break
                found.extend((row, at, after))
                at = after
        rows, starts, ends = np.array(found, np.int64).reshape(-1, 3).T
        return self.bytes[starts], rows, starts, ends

    def varints(self, at: Column) -> tuple[Column, Column]:
        """Their values, and where they end."""
        values, after = self.bytes[at].astype(np.int64), at + 1
        more = (values > 0x7F).nonzero()[0]
        for bits in range(7, 70, 7):
            if not len(more):
                break
            byte = self.bytes[after[more]].astype(np.int64)
            values[more] += (byte - 1) << bits  # the 1 takes away the last byte's top bit
            after[more] += 1
            more = more[byte > 0x7F]
        return values, after

    def contents(self, fields: Slices) -> Slices:
        """Length-delimited fields, less their tags and lengths."""
        start = fields.start + 2
        long = (self.bytes.take(fields.start + 1) > 0x7F).nonzero()[0]
        if len(long):
            start[long] = self.varints(fields.start[long] + 1)[1]
        return fields._replace(start=start)

    def begin_with(self, at: Column, text: bytes) -> Column:
        same = np.ones(len(at), bool)
        for offset in range(0, len(text), 8):
            word = text[offset : offset + 8]
            wanted = np.uint64(int.from_bytes(word, "little"))
            same &= self.words[at + offset] & _LOW_BYTES[len(word)] == wanted
        return same

    def distinct(self, slices: Slices) -> tuple[list[bytes], Column]:
        """The different texts among these, and which of them each slice is."""
        sizes = slices.end - slices.start
        keys = hashed(np.where(sizes > _LONGEST_HASHED, -slices.start, sizes))
        active = np.arange(len(sizes))
        for offset in range(0, _LONGEST_HASHED, 8):
            if not len(active := active[sizes[active] > offset]):
                break
            mask = _LOW_BYTES.take(sizes[active] - offset, mode="clip")
            keys[active] = hashed(keys[active] ^ self.words[slices.start[active] + offset] & mask)
        firsts, numbers = factorize(keys)
        return self.texts(slices.where(firsts)), numbers

    def texts(self, slices: Slices) -> list[bytes]:
        bounds = zip(slices.start.tolist(), slices.end.tolist(), strict=True)
        return [self.data[start:end] for start, end in bounds]


def last_of_each(slices: Slices) -> Slices:
    """Of a field that a row has twice, the later one counts."""
    if not len(slices.row):
        return slices
    latest = np.zeros(slices.row.max() + 1, np.int64)
    np.maximum.at(latest, slices.row, slices.end)
    is_last = latest[slices.row] == slices.end
    return slices if is_last.all() else slices.where(is_last)


def varint(data: bytes, at: int) -> tuple[int, int]:
    """Its value, and where it ends."""
    value = bits = 0
    while True:
        value |= (data[at] & 0x7F) << bits
        at, bits = at + 1, bits + 7
        if data[at - 1] < 0x80:
            return value, at
