"""Name a slow rank from how long each rank spends inside its operations. That needs no clock.

All ranks leave an operation together, so each is inside it for the transfer, and for as long as it
came before the last. Over all its groups, the rank that the others wait for is therefore inside for
the least time. A rank that is late only because it waited elsewhere has that wait in its total.

So the work is on a table of *shares*: for each period and rank, the part of the time that it was
inside. A rank's peers are the ranks of its pipeline stage whose groups are of the same sizes.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from statistics import median_low

import numpy as np

from otel_causal.basics import SECOND
from otel_causal.recorder.reports import PERIOD, Inside, Report
from otel_causal.spans.kernels import Column
from otel_causal.stragglers.diagnosis import Diagnosis, Stage
from otel_causal.stragglers.slowness import Lateness, Yardstick, persists, slow_among
from otel_causal.stragglers.timeline import lower_medians

Reports = Mapping[int, Mapping[int, Report]]  # by rank, and then by period

WINDOW = 5  # periods, in four of which a rank must be late
# Ranks leave a little apart, by a part of the transfer. On real jobs that put healthy ranks up to a
# sixth under the next, and a slow rank was at least a quarter under.
_SCATTER = 0.2
_STEPS_A_ROW = 2  # or a wait that comes once a step would be in only some of the rows
_MAIN_GROUP = 0.1  # of a rank's operations
_NOW_AND_THEN = 3  # rows, since start-up may take up the first one or two


class Timed:
    """Fills in a diagnosis. Its steps are the table's rows, each of one or more periods."""

    def __init__(self, reports: Reports, found: Diagnosis, slow_percent: float, live: bool) -> None:
        self._found, self._least = found, slow_percent / 100
        self._by = Yardstick(self._least * SECOND, SECOND, WINDOW, live)
        self._ranks = [found.ranks[rank] for rank in sorted(reports)]
        self._reports = [reports[rank.rank] for rank in self._ranks]
        latest = [own[max(own)] for own in self._reports]
        step = median_low([report.step for report in latest])
        self._periods_a_row = max(math.ceil(_STEPS_A_ROW * step / PERIOD), 1)
        for rank, report in zip(self._ranks, latest, strict=True):
            rank.stage = report.stage
        self._fill_table()

    def _fill_table(self) -> None:
        cells = [
            (period // self._periods_a_row, place, one.elapsed, sum([g.time for g in one.inside]))
            for place, own in enumerate(self._reports)
            for period, one in own.items()
            if one.elapsed
        ]
        numbers, places, elapsed, inside = np.array(cells, float).reshape(-1, 4).T
        self._rows, row = np.unique(numbers.astype(int), return_inverse=True)
        shape = len(self._rows), len(self._ranks)
        cell, size = row * shape[1] + places.astype(int), shape[0] * shape[1]
        inside, elapsed = (np.bincount(cell, ns, size).reshape(shape) for ns in (inside, elapsed))
        elapsed = np.where(elapsed, elapsed, np.nan)
        self._shares, self._lengths = inside / elapsed, lower_medians(elapsed, axis=1)

    def name(self) -> None:
        found = self._found
        found.is_timed, found.steps = True, [*range(1, len(self._rows) + 1)]
        if not found.steps:
            return
        found.duration = round(self._lengths.sum())
        self._note_pace()
        roles = [np.array(places) for places in self._roles().values()]
        for peers in roles:
            self._name_ranks(peers)
        self._name_stages()
        self._name_groups()
        if found.savings or (len(found.steps) >= WINDOW - 1 and not found.unseen):
            found.lost = max(found.savings.values(), default=0)

    def _note_pace(self) -> None:
        steps = defaultdict(list)
        for own in self._reports:
            for period, report in own.items():
                steps[period // self._periods_a_row].append(report.step)
        lengths = (median_low(steps[row]) for row in self._rows.tolist())
        self._found.step_lengths = {row: length for row, length in enumerate(lengths, 1) if length}

    def _roles(self) -> dict[object, list[int]]:
        roles = defaultdict(list)
        for place, own in enumerate(self._reports):
            counts = Counter[int]()
            for group in (group for report in own.values() for group in report.inside):
                counts[group.size] += group.operations
            sizes = {size for size, count in counts.items() if count > _MAIN_GROUP * counts.total()}
            roles[self._ranks[place].stage, frozenset(sizes)].append(place)
        return dict(roles.items())

    def _name_ranks(self, peers: Column) -> None:
        found, shares = self._found, self._shares[:, peers]
        usual = -lower_medians(-shares, axis=1)[:, None]
        late = (usual - shares).clip(0)
        waiting = np.nansum(shares - np.fmin.reduce(shares, axis=1)[:, None], axis=1)
        waiting, last = waiting * self._lengths, np.nan_to_num(shares, nan=np.inf).argmin(axis=1)
        found.waited += round(waiting.sum())
        caused = np.bincount(last, waiting, len(peers))
        for column, place in enumerate(peers.tolist()):
            rank = self._ranks[place]
            rank.caused_wait = round(caused[column])
            rank.late = late[:, column] * self._lengths if len(peers) > 1 else np.zeros(0)
        for column, lateness, saving in self._standing_out(shares, late):
            rank = self._ranks[peers[column]]
            rank.verdict, rank.lateness, rank.saving = "slow", lateness, saving
            rank.inside = self._typical(lateness, shares[:, column], usual[:, 0])
            found.savings["rank"] = max(found.savings.get("rank", 0), saving)

    def _name_stages(self) -> None:
        stages = np.array([rank.stage for rank in self._ranks])
        numbers = np.unique(stages).tolist()
        if len(numbers) < 2:
            return
        shares = np.column_stack(
            [-lower_medians(-self._shares[:, stages == n], 1) for n in numbers]
        )
        usual = -lower_medians(-shares, axis=1)
        late = (usual[:, None] - shares).clip(0)
        for place, rank in enumerate(self._ranks):
            if not len(rank.late):  # it has no peer
                rank.late = late[:, numbers.index(stages[place])] * self._lengths
        for column, lateness, gap in self._standing_out(shares, late):
            own = [rank for rank in self._ranks if rank.stage == numbers[column]]
            for rank in (rank for rank in own if not rank.lateness):
                rank.verdict, rank.lateness = "slow", lateness
                rank.inside = self._typical(lateness, shares[:, column], usual)
            saving = gap * (1 - 1 / len(numbers))  # since the others take on its extra work
            ranks = [rank.rank for rank in own]
            self._found.heavy_stages.append(Stage(numbers[column], ranks, lateness, saving))
            self._found.savings["stage"] = max(self._found.savings.get("stage", 0), saving)

    def _standing_out(self, shares: Column, late: Column) -> Iterator[tuple[int, Lateness, float]]:
        """Each column that keeps being under the others, with the share of all time it lacks."""
        hits = _below_a_gap(shares, self._least)
        is_persistent = persists(hits, self._by)
        counts = hits.sum(axis=0)
        is_alone = (counts >= _NOW_AND_THEN) & (counts == counts.sum()) & (not self._by.live)
        for column in (is_persistent | is_alone).nonzero()[0].tolist():
            rows = hits[:, column].nonzero()[0]
            lost = late[rows, column] * self._lengths[rows]
            typical, total = round(np.median(lost)), round(lost.sum())
            lateness = Lateness(bool(is_persistent[column]), typical, rows.tolist(), total)
            since = self._lengths[rows[0] if self._by.live else 0 :].sum()
            yield column, lateness, min(total / since, 1)

    @staticmethod
    def _typical(lateness: Lateness, own: Column, usual: Column) -> tuple[float, float]:
        return float(np.median(own[lateness.steps])), float(np.median(usual[lateness.steps]))

    def _name_groups(self) -> None:
        peers: dict[object, dict[str, list[int]]] = defaultdict(dict)
        for name, by_period in self._whole_groups().items():
            hosts = {self._found.ranks[rank].host for rank in self._found.members[name]}
            if series := _transfers(by_period):
                shape, size, transfers = series
                peers[shape, size, len(hosts) == 1][name] = transfers
        found = self._found
        found.slow_groups, found.uneven_groups = slow_among(peers, self._by)
        if found.slow_groups:
            extra = max(group.transfer - group.usual for group in found.slow_groups)
            found.savings["fabric"] = min(extra / SECOND, 1)

    def _whole_groups(self) -> dict[str, dict[int, list[tuple[Inside, int]]]]:
        """By group and period, each member's time and the time that it covers. A wait for a rank
        that does not report would pass for a transfer, so only periods with all of them count."""
        groups: dict[str, dict[int, list[tuple[Inside, int]]]] = defaultdict(dict)
        for rank, own in zip(self._ranks, self._reports, strict=True):
            for period, report in own.items():
                for group in report.inside:
                    if group.size and group.operations and report.elapsed:
                        groups[group.group].setdefault(period, []).append((group, report.elapsed))
                        self._found.members.setdefault(group.group, set()).add(rank.rank)
        return {
            name: {at: own for at, own in sorted(periods.items()) if len(own) == own[0][0].size}
            for name, periods in groups.items()
        }


def _below_a_gap(shares: Column, least: float) -> Column:
    """In each row, those under its highest wide gap that has at most half of the columns below."""
    ordered = np.sort(shares, axis=1)
    is_wide = np.diff(ordered, axis=1) > np.maximum(least, _SCATTER * ordered[:, 1:])
    is_wide &= 2 * np.arange(1, shares.shape[1]) <= np.isfinite(shares).sum(axis=1, keepdims=True)
    highest = np.where(is_wide, ordered[:, :-1], -np.inf).max(axis=1, initial=-np.inf)
    found: Column = shares <= highest[:, None]
    return found


def _transfers(periods: dict[int, list[tuple[Inside, int]]]) -> tuple[int, int, list[int]] | None:
    """A group's shape and size, and by period its time in transfer, for a second of its usual pace.

    That is the time of the member that waited least. Periods of another shape are left out.
    """
    quickest = [
        min(own, key=lambda one: one[0].time / one[0].operations) for own in periods.values()
    ]
    if not quickest:
        return None
    shape = Counter(group.shape for group, _ in quickest).most_common(1)[0][0]
    alike = [(group, elapsed) for group, elapsed in quickest if group.shape == shape]
    pace = median_low([group.operations * SECOND / elapsed for group, elapsed in alike])
    return shape, alike[0][0].size, [round(g.time / g.operations * pace) for g, _ in alike]
