"""The fields of OTLP's Span message, as columns. An absent field reads as zero.

`wire` gives the tag and place of every field of every span. A column is then those with one tag,
read at a fixed distance from their places and scattered to their spans' rows.
"""

from __future__ import annotations

import numpy as np

from otel_causal.spans.kernels import Column
from otel_causal.spans.model import CONSUMER
from otel_causal.spans.table import LATEST
from otel_causal.spans.wire import (
    DELIMITED,
    FIXED64,
    FLAGS_TAG,
    VARINT,
    Buffer,
    Fields,
    Places,
    Slices,
    last_of_each,
    tag,
)

# A link has the first two under the same numbers.
_TRACE_ID, _SPAN_ID, _TRACE_STATE, _PARENT_ID, _NAME = (tag(n, DELIMITED) for n in range(1, 6))
_KIND, _START, _END = tag(6, VARINT), tag(7, FIXED64), tag(8, FIXED64)
_ATTRIBUTES, _LINKS, _STATUS = (tag(n, DELIMITED) for n in (9, 13, 15))
_STATUS_CODE = tag(3, VARINT)


class SpanColumns:
    def __init__(self, buffer: Buffer, spans: Slices) -> None:
        self._buffer, self._count = buffer, len(spans.row)
        self._fields = buffer.fields(spans)

    def ids(self) -> list[Column]:
        """The trace id's two halves, the span's id and its parent's."""
        wanted = (_TRACE_ID, 16), (_SPAN_ID, 8), (_PARENT_ID, 8)
        return [word for id_ in wanted for word in self._id(self._fields, *id_, self._count)]

    def kinds(self) -> Column:
        kinds = self._enum(self._fields.tagged(_KIND))
        return np.where(kinds > CONSUMER, 0, kinds)

    def statuses(self) -> Column:
        row, start = self._buffer.fields(self._nested(_STATUS)).tagged(_STATUS_CODE)
        is_last = last_of_each(row, start)
        return self._enum(Places(row[is_last], start[is_last]))

    def times(self) -> list[Column]:
        found = (self._fields.tagged(wanted) for wanted in (_START, _END))
        times = (self._column(row, self._buffer.read("<u8", start, 1)) for row, start in found)
        return [np.minimum(time, np.uint64(LATEST)).view(np.int64) for time in times]

    def flags(self) -> Column:
        """Their second byte, which says whether the parent is remote."""
        row, start = self._fields.tagged(FLAGS_TAG)
        return self._column(row, self._buffer.byte(start, 3))

    def names(self) -> Slices:
        """One for every row."""
        row, start, end = self._nested(_NAME)
        return Slices(np.arange(self._count), self._column(row, start), self._column(row, end))

    def trace_states(self) -> Slices:
        states = self._nested(_TRACE_STATE)
        return states.where(last_of_each(states.row, states.start))

    def attributes(self) -> Places:
        return self._fields.tagged(_ATTRIBUTES)

    @property
    def has_links(self) -> bool:
        return _LINKS in self._fields.tags

    def links(self) -> list[Column]:
        """For each link with sound ids: its span's row, its trace id's halves, and its span id."""
        row, start, end = self._nested(_LINKS)
        odd, self._buffer.odd = self._buffer.odd, set()
        fields = self._buffer.fields(Slices(np.arange(len(row)), start, end))
        high, low = self._id(fields, _TRACE_ID, 16, len(row))
        (ids,) = self._id(fields, _SPAN_ID, 8, len(row))
        self._buffer.odd = odd | {int(row[link]) for link in self._buffer.odd}
        sound = ((high | low != 0) & (ids != 0)).nonzero()[0]
        sound = sound[start[sound].argsort()]
        return [column[sound] for column in (row, high, low, ids)]

    def _nested(self, wanted: int) -> Slices:
        return self._buffer.contents(self._fields.tagged(wanted))

    def _id(self, fields: Fields, wanted: int, size: int, count: int) -> list[Column]:
        """An id's words. One of another size reads as zero."""
        row, start = fields.tagged(wanted)
        sizes, ids = self._buffer.byte(start, 1), np.zeros(count, f"V{size}")
        found = self._buffer.read(f"V{size}", start, 2)
        if not (sizes == size).all():
            found[sizes != size] = bytes(size)
            self._buffer.odd.update(row[sizes > 0x7F].tolist())
        ids[row] = found
        return list(ids.view("<u8").reshape(count, size // 8).T)

    def _enum(self, fields: Places) -> Column:
        """Protobuf keeps the low 32 bits."""
        return self._column(fields.row, self._buffer.varints(fields.start + 1)[0] & 0xFFFFFFFF)

    def _column(self, rows: Column, values: Column) -> Column:
        """Where a row is given twice, numpy keeps the later value, as protobuf does."""
        column = np.zeros(self._count, values.dtype)
        column[rows] = values
        return column
