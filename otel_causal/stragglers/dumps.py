"""From a job's Flight Recorder dumps to the operations in which its ranks wait."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from otel_causal.attributes import SEND
from otel_causal.basics import SECOND, InputError
from otel_causal.report.words import listed
from otel_causal.sources.files import Progress
from otel_causal.stragglers.diagnosis import Diagnosis, Rank
from otel_causal.stragglers.dump_files import Dump, Entry, Refused, is_dump, rank_in, read_dump
from otel_causal.stragglers.hangs import Hang, Wait, hang_of
from otel_causal.stragglers.words import numbered

_APART = 3600 * SECOND  # the ranks of one job stop within moments of each other
_NEED_EVERYONE = ("all_reduce", "all_gather", "reduce_scatter", "barrier", "all_to_all")


def diagnose_dumps(
    files: list[Path], progress: Progress | None = None
) -> tuple[Diagnosis, list[str]]:
    """Also says what was left out."""
    notes: list[str] = []
    job = _one_job(_read(files, progress, notes), notes)
    state = _State(job.dumps, job.groups)
    times = [entry.created for dump in job.dumps.values() for entry in dump.entries] or [0]
    ranks = {rank: Rank(rank, "") for rank in sorted(job.dumps)}
    members = {state.title(name): ranks for name, ranks in state.members.items()}
    found = Diagnosis("dumps", ranks, members, (min(times), max(times)), from_dumps=True)
    found.unseen = set().union(*members.values()) - ranks.keys()
    found.note_hang(state.hang(frozenset(found.unseen)))
    if found.unseen:
        notes.append(
            f"There is no usable dump of {numbered(found.unseen)}, which may be at fault too."
        )
    if found.hang and any(dump.hides_messages for dump in job.dumps.values()):
        notes.append(
            "gloo records no sends or receives, so a rank that is named may be waiting in one."
        )
    return found, notes


def _read(files: list[Path], progress: Progress | None, notes: list[str]) -> list[Dump]:
    dumps = []
    for path in files:
        try:
            if (rank := rank_in(path)) is None and not is_dump(path):
                raise InputError(f"{path}: not a Flight Recorder dump")
            dump = read_dump(path, rank or 0, progress)
            if rank is None:
                raise InputError(f"{path}: the name must end with the rank, as in dump_3")
            dumps.append(dump)
        except Refused:
            raise
        except InputError as error:
            notes.append(f"Left out {error}.")
    if not dumps:
        raise InputError(notes[0].removeprefix("Left out ").removesuffix("."))
    return dumps


@dataclass
class _Job:
    dumps: dict[int, Dump] = field(default_factory=dict)
    groups: dict[str, tuple[int, ...]] = field(default_factory=dict)
    stopped: int = 0
    history: dict[int, tuple[str, int]] = field(default_factory=dict)  # of the group of all ranks

    def admit(self, dump: Dump) -> bool:
        """Unless its rank is taken, or its groups, its past or its end are another job's."""
        groups = {name: ranks for name, ranks in dump.groups.items() if name and ranks}
        stopped = dump.entries[-1].created if dump.entries else self.stopped
        own = (entry for entry in dump.entries if entry.title == "default_pg" and not entry.is_p2p)
        history = {entry.sequence: (entry.operation, entry.values) for entry in own}
        shared = history.keys() & self.history.keys()
        if (
            sum(history[n] != self.history[n] for n in shared) > max(2, len(shared) / 2)
            or self.dumps.get(dump.rank, dump).entries != dump.entries
            or any(self.groups.get(name, ranks) != ranks for name, ranks in groups.items())
            or abs(stopped - (self.stopped or stopped)) > _APART
        ):
            return False
        self.dumps[dump.rank], self.groups, self.stopped = dump, self.groups | groups, stopped
        self.history = history | self.history
        return True

    def __str__(self) -> str:
        return listed([str(dump.path) for dump in self.dumps.values()], 3)


def _one_job(dumps: list[Dump], notes: list[str]) -> _Job:
    jobs: list[_Job] = []
    for dump in sorted(dumps, key=lambda dump: not dump.entries):
        if not any(job.admit(dump) for job in jobs):
            jobs.append(_Job())
            jobs[-1].admit(dump)
        jobs.sort(key=lambda job: -len(job.dumps))
    if len(jobs[0].dumps) <= 2 * sum(len(job.dumps) for job in jobs[1:]):
        raise InputError(
            f"the dumps are of different jobs; give one at a time: {jobs[0]}; and {jobs[1]}"
        )
    notes += (f"Left out, for being of a different job: {job}." for job in jobs[1:])
    return jobs[0]


