"""One job as a table, with a row for each rank's part in each collective or message."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from otel_causal.rules.collectives import Roles
from otel_causal.spans.kernels import (
    Column,
    Records,
    factorize,
    hashed,
    is_in,
    marked,
    rows_by_group,
    run_starts,
)
from otel_causal.spans.table import NO_STEP, Labels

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


@dataclass
class Job:
    name: str
    chunks: list[Records] = field(default_factory=list)
    work: list[Records] = field(default_factory=lambda: [np.zeros(0, WORK)])
    names: dict[str, int] = field(default_factory=dict)
    hosts: dict[int, str] = field(default_factory=dict)  # by rank
    processes: dict[int, int] = field(default_factory=dict)  # by rank, the key of its origin

    def add(self, rows: Records, labels: Labels, seen: float = 0) -> None:
        """From rows of COLLECTIVE."""
        parts, roles = np.zeros(len(rows), PART), Roles(rows, labels)
        for name in ("rank", "sequence", "step", "pending"):
            parts[name] = rows[name]
        parts["entry"], parts["exit"], parts["seen"] = rows["start"], rows["end"], seen
        parts["peer"] = np.where(roles.is_routed, rows["peer"], -1)
        parts["size"] = np.select([roles.is_routed, roles.is_message], [2, 1], rows["size"])
        whole = (rows["end"] - rows["start"]).clip(0)
        parts["blocked"] = np.where(rows["blocked"] < 0, whole, rows["blocked"])
        parts["channel"] = self._channels(rows, roles, labels)
        parts["operation"] = self._numbers(rows["operation"], labels)
        parts["failed"] = rows["failed"] | (rows["end"] == 0)
        parts["ended"] = rows["completes"] & ~parts["failed"] & ~rows["pending"]
        for name in ("waits", "binds_all", "is_message", "is_recv"):
            parts[name] = getattr(roles, name)
        self.chunks.append(parts)
        firsts = factorize(hashed(rows["rank"], rows["origin"]))[0]
        for rank, number in rows[["rank", "origin"]][firsts].tolist():
            origin = labels.values[number]
            self.hosts[rank], self.processes[rank] = origin.clock, origin.key

    def _channels(self, rows: Records, roles: Roles, labels: Labels) -> Column:
        is_blind = roles.is_message & ~roles.is_routed  # its peer is not known
        own = np.where(is_blind, [rows["operation"], rows["rank"]], -1)
        firsts, channel = factorize(hashed(rows["group"], roles.sender, roles.receiver, *own))
        numbers = []
        for first in firsts.tolist():
            name = labels.values[rows["group"][first]]
            if roles.is_routed[first]:
                name = f"{name} {roles.sender[first]}->{roles.receiver[first]}".lstrip()
            elif is_blind[first]:
                name = f"{name} {labels.values[own[0, first]]} on {own[1, first]}"
            numbers.append(self.number(name))
        found: Column = np.array(numbers, int)[channel]
        return found

    def _numbers(self, column: Column, labels: Labels) -> Column:
        firsts, label = factorize(column)
        texts = (labels.values[number] for number in column[firsts].tolist())
        texts = (text if isinstance(text, str) else text.decode(errors="replace") for text in texts)
        found: Column = np.array([*map(self.number, texts)], int)[label]
        return found

    def add_work(self, spans: Records, labels: Labels, parts: Column) -> None:
        """From rows of the span table: those of a process that is one rank, less the `parts`,
        which are serials."""
        spans = spans.compress(~is_in(spans["serial"], parts))
        ranks: dict[int, int] = {}
        for rank, process in self.processes.items():
            ranks[process] = -1 if process in ranks else rank
        firsts, origin = factorize(spans["origin"])
        keys = (labels.values[number].key for number in spans["origin"][firsts].tolist())
        rank_of = np.array([ranks.get(key, -1) for key in keys], np.int64)[origin]
        is_work = (rank_of >= 0) & (spans["start"] < spans["end"]) & (spans["start"] > 0)
        spans, work = spans[is_work], np.zeros(is_work.sum(), WORK)
        work["name"] = self._numbers(spans["name"], labels)
        work["rank"], work["start"], work["end"] = rank_of[is_work], spans["start"], spans["end"]
        self.work.append(work)

    @property
    def has_steps(self) -> bool:
        return any((chunk["step"] != NO_STEP).any() for chunk in self.chunks)

    def number(self, name: str) -> int:
        return self.names.setdefault(name, len(self.names))


def by_job(rows: Records, labels: Labels) -> Iterator[tuple[str, Records]]:
    firsts, job = factorize(rows["job"])
    for first, own in zip(firsts.tolist(), rows_by_group(job), strict=True):
        yield labels.values[rows["job"][first]], rows if len(firsts) == 1 else rows.take(own)


def jobs_in(chunks: Iterable[Records], labels: Labels) -> list[Job]:
    """From rows of COLLECTIVE."""
    jobs: dict[str, Job] = {}
    for name, rows in (found for chunk in chunks for found in by_job(chunk, labels)):
        jobs.setdefault(name, Job(name)).add(rows, labels)
    return [jobs[name] for name in sorted(jobs)]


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
