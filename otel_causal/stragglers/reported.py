"""A job as its ranks report it from their Flight Recorders, live or in a capture."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import median_high

from otel_causal.basics import SECOND
from otel_causal.recorder.reports import PERIOD, Report, Tail
from otel_causal.stragglers.diagnosis import Diagnosis, Rank
from otel_causal.stragglers.dump_files import Dump
from otel_causal.stragglers.hangs import Hang
from otel_causal.stragglers.positions import Positions
from otel_causal.stragglers.timed import WINDOW, Timed
from otel_causal.stragglers.words import numbered

_PERIODS_KEPT, _STEPS_KEPT = 36, 20
_SILENT_PERIODS = 3
_LEAST_PATIENCE, _PATIENCE_AT_FIRST = 2 * PERIOD, 120 * SECOND
_TROUBLES = {
    "off": "The Flight Recorder is off on {}. Set TORCH_FR_BUFFER_SIZE=2000.",
    "untimed": "The Flight Recorder gives no durations on {}. Set TORCH_NCCL_ENABLE_TIMING=1.",
    "overran": (
        "The Flight Recorder overran on {}, so only a sample of the operations is timed. A larger"
        " TORCH_FR_BUFFER_SIZE times more of them, at more cost."
    ),
}


class Reported:
    def __init__(self, name: str) -> None:
        self.name, self.seen = name, 0.0
        self.hosts: dict[int, str] = {}
        self.diagnosis: Diagnosis | None = None
        self.baseline: int | None = None  # outlives the periods that set it
        self._reports: dict[int, dict[int, Report]] = defaultdict(dict)  # by rank and period
        self._tails: dict[int, Tail] = {}
        self._heard: dict[int, float] = {}
        self._longest = 0  # of the waits from which it has recovered

    @property
    def size(self) -> int:
        tails = sum(len(tail.entries) for tail in self._tails.values())
        return sum(map(len, self._reports.values())) + tails // 4

    def add(self, report: Report, host: str, seen: float = 0) -> None:
        self._reports[report.rank][report.period] = report._replace(tail=None)
        self.hosts[report.rank], self._heard[report.rank], self.seen = host, seen, seen
        self._longest = max(self._longest, report.longest)
        if report.tail:
            self._tails[report.rank] = report.tail
        elif not report.stalled:
            self._tails.pop(report.rank, None)

    def trim(self, most: int) -> None:
        """To the latest periods, and to about so many reports."""
        for own in self._reports.values():
            step = own[max(own)].step
            wanted = max(_PERIODS_KEPT, _STEPS_KEPT * step // PERIOD)
            for period in sorted(own)[: -max(min(wanted, most // len(self._reports)), WINDOW + 1)]:
                del own[period]

    def note(self, found: Diagnosis) -> None:
        self.diagnosis = found
        self.baseline = min(filter(None, (self.baseline, found.baseline)), default=None)

    def copy(self) -> Reported:
        """For a thread."""
        copy = Reported(self.name)
        copy._reports.update((rank, dict(own)) for rank, own in self._reports.items())
        copy.hosts, copy._tails, copy._heard = (
            dict(self.hosts),
            dict(self._tails),
            dict(self._heard),
        )
        copy.seen, copy._longest = self.seen, self._longest
        return copy

    def diagnose(self, slow_percent: float, live: bool = False) -> Diagnosis:
        reports = self._on_one_clock()
        latest = {rank: own[max(own)] for rank, own in reports.items()}
        periods = [period for own in reports.values() for period in own]
        ranks = {rank: Rank(rank, self.hosts[rank]) for rank in sorted(reports)}
        found = Diagnosis(self.name, ranks, {}, (min(periods) * PERIOD, max(periods) * PERIOD))
        world_size = max(report.world_size for report in latest.values())
        found.unseen = set(range(world_size)) - ranks.keys()
        found.missing_ranks, found.notes = len(found.unseen), [*_troubles(latest)]
        Timed(reports, found, slow_percent, live).name()
        found.note_hang(self._hang(latest, world_size, is_under_way=len(found.steps) > 1))
        return found

    def _on_one_clock(self) -> dict[int, dict[int, Report]]:
        """A rank whose clock is far off numbers its periods otherwise."""
        newest = {rank: max(own) for rank, own in self._reports.items()}
        heard = {rank for rank in newest if not self._is_silent(rank)}
        usual = median_high([newest[rank] for rank in heard])
        moved = {}
        for rank, own in self._reports.items():
            by = usual - newest[rank]
            is_off = rank in heard and abs(by) > (_SILENT_PERIODS if self.seen else len(own))
            moved[rank] = {period + by: one for period, one in own.items()} if is_off else own
        return moved

    def _is_silent(self, rank: int) -> bool:
        return (self.seen - self._heard[rank]) * SECOND > _SILENT_PERIODS * PERIOD

    def _hang(self, latest: dict[int, Report], world_size: int, is_under_way: bool) -> Hang | None:
        """A wait is no hang until it is twice as long as any from which the job has recovered."""
        tails = {rank: tail for rank, tail in self._tails.items() if latest[rank].stalled}
        lasted = max((latest[rank].stalled for rank in tails), default=0)
        patience = max(_LEAST_PATIENCE, 2 * self._longest) if is_under_way else _PATIENCE_AT_FIRST
        if lasted < patience:
            return None
        dumps = {rank: Dump(Path(), rank, *tail) for rank, tail in tails.items()}
        groups = {name: ranks for tail in tails.values() for name, ranks in tail.groups.items()}
        unknown = frozenset(range(world_size)).difference(dumps)
        if hang := Positions(dumps, groups).hang(unknown):
            hang.lasted, hang.since = lasted, self.seen
        return hang


def _troubles(latest: dict[int, Report]) -> Iterator[str]:
    for trouble, told in _TROUBLES.items():
        if ranks := [rank for rank, report in latest.items() if report.trouble == trouble]:
            yield told.format(numbered(ranks))
