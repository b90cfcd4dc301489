"""One job as a table, with a row for each rank's part in each collective or message."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from otel_causal.attributes import RECV, SEND
from otel_causal.rules.collectives import waits
from otel_causal.spans.kernels import Column, Records, factorize, hashed, marked, run_starts
from otel_causal.spans.model import Span
from otel_causal.spans.table import Labels

# A channel is a group, or one direction between two of its ranks. A round is one use of a channel.
PART = np.dtype(
    [
        ("rank", "i8"),
        ("peer", "i8"),  # -1 without one
        ("sequence", "i8"),
        ("step", "i8"),
        ("size", "i8"),  # of its channel
        ("entry", "i8"),
        ("exit", "i8"),
        ("blocked", "i8"),  # for how long before its exit the rank stood still
        ("offset", "i8"),  # what alignment took off its entry
        ("seen", "f8"),  # when it reached `serve`
        ("channel", "i4"),  # a place in `Job.names`, as is the operation
        ("operation", "i4"),
        ("ended", "?"),  # its exit is the operation's successful end
        ("waits", "?"),  # and follows the entries that it needs
        ("binds_all", "?"),
        ("is_message", "?"),
        ("is_recv", "?"),
        ("failed", "?"),
        ("pending", "?"),
        ("round", "i8"),  # this and the next are set by `matched`
        ("is_muddled", "?"),  # a rank has two parts in its round, or the operations differ
    ],
    align=True,
)
# A rank's other spans, or its kernels, by its own clock.
WORK = np.dtype(
    [("rank", "i8"), ("start", "i8"), ("end", "i8"), ("name", "i4"), ("is_kernel", "?")]
)
NO_STEP = -(2**63)


@dataclass
class Job:
    name: str
    chunks: list[Records] = field(default_factory=list)
    work: list[Records] = field(default_factory=lambda: [np.zeros(0, WORK)])
    names: dict[str, int] = field(default_factory=dict)
    hosts: dict[int, str] = field(default_factory=dict)  # by rank
    processes: dict[int, int] = field(default_factory=dict)  # by rank, the key of its origin

    def add(self, spans: Iterable[Span], seen: float = 0) -> None:
        self.chunks.append(np.array([self._part(span, seen) for span in spans], PART))

    def add_work(self, spans: Records, labels: Labels, parts: list[Span]) -> None:
        """From rows of the span table: those of a process that is one rank, less its parts."""
        ranks: dict[int, int] = {}
        for rank, process in self.processes.items():
            ranks[process] = -1 if process in ranks else rank
        firsts, origin = factorize(spans["origin"])
        keys = (labels.values[number].key for number in spans["origin"][firsts].tolist())
        rank_of = np.array([ranks.get(key, -1) for key in keys], np.int64)[origin]
        is_work = (rank_of >= 0) & (spans["start"] < spans["end"]) & (spans["start"] > 0)
        is_work &= ~np.isin(spans["serial"], [span.serial for span in parts])
        spans, work = spans[is_work], np.zeros(is_work.sum(), WORK)
        firsts, name = factorize(spans["name"])
        texts = (labels.values[n].decode(errors="replace") for n in spans["name"][firsts].tolist())
        work["name"] = np.array([*map(self.number, texts)], int)[name]
        work["rank"], work["start"], work["end"] = rank_of[is_work], spans["start"], spans["end"]
        self.work.append(work)

    @property
    def has_steps(self) -> bool:
        return any((chunk["step"] != NO_STEP).any() for chunk in self.chunks)

    def number(self, name: str) -> int:
        return self.names.setdefault(name, len(self.names))

    def _part(self, span: Span, seen: float) -> tuple[Any, ...]:
        part = span.collective
        assert part
        self.hosts[part.rank], self.processes[part.rank] = span.origin.clock, span.origin.key
        route, is_message = part.route, part.operation in (SEND, RECV)
        channel, size = part.group, part.world_size
        if route:
            channel, size = f"{channel} {route[0]}->{route[1]}".lstrip(), 2
        elif is_message:  # with an unknown peer
            channel, size = f"{channel} {part.operation} on {part.rank}", 1
        blocked = span.end - span.start if part.blocked_ns is None else part.blocked_ns
        failed = part.failed or not span.end
        return (
            *(part.rank, part.peer if route else -1, part.sequence),
            *(NO_STEP if part.step is None else part.step, size),
            *(span.start, span.end, max(0, blocked), 0, seen),
            *map(self.number, (channel, part.operation)),
            *(part.completes and not failed and not part.pending, waits(span), part.binds_all),
            *(is_message, part.operation == RECV, failed, part.pending, 0, False),
        )


def jobs_in(spans: Iterable[Span]) -> list[Job]:
    by_name: dict[str, list[Span]] = defaultdict(list)
    for span in spans:
        if span.collective:
            by_name[span.collective.job].append(span)
    jobs = [Job(name) for name in sorted(by_name)]
    for job in jobs:
        job.add(by_name[job.name])
    return jobs


def matched(parts: Records) -> Records:
    """A copy by round and rank, in which each part stands once and has a step."""
    round_ = factorize(hashed(parts["channel"], parts["sequence"]))[1]
    # A part's first notice stands in for it until it ends.
    order = np.lexsort((parts["exit"], parts["pending"], parts["entry"], parts["rank"], round_))
    order = order[run_starts(hashed(round_, parts["rank"], parts["entry"])[order])]
    parts, round_ = parts.take(order), round_[order]
    is_twice = (np.diff(round_, prepend=-1) == 0) & (np.diff(parts["rank"], prepend=-1) == 0)
    first = round_.searchsorted(round_)
    is_other = ~parts["is_message"] & (parts["operation"] != parts["operation"][first])
    parts["round"] = round_
    parts["is_muddled"] = marked(len(parts), round_[is_twice | is_other])[round_]
    parts["step"] = _steps(parts)
    return parts


def _steps(parts: Records) -> Column:
    """A part without one takes its rank's last. With none at all, sequence numbers stand in."""
    steps = parts["step"]
    if (steps == NO_STEP).all():
        counts = ~parts["is_message"] | parts["is_message"].all()
        steps = np.where(counts, parts["sequence"], NO_STEP)
    order = np.lexsort((parts["entry"], parts["rank"]))
    is_source = (steps[order] != NO_STEP) | marked(len(parts), run_starts(parts["rank"][order]))
    filled = np.empty_like(steps)
    filled[order] = steps[order][np.maximum.accumulate(np.arange(len(parts)) * is_source)]
    return filled


def members_of(parts: Records) -> dict[int, set[int]]:
    """By channel, the ranks that are seen in it or named as a peer."""
    found: dict[int, set[int]] = defaultdict(set)
    some = parts.take(factorize(hashed(parts["channel"], parts["rank"]))[0])
    for channel, rank, peer in some[["channel", "rank", "peer"]].tolist():
        found[channel] |= {rank, peer} if peer >= 0 else {rank}
    return found
