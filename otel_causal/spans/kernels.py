"""Short functions from columns to columns, which the scanner, the rules and the memory share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Column = NDArray[Any]
Records = NDArray[np.void]

_ODD = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)


def hashed(*columns: Column) -> Column:
    """One well-mixed 64-bit key for each row of integer columns."""
    key = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        key ^= column.astype(np.uint64, copy=False)
        for _ in range(2):
            key *= _ODD
            key ^= key >> _HALF
    return key


def factorize(keys: Column) -> tuple[Column, Column]:
    """Number the keys as they first appear: where each first stands, and each row's number."""
    if not len(keys):
        return np.arange(0), np.arange(0)
    order = keys.argsort()
    starts = _run_starts(keys[order])
    firsts = np.minimum.reduceat(order, starts)
    by_appearance = firsts.argsort()
    numbers = np.empty_like(order)
    numbers[order] = np.repeat(by_appearance.argsort(), np.diff(starts, append=len(keys)))
    return firsts[by_appearance], numbers


def ranks(groups: Column) -> Column:
    """How many earlier rows are in the same group."""
    order = groups.argsort(kind="stable")
    starts = _run_starts(groups[order])
    found = np.empty_like(order)
    found[order] = np.arange(len(order)) - np.repeat(starts, np.diff(starts, append=len(order)))
    return found


def least_of_each(groups: Column, values: Column) -> Column:
    """The row with the least value in each group, by group. Of equals, the first."""
    order = np.lexsort((values, groups))
    return order[_run_starts(groups[order])]


def _run_starts(ordered: Column) -> Column:
    is_new = np.ones(len(ordered), bool)
    is_new[1:] = ordered[1:] != ordered[:-1]
    return is_new.nonzero()[0]


def matches(ordered: Column, low: Column, high: Column) -> tuple[Column, Column]:
    """Every place in sorted keys that lies within a query's bounds: the query, and the place."""
    if not len(ordered):
        return np.arange(0), np.arange(0)
    starts = ordered.searchsorted(low)
    hits = (ordered.take(starts, mode="clip") <= high).nonzero()[0]
    if not len(hits):
        return hits, hits
    starts = starts[hits]
    counts = ordered.searchsorted(high[hits], "right") - starts
    places = np.repeat(starts - counts.cumsum() + counts, counts)
    return np.repeat(hits, counts), places + np.arange(len(places))


def places_in(keys: Column, queries: Column) -> Column:
    """Where each query first stands among the keys, or -1."""
    if not len(keys) or not len(queries):
        return np.full(len(queries), -1)
    order = keys.argsort(kind="stable")
    places = order.take(keys[order].searchsorted(queries), mode="clip")
    return np.where(keys[places] == queries, places, -1)


def marked(size: int, rows: Column) -> Column:
    mask = np.zeros(size, bool)
    mask[rows] = True
    return mask


def joined(parts: Sequence[Records]) -> Records:
    """Records end to end. As plain bytes, numpy copies them whole instead of field by field."""
    kind = parts[0].dtype
    return np.concatenate([part.view(f"V{kind.itemsize}") for part in parts]).view(kind)
