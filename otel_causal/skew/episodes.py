"""When each hop ran backwards.

A right clock is within half the threshold of true time. So a bound below minus the threshold is a
*witness*: its first clock led its second by more than two right clocks can. An *episode* is a run
of witnesses on one hop. It is broken where a bound shows the two clocks closer than that, or where
witnesses cease for much longer than their own spacing explains.

A run of fewer than three is a *stray*: a faulty span, and no clock. It is struck from the
evidence. A pair of clocks with many strays is *torn*: no offset fits it, as when several machines
share one name. Nothing between those two is used.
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
        self._is_witness = gaps < -threshold
        self.is_torn = np.zeros(len(hops.first), bool)  # by hop
        self.all: list[Episode] = []
        if self._is_witness.any():
            self._strike_strays()
            self.all = self._episodes()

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
        hops, count = self.hops, len(self.is_torn)
        rows, is_last, _ = self._runs()
        run = is_last.cumsum() - is_last
        is_stray = np.bincount(run)[run] < LEAST_WITNESSES
        self.gaps[rows[is_stray]] = np.inf
        strays = np.bincount(hops.hop[rows[is_stray & is_last]], minlength=count)
        sound = np.bincount(hops.hop[rows[~is_stray]], minlength=count)
        sound += np.append(sound, 0)[hops.back]
        self.tear(
            ((strays >= LEAST_WITNESSES) & (strays * _WITNESSES_A_STRAY > sound)).nonzero()[0]
        )

    def _episodes(self) -> list[Episode]:
        rows, is_last, lasts = self._runs()
        ends = is_last.nonzero()[0]
        found = []
        for own, end in zip(np.split(rows, ends + 1), ends, strict=False):
            hop = int(self.hops.hop[own[0]])
            clocks = int(self.hops.first[hop]), int(self.hops.second[hop])
            found.append(Episode(hop, *clocks, own, bool(lasts[end])))
        return [episode for episode in found if len(episode.rows) >= LEAST_WITNESSES]

    def _runs(self) -> tuple[Column, Column, Column]:
        """The witnesses, whether each is the last of its run, and whether that run still lasts."""
        hops, rows = self.hops, (self.gaps < -self.threshold).nonzero()[0]
        hop, size = hops.hop[rows], -self.gaps[rows]
        is_final = np.diff(hop, append=-1) != 0
        following = np.where(is_final, hops.starts[hop + 1], np.roll(rows, -1))
        until = np.where(is_final, np.inf, np.roll(hops.time[rows], -1))
        least = np.where(is_final, size / 2, np.minimum(size, np.roll(size, -1)))

        closest = least_between(self.gaps, *hops.during(hops.back[hop], hops.time[rows], until))
        nearness = np.where(hops.bounds.kind == ONE_WAY, np.abs(self.gaps), np.inf)
        nearest = least_between(nearness, rows + 1, following).clip(self.threshold)
        is_closer = np.minimum(closest, _COINCIDENCE * nearest) < least - self.threshold
        is_silent = following - rows > _LONGEST_SILENCE * _spacing(hop, rows)
        is_broken = is_closer | is_silent
        return rows, is_final | is_broken, is_final & ~is_broken

    def is_at_a_torn_end(self) -> Column:
        """For each clock, whether it is torn from a peer and tied both ways to none."""
        hops = self.hops
        torn = marked(hops.clocks, np.append(hops.first[self.is_torn], hops.second[self.is_torn]))
        return torn & ~marked(hops.clocks, hops.first[~self.is_torn & (hops.back >= 0)])


def _spacing(hop: Column, rows: Column) -> Column:
    """For each witness, how many of its hop's bounds there are from one witness to the next."""
    extent = -least_in(hop, -rows)[hop] - least_in(hop, rows)[hop]
    return (extent + 1) / np.bincount(hop)[hop]
