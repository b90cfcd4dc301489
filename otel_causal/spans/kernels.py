"""Short functions from columns to columns, which the scanner, the rules and the memory share.

They stand in for Python's dictionaries and loops. To group is to sort by a key, to look up is to
search sorted keys, and several columns make one key by a 64-bit hash.
"""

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


def first_alike(keys: Column) -> Column:
    """For each row, the first row with the same key. A hash table is quicker than a sort."""
    keys, rows = keys.astype(np.uint64, copy=False) * _ODD, np.arange(len(keys))
    bits = len(keys).bit_length() + 1
    slots = (keys >> np.uint64(64 - bits)).view(np.int64)
    table = np.full(2**bits, len(keys))
    np.minimum.at(table, slots, rows)
    first = table.take(slots)
    if len(lost := (keys.take(first) != keys).nonzero()[0]):  # their slots to other keys
        keys = keys.take(lost)
        first[lost] = lost.take(first_alike(keys ^ keys >> _HALF))
    return first


def factorize(keys: Column) -> tuple[Column, Column]:
    """Number the keys as they first appear: where each first stands, and each row's number."""
    first = first_alike(keys)
    firsts = (first == np.arange(len(keys))).nonzero()[0]
    numbers = np.empty_like(first)
    numbers[firsts] = np.arange(len(firsts))
    return firsts, numbers.take(first)


def distinct(keys: Column) -> Column:
    """As they first appear."""
    return keys.compress(first_alike(keys) == np.arange(len(keys)))


def grouped(groups: Column) -> Column:
    """The rows by group, and else in their order. numpy sorts small numbers in linear time."""
    is_small = len(groups) and groups.min() >= 0 and groups.max() < 2**16
    return (groups.astype(np.uint16) if is_small else groups).argsort(kind="stable")


def rows_by_group(groups: Column, size: int = 0) -> list[Column]:
    """The rows of each numbered group, in their order."""
    return np.split(grouped(groups), np.bincount(groups, minlength=size).cumsum())[:-1]


def ranks(groups: Column) -> Column:
    """How many earlier rows are in the same group."""
    order = grouped(groups)
    starts = run_starts(groups[order])
    found = np.empty_like(order)
    found[order] = np.arange(len(order)) - np.repeat(starts, np.diff(starts, append=len(order)))
    return found


def least_of_each(groups: Column, values: Column) -> Column:
    """The row with the least value in each group, by group. Of equals, the first."""
    order = np.lexsort((values, groups))
    return order[run_starts(groups[order])]


def least_in(groups: Column, values: Column, size: int | None = None) -> Column:
    """The least value in each numbered group; infinite in one that has none."""
    least = np.full(groups.max(initial=-1) + 1 if size is None else size, np.inf)
    np.minimum.at(least, groups, values.astype(float, copy=False))
    return least


def medians_in(groups: Column, values: Column, size: int) -> Column:
    """The lower median in each numbered group; NaN in one that has no values."""
    return quantiles_in(groups, values, size, 0.5)


def quantiles_in(groups: Column, values: Column, size: int, share: Column | float) -> Column:
    """As `medians_in`. A column of several shares gives a row for each."""
    counts = np.bincount(groups, minlength=size)
    order = values.argsort()
    ordered = np.append(values[order[grouped(groups[order])]], np.nan)
    places = counts.cumsum() - counts + ((counts - 1) * share).astype(int)
    return ordered[np.where(counts, places, -1)]


def run_starts(ordered: Column) -> Column:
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
    places = first_alike(np.concatenate([keys, queries]))[len(keys) :]
    places[places >= len(keys)] = -1
    return places


def is_in(queries: Column, keys: Column) -> Column:
    found: Column = places_in(keys, queries) >= 0
    return found


def marked(size: int, rows: Column) -> Column:
    mask = np.zeros(size, bool)
    mask[rows] = True
    return mask


def roots(above: Column) -> Column:
    """Each step doubles the reach, so a deep tree takes few, and a loop ends too."""
    for _ in range(len(above).bit_length()):
        above, before = above[above], above
        if (above == before).all():
            break
    return above


def components(pairs: Column, size: int) -> Column:
    """For each numbered node, the lowest that these pairs join it to."""
    lowest = np.arange(size)
    while np.diff(ends := lowest[pairs]).any():
        np.minimum.at(lowest, ends.max(axis=1), ends.min(axis=1))
        lowest = roots(lowest)
    return lowest


def joined(parts: Sequence[Records]) -> Records:
    """Records end to end, copied only if need be, and as plain bytes, which is quicker."""
    kind = parts[0].dtype
    if len(filled := [part for part in parts if len(part)]) <= 1:
        return (filled or parts)[0]
    return np.concatenate([part.view(f"V{kind.itemsize}") for part in parts]).view(kind)
