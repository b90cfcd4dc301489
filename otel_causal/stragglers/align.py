"""Put the ranks on one clock. They leave a collective together, and a receive ends after its send
began."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from otel_causal.skew.evidence import COLLECTIVE, DELIVERY, ROW, Sample
from otel_causal.skew.solve import solve
from otel_causal.skew.survey import Clock
from otel_causal.skew.track import Track
from otel_causal.spans.kernels import (
    Column,
    Records,
    factorize,
    hashed,
    least_of_each,
    medians_in,
    rows_by_group,
)
from otel_causal.spans.kernels import ranks as places_among
from otel_causal.spans.model import Origin
from otel_causal.units import Reference

_MOST_EXITS = 400  # of a pair of ranks, spread over the job


def clocks_of(
    parts: Records, hosts: dict[int, str], threshold: int, references: Sequence[Reference]
) -> dict[int, Clock]:
    """By rank. Each counts as a clock, since a profiler may keep a time of its own."""
    parts = parts.compress(~parts["is_muddled"])
    ranks, process = np.unique(parts["rank"], return_inverse=True)
    cause, effect = np.concatenate([_exits(parts), _deliveries(parts)], axis=1)
    if not len(cause):
        return {}
    is_message = parts["is_message"][effect]
    order = np.lexsort((parts["entry"][cause], is_message, process[effect], process[cause]))
    cause, effect, is_message = cause[order], effect[order], is_message[order]
    rows = np.zeros(len(cause), ROW)
    rows["cause"], rows["effect"] = process[cause], process[effect]
    rows["sent"], rows["cause_end"] = parts["entry"][cause], parts["exit"][cause]
    rows["received"] = rows["effect_end"] = parts["exit"][effect]
    rows["kind"] = np.where(is_message, DELIVERY, COLLECTIVE)
    # A profiler may be off by itself, so a host vouches for its first rank alone.
    first = {hosts[rank]: str(rank) for rank in ranks[::-1]}
    given = [one._replace(clock=first[one.clock]) for one in references if one.clock in first]
    sample = Sample(rows, [Origin("", str(rank)) for rank in ranks], {})
    clocks = solve(sample, threshold, given).clocks.values()
    return {int(clock.id): _steadied(clock, threshold) for clock in clocks}


def _steadied(clock: Clock, threshold: int) -> Clock:
    """A busy host leaves its collectives late for a while, which is not its clock at its worst."""
    if (track := clock.track) and clock.is_wrong and not clock.steps:
        offsets = track.at(np.linspace(track.start[0], track.end[-1], 101))
        low, usual, high = np.quantile(offsets, [0.25, 0.5, 0.75])
        if abs(usual) > max(threshold, 10 * (high - low)):
            return replace(clock, offset=round(usual))
    return clock


def _exits(parts: Records) -> Column:
    """Each rank's exit follows the entry of its round's lowest rank, and the other way round."""
    rows = (parts["waits"] & parts["binds_all"]).nonzero()[0]
    anchors = rows[parts["round"][rows].searchsorted(parts["round"][rows])]
    pairs = np.array([anchors, rows])[:, anchors != rows]
    pair = factorize(hashed(*parts["rank"][pairs]))[1]
    strides = -(-np.bincount(pair) // _MOST_EXITS)
    pairs = pairs[:, places_among(pair) % strides[pair] == 0]
    return np.append(pairs, pairs[::-1], axis=1)


def _deliveries(parts: Records) -> Column:
    """Sends and their receives. The quickest in each step says all that the others do."""
    first = ((np.diff(parts["round"]) == 0) & parts["is_message"][1:]).nonzero()[0]
    send, recv = first + parts["is_recv"][first], first + ~parts["is_recv"][first]
    send, recv = (rows[parts["waits"][recv]] for rows in (send, recv))
    slices = factorize(hashed(parts["channel"][recv], parts["step"][recv]))[1]
    return np.array([send, recv])[
        :, least_of_each(slices, parts["exit"][recv] - parts["entry"][send])
    ]


def aligned(parts: Records, clocks: dict[int, Clock]) -> Records:
    """A copy with its times as the good clocks had them."""
    raw, parts = parts, parts.copy()
    ranks, place = np.unique(parts["rank"], return_inverse=True)
    jumping = []
    for rank, rows in zip(ranks.tolist(), rows_by_group(place), strict=True):
        clock = clocks.get(rank) or Clock("")
        if clock.track and clock.steps:
            jumping.append((clock.track, rows))
            continue
        for side in ("entry", "exit"):
            readings, offsets = parts[side][rows], np.array(clock.offset or 0)
            if track := clock.track:
                offsets = track.at_reading(readings, track.read(readings, 0)[0]).astype(np.int64)
            parts[side][rows] = readings - offsets
    if jumping:
        hints = _about_when(parts, np.concatenate([rows for _, rows in jumping]))
        for track, rows in jumping:
            for side in ("entry", "exit"):
                parts[side][rows] -= _offsets_near(track, parts[side][rows], hints[rows])
    parts["offset"] = raw["entry"] - parts["entry"]
    return parts


def _about_when(parts: Records, doubtful: Column) -> Column:
    """For each part, when the other ranks left its round, or else a round of its step."""
    steady = np.delete(parts, doubtful) if len(doubtful) < len(parts) else parts
    steps, step = np.unique(parts["step"], return_inverse=True)
    exits = steady["exit"].astype(float)
    by_step = medians_in(steps.searchsorted(steady["step"]), exits, len(steps))
    known = np.isfinite(by_step).nonzero()[0]
    by_step = by_step[known[(known.searchsorted(step, "right") - 1).clip(0)]]
    by_round = medians_in(steady["round"], exits, parts["round"].max() + 1)[parts["round"]]
    return np.where(np.isnan(by_round), by_step, by_round)


def _offsets_near(track: Track, readings: Column, hints: Column) -> Column:
    """A clock that was set back read some times twice, so the hints choose among its pieces."""
    pieces = (track.piece(hints) + np.array([[0], [-1], [1]])).clip(0, len(track.end) - 1)
    offsets = track.at_reading(readings, pieces)
    times = readings - offsets
    earliest, latest = (
        np.append(-np.inf, track.end)[pieces],
        np.append(track.start, np.inf)[pieces + 1],
    )
    misfit = 1000 * np.abs(times - times.clip(earliest, latest)) + np.abs(times - hints)
    chosen: Column = offsets[misfit.argmin(axis=0), np.arange(len(readings))].astype(np.int64)
    return chosen


def is_unfit(parts: Records, threshold: int) -> Column:
    """For each aligned part, whether some rank left its round before another had entered."""
    round_, count = parts["round"], parts["round"].max(initial=0) + 1
    last_entry, is_early = np.zeros(count, np.int64), np.zeros(count, bool)
    np.maximum.at(last_entry, round_, parts["entry"])
    is_early[round_[needs_everyone(parts) & (parts["exit"] < last_entry[round_] - threshold)]] = 1
    found: Column = is_early[round_]
    return found


def needs_everyone(parts: Records) -> Column:
    found: Column = parts["waits"] & (parts["binds_all"] | parts["is_recv"])
    return found
