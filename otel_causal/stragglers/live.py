"""Watch running jobs for stragglers. Spans are taken on arrival, so `--hold` delays nothing."""

from __future__ import annotations

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from heapq import nlargest

from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from otel_causal.basics import SECOND
from otel_causal.report.limiter import Limiter
from otel_causal.settings import Settings
from otel_causal.spans.model import Span
from otel_causal.stragglers.diagnose import Diagnosis, diagnose
from otel_causal.stragglers.job import Group, Job, Round
from otel_causal.stragglers.words import findings

log = logging.getLogger(__name__)

_MOST_JOBS, _STEPS_KEPT, _WORST_RANKS = 100, 60, 5
_BUDGET_A_PART = 2000  # a part, with its share of an analysis, takes about a quarter of this
_SETTLE_SECONDS = 6  # SDKs send every 5 s, so until then a rank may only seem to be missing
_GAUGES = {
    "job_step_seconds": ("The time that a recent step takes.", ()),
    "job_step_baseline_seconds": ("The same at the job's best.", ()),
    "job_wait_ratio": ("The share of their time for which ranks wait for one another.", ()),
    "job_matched": ("0 if the job's collectives could not be matched.", ()),
    "straggler": ("1 while a rank is named.", ("rank", "host", "kind")),
    "rank_caused_wait_ratio": ("Its share of the waiting, for the worst ranks.", ("rank", "host")),
    "slow_group": ("1 while a group's transfers are slow.", ("group",)),
}


@dataclass
class _Watched:
    job: Job
    rounds: deque[tuple[float, str, int]] = field(default_factory=deque)  # as first seen
    seen: float = 0
    diagnosis: Diagnosis | None = None
    baseline: int | None = None  # outlives the steps that set it


class Jobs(Collector):
    def __init__(self, settings: Settings, now: Callable[[], float]) -> None:
        self._settings, self._now = settings, now
        self._watched: dict[str, _Watched] = {}
        self._parts, self._most_parts = 0, settings.max_memory // _BUDGET_A_PART
        self._telling = Limiter(50, 600, now)

    def add(self, spans: Iterable[Span]) -> None:
        now = self._now()
        for span in spans:
            assert span.collective
            name, group, _, sequence, *_ = span.collective
            if name not in self._watched and len(self._watched) < _MOST_JOBS:
                self._watched[name] = _Watched(Job(name))
            watched = self._watched.get(name)
            if watched is None or self._parts > 2 * self._most_parts:
                continue
            if group not in watched.job.groups or sequence not in watched.job.groups[group].rounds:
                watched.rounds.append((now, group, sequence))
            watched.job.add(span)
            watched.seen, self._parts = now, self._parts + 1

    async def run(self) -> None:
        while True:
            began = time.monotonic()
            await self.refresh()
            await asyncio.sleep(min(max(10 * (time.monotonic() - began), 1), 8))

    async def refresh(self) -> None:
        self._forget()
        for watched in list(self._watched.values()):
            settled, settings = self._settled(watched), self._settings
            if not settled.groups:
                continue
            try:
                found = await asyncio.to_thread(
                    diagnose,
                    settled,
                    settings.threshold,
                    settings.slow_percent,
                    settings.reference,
                    live=True,
                )
            except Exception:  # a fault of ours must not stop the spans
                if self._telling.allows("failure"):
                    log.exception("Could not analyse the job %s.", settled.name)
                continue
            watched.diagnosis = found
            watched.baseline = min(filter(None, (watched.baseline, found.baseline)), default=None)
            named = tuple(rank.rank for rank in found.ranks.values() if rank.verdict != "ok")
            if (named or found.slow_groups) and self._telling.allows((found.job, named)):
                log.warning("Job %s: %s", found.job, " ".join(findings(found)))

    def _forget(self) -> None:
        oldest = self._now() - self._settings.remember / SECOND
        self._watched = {
            name: w for name, w in self._watched.items() if w.seen > oldest and w.rounds
        }
        self._parts = sum(
            self._trim(w, self._most_parts // len(self._watched)) for w in self._watched.values()
        )

    def _trim(self, watched: _Watched, most_parts: int) -> int:
        """Drop the oldest rounds; return how many parts are left."""
        groups = watched.job.groups
        rounds = [groups[group].rounds[sequence] for _, group, sequence in watched.rounds]
        steps = list(dict.fromkeys(round_.step for round_ in reversed(rounds)))[:_STEPS_KEPT]
        parts, kept = sum(len(round_.parts) for round_ in rounds), set(steps)
        for round_ in rounds[:-1]:
            if parts <= most_parts and round_.step in kept:
                break
            _, group, sequence = watched.rounds.popleft()
            parts -= len(groups[group].rounds.pop(sequence).parts)
            if not groups[group].rounds:
                del groups[group]
        ranks = {
            rank for group in groups.values() for one in group.rounds.values() for rank in one.parts
        }
        watched.job.hosts = {rank: watched.job.hosts[rank] for rank in ranks}
        return parts

    def _settled(self, watched: _Watched) -> Job:
        """A copy for the thread, without the steps whose spans may still be on their way."""
        job, recent = watched.job, self._now() - _SETTLE_SECONDS
        rounds = [
            (at, name, sequence, job.groups[name].rounds[sequence])
            for at, name, sequence in watched.rounds
        ]
        unsettled = {one.step for at, _, _, one in rounds if at > recent}
        copy = Job(job.name, hosts=dict(job.hosts))
        for _, name, sequence, one in rounds:
            if one.step not in unsettled:
                group = copy.groups.setdefault(name, Group(job.groups[name].size))
                group.rounds[sequence] = Round(
                    one.operation, one.step, dict(one.parts), one.is_muddled
                )
        return copy

    def collect(self) -> Iterator[Metric]:
        gauges = {
            name: Gauge(f"causal_{name}", help, labels=["job_name", *labels])
            for name, (help, labels) in _GAUGES.items()
        }
        for job_name, watched in self._watched.items():
            for name, labels, value in _samples(watched):
                if value is not None and len(gauges[name].samples) < self._settings.max_series:
                    gauges[name].add_metric([job_name, *labels], value)
        yield from gauges.values()


def _samples(watched: _Watched) -> Iterator[tuple[str, list[str], float | None]]:
    if (found := watched.diagnosis) is None:
        return
    yield "job_matched", [], found.matched
    yield "job_step_seconds", [], found.step_time and found.step_time / SECOND
    yield "job_step_baseline_seconds", [], watched.baseline and watched.baseline / SECOND
    yield "job_wait_ratio", [], found.wait_ratio
    for rank in found.named("absent") + found.named("slow"):
        yield "straggler", [str(rank.rank), rank.host, rank.verdict], 1
    total = sum(found.waiting.total.values())
    for rank in nlargest(
        _WORST_RANKS if total else 0, found.ranks.values(), lambda r: r.caused_wait
    ):
        yield "rank_caused_wait_ratio", [str(rank.rank), rank.host], rank.caused_wait / total
    for name in {*found.stalled_groups, *(group.name for group in found.slow_groups)}:
        yield "slow_group", [name], 1
