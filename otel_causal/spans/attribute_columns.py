"""The attributes of many spans at once, for the few keys that the rules need."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from otel_causal.spans.kernels import Column
from otel_causal.spans.schema import AnyValue
from otel_causal.spans.values import as_integer, as_text
from otel_causal.spans.wire import DELIMITED, VARINT, Buffer, Slices, last_of_each, tag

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


class AttributeColumns:
    def __init__(self, buffer: Buffer, pairs: Slices, keys: Keys) -> None:
        self._buffer = buffer
        self._values: dict[str, Slices] = {}
        first_tags, key_ends = buffer.step(pairs)
        rest = pairs._replace(start=np.minimum(key_ends, pairs.end))
        second_tags, ends = buffer.step(rest)
        has_value = (second_tags == _VALUE) & (rest.start < rest.end)
        is_usual = (first_tags == _KEY) & has_value & (ends == pairs.end)
        signatures = buffer.pairs[pairs.start + 1]
        buffer.odd.update(pairs.row[~is_usual | (signatures & 0x80 != 0)].tolist())

        possible = (keys.is_possible.take(signatures) & (first_tags == _KEY)).nonzero()[0]
        possible = possible[key_ends[possible] <= pairs.end[possible]]
        signatures = signatures[possible]
        present = set(np.unique(signatures).tolist())
        for key, signature in keys.signatures.items():
            if signature in present:
                found = possible[signatures == signature]
                found = found[buffer.begin_with(pairs.start[found] + 2, key.encode())]
                self._values[key] = self._last_values(rest.where(found), has_value[found])

    def _last_values(self, fields: Slices, has_value: Column) -> Slices:
        lengths, start = self._buffer.varints(fields.start + 1)
        start = np.where(has_value, start, fields.end)
        return last_of_each(Slices(fields.row, start, start + lengths * has_value))

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def rows(self, key: str) -> Column:
        return self._values.get(key, _NONE).row

    def texts(self, key: str) -> tuple[Column, list[str], Column]:
        """The rows that have the key, the different values as text, and which each row has."""
        values = self._values.get(key, _NONE)
        return values.row, *self._parsed(values, as_text)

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
