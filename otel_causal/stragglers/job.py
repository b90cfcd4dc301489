"""One job's collectives, matched into rounds."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from otel_causal.rules.collectives import waits
from otel_causal.spans.model import Span


class Part(NamedTuple):
    """A rank's entry and exit, by its own clock."""

    entry: int
    exit: int
    synchronises: bool  # it left together with the others
    failed: bool


@dataclass(slots=True)
class Round:
    operation: str
    step: int
    parts: dict[int, Part] = field(default_factory=dict)  # by rank
    is_muddled: bool = False  # a rank has two parts in it, or ranks name different operations


@dataclass(slots=True)
class Group:
    size: int
    rounds: dict[int, Round] = field(default_factory=dict)  # by sequence


@dataclass
class Job:
    name: str
    groups: dict[str, Group] = field(default_factory=dict)
    hosts: dict[int, str] = field(default_factory=dict)  # by rank

    def add(self, span: Span) -> None:
        found = span.collective
        assert found
        group = self.groups.get(found.group) or self.groups.setdefault(
            found.group, Group(found.world_size)
        )
        step = found.sequence if found.step is None else found.step
        round_ = group.rounds.get(found.sequence) or group.rounds.setdefault(
            found.sequence, Round(found.operation, step)
        )
        part = Part(
            span.start, span.end, found.binds_all and waits(span), found.failed or not span.end
        )
        if round_.parts.setdefault(found.rank, part) != part or round_.operation != found.operation:
            round_.is_muddled = True
        self.hosts[found.rank] = span.origin.clock


def jobs_in(spans: Iterable[Span]) -> list[Job]:
    by_name: dict[str, list[Span]] = defaultdict(list)
    for span in spans:
        if span.collective:
            by_name[span.collective.job].append(span)
    jobs = [Job(name) for name in sorted(by_name)]
    for job in jobs:
        for span in by_name[job.name]:
            job.add(span)
    return jobs
