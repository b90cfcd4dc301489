"""Stamps and hybrid clock readings, from their text, for many spans at once."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np

from otel_causal import attributes as names
from otel_causal.clocks.stamp import stamp_name
from otel_causal.spans.attribute_columns import AttributeColumns
from otel_causal.spans.kernels import Column
from otel_causal.spans.model import YEAR_2000
from otel_causal.spans.table import LATEST
from otel_causal.spans.wire import Buffer, Slices

_STAMP_IN_STATE = re.compile(rb"(?:^|,)\s*%s=([^,\s]*)" % names.TRACESTATE_KEY.encode())
# Where the parts of `1-HLC-SENT-SPAN-CLOCK` begin.
_HLC, _SENT, _SPAN, _CLOCK = 2, 19, 36, 53
_NOT_HEX = 256


def _hex_pairs() -> Column:
    digits = np.full(256, _NOT_HEX, np.uint16)
    digits[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]
    second, first = np.divmod(np.arange(2**16), 256)
    pairs: Column = digits[first] << 4 | digits[second]
    return pairs


_HEX_PAIRS = _hex_pairs()


class Stamps(NamedTuple):
    row: Column
    sent: Column
    sender: Column  # its span's id
    clock: Column  # a place in `clocks`
    clocks: list[str]


def read_stamps(buffer: Buffer, texts: Slices) -> Stamps:
    """The sound ones, in the order in which they stand."""
    texts = texts.where(texts.start.argsort())
    texts = texts.where(texts.end - texts.start > _CLOCK)
    (_, hlc_is_hex), (sent, sent_is_hex), (sender, sender_is_hex) = (
        _hex(buffer, texts.start + offset) for offset in (_HLC, _SENT, _SPAN)
    )
    raw_clocks, clock = buffer.distinct(texts._replace(start=texts.start + _CLOCK))
    clocks = [name.decode("ascii", "replace") for name in raw_clocks]
    sound = np.array([stamp_name(name) == name for name in clocks], bool)[clock]
    sound &= hlc_is_hex & sent_is_hex & sender_is_hex & (sent >= YEAR_2000)
    sound &= buffer.byte(texts.start) == ord("1")
    for offset in (_HLC, _SENT, _SPAN, _CLOCK):
        sound &= buffer.byte(texts.start, offset - 1) == ord("-")
    times = np.minimum(sent[sound], LATEST).astype(np.int64)
    return Stamps(texts.row[sound], times, sender[sound].view("<u8"), clock[sound], clocks)


def in_trace_state(buffer: Buffer, states: Slices) -> Slices:
    """The text of our member, in the states that have one."""
    found = [_STAMP_IN_STATE.search(state) for state in buffer.texts(states)]
    bounds = np.array([match.span(1) for match in found if match], np.int64).reshape(-1, 2)
    states = states.where(np.array([bool(match) for match in found], bool))
    return Slices(states.row, states.start + bounds[:, 0], states.start + bounds[:, 1])


def read_hlcs(buffer: Buffer, attributes: AttributeColumns, count: int) -> Column:
    """Sixteen hex digits, or else an integer."""
    hlcs = np.zeros(count, np.uint64)
    if names.HLC_START in attributes:
        texts = attributes.strings(names.HLC_START).sized(16)
        values, is_hex = _hex(buffer, texts.start)
        if is_hex.sum() < len(attributes.rows(names.HLC_START)):
            hlcs[:] = attributes.integers(names.HLC_START, count)[0].clip(0)
        hlcs[texts.row[is_hex]] = values[is_hex]
    return hlcs


def _hex(buffer: Buffer, at: Column) -> tuple[Column, Column]:
    """Sixteen digits as a big-endian number, and whether they were hex."""
    pairs = _HEX_PAIRS.take(buffer.read("V16", at).view("<u2"))
    faults = (pairs >= _NOT_HEX).view(np.uint64)
    return pairs.astype(np.uint8).view(">u8"), faults == 0
