"""What is found of a job."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from statistics import median_low
from typing import Literal, NamedTuple

import numpy as np

from otel_causal.skew.survey import Clock
from otel_causal.spans.kernels import Column
from otel_causal.stragglers.hangs import Hang
from otel_causal.stragglers.slowness import WINDOW, Lateness, SlowGroup, quickest_stretch

Cause = Literal["rank", "stage", "uneven-work", "fabric", "hang", "none"]
Part = Literal["gpu", "host"]

_MOST_UNFIT = 0.25


class Longer(NamedTuple):
    """A kind of work, and its time in a step."""

    name: str
    time: int
    usual: int


@dataclass
class Rank:
    rank: int
    host: str
    verdict: Literal["ok", "slow", "absent"] = "ok"
    stage: int = 0
    lateness: Lateness | None = None  # its own, or else its heavy stage's
    saving: float | None = None  # of fixing it alone
    caused_wait: int = 0
    late: Column = field(default_factory=lambda: np.zeros(0))  # by step; NaN where it is not known
    clock: Clock = field(default_factory=lambda: Clock(""))
    longer: list[Longer] = field(default_factory=list)
    slow_part: Part | None = None
    inside: tuple[float, float] | None = None  # its share of time in operations, and its peers'


@dataclass
class Stage:
    """One that has more work than the others."""

    number: int
    ranks: list[int]
    lateness: Lateness
    saving: float  # of spreading its extra work over the lighter ones
    longer: list[Longer] = field(default_factory=list)


@dataclass
class Diagnosis:
    job: str
    ranks: dict[int, Rank]
    members: dict[str, set[int]]  # by group
    period: tuple[int, int]
    rounds: int = 0  # that could be aligned
    unfit: int = 0
    resumed: int = 0  # the end of the longest pause, if a second run seems to have the same name
    steps: list[int] = field(default_factory=list)
    step_lengths: dict[int, int] = field(default_factory=dict)
    duration: int = 0  # of the steps that were seen
    waited: int = 0  # summed over the ranks
    longest_wait: int = 0  # of a rank in a step, once the job was under way
    lost: float | None = None  # of the job's time
    savings: dict[Cause, float] = field(default_factory=dict)  # for the causes worth telling
    heavy_stages: list[Stage] = field(default_factory=list)
    slow_groups: list[SlowGroup] = field(default_factory=list)
    uneven_groups: int = 0  # slower than most like them, but too many to call it a fault
    hang: Hang | None = None
    from_dumps: bool = False
    is_timed: bool = False  # by the Flight Recorder, so that its `steps` are periods of time
    notes: list[str] = field(default_factory=list)
    blind_spot: str | None = None  # a clause, which rules out an all-clear
    missing_ranks: int = 0
    unseen: set[int] = field(default_factory=set)  # those of them whose numbers are known
    missing_events: Counter[int] = field(default_factory=Counter)  # by rank

    @property
    def matched(self) -> bool:
        return self.unfit <= _MOST_UNFIT * (self.rounds + self.unfit)

    @property
    def cause(self) -> Cause | None:
        if self.hang:
            return "hang"
        if self.savings:
            return max(self.savings, key=self.savings.__getitem__)
        return None if self.lost is None or self.blind_spot else "none"

    @property
    def unit(self) -> str:
        return "period" if self.is_timed else "step"

    @property
    def step_time(self) -> int | None:
        lengths = list(self.step_lengths.values())
        return median_low(lengths[-WINDOW // 2 :]) if lengths else None

    @property
    def baseline(self) -> int | None:
        """The job's own pace at its best: the quickest of its stretches of a few steps."""
        return quickest_stretch(list(self.step_lengths.values()))

    @property
    def wait_ratio(self) -> float | None:
        """Of the ranks' time, the share spent waiting for one another."""
        spent = sum(len(rank.late) > 0 for rank in self.ranks.values()) * self.duration
        is_known = self.step_lengths or self.is_timed
        return float(np.clip(self.waited / spent, 0, 1)) if is_known and spent else None

    @property
    def stalled_groups(self) -> list[str]:
        """Every rank entered their last operation, which did not finish."""
        return self.hang.stalled_groups if self.hang else []

    def named(self, verdict: str) -> list[Rank]:
        ranks = [rank for rank in self.ranks.values() if rank.verdict == verdict]
        return sorted(ranks, key=lambda rank: -rank.caused_wait)

    @property
    def slow_alone(self) -> list[Rank]:
        """Those that are slow in themselves, and not merely with their stage."""
        with_stage = [stage.lateness for stage in self.heavy_stages]
        return [r for r in self.named("slow") if not any(r.lateness is one for one in with_stage)]

    @property
    def wrong_clocks(self) -> list[Rank]:
        ranks = [rank for rank in self.ranks.values() if rank.clock.is_wrong]
        return sorted(ranks, key=lambda rank: -abs(rank.clock.offset or 0))

    def note_hang(self, hang: Hang | None) -> None:
        self.hang = hang
        for rank in hang.absent if hang else ():
            self.ranks.setdefault(rank, Rank(rank, "")).verdict = "absent"
