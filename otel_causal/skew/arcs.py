"""What each row of evidence says of two clocks: offset(second) - offset(first) is at most this."""

from __future__ import annotations

from typing import NamedTuple, TypeVar

import numpy as np

from otel_causal.basics import MS, US
from otel_causal.skew.evidence import ARRIVAL, COLLECTIVE, Sample
from otel_causal.skew.habits import Learned
from otel_causal.spans.kernels import Column, factorize, hashed, medians_in

# An arc's kinds. A LOOSE one is a bound that may be far from the truth.
ONE_WAY, REQUEST, REPLY, EXIT, LOOSE = range(5)

_TYPICAL_LATENCY = 150 * US
_Table = TypeVar("_Table", bound=tuple[Column, ...])


class Arcs(NamedTuple):
    """Three limits, from the surest to the tightest."""

    gap: Column  # beyond which the rules find a violation
    bound: Column  # which also trusts that a server ends at about the time of its reply
    near: Column  # the trip itself, which gives the estimate
    ends: Column  # the second's end less the first's, which only a REPLY or an EXIT has
    kind: Column
    first: Column
    second: Column
    first_time: Column  # by its own clock
    second_time: Column
    seen: Column

    @property
    def is_edge(self) -> Column:
        """Rather than the way back along one."""
        return (self.kind != REPLY) & (self.kind != LOOSE)


def some(table: _Table, chosen: Column) -> _Table:
    chosen = chosen.nonzero()[0] if chosen.dtype == bool else chosen
    return type(table)(*(column.take(chosen) for column in table))


def between(arcs: Arcs, clocks: Column) -> Arcs:
    """With each process replaced by its clock. Those with -1 for a clock are left out."""
    arcs = arcs._replace(first=clocks[arcs.first], second=clocks[arcs.second])
    is_kept = (arcs.first != arcs.second) & (arcs.first >= 0) & (arcs.second >= 0)
    return arcs if is_kept.all() else some(arcs, is_kept)


def corrected(arcs: Arcs, offsets: Column) -> Arcs:
    """As if these offsets had been taken off their clocks."""
    first, second = offsets[arcs.first], offsets[arcs.second]
    gap, bound, near, ends = (limit + first - second for limit in arcs[:4])
    arcs = arcs._replace(first_time=arcs.first_time - first, second_time=arcs.second_time - second)
    return arcs._replace(gap=gap, bound=bound, near=near, ends=ends)


def arcs_of(sample: Sample, learned: Learned) -> Arcs:
    """Between processes: one for each row, in their order, and then one back for each call."""
    rows, ticks = sample.rows, learned.ticks
    cause, effect, kind = rows["cause"], rows["effect"], rows["kind"]
    allowance = np.maximum(rows["cause_resolution"], rows["effect_resolution"]).astype(float)
    # A coarse clock reads early, which shortens the trips to it and lengthens those from it.
    early_cause = np.maximum(rows["cause_resolution"], ticks[cause])
    early_effect = np.maximum(rows["effect_resolution"], ticks[effect])
    is_backdated = learned.is_backdated & (rows["effect_end"] != 0) & (kind != COLLECTIVE)
    received = np.where(is_backdated, rows["effect_end"], rows["received"])
    times = rows["sent"].astype(float), received.astype(float)
    is_call = learned.is_answered

    trip = received - rows["sent"]
    gap, near = trip + np.maximum(allowance, early_effect), trip + early_effect
    exits = np.where(kind == COLLECTIVE, rows["effect_end"] - rows["cause_end"], np.nan)
    bound = _trust_exits(gap, near, exits, hashed(cause, effect))
    kinds = np.select([kind == COLLECTIVE, is_call], [EXIT, REQUEST], ONE_WAY)
    there = Arcs(gap, bound, near, exits, kinds, cause, effect, *times, rows["seen"])

    gap = rows["cause_end"] - received + np.maximum(allowance, early_cause)
    reply = np.where(learned.lingers, gap, rows["cause_end"] - rows["effect_end"] + early_cause)
    bound = np.minimum(gap, reply + _leeway(there.near + reply))
    kinds = np.where(learned.lingers, LOOSE, REPLY)
    back = Arcs(gap, bound, reply, reply, kinds, effect, cause, *times[::-1], rows["seen"])
    is_sound = (kind != ARRIVAL) & (is_call | ~_is_stray(sample, there.gap))
    return Arcs(*map(np.append, some(there, is_sound), some(back, is_call)))


def _leeway(noise: Column) -> Column:
    """How far to doubt that two things were simultaneous."""
    return 5 * (np.abs(noise) + MS)


def _trust_exits(gap: Column, near: Column, exits: Column, hops: Column) -> Column:
    """Ranks leave a collective together, give or take the noise. Sets `near`; returns the bound."""
    rows, bound = np.isfinite(exits).nonzero()[0], gap.copy()
    firsts, hop = factorize(hops[rows])
    changes = np.abs(np.diff(exits[rows], prepend=exits[rows[:1]]))
    noise = medians_in(hop, changes, len(firsts))[hop]
    near[rows] = np.minimum(gap[rows], exits[rows] + 2 * noise)
    bound[rows] = np.minimum(gap[rows], exits[rows] + _leeway(noise))
    return bound


def _is_stray(sample: Sample, gaps: Column) -> Column:
    """A violation that is far from its neighbours in time is a faulty span, and no clock."""
    rows, hops = (gaps < 0).nonzero()[0], hashed(sample.rows["cause"], sample.rows["effect"])
    around = (rows[:, None] + np.arange(-4, 5)).clip(0, len(gaps) - 1)
    is_neighbour = (hops[around] == hops[rows, None]) & (np.diff(around, prepend=-1) != 0)
    ordered = np.sort(np.where(is_neighbour, gaps[around], np.inf))
    count, each = is_neighbour.sum(axis=1), np.arange(len(rows))
    middle, upper = ordered[each, count // 2], ordered[each, 3 * count // 4]
    found = np.zeros(len(gaps), bool)
    found[rows] = (count > 3) & (middle - gaps[rows] > 20 * (upper - middle + MS))
    return found


def estimate(there: Column, back: Column, leaning: Column, tolerance: float) -> Column:
    """Half the difference of the quickest trips each way, as NTP reckons.

    `leaning` is 1 if only the trip there is tight, and -1 if only the one back is. Uneven trips
    look like an offset, so a large one counts only as far as the trips rule out zero.
    """
    room, shown = (there + back) / 2, -np.minimum(there, back)
    guess = (there - back) / 2 + leaning * np.maximum(room - _TYPICAL_LATENCY, 0)
    most = tolerance + 8 * (shown - tolerance).clip(0)
    doubted = np.sign(guess) * np.where(shown > tolerance, most, shown.clip(0))
    return np.where(np.abs(guess) > most, doubted, guess)
