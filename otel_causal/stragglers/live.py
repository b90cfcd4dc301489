"""Watch running jobs for stragglers. Spans are taken on arrival, so `--hold` delays nothing."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from heapq import nlargest

from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from otel_causal.basics import SECOND, printable
from otel_causal.report.limiter import Limiter
from otel_causal.settings import Settings
from otel_causal.spans.kernels import Records
from otel_causal.spans.table import Labels, Table
from otel_causal.stragglers.captured import reports_in
from otel_causal.stragglers.diagnose import diagnose
from otel_causal.stragglers.diagnosis import Diagnosis
from otel_causal.stragglers.hangs import Hang
from otel_causal.stragglers.job import by_job
from otel_causal.stragglers.recent import SETTLE_SECONDS, Recent
from otel_causal.stragglers.reported import Reported
from otel_causal.stragglers.words import findings

log = logging.getLogger(__name__)

_MOST_JOBS, _WORST_RANKS = 100, 5
_BUDGET_A_PART = 2000  # a part, with its share of an analysis, takes about half of this
_GAUGES = {
    "job_step_seconds": ("The time that a recent step takes.", ()),
    "job_step_baseline_seconds": ("The same at the job's best.", ()),
    "job_wait_ratio": ("The share of their time for which ranks wait for one another.", ()),
    "job_lost_ratio": ("The share of its time that fixes would save.", ()),
    "job_waiting_seconds": ("How long its ranks have waited in a hang, until they give up.", ()),
    "job_matched": ("0 if the job's collectives could not be matched.", ()),
    "straggler": ("1 while a rank is named.", ("rank", "host", "kind")),
    "rank_caused_wait_ratio": ("Its share of the waiting, for the worst ranks.", ("rank", "host")),
    "slow_group": ("1 while a group's transfers are slow.", ("group",)),
}


class Jobs(Collector):
    def __init__(self, settings: Settings, now: Callable[[], float]) -> None:
        self._settings, self._now = settings, now
        self._watched: dict[str, Recent] = {}
        self._reported: dict[str, Reported] = {}
        self._parts, self._most_parts = 0, settings.max_memory // _BUDGET_A_PART
        self._telling = Limiter(50, 600, now)

    def add(self, table: Table, labels: Labels) -> None:
        for report, host in reports_in(table.reports, labels):
            if self._has_room_for(report.job, self._reported):
                self._parts += 1 + len(report.tail.entries if report.tail else ()) // 4
                job = self._reported.setdefault(report.job, Reported(report.job))
                job.add(report, host, self._now())
        for name, rows in by_job(table.collectives, labels) if len(table.collectives) else ():
            if self._has_room_for(name, self._watched):
                recent = self._recent(name, rows, labels)
                recent.seen, self._parts = self._now(), self._parts + len(rows)
                recent.job.add(rows, labels, recent.seen)
                recent.job.add_work(table.spans, labels, table.collectives["serial"])

    def _has_room_for(self, name: str, jobs: Collection[str]) -> bool:
        return self._parts <= 2 * self._most_parts and (name in jobs or len(jobs) < _MOST_JOBS)

    def _recent(self, name: str, rows: Records, labels: Labels) -> Recent:
        if name not in self._watched or self._watched[name].is_another_run(rows, labels):
            self._watched[name] = Recent(name)
            self._watched[name].is_another_run(rows, labels)
        return self._watched[name]

    @property
    def _jobs(self) -> dict[str, Recent | Reported]:
        """Where a job's ranks report, its other marks are only of its work on the CPU."""
        return {**self._watched, **self._reported}

    async def run(self) -> None:
        """It takes a tenth of the time, but a hang must not wait long to be named."""
        while True:
            began = time.monotonic()
            await self.refresh()
            await asyncio.sleep(min(max(10 * (time.monotonic() - began), 1), SETTLE_SECONDS / 2))

    async def refresh(self) -> None:
        self._forget()
        for name, recent in self._jobs.items():
            try:
                if found := await self._diagnose(recent):
                    if recent.diagnosis and recent.diagnosis.hang and not found.hang:
                        log.info("The job %s goes on again.", printable(found.job))
                    recent.note(found)
                    self._tell(found)
            except Exception:  # a fault of ours must not stop the spans
                if self._telling.allows("failure"):
                    log.exception("Could not analyse the job %s.", printable(name))

    async def _diagnose(self, recent: Recent | Reported) -> Diagnosis | None:
        if isinstance(recent, Reported):
            return await asyncio.to_thread(
                recent.copy().diagnose, self._settings.slow_percent, True
            )
        return await asyncio.to_thread(self._diagnose_spans, recent)

    def _diagnose_spans(self, recent: Recent) -> Diagnosis | None:
        job, settings = recent.settled(self._now()), self._settings
        judging = settings.threshold, settings.slow_percent, settings.reference, settings.ignore
        return diagnose(job, *judging, live=True) if job else None

    def _tell(self, found: Diagnosis) -> None:
        for note in found.notes:
            if self._telling.allows((found.job, note.partition(" on ")[0])):
                log.warning("%s", printable(f"Job {found.job}: {note}"))
        named = tuple(rank.rank for rank in found.ranks.values() if rank.verdict != "ok")
        if (found.hang or named or found.slow_groups) and self._telling.allows(
            (found.job, found.cause, named)
        ):
            if (hang := found.hang) and not hang.has_failed:
                found = replace(found, hang=replace(hang, lasted=_waited(hang, self._now())))
            log.warning("%s", printable(f"Job {found.job}: {' '.join(findings(found))}"))

    def _forget(self) -> None:
        oldest = self._now() - self._settings.remember / SECOND
        share = self._most_parts // max(1, len(self._watched) + len(self._reported))

        def is_kept(job: Recent | Reported) -> bool:
            job.trim(share)
            return job.seen > oldest and job.size <= 4 * share  # as ever new names would not be

        self._watched = {name: job for name, job in self._watched.items() if is_kept(job)}
        self._reported = {name: job for name, job in self._reported.items() if is_kept(job)}
        self._parts = sum(len(recent.job.chunks[0]) for recent in self._watched.values())
        self._parts += sum(job.size for job in self._reported.values())

    def collect(self) -> Iterator[Metric]:
        gauges = {
            name: Gauge(f"causal_{name}", help, labels=["job_name", *labels])
            for name, (help, labels) in _GAUGES.items()
        }
        for job_name, watched in self._jobs.items():
            for name, labels, value in _samples(watched, self._now()):
                if value is not None and len(gauges[name].samples) < self._settings.max_series:
                    gauges[name].add_metric([job_name, *labels], value)
        yield from gauges.values()


