"""Which side is right, when clocks disagree. Each clock has a vote, and some have more."""

from __future__ import annotations

from typing import Literal

import numpy as np

from otel_causal.spans.kernels import Column

REFERENCE_VOTES = 1e9


def is_vouched_for(votes: Column) -> Column:
    """By `--reference`, or by the arrival of its spans."""
    return votes > 1.5


def agreed(offsets: Column, votes: Column, threshold: float) -> tuple[Column, Column]:
    """For each row, the middle of the clocks that agree and have the most votes, and those."""
    order, (rows, count) = offsets.argsort(axis=1, kind="stable"), offsets.shape
    ordered, each = np.take_along_axis(offsets, order, 1), np.arange(rows)
    before = np.column_stack([np.zeros(rows), np.take_along_axis(votes, order, 1).cumsum(axis=1)])
    ends = np.array([row.searchsorted(row + threshold, "right") for row in ordered])
    totals = np.take_along_axis(before, ends, 1) - before[:, :-1]
    # Of equals, the one nearest the middle of all.
    best = (totals - np.abs(np.arange(count) + ends - count) / count / 100).argmax(axis=1)
    half = before[each, best] + totals[each, best] / 2
    return ordered[each, (before[:, 1:] >= half[:, None]).argmax(axis=1)], totals[each, best]


def backing(
    offsets: Column, votes: Column, accused: float, threshold: float
) -> Literal["majority", "simplest"] | None:
    """Why the clocks at zero are right and the accused is not. It is among the offsets."""
    is_good = np.abs(offsets) <= threshold
    good = votes[is_good].sum()
    # Clocks that scatter by a few ms still agree that one far outside them is wrong.
    spread = max(np.sort(np.abs(offsets))[(2 * len(offsets) - 1) // 3], threshold)
    if good > votes.sum() / 2 + 0.1 or (len(offsets) > 2 and abs(accused) > 5 * spread):
        return "majority"
    if not good:
        return None
    ours, rival = (
        agreed(offsets[None, side], votes[None, side], threshold)[1][0]
        for side in (is_good, ~is_good)
    )
    # Among clocks that are scattered everywhere, some few agree by chance.
    return "simplest" if ours > max(rival + 0.5, 0.3 * votes.sum()) else None
