"""Which side is right, when clocks disagree."""

from __future__ import annotations

from typing import Literal

import numpy as np

from otel_causal.basics import MS
from otel_causal.spans.kernels import Column

_FRESH_SPAN = 50 * MS


def agreed(offsets: Column, votes: Column, threshold: float) -> tuple[Column, Column]:
    """For each row, the middle of the clocks that agree and have the most votes, and those."""
    order = offsets.argsort(axis=1, kind="stable")
    ordered, each = np.take_along_axis(offsets, order, 1), np.arange(len(offsets))
    before = np.pad(np.take_along_axis(votes, order, 1).cumsum(axis=1), ((0, 0), (1, 0)))
    ends = np.array([row.searchsorted(row + threshold, "right") for row in ordered])
    totals = np.take_along_axis(before, ends, 1) - before[:, :-1]
    # Of equals, the one nearest the middle of all.
    aside = np.abs(np.arange(len(order[0])) + ends - len(order[0])) / len(order[0])
    best = (totals - aside / 100).argmax(axis=1)
    half = before[each, best] + totals[each, best] / 2
    middle = (before[:, 1:] >= half[:, None]).argmax(axis=1)
    return ordered[each, middle], totals[each, best]


def backing(
    offsets: Column, votes: Column, accused: float, threshold: float
) -> Literal["majority", "simplest"] | None:
    """Why the clocks at zero are right and the accused is not. It is among the offsets."""
    is_good = np.abs(offsets) <= threshold
    good = votes[is_good].sum()
    if good > votes.sum() / 2 + 0.1:
        return "majority"
    # Clocks that scatter by a few ms still agree that one far outside them is wrong.
    spread = np.sort(np.abs(offsets))[(2 * len(offsets) - 1) // 3]
    if len(offsets) > 2 and abs(accused) > 5 * max(spread, threshold):
        return "majority"
    rival = agreed(offsets[None, ~is_good], votes[None, ~is_good], threshold)[1][0]
    return "simplest" if good > 1.4 * rival else None


def fresh_side(offsets: Column, lags: Column) -> int | None:
    """The clock with which our own agrees, given how soon each one's spans arrive after they end.

    A span cannot arrive early, which clears a clock of being behind the others. But a slow
    exporter hides a clock that is ahead, so that is believed only of one far ahead and fresh.
    """
    ours = (offsets + lags).min()  # at most
    apart = np.ptp(offsets)
    best = int(np.argmax(np.where(offsets <= ours + apart / 10, offsets, -np.inf)))
    lag = ours - offsets[best]
    above, below = (
        np.sort(d[d > apart / 4]) for d in (offsets - offsets[best], offsets[best] - offsets)
    )
    if not -apart / 10 <= lag < np.inf or (len(above) and lag > above[0] / 2):
        return None
    return None if len(below) and (below[0] < _FRESH_SPAN or lag > below[0] / 4) else best
