"""Find the clocks that are read only at each timer interrupt.

Such a clock's readings lie on a grid, so the step from one to the next is a whole number of
ticks. The tick is guessed from the smallest differences between steps, and from the usual values.
Each guess is refined against the steps, and the coarsest that nearly all of them fit is taken.
"""

from __future__ import annotations

import numpy as np

from otel_causal.basics import MS, SECOND
from otel_causal.skew.evidence import CALL, Sample
from otel_causal.spans.kernels import Column, factorize, marked, rows_by_group

_SHORTEST, _LONGEST = 0.9 * MS, 1.1 * SECOND
_WINDOWS = 15.625 * MS
_USUAL = [MS, 4 * MS, 10 * MS, _WINDOWS, SECOND]
_FEWEST_STEPS, _FEW_READINGS, _MOST_READINGS = 2, 8, 1000
_LONGEST_STEP = 100 * SECOND  # past which the number of ticks in it is uncertain
_OFF_THE_GRID, _ON_THE_GRID_SHARE = 0.005, 0.9  # the first is a part of a tick
_JUMPING_SHARE = 0.02


def ticks_of(sample: Sample, doubted: Column, jumps: Column) -> Column:
    """By process, from its service's readings on its machine. Only the `doubted` are searched.
    `jumps` has how far each row's gap is from that of the row before it.

    Sends and receipts are searched apart, since a runtime may read its clock only for the root.
    """
    rows, origins = sample.rows, sample.origins
    services = factorize(np.array([hash((o.clock, o.service)) for o in origins], np.int64))[1]
    is_wanted = marked(len(origins), services[doubted])
    is_wanted[services[[origin.resolution is not None for origin in origins]]] = False
    ticks = np.zeros(len(origins), np.int64)
    for end, time in (("cause", "sent"), ("effect", "received")):
        service, readings = services[rows[end]], rows[time]
        chosen = (is_wanted[service] & (rows["kind"] <= CALL)).nonzero()[0]
        numbers, place = np.unique(service[chosen], return_inverse=True)
        for number, places in zip(numbers, rows_by_group(place), strict=True):
            tick = _grid(readings[chosen[places[:_MOST_READINGS]]])
            if tick > ticks[number] and not _is_paced(tick, jumps[chosen[places]]):
                ticks[number] = tick
    return ticks[services]


def _is_paced(tick: int, jumps: Column) -> bool:
    """Traffic that is paced by a timer lies on a grid too, but its gaps do not jump.
    A few may fail to by chance, and no such timer is set to Windows' tick."""
    is_windows = len(jumps) < _FEW_READINGS and abs(tick - _WINDOWS) < MS / 10
    return not is_windows and (jumps > tick / 4).mean() <= _JUMPING_SHARE


def _grid(readings: Column) -> int:
    """The coarsest on which nearly all of these lie, or zero."""
    steps = np.sort(np.diff(np.sort(readings))).astype(float)
    steps = steps[(steps > 0) & (steps < _LONGEST_STEP)]
    spacings = np.diff(steps, prepend=0)
    is_between = (spacings > _SHORTEST / 8) & (spacings < _SHORTEST)
    if len(steps) < _FEWEST_STEPS or is_between.sum() > 2 + len(steps) / 30:
        return 0
    guesses = np.sort(spacings[spacings > _SHORTEST])[:3, None] / np.arange(1, 4)
    ticks = np.append(guesses, _USUAL)[:, None]
    for count in (len(steps) // 4 + 1, len(steps)):  # the short steps count their ticks surely
        multiples = (steps[:count] / ticks).round().clip(1)
        ticks = np.sort(steps[:count] / multiples)[:, count // 2, None]
    off = np.abs(steps / ticks - (steps / ticks).round().clip(1))
    is_grid = ((off < _OFF_THE_GRID).mean(axis=1) > _ON_THE_GRID_SHARE) & (ticks[:, 0] > _SHORTEST)
    return round(ticks[is_grid & (ticks[:, 0] < _LONGEST)].max(initial=0))
