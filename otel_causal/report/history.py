"""The course of events, for the charts: offsets, and the share of edges with a violation.

`serve` keeps its evidence whole for two minutes, so it adds to one of these after each survey.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from otel_causal.basics import MS
from otel_causal.skew.evidence import Sample
from otel_causal.skew.survey import Survey
from otel_causal.skew.track import Track
from otel_causal.spans.kernels import Column

# Times are in ms, by the good clocks.
Piece = tuple[int, int, int, int]  # its first time and offset, and its last
Bar = tuple[int, int, int, int]  # its first and last time, its edges, and its violations

_BUCKET_BITS, _MOST_BARS, _MOST_PIECES = 12, 900, 300  # 4 s
_MOST_TRACKS, _MOST_QUIET, _LONGEST_GAP_MS = 200, 30, 10_000
_OPEN_MS, _KEPT_MS = 60_000, 86_400_000  # how much of the past a new survey may redraw; and a day


class History:
    def __init__(self) -> None:
        self.tracks: dict[str, list[Piece]] = {}
        self._counts: dict[int, tuple[int, int]] = {}  # edges and violations, by bucket
        self._latest = 0

    def add(self, sample: Sample, survey: Survey, since: float = -np.inf) -> History:
        """Evidence that was seen before `since` has been thinned, and is left out."""
        rows = sample.rows[(sample.rows["edges"] > 0) & (sample.rows["seen"] >= since)]
        if len(rows):
            times = true_times(rows, sample, survey) // MS
            self._count(times, rows)
            self._follow(survey, int(np.quantile(times, 0.98)))
        return self

    def _count(self, times: Column, rows: Column) -> None:
        """A bucket gains edges as they arrive, and then loses them with age. Its most is right."""
        buckets, bucket = np.unique(times >> _BUCKET_BITS, return_inverse=True)
        sums = (
            np.bincount(bucket, rows[key]).astype(int).tolist() for key in ("edges", "violations")
        )
        for key, edges, violations in zip(buckets.tolist(), *sums, strict=True):
            self._counts[key] = max(self._counts.get(key, (0, 0)), (edges, violations))
        most = max(len(buckets), _KEPT_MS >> _BUCKET_BITS)
        for key in list(self._counts)[:-most] if len(self._counts) > most else ():
            del self._counts[key]

    def _follow(self, survey: Survey, latest: int) -> None:
        if latest == self._latest:  # with no news, the evidence only thins
            return
        cut, self._latest = latest - _OPEN_MS if self._latest else -(2**62), latest
        named = {incident.clock for incident in survey.incidents}
        tracks = {clock.id: clock.track for clock in survey.worst_first() if clock.track}
        odd = [name for name in tracks if survey.clocks[name].verdict != "ok" or name in named]
        quiet = sorted(tracks.keys() - {*odd}, key=lambda name: (name not in self.tracks, name))
        for name in odd[:_MOST_TRACKS] + quiet[:_MOST_QUIET]:
            past = _between(self.tracks.pop(name, []), latest - _KEPT_MS, cut)
            fresh = _between(_pieces(tracks[name]), cut, 2**62)
            self.tracks[name] = _joined([*past, *fresh], survey.threshold)[-_MOST_PIECES:]
        for name in list(self.tracks)[: -(_MOST_TRACKS + _MOST_QUIET)]:
            del self.tracks[name]

    def bars(self) -> list[Bar]:
        """Wider ones for a long capture, or for all but the last half hour of a long run."""
        if not self._counts:
            return []
        keys = np.array(sorted(self._counts))
        counts = np.array([self._counts[key] for key in keys.tolist()])
        # A few spans an hour off must not squeeze the rest into a corner of the chart.
        edges = counts[:, 0].cumsum()
        first, last = keys[edges.searchsorted(np.array([0.02, 0.98]) * edges[-1])]
        is_near = np.abs(keys - (first + last) / 2) <= 1.5 * (last - first) + 15
        keys, counts = keys[is_near], counts[is_near]
        bits = int(np.ptp(keys) // (_MOST_BARS // 2)).bit_length()
        widths = np.where(keys >> bits < (keys[-1] - _MOST_BARS // 2) >> bits, 1 << bits, 1)
        starts, firsts = np.unique(keys // widths * widths, return_index=True)
        sums = np.add.reduceat(counts, firsts).T
        columns = starts << _BUCKET_BITS, starts + widths[firsts] << _BUCKET_BITS, *sums
        return list(zip(*(column.tolist() for column in columns), strict=True))


def true_times(rows: Column, sample: Sample, survey: Survey) -> Column:
    """By an end whose clock was never blamed; or else by the effect's, corrected."""
    clocks = [survey.clock_of(origin) for origin in sample.origins]
    is_off = np.array([bool(clock and clock.incidents) for clock in clocks])
    is_off |= np.array([origin.device for origin in sample.origins])
    times = np.where(is_off[rows["cause"]], rows["received"], rows["sent"])
    both = is_off[rows["cause"]] & is_off[rows["effect"]]
    for number in np.unique(rows["effect"][both]).tolist():
        if (clock := clocks[number]) and (track := clock.track):
            own = both & (rows["effect"] == number)
            readings = times[own].astype(float)
            times[own] -= track.at_reading(readings, track.read(readings, 0)[0]).astype(int)
    return times


def _pieces(track: Track) -> list[Piece]:
    firsts = track.at(track.start, np.arange(len(track.start)))
    columns = track.start // MS, firsts, track.end // MS, track.offset
    return list(zip(*(column.astype(int).tolist() for column in columns), strict=True))


def _at(piece: Piece, time: int) -> int:
    start, first, end, last = piece
    return first + (last - first) * (time - start) // max(end - start, 1)


def _between(pieces: Iterable[Piece], since: int, until: int) -> list[Piece]:
    cut = ((piece, max(piece[0], since), min(piece[2], until)) for piece in pieces)
    return [(a, _at(piece, a), b, _at(piece, b)) for piece, a, b in cut if a < b]


def _joined(pieces: list[Piece], threshold: int) -> list[Piece]:
    """A piece that goes on along the line before it lengthens that. No line ever tilts."""
    joined = pieces[:1]
    for piece in pieces[1:]:
        (start, first, end, last), line = piece, joined[-1]
        error = max(abs(_at(line, start) - first), abs(_at(line, end) - last))
        if start - line[2] < _LONGEST_GAP_MS and error <= threshold / 4 + abs(first) / 200:
            joined[-1] = line[0], line[1], end, _at(line, end)
        else:
            joined.append(piece)
    return joined
