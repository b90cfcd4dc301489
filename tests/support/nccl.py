"""Flight Recorders to read as a job runs: recorded ones played again, and simulated ones.

The recordings are of four ranks that share one H100, with PyTorch 2.11 and NCCL 2.28. This module
uses only the standard library, since PyTorch's own Python loads it too.
"""

import gzip
import pickle
import random
from bisect import bisect
from collections import Counter
from functools import cache
from pathlib import Path

FOLDER = Path(__file__).parent / "recordings" / "nccl"
SECOND, MS, RING = 10**9, 10**6, 2000
# How many entries a step has in each, and its slow rank.
RECORDINGS = {
    "timed-ddp-healthy": (4, None),
    "timed-ddp-slow-gpu": (4, 2),
    "timed-fsdp-slow-host": (6, 0),
    "timed-pipeline-slow-gpu": (11, 2),
}
_STEPS_PLAYED = 36


@cache
def recorded(name, rank):
    return pickle.loads(gzip.decompress((FOLDER / name / f"trace_{rank}.gz").read_bytes()))


class Ring:
    """One rank's recorder. An entry's `at` is when it completes, from the job's start."""

    def __init__(self, config, entries):
        self._config, self._entries = config, entries
        self._times = [entry["at"] for entry in entries]
        for number, entry in enumerate(entries):
            entry["record_id"] = number

    def at(self, now):
        until = bisect(self._times, now)
        return {"pg_config": self._config, "entries": self._entries[max(until - RING, 0) : until]}


def played(rank, *acts, clock=10**18):
    """Each act is a recording's name and a time, until which its last steps are played in a loop.
    The ranks keep rank 0's pace, or they would drift apart with each turn."""
    entries, now = [], 0
    for name, until in acts:
        count = RECORDINGS[name][0] * _STEPS_PLAYED
        before, *own = recorded(name, rank)["entries"][-count - 1 :]
        first, *_, last = (e["time_created_ns"] for e in recorded(name, 0)["entries"][-count - 1 :])
        while now < until:
            times = (now + entry["time_created_ns"] - before["time_created_ns"] for entry in own)
            entries += [
                entry | {"at": at, "time_created_ns": clock + at}
                for entry, at in zip(own, times, strict=True)
                if at < until
            ]
            now = min(now + last - first, until)
    return Ring(recorded(acts[0][0], rank)["pg_config"], entries)


class TensorParallel:
    """Groups of eight reduce after each layer, and their like-numbered ranks after each step.

    `extra(rank, step)` is the factor on a rank's work, and `fabric(group, step)` on a transfer.
    """

    def __init__(self, ranks, seconds, layers, work_ms, extra=None, fabric=None, seed=1):
        self.groups = {f"tp{n}": range(8 * n, 8 * n + 8) for n in range(ranks // 8)}
        across = {f"dp{n}": range(n, ranks, 8) for n in range(8)}
        self._draw, self._counts, self._now = random.Random(seed), Counter(), [0] * ranks
        self._entries, self.step_ns = [[] for _ in range(ranks)], 0
        self._extra, self._fabric = extra or (lambda *_: 1), fabric or (lambda *_: 1)
        step = 0
        while max(self._now) < seconds * SECOND:
            for _ in range(layers):
                self._reduce(self.groups, step, work_ms, work_ms / 4)
            self._reduce(across, step, work_ms, layers * work_ms / 20)
            step += 1
        self.groups, self.step_ns = self.groups | across, max(self._now) // step

    def _reduce(self, groups, step, work_ms, transfer_ms):
        for name, ranks in groups.items():
            self._counts[name] += 1
            works = (
                work_ms * self._extra(rank, step) * self._draw.gauss(1, 0.02) for rank in ranks
            )
            entered = [self._now[r] + round(ms * MS) for r, ms in zip(ranks, works, strict=True)]
            done = max(entered) + round(transfer_ms * self._fabric(name, step) * MS)
            for rank, at in zip(ranks, entered, strict=True):
                self._now[rank] = done
                self._entries[rank].append(_entry(name, self._counts[name], at, done))

    def ring(self, rank):
        own = {name: ranks for name, ranks in self.groups.items() if rank in ranks}
        return Ring(
            {name: {"ranks": str([*ranks])} for name, ranks in own.items()}, self._entries[rank]
        )


def _entry(group, sequence, entered, done):
    return {
        "at": done,
        "process_group": (group, "undefined"),
        "collective_seq_id": sequence,
        "profiling_name": "nccl:all_reduce",
        "input_sizes": [[4096, 1024]],
        "time_created_ns": 10**18 + entered,
        "duration_ms": (done - entered) / MS,
        "state": "completed",
        "retired": True,
        "is_p2p": False,
    }
