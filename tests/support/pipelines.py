"""A seeded pipeline-parallel job whose faults are known. Rank r has stage r % stages, and a host.

A step sends each microbatch forward through the stages and then back, and ends with an all_reduce
among the ranks of each stage. A send does not wait for its receiver.
"""

import random
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from otel_causal.basics import MS, US
from otel_causal.spans.model import Origin
from tests.support.jobs import Collective, Job, Span
from tests.support.spans import START

WORK_MS = {"forward": 10, "backward": 20}


@dataclass
class Pipeline:
    seed: int = 1
    stages: int = 4
    copies: int = 4
    steps: int = 20
    microbatches: int = 4
    skew_ms: float = 0
    factor: Callable = lambda rank, step, kind: 1  # of its work
    transfer_ms: Callable = lambda sender, receiver, step: 0.5
    uneven: float = 0  # how much the microbatches differ, each all the way along its pipeline
    has_work_spans: bool = True
    unmarked_barrier: bool = False  # among the last stage's ranks, before the all_reduce

    write = Job.write

    def __post_init__(self):
        self._draw, self.spans, self._counts = random.Random(self.seed), [], Counter()
        ranks = range(self.stages * self.copies)
        self._offsets = [round(self._draw.uniform(-1, 1) * self.skew_ms * MS) for _ in ranks]
        self._origins = [Origin("trainer", f"node-{rank}") for rank in ranks]
        self._now = [0] * len(ranks)
        for step in range(self.steps):
            for first in ranks[:: self.stages]:
                sizes = [
                    self._draw.lognormvariate(0, self.uneven) for _ in range(self.microbatches)
                ]
                self._pass(step, "forward", ranks[first : first + self.stages], sizes)
                self._pass(step, "backward", ranks[first : first + self.stages][::-1], sizes)
            for stage in range(self.stages):
                self._reduce(step, stage, ranks[stage :: self.stages])
        self.length = max(self._now)

    def _pass(self, step, kind, ranks, sizes):
        for size in sizes:
            for before, rank, after in zip([None, *ranks], ranks, [*ranks[1:], None], strict=False):
                if before is not None:
                    sent = self._now[before]
                    done = max(sent, self._now[rank]) + self.transfer_ms(before, rank, step) * MS
                    self._mark(step, rank, kind, "recv", done, 2, before)
                ms = (
                    WORK_MS[kind] * size * self.factor(rank, step, kind) * self._draw.gauss(1, 0.01)
                )
                self._record(rank, kind, self._now[rank] + ms * MS, None)
                if after is not None:
                    self._mark(step, rank, kind, "send", self._now[rank] + 20 * US, 2, after)

    def _reduce(self, step, stage, ranks):
        last = max(self._now[rank] for rank in ranks)
        for rank in ranks if len(ranks) > 1 else ():
            if self.unmarked_barrier and stage == self.stages - 1:
                self._now[rank] = last
            done = last + 2 * MS + self._draw.random() * 20 * US
            self._mark(step, rank, f"stage-{stage}", "all_reduce", done, len(ranks))

    def _mark(self, step, rank, group, operation, end, size, peer=None):
        key = rank, group, operation
        part = Collective(
            "llm", group, operation, self._counts[key], rank, size, True, step=step, peer=peer
        )
        self._counts[key] += 1
        self._record(rank, operation, end, part)

    def _record(self, rank, name, end, part):
        zero, span_id = START + self._offsets[rank], (len(self.spans) + 1).to_bytes(8)
        times = zero + self._now[rank], zero + round(end)
        if part or self.has_work_spans:
            span = Span(span_id * 2, span_id, b"", name.encode(), 1, *times, self._origins[rank])
            span.collective = part
            self.spans.append(span)
        self._now[rank] = round(end)
