"""The recent past of a running job, whose spans arrive in batches and out of step."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from otel_causal.attributes import RECV, SEND
from otel_causal.basics import SECOND
from otel_causal.spans.kernels import Column, Records, factorize, hashed, joined, least_in, marked
from otel_causal.spans.table import Labels
from otel_causal.stragglers.diagnosis import Diagnosis
from otel_causal.stragglers.hangs import Hang, hang_in
from otel_causal.stragglers.job import Job, matched

SETTLE_SECONDS = 6  # SDKs send every 5 s, so until then a rank may only seem to be missing
_STEPS_KEPT, _SECONDS_KEPT = 60, 30
_PATIENCE_AT_FIRST = 120 * SECOND  # ranks compile and load their data at their own pace


class Recent:
    def __init__(self, name: str) -> None:
        self.job, self.seen = Job(name), 0.0
        self.diagnosis: Diagnosis | None = None
        self.baseline: int | None = None  # outlives the steps that set it, as does the next
        self._longest_wait: int | None = None
        self._first_heard: dict[object, int] = {}
        self._kept_from = -np.inf

    def is_another_run(self, rows: Records, labels: Labels) -> bool:
        """A rank counts from zero again, later than it was first heard from in that group."""
        channels = hashed(rows["rank"], rows["group"], rows["peer"], rows["operation"])
        is_telling = marked(len(rows), factorize(channels)[0]) | (rows["sequence"] == 0)
        fields = ["rank", "group", "peer", "operation", "start", "sequence"]
        for rank, group, peer, operation, start, sequence in rows[fields][is_telling].tolist():
            operation = labels.values[operation]
            key = rank, labels.values[group], peer, operation == SEND, operation == RECV
            if start > self._first_heard.setdefault(key, start) and not sequence:
                return True
        return False

    @property
    def size(self) -> int:
        rows = sum(map(len, self.job.chunks)) + sum(map(len, self.job.work)) // 10
        return rows + len(self.job.names) + len(self._first_heard)

    def trim(self, most: int) -> None:
        """Whole rounds go, the oldest first."""
        job, parts = self.job, joined(self.job.chunks)
        seen = _first_seen(parts)
        is_kept = seen >= max(self._kept_from, np.sort(seen)[-max(1, most) :][0])
        job.chunks = [parts := parts[is_kept] if is_kept.any() else parts]
        work = joined(job.work)
        job.work = [work[work["end"] >= parts["entry"].min()][-10 * most :]]

    def settled(self, now: float) -> Job | None:
        """A copy for a thread, without the steps whose spans may still be on their way."""
        job = self.job
        parts, names = matched(joined(job.chunks)), dict(job.names)
        seen, (steps, step) = _first_seen(parts), np.unique(parts["step"], return_inverse=True)
        is_settled = -least_in(step, -seen) <= now - SETTLE_SECONDS
        began = np.sort(least_in(step, seen)[is_settled])[-_STEPS_KEPT:]
        lately = self.seen - SETTLE_SECONDS - _SECONDS_KEPT
        self._kept_from = min(began[0], lately) if len(began) == _STEPS_KEPT else -np.inf
        if not self._is_hung(hang_in(parts, list(names), SECOND), now):
            is_settled[-1] &= len(steps) == 1  # the newest may be unfinished
            parts = parts[is_settled[step] & ~parts["pending"] & ~parts["failed"]]
        copy = replace(job, chunks=[parts], work=[*job.work], names=names, hosts=dict(job.hosts))
        return copy if len(parts) else None

    def _is_hung(self, hang: Hang | None, now: float) -> bool:
        """A wait is no hang until it is twice as long as any from which the job has recovered."""
        if not hang or now - hang.since < SETTLE_SECONDS:
            return False
        patience = _PATIENCE_AT_FIRST if self._longest_wait is None else 2 * self._longest_wait
        return hang.has_failed or hang.lasted + (now - hang.since) * SECOND > patience

    def note(self, found: Diagnosis) -> None:
        self.diagnosis = found
        self.baseline = min(filter(None, (self.baseline, found.baseline)), default=None)
        if found.baseline:
            self._longest_wait = max(self._longest_wait or 0, found.longest_wait)


def _first_seen(parts: Records) -> Column:
    """For each part, when the first of its round arrived."""
    round_ = factorize(hashed(parts["channel"], parts["sequence"]))[1]
    seen: Column = least_in(round_, parts["seen"])[round_]
    return seen
