"""When spans reach `serve`, its own clock is a third party that can say which side is right."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from otel_causal.basics import MS, SECOND
from otel_causal.skew.evidence import ARRIVAL, Sample
from otel_causal.skew.survey import Survey
from otel_causal.spans.kernels import Column

_LONGEST_FRESH, _LONGEST_MEMORY = 50 * MS, 60 * SECOND


class Live(NamedTuple):
    """The `serve` that took the evidence."""

    clock: str
    epoch: float  # what it read, in ns, when the evidence's own time was zero
    blamed: frozenset[str] = frozenset()  # in its last survey


def vouched_for(survey: Survey, sample: Sample, live: Live) -> list[str]:
    """From each set of suspects, the one with which our own clock agrees, unless it is ours."""
    sides: dict[object, dict[str, int]] = defaultdict(dict)
    for clock in survey.clocks.values():
        if hop := clock.wrong_hop:
            sides[hop[:2]] = {hop.cause: hop.least, hop.effect: 0}
        elif clock.verdict == "suspect":
            sides[clock.group][clock.id] = clock.offset or 0
    rows, found = sample.rows[sample.rows["kind"] == ARRIVAL], []
    lags = rows["received"] + live.epoch - rows["sent"]
    ages = (rows["seen"].max(initial=0) - rows["seen"]) * SECOND
    for offsets in (side for side in sides.values() if live.clock not in side):
        # Only since the clocks last moved, or an old lag would be set beside a new offset.
        held_for = min(_LONGEST_MEMORY, *(survey.clocks[name].held_for for name in offsets))
        least, recent = dict.fromkeys(offsets, np.inf), ages < held_for - SECOND
        for process, lag in zip(rows["cause"][recent].tolist(), lags[recent].tolist(), strict=True):
            if (name := survey.name_of(sample.origins[process])) in least:
                least[name] = min(least[name], lag)
        side = _our_side(np.array([*offsets.values()], float), np.array([*least.values()]))
        found += [] if side is None else [[*offsets][side]]
    return found


def _our_side(offsets: Column, lags: Column) -> int | None:
    """No span arrives early, which proves a clock ahead of ours. But a slow exporter looks like
    a clock that is behind, so that is believed only if it is far behind a clock that is fresh."""
    ours, apart = (offsets + lags).min(), np.ptp(offsets)  # ours is at most that
    side = int(np.where(offsets <= ours + apart / 10, offsets, -np.inf).argmax())
    lag, others = ours - offsets[side], offsets - offsets[side]
    above, below = (way[way > apart / 4].min(initial=np.inf) for way in (others, -others))
    is_near = -apart / 10 <= lag < min(above / 2, below / 4)
    return side if is_near and below >= _LONGEST_FRESH else None
