"""Choose a job among those in a capture and in profiles."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from otel_causal.basics import InputError
from otel_causal.processor.capture import Capture, overlaps
from otel_causal.recorder.reports import PERIOD, Report, report_in
from otel_causal.report.words import listed
from otel_causal.spans.table import Labels
from otel_causal.stragglers.job import Job, jobs_in
from otel_causal.stragglers.pytorch import Profiles
from otel_causal.stragglers.pytorch_matching import JOB
from otel_causal.stragglers.reported import Reported

Period = tuple[int | None, int | None]


def chosen_job(
    capture: Capture, profiles: Profiles, name: str | None, period: Period
) -> tuple[Job | Reported, list[str]]:
    """Also says what was left out. Where a job's ranks report, its other marks are on the CPU."""
    labels = capture.processor.memory.labels
    rows = profiles.rows(labels)
    rows = rows[overlaps(rows["start"], rows["end"], *period)]
    reported = _reported(capture, period)
    marked = [
        job for job in jobs_in([*capture.collectives, rows], labels) if job.name not in reported
    ]
    if not reported and not marked:
        cause = profiles.blind_spot or (
            "call otel_causal.instrument() in the job, or give PyTorch's profiles or Flight"
            " Recorder dumps"
        )
        raise InputError(f"no collectives found: {cause}")
    slight = _slight([job for job in marked if name in (None, job.name)])
    jobs: list[Job | Reported] = [*marked, *reported.values()]
    wanted = [job for job in jobs if name in (None, job.name) and job.name not in slight]
    if len(wanted) != 1:
        raise InputError(f"choose a job with --job: {listed([job.name for job in jobs], 10)}")
    if isinstance(job := wanted[0], Job):
        _add_work(job, capture, profiles)
    return job, [f"Left out: the few collectives of the job {name}." for name in slight]


def _slight(jobs: list[Job]) -> list[str]:
    """A script that names its job itself still has its first few collectives marked for it."""
    sizes = {job.name: sum(map(len, job.chunks)) for job in jobs}
    most = max(sizes.values(), default=0)
    return [job.name for job in jobs if not job.has_steps and 4 * sizes[job.name] < most]


def _add_work(job: Job, capture: Capture, profiles: Profiles) -> None:
    if profiles.parts and job.name == JOB:
        work = profiles.work
        work["name"] = np.array([*map(job.number, profiles.names)], int)[work["name"]]
        job.work.append(work)
    rows = capture.processor.memory.rows()
    parts = np.concatenate([chunk["serial"] for chunk in capture.collectives])
    job.add_work(rows.spans, rows.labels, parts)


def _reported(capture: Capture, period: Period) -> dict[str, Reported]:
    since, until = period
    jobs: dict[str, Reported] = {}
    reports = reports_in(capture.reports, capture.processor.memory.labels)
    for report, host in sorted(reports, key=lambda found: found[0].period):
        if (since or 0) <= report.period * PERIOD <= (until or np.inf):
            jobs.setdefault(report.job, Reported(report.job)).add(report, host)
    return jobs


def reports_in(texts: list[tuple[int, bytes]], labels: Labels) -> Iterator[tuple[Report, str]]:
    """Each with its host. A rank whose reports cannot be read shows as missing."""
    for origin, text in texts:
        with suppress(InputError):
            yield report_in(text), labels.values[origin].clock
