"""When each hop ran backwards.

A right clock is within half the threshold of true time. So a bound below minus the threshold is a
*witness*: its first clock led its second by more than two right clocks can. An *episode* is a run
of witnesses on one hop. It is broken where a bound shows the two clocks closer than that, or where
witnesses cease for much longer than their own spacing explains.

A run of fewer than three is a *stray*: a faulty span, and no clock. It is struck from the
evidence. A pair of clocks with many strays is *torn*, which the report calls a contradiction:
no offset fits it, as when several machines share one name. Nothing between those two is used.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from otel_causal.skew.bounds import ONE_WAY
from otel_causal.skew.hops import Hops, least_between
from otel_causal.spans.kernels import Column, least_in, marked

LEAST_WITNESSES = 3
_LONGEST_SILENCE = 10  # times the witnesses' usual spacing
_COINCIDENCE = 10  # a one-way gap so many times nearer to zero is no wrong clock's by chance
_WITNESSES_A_STRAY = 10  # with fewer, the pair is torn


class Episode(NamedTuple):
    hop: int
    ahead: int  # the hop's first clock
    behind: int
    rows: Column  # its witnesses, in order
    lasts: bool  # nothing has broken it since its last witness


class Episodes:
    """`gaps` are the hops' own, but infinite for what has been struck."""

    def __init__(self, hops: Hops, gaps: Column, threshold: float) -> None:
        self.hops, self.gaps, self.threshold = hops, gaps.copy(), threshold
        self.least = least_in(hops.hop, gaps)  # by hop, before any is struck
        self._is_witness = gaps < -threshold
        self.is_torn = np.zeros(len(hops.first), bool)  # by hop
        self.all: list[Episode] = []
        self.begun: list[Episode] = []  # too short as yet, but nothing has contradicted them
        if self._is_witness.any():
            self._strike_strays()
            self.all = [run for run in self._runs() if len(run.rows) >= LEAST_WITNESSES]

    @property
    def refuted(self) -> Column:
        """The witnesses that other bounds contradict."""
        return (self._is_witness & self.is_torn[self.hops.hop]).nonzero()[0]

    def tear(self, torn: Column) -> None:
        back = self.hops.back[torn]
        self.is_torn[np.append(torn, back[back >= 0])] = True
        self.gaps[self.is_torn[self.hops.hop]] = np.inf
        self.all = [episode for episode in self.all if not self.is_torn[episode.hop]]

    def _strike_strays(self) -> None:
        strays, sound = np.zeros((2, len(self.is_torn)), int)
        for run in self._runs():
            if len(run.rows) >= LEAST_WITNESSES:
                sound[run.hop] += len(run.rows)
            else:
                strays[run.hop] += 1
                self.gaps[run.rows] = np.inf
                self.begun += [run] * run.lasts
        sound += np.append(sound, 0)[self.hops.back]
        is_torn = (strays >= LEAST_WITNESSES) & (strays * _WITNESSES_A_STRAY > sound)
        self.tear(is_torn.nonzero()[0])

    def _runs(self) -> list[Episode]:
        """Of any length."""
        hops, rows = self.hops, (self.gaps < -self.threshold).nonzero()[0]
        is_final = np.diff(hops.hop[rows], append=-1) != 0  # the last on its hop
        is_broken = self._is_broken_after(rows, is_final)
        ends = (is_final | is_broken).nonzero()[0]
        hop = hops.hop[rows[ends]]
        columns = (column.tolist() for column in (hop, hops.first[hop], hops.second[hop]))
        return list(map(Episode, *columns, np.split(rows, ends + 1), (~is_broken[ends]).tolist()))

    def _is_broken_after(self, rows: Column, is_final: Column) -> Column:
        """For each witness, whether the bounds between it and the next one end its run."""
        hops, hop, size = self.hops, self.hops.hop[rows], -self.gaps[rows]
        next_row = np.where(is_final, hops.starts[hop + 1], np.roll(rows, -1))
        next_time = np.where(is_final, np.inf, np.roll(hops.time[rows], -1))
        # A clock that drifts stays between the two. After the last, it may lose half.
        lead = np.where(is_final, size / 2, np.minimum(size, np.roll(size, -1)))

        # The way back limits the lead. With none, a gap that is nearly zero does instead.
        way_back = hops.during(hops.back[hop], hops.time[rows], next_time)
        one_way = np.where(hops.bounds.kind == ONE_WAY, np.abs(self.gaps), np.inf)
        nearest = least_between(one_way, rows + 1, next_row).clip(self.threshold)
        most = np.minimum(least_between(self.gaps, *way_back), _COINCIDENCE * nearest)
        is_silent = next_row - rows > _LONGEST_SILENCE * _spacing(hop, rows)
        return (most < lead - self.threshold) | is_silent

    def is_going_wrong(self) -> Column:
        """For each clock, whether the short runs that last have enough witnesses against it."""
        counts = np.zeros((2, self.hops.clocks), int)
        for run in self.begun:
            counts[[0, 1], [run.ahead, run.behind]] += len(run.rows)
        return counts.max(axis=0) >= LEAST_WITNESSES

    def is_at_a_torn_end(self) -> Column:
        """For each clock, whether it is torn from a peer and tied both ways to none."""
        hops = self.hops
        torn = marked(hops.clocks, np.append(hops.first[self.is_torn], hops.second[self.is_torn]))
        return torn & ~marked(hops.clocks, hops.first[~self.is_torn & (hops.back >= 0)])


def _spacing(hop: Column, rows: Column) -> Column:
    """For each witness, how many of its hop's bounds there are from one witness to the next."""
    extent = -least_in(hop, -rows)[hop] - least_in(hop, rows)[hop]
    return (extent + 1) / np.bincount(hop)[hop]
