"""What a fix would save: play the job's dependencies again, with other lengths for its work.

A rank enters a round after its own work, and leaves it a transfer after the last entry that it
waited for. Played with one cause's lengths cut to those of sound ranks, the job ends sooner, and
the difference is what that cause costs.
"""

from __future__ import annotations

import numpy as np

from otel_causal.spans.kernels import Column, factorize, hashed, medians_in, ranks
from otel_causal.stragglers.timeline import Timeline


class Player:
    def __init__(self, timeline: Timeline) -> None:
        self._order = order = np.lexsort((timeline.is_entry, timeline.time))
        rounds = timeline.parts["round"][timeline.part]
        self._events = [c[order].data for c in (timeline.rank, rounds, timeline.is_entry)]
        self._ranks, self._rounds = len(timeline.ranks), int(rounds.max()) + 1

    def length(self, work: Column, transfer: Column) -> float:
        """Events go in their real order, so an exit waits for the entries that it followed."""
        now, stopped, ready = [0.0] * self._ranks, [0.0] * self._ranks, [0.0] * self._rounds
        lengths = work[self._order].data, transfer[self._order].data
        # This runs for every event, and comparisons are much quicker than `max`.
        for rank, round_, is_entry, worked, moved in zip(*self._events, *lengths, strict=True):
            time = now[rank]
            if is_entry or worked:
                now[rank] = stopped[rank] = time = time + worked
            if is_entry:
                if time > ready[round_]:
                    ready[round_] = time
                continue
            begins = stopped[rank] if stopped[rank] > ready[round_] else ready[round_]
            if begins + moved > time:
                now[rank] = begins + moved
        return max(now)


def evened(timeline: Timeline, work: Column, stages: Column, sound: Column | None = None) -> Column:
    """Give each piece of a step's work its mean length among the ranks of its stage, or among
    the `sound` ones. It is NaN where none of those has such a piece."""
    order = timeline.entry.argsort(kind="stable")
    nth = np.empty_like(order)
    nth[order] = ranks(timeline.cell_of[order])
    counts = timeline.table(timeline.cell).ravel()[timeline.cell]
    same = timeline.step_of[timeline.part], stages[timeline.rank], counts
    piece = factorize(hashed(*same, nth[timeline.part], timeline.is_entry))[1]
    counted = np.ones(len(work)) if sound is None else sound[timeline.rank]
    with np.errstate(invalid="ignore"):
        means: Column = np.bincount(piece, work * counted) / np.bincount(piece, counted)
    return means[piece]


def balanced(
    timeline: Timeline, work: Column, stages: Column, only: Column | None = None
) -> Column:
    """Spread each step's work equally over the stages, or take it from `only` these ranks."""
    totals, of_stage = timeline.table(timeline.cell, work), stages[:, None] == np.unique(stages)
    counts = (totals > 0).astype(float)
    means = (totals @ of_stage / (counts @ of_stage).clip(1)) @ of_stage.T
    mean = totals.sum(axis=1, keepdims=True) / counts.sum(axis=1, keepdims=True).clip(1)
    cells = means > 0 if only is None else only | (means < mean)
    return timeline.scaled(work, totals * mean / means.clip(1), cells)


def usual_transfers(timeline: Timeline, needed: dict[int, float], stall: float) -> Column:
    """Cut those of slow channels, and those that are `stall` longer than in other steps. `needed`
    has, for each slow channel, the share of its time that a sound one would take."""
    exits, parts = (~timeline.is_entry).nonzero()[0], timeline.parts
    channel, lengths = parts["channel"][timeline.part[exits]], timeline.transfer[exits]
    nth = ranks(factorize(hashed(timeline.cell[exits], channel))[1])
    firsts, kind = factorize(hashed(channel, timeline.rank[exits], nth))
    shares = np.ones(parts["channel"].max() + 1)
    shares[list(needed)] = list(needed.values())
    usual = medians_in(kind, lengths, len(firsts))[kind]
    # Where most steps were slow, the usual is slow too.
    sound = np.minimum(usual, lengths * shares[channel]).clip(usual * shares[channel])
    cut = timeline.transfer.copy()
    is_long = lengths > 2 * sound + stall * (shares[channel] == 1)
    # What is left of a wait for a rank that sent no data says nothing of the fabric.
    is_whole = (timeline.last - timeline.first + 1 >= parts["size"])[timeline.part[exits]]
    cut[exits] = np.where(is_long & is_whole, sound, lengths)
    return cut
