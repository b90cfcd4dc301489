"""What each row of evidence proves of two clocks: offset(second) - offset(first) <= gap.

No effect precedes its cause, which bounds the effect's clock from above. A server begins before
its client has the reply, which bounds it from below. A server's *end* proves nothing: streams,
starved servers and work after the reply all outlast their clients. It only sharpens the estimate.
"""

from __future__ import annotations

from typing import NamedTuple, TypeVar

import numpy as np

from otel_causal.basics import MS
from otel_causal.skew.evidence import COLLECTIVE, Sample
from otel_causal.skew.habits import Habitual
from otel_causal.spans.kernels import Column, medians_in

# A bound's kinds. A REPLY is timed from the server's end as well, and a LOOSE_REPLY cannot be.
ONE_WAY, REQUEST, REPLY, LOOSE_REPLY, EXIT = range(5)

_PROMPT_SHARE = 0.9  # of an operation's servers must fit in their clients, for their ends to count
_LEEWAY = 5  # two things that happen about together are within so many times their noise
NEIGHBOURS = np.arange(-2, 3)
_Table = TypeVar("_Table", bound=tuple[Column, ...])


class Bounds(NamedTuple):
    """`first` and `second` are processes, or later clocks, by number."""

    gap: Column  # which is proven
    likely_gap: Column  # which also trusts that ends, and ranks' exits, come about together
    trip: Column  # the best guess at the time on the way, from which the estimate comes
    kind: Column
    first: Column
    second: Column
    first_time: Column  # by its own clock
    second_time: Column
    row: Column  # of the sample

    @property
    def is_reply(self) -> Column:
        return (self.kind == REPLY) | (self.kind == LOOSE_REPLY)


def some(table: _Table, chosen: Column) -> _Table:
    chosen = chosen.nonzero()[0] if chosen.dtype == bool else chosen
    return type(table)(*(column.take(chosen) for column in table))


def between(bounds: Bounds, clocks: Column) -> Bounds:
    """With each process replaced by its clock. Those with -1 for a clock are left out."""
    bounds = bounds._replace(first=clocks[bounds.first], second=clocks[bounds.second])
    is_kept = (bounds.first != bounds.second) & (bounds.first >= 0) & (bounds.second >= 0)
    return bounds if is_kept.all() else some(bounds, is_kept)


def corrected(bounds: Bounds, first: Column, second: Column) -> Bounds:
    """As if these offsets had been taken off each bound's two clocks."""
    return bounds._replace(
        gap=bounds.gap + first - second,
        likely_gap=bounds.likely_gap + first - second,
        trip=bounds.trip + first - second,
        first_time=bounds.first_time - first,
        second_time=bounds.second_time - second,
    )


def bounds_of(sample: Sample, habitual: Habitual) -> Bounds:
    """One for each row, and then one back for each answered call."""
    rows, trust, series = habitual.columns, habitual.trust, habitual.series
    each = np.arange(len(series))
    coarse_cause, coarse_effect = (
        sample.rows[field].astype(float) for field in ("cause_resolution", "effect_resolution")
    )
    allowance = np.maximum(coarse_cause, coarse_effect)
    # A coarse clock reads early, which shortens the trips to it and lengthens those from it.
    early_cause = np.maximum(coarse_cause, habitual.ticks[rows["cause"]])
    early_effect = np.maximum(coarse_effect, habitual.ticks[rows["effect"]])
    received = np.where(trust.start, rows["received"], rows["effect_end"])
    ends, times = (rows["cause"], rows["effect"]), (rows["sent"] * 1.0, received * 1.0)

    gap = received - rows["sent"] + np.maximum(allowance, early_effect)
    trip, likely = received - rows["sent"] + early_effect, gap.copy()
    if len(exits := (rows["kind"] == COLLECTIVE).nonzero()[0]):
        trip[exits] = (rows["effect_end"] - rows["cause_end"])[exits]
        noise = np.abs(np.diff(trip[exits], prepend=trip[exits[0]]))
        noise = medians_in(series[exits], noise, series.max() + 1)[series[exits]]
        likely[exits] = np.minimum(gap[exits], _with_leeway(trip[exits], noise, series[exits]))
    kinds = np.select([rows["kind"] == COLLECTIVE, trust.reply], [EXIT, REQUEST], ONE_WAY).astype(
        np.int8
    )
    there = Bounds(gap, likely, trip, kinds, *ends, *times, each)

    gap = rows["cause_end"] - received + np.maximum(allowance, early_cause)
    is_prompt = (np.bincount(series, habitual.fits) >= _PROMPT_SHARE * np.bincount(series))[series]
    trip = np.where(is_prompt, rows["cause_end"] - rows["effect_end"] + early_cause, gap)
    round_trip = (np.bincount(series, np.abs(there.trip + trip)) / np.bincount(series))[series]
    likely = np.minimum(gap, _with_leeway(trip, round_trip + MS, series))
    kinds = np.where(is_prompt, REPLY, LOOSE_REPLY).astype(np.int8)
    back = Bounds(gap, likely, trip, kinds, *ends[::-1], *times[::-1], each)
    return Bounds(*map(np.append, there, some(back, trust.reply)))


def _with_leeway(trips: Column, noise: Column, series: Column) -> Column:
    """Each counts only as far as its neighbours bear it out, and give or take the usual noise."""
    found = trips + _LEEWAY * noise + MS
    rows = (found < 0).nonzero()[0]
    around = (rows[:, None] + NEIGHBOURS).clip(0, len(found) - 1)
    around = np.where(series[around] == series[rows, None], around, rows[:, None])
    found[rows] = np.maximum(found[rows], np.sort(found[around])[:, len(NEIGHBOURS) // 2])
    return found