def _waited(hang: Hang, now: float) -> int:
    return hang.lasted + round((now - hang.since) * SECOND)


def _samples(
    watched: Recent | Reported, now: float
) -> Iterator[tuple[str, list[str], float | None]]:
    if (found := watched.diagnosis) is None:
        return
    yield "job_matched", [], found.matched
    yield "job_step_seconds", [], found.step_time and found.step_time / SECOND
    yield "job_step_baseline_seconds", [], watched.baseline and watched.baseline / SECOND
    yield "job_wait_ratio", [], found.wait_ratio
    yield "job_lost_ratio", [], found.lost
    if (hang := found.hang) and not hang.has_failed:
        yield "job_waiting_seconds", [], _waited(hang, now) / SECOND
    # A stage whose ranks are all alike is heavy by design, and pages nobody. Nor does any stage by
    # its time inside operations, since some overlap those with their work and others do not.
    stages = [stage for stage in found.heavy_stages if len(stage.ranks) > 1 or found.is_timed]
    by_design = {rank for stage in stages for rank in stage.ranks}
    by_design -= {rank.rank for rank in found.slow_alone}
    for rank in found.named("absent") + found.named("slow"):
        kind = "stage" if rank.verdict == "slow" and rank.rank in by_design else rank.verdict
        yield "straggler", [str(rank.rank), rank.host, kind], 1
    total = found.waited
    for rank in nlargest(
        _WORST_RANKS if total else 0, found.ranks.values(), lambda r: r.caused_wait
    ):
        yield "rank_caused_wait_ratio", [str(rank.rank), rank.host], rank.caused_wait / total
    for name in {*found.stalled_groups, *(group.name for group in found.slow_groups)}:
        yield "slow_group", [name], 1
