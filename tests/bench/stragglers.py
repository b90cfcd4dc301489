"""1,024 ranks with clocks up to 50 ms off: python -m tests.bench.stragglers [RUNS]"""

import gc
import random
import sys
import tempfile
from pathlib import Path

from otel_causal.basics import MS
from otel_causal.stragglers.diagnose import diagnose
from otel_causal.stragglers.locate import Topology
from tests.bench.meter import timed_run
from tests.support.jobs import Job, job_of
from tests.support.pipelines import Pipeline


def located(seed, **faults):
    """The slow ranks, and the element that the slow groups share."""
    job = Job(seed, 1024, 20, skew_ms=50, **faults)
    found = diagnose(job_of(job.spans), MS, 3)
    groups = {group.name for group in found.slow_groups}
    shared = str(Topology(job.topology(), found).shared_by_groups(groups)) if groups else None
    return [rank.rank for rank in found.named("slow")], shared


def accuracy(runs):
    right = dict.fromkeys(["a slow rank located", "a slow switch located", "nobody named"], 0)
    for seed in range(runs):
        rank, switch = random.Random(seed).randrange(1024), random.Random(seed).randrange(32)
        right["a slow rank located"] += located(seed, slow_ms={rank: 10}) == ([rank], None)
        right["a slow switch located"] += located(seed, slow_switch=switch) == (
            [],
            f"switch leaf-{switch}",
        )
        right["nobody named"] += located(seed) == ([], None)
    print("; ".join(f"{what} in {count} of {runs}" for what, count in right.items()))


def speed():
    job = Job(1, 1024, 100, skew_ms=50, slow_ms={700: 10})
    with tempfile.TemporaryDirectory() as folder:
        capture = job.write(Path(folder, "job"))
        output, seconds = timed_run("stragglers", capture)
    answer = output.partition(":")[0]
    print(f"100 steps, {len(job.spans):,} spans, from the file: {seconds:.1f} CPU-s. {answer}")


def growth():
    """Eight stages. A tenth is 104 ranks for as many steps, or as many ranks for ten steps."""

    def seconds(copies, steps):
        slow = lambda rank, step, kind: 1 + (rank == 70)  # noqa: E731
        job = Pipeline(1, 8, copies, steps, 2, skew_ms=50, factor=slow)
        with tempfile.TemporaryDirectory() as folder:
            capture, count = job.write(Path(folder, "job")), len(job.spans)
            del job
            output, seconds = timed_run("stragglers", capture)
        answer = output.partition(":")[0]
        print(f"{8 * copies} ranks, {steps} steps, {count:,} spans: {seconds:.1f} CPU-s. {answer}")
        return seconds

    whole, fewer_ranks, fewer_steps = seconds(128, 100), seconds(13, 100), seconds(128, 10)
    print(f"That is {whole / fewer_ranks:.1f} and {whole / fewer_steps:.1f} times a tenth.")


if __name__ == "__main__":
    gc.disable()
    speed()
    growth()
    accuracy(int(sys.argv[1]) if sys.argv[1:] else 100)
