"""The attributes of many spans at once, for the few keys that the rules need.

Most attributes are of no interest. Two bytes, a key's length and its first letter, rule those out
without a comparison of texts. Of the rest, only the place of the value is kept. A value is decoded
when it is asked for, and each different one only once.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from otel_causal.spans.kernels import Column
from otel_causal.spans.schema import AnyValue
from otel_causal.spans.values import as_integer, as_text
from otel_causal.spans.wire import DELIMITED, VARINT, Buffer, Places, Slices, last_of_each, tag

_KEY, _VALUE = tag(1, DELIMITED), tag(2, DELIMITED)
_STRING, _INTEGER, _ARRAY = tag(1, DELIMITED), tag(3, VARINT), tag(5, DELIMITED)
_ITEM = tag(1, DELIMITED)
_NONE = Slices(np.arange(0), np.arange(0), np.arange(0))


class Keys:
    """The keys to look for. A key's length and first letter rule out most attributes at once."""

    def __init__(self, keys: Iterable[str]) -> None:
        self.signatures = {key: len(key) | ord(key[0]) << 8 for key in keys}
        self.is_possible = np.zeros(2**16, bool)
        self.is_possible[list(self.signatures.values())] = True


def _worth_reading(buffer: Buffer, pairs: Places, keys: Keys) -> Places:
    """All but the short pairs, of one key and one value, whose key is surely not wanted.

    SDKs write the key first, and the Collector writes the value first.
    """
    start = pairs.start
    size, first_tag, first_size = (buffer.byte(start, offset) for offset in (1, 2, 3))
    second = start + first_size
    second_tag, second_size = buffer.byte(second, 4), buffer.byte(second, 5)
    is_key_first = (first_tag == _KEY) & (second_tag == _VALUE)
    is_key_second = (first_tag == _VALUE) & (second_tag == _KEY)
    is_usual = (is_key_first | is_key_second) & ((size | first_size | second_size) < 0x80)
    is_usual &= (first_size + second_size == size - 4) & (size >= 4)
    key = start + (first_size + 2) * is_key_second
    signatures = buffer.byte(key, 4).astype(np.uint16) << 8
    signatures |= first_size * is_key_first + second_size * is_key_second
    chosen = (keys.is_possible.take(signatures) | ~is_usual).nonzero()[0]
    return Places(pairs.row.take(chosen), start.take(chosen))


class AttributeColumns:
    def __init__(self, buffer: Buffer, pairs: Places, keys: Keys) -> None:
        self._buffer = buffer
        self._values: dict[str, Slices] = {}
        pairs = _worth_reading(buffer, pairs, keys)
        if not len(pairs.row):
            return
        key_at, value_at = self._keys_and_values(buffer.contents(pairs))
        signatures = buffer.pair(key_at, 1)
        buffer.odd.update(pairs.row[signatures & 0x80 != 0].tolist())
        for key, signature in keys.signatures.items():
            if len(found := (signatures == signature).nonzero()[0]):
                found = found.compress(buffer.begin_with(key_at.take(found) + 2, key.encode()))
            if len(found):
                found = found[last_of_each(pairs.row.take(found), key_at.take(found))]
                self._values[key] = buffer.contents(Places(pairs.row[found], value_at[found]))

    def _keys_and_values(self, pairs: Slices) -> tuple[Column, Column]:
        """Where their fields begin. One that is missing is read from zeros, as an empty one."""
        buffer = self._buffer
        first_tags, second = buffer.step(pairs)
        second = np.minimum(second, pairs.end)
        second_tags, ends = buffer.step(pairs._replace(start=second))
        first_tags *= pairs.start < pairs.end
        second_tags *= second < pairs.end
        key_at, value_at = (
            np.where(
                first_tags == one, pairs.start, np.where(second_tags == one, second, buffer.zeros)
            )
            for one in (_KEY, _VALUE)
        )
        is_usual = (key_at != buffer.zeros) & (value_at != buffer.zeros) & (ends == pairs.end)
        buffer.odd.update(pairs.row[~is_usual].tolist())
        return key_at, value_at

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def rows(self, key: str) -> Column:
        return self._values.get(key, _NONE).row

    def texts(self, key: str) -> tuple[Column, list[str], Column]:
        """The rows that have the key, the different values as text, and which each row has."""
        values = self._values.get(key, _NONE)
        return values.row, *self._parsed(values, as_text)

    def text_column(self, key: str, count: int) -> tuple[list[str], Column]:
        """The different values, and which every row has. The first is empty, for those without."""
        found = np.zeros(count, np.int64)
        if key not in self._values:
            return [""], found
        rows, texts, numbers = self.texts(key)
        found[rows] = numbers + 1
        return ["", *texts], found

    def rows_where(self, key: str, is_so: Callable[[str], bool]) -> Column:
        rows, texts, numbers = self.texts(key)
        return rows.compress(np.array([is_so(text) for text in texts], bool)[numbers])

    def integers(self, key: str, count: int) -> tuple[Column, Column]:
        """Each row's value, and whether it has one."""
        found, is_set = np.zeros(count, np.int64), np.zeros(count, bool)
        if key in self._values:
            plain, others = self._split(self._values[key], _INTEGER)
            found[plain.row], is_set[plain.row] = self._buffer.varints(plain.start + 1)[0], True
            parsed, numbers = self._parsed(others, as_integer)
            found[others.row] = np.array([value or 0 for value in parsed], np.int64)[numbers]
            is_set[others.row] = np.array([value is not None for value in parsed], bool)[numbers]
        return found, is_set

    def strings(self, key: str) -> Slices:
        """The values that are strings."""
        return self._buffer.contents(self._split(self._values.get(key, _NONE), _STRING)[0])

    def items(self, key: str) -> tuple[Slices, int]:
        """The strings in each value, be it an array or not, and how many items are no strings."""
        buffer = self._buffer
        arrays, others = self._split(self._values.get(key, _NONE), _ARRAY)
        arrays = buffer.contents(arrays)
        items = buffer.contents(buffer.fields(arrays).tagged(_ITEM))
        everything = Slices(*map(np.concatenate, zip(items, others, strict=True)))
        strings, rest = self._split(everything, _STRING)
        return buffer.contents(strings), len(rest.row)

    def _split(self, values: Slices, kind: int) -> tuple[Slices, Slices]:
        """The values of one kind, and the others."""
        tags, ends = self._buffer.step(values)
        is_empty = values.start == values.end
        self._buffer.odd.update(values.row[(ends != values.end) & ~is_empty].tolist())
        is_of_kind = (tags == kind) & ~is_empty
        return values.where(is_of_kind), values.where(~is_of_kind)

    def _parsed(self, values: Slices, read: Callable[[Any], Any]) -> tuple[list[Any], Column]:
        """Values repeat, so the stock parser sees each only once."""
        texts, numbers = self._buffer.distinct(values)
        return [read(AnyValue.FromString(text)) for text in texts], numbers