class _State:
    """Where each rank stands."""

    def __init__(self, dumps: dict[int, Dump], groups: dict[str, tuple[int, ...]]) -> None:
        self.members = defaultdict(set, {name: set(ranks) for name, ranks in groups.items()})
        self._groups, self._titles = groups, dict[str, str]()
        self._entered: dict[str, dict[int, int]] = defaultdict(dict)  # the last, by group and rank
        self._finished: dict[str, int] = defaultdict(int)  # the last that some rank got through
        self._started: set[tuple[str, int]] = set()
        self._retired: set[tuple[str, int]] = set()
        self._kinds: dict[tuple[str, int], set[tuple[str, int]]] = defaultdict(set)
        listed_ranks = (rank for dump in dumps.values() for g in dump.groups.values() for rank in g)
        world = set(range(max(*dumps, *listed_ranks, 0) + 1))
        for dump in dumps.values():
            self._note(dump)
        for name, entered in self._entered.items():
            if self._titles[name] == "default_pg":  # gloo's dumps list members under no name
                self.members[name] |= world
            all_but_the_last = dict.fromkeys(
                self.members[name] & dumps.keys(), max(entered.values()) - 1
            )
            self._entered[name] = all_but_the_last | entered
        self._by_all = {name: min(entered.values()) for name, entered in self._entered.items()}
        self._lagging: dict[int, Entry] = {}
        self._stuck = {rank: self._unfinished(dump) for rank, dump in dumps.items()}

    def _note(self, dump: Dump) -> None:
        open_: dict[str, int] = {}
        for entry in dump.entries:
            self.members[entry.group].add(dump.rank)
            self._titles[entry.group] = entry.title
            if not entry.is_p2p:
                self._entered[entry.group][dump.rank] = entry.sequence
                self._kinds[round_ := (entry.group, entry.sequence)].add(
                    (entry.operation, entry.values)
                )
                if entry.state in ("started", "retired"):
                    (self._started if entry.state == "started" else self._retired).add(round_)
                if entry.state != "completed":
                    open_.setdefault(entry.group, entry.sequence)
        # A group's collectives finish in order.
        for name in {entry.group for entry in dump.entries if not entry.is_p2p}:
            done = open_[name] - 1 if name in open_ else self._entered[name][dump.rank]
            self._finished[name] = max(self._finished[name], done)

    def _is_over(self, entry: Entry) -> bool:
        """gloo retires one that failed as it does one that finished, and a moment after its end."""
        if entry.is_p2p or (round_ := (entry.group, entry.sequence)) not in self._retired:
            return entry.state == "completed"
        last = self._by_all[entry.group]
        return entry.sequence < last or (entry.sequence == last and len(self._kinds[round_]) == 1)

    def _unfinished(self, dump: Dump) -> list[Entry]:
        found: list[Entry] = []
        for entry in dump.entries:
            if self._is_over(entry):
                continue
            found.append(entry)
            if entry.operation in _NEED_EVERYONE and entry.sequence <= self._finished[entry.group]:
                self._lagging.setdefault(dump.rank, entry)
                found = []  # it did its part in this one, so nothing before that holds it
        # With timing on, one that has started elsewhere shows a GPU that is stuck before it.
        first = found[0] if found and not found[0].is_p2p else None
        if first and first.state == "scheduled" and (first.group, first.sequence) in self._started:
            return []
        return found

    def title(self, group: str) -> str:
        title = self._titles.get(group, "")
        return group if title in ("", "undefined") else f"{group} ({title})"

    def hang(self, unknown: frozenset[int]) -> Hang | None:
        hang = hang_of(self._waits(), unknown)
        lagging = [
            Wait(
                self.title(e.group),
                e.operation,
                e.sequence,
                set(),
                {rank},
                has_finished_elsewhere=True,
            )
            for rank, e in sorted(self._lagging.items())
        ]
        if hang and lagging and (not hang.absent or hang.absent <= unknown):
            return Hang(lagging, set(self._lagging), hang.waiting)
        if hang:
            hang.lagging = self._lagging.keys() - hang.absent
        return hang

    def _waits(self) -> Iterable[Wait]:
        waits: dict[object, Wait] = {}
        for rank, entries in self._stuck.items():
            for entry in entries:
                key, members = self._identity(rank, entry)
                if key not in waits:
                    what = self.title(entry.group), entry.operation, entry.sequence
                    waits[key] = Wait(*what, set(), set(members), values=entry.values)
                wait = waits[key]
                wait.is_first &= entry is entries[0] or rank in wait.waiting
                wait.waiting.add(rank)
                wait.missing.discard(rank)
        return waits.values()

    def _identity(self, rank: int, entry: Entry) -> tuple[object, set[int]]:
        """A key that all the parts of one operation share, and who must take part."""
        if entry.place_of_peer is None:
            return (entry.group, entry.sequence, entry.operation, entry.values), self.members[
                entry.group
            ]
        ranks = self._groups.get(entry.group, ())
        peer = (
            ranks[entry.place_of_peer] if entry.place_of_peer < len(ranks) else entry.place_of_peer
        )
        route = (rank, peer) if entry.operation == SEND else (peer, rank)
        return (entry.group, route), {rank, peer}
