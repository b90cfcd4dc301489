"""From a job's Flight Recorder dumps to the rank that hangs it, or that slows it as it runs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from statistics import median_low

from otel_causal.basics import SECOND, InputError
from otel_causal.recorder.entries import WORLD, Entry, Groups, stage_in
from otel_causal.recorder.reports import Report, time_inside
from otel_causal.report.words import listed
from otel_causal.settings import Settings
from otel_causal.sources.files import Progress
from otel_causal.stragglers.diagnosis import Diagnosis, Rank
from otel_causal.stragglers.dump_files import Dump, Refused, is_dump, rank_in, read_dump
from otel_causal.stragglers.positions import Positions
from otel_causal.stragglers.strays import History, are_of_one_job, histories_of, stands_elsewhere
from otel_causal.stragglers.timed import Timed
from otel_causal.stragglers.words import numbered

_APART = 3600 * SECOND  # the ranks of one job stop within moments of each other
_LEAST_RESTART, _MOST_COMPARED = 5 * SECOND, 8  # dumps
_JOB = "dumps"
_PERIODS, _LEAST_A_PERIOD = 10, 8  # operations
_STALLED = 3 * SECOND  # or thrice the longest of the recent operations
_NO_TIMING = (
    "These dumps have no durations, so they cannot show a slow rank. Start the job with"
    " TORCH_NCCL_ENABLE_TIMING=1."
)


def diagnose_dumps(
    files: list[Path], progress: Progress | None = None, slow_percent: float = Settings.slow_percent
) -> Diagnosis:
    notes: list[str] = []
    job = _one_job(_read(files, progress, notes), notes)
    positions = Positions(job.dumps, job.groups)
    times = [entry.created for dump in job.dumps.values() for entry in dump.entries] or [0]
    ranks = {rank: Rank(rank, "") for rank in sorted(job.dumps)}
    found = Diagnosis(_JOB, ranks, {}, (min(times), max(times)), from_dumps=True, notes=notes)
    found.unseen = set().union(*positions.members.values()) - ranks.keys()
    if positions.is_of_different_moments or _was_running(job):
        found.note_hang(positions.out_of_step())
    else:
        found.note_hang(positions.hang(frozenset(found.unseen)))
    if not found.hang and (reports := _reports(job)):
        Timed(reports, found, slow_percent, live=False).name()
    else:
        found.members = {positions.title(name): own for name, own in positions.members.items()}
    notes += _doubts(job, found)
    found.blind_spot = _copies(job)
    return found


def _copies(job: _Job) -> str | None:
    """No two GPUs take the very same times."""
    firsts: dict[tuple[Entry, ...], int] = {}
    for rank, dump in sorted(job.dumps.items()):
        if dump.timed and (first := firsts.setdefault(tuple(dump.timed), rank)) != rank:
            return f"the dumps of ranks {first} and {rank} are copies of one file"
    return None


def _doubts(job: _Job, found: Diagnosis) -> Iterator[str]:
    if strays := [rank for rank, dump in job.dumps.items() if job.is_of_another_time(dump)]:
        yield (
            f"The others' dumps cover another time than that of {numbered(strays)}. Either a clock"
            " is off, or a file is left from another run."
        )
    if found.unseen:
        yield f"There is no usable dump of {numbered(found.unseen)}, which may be at fault too."
    if found.hang and any(dump.hides_messages for dump in job.dumps.values()):
        yield "gloo records no sends or receives, so a rank that is named may be waiting in one."
    if not found.hang and not any(dump.timed for dump in job.dumps.values()):
        yield _NO_TIMING


def _was_running(job: _Job) -> bool:
    """A running job always has operations under way. One that is not yet retired is looked at as
    the dump is taken, which shows for how long nothing had happened."""
    waits, usual = [], [0]
    for dump in job.dumps.values():
        last = max((entry.noticed for entry in dump.entries if entry.is_retired), default=0)
        live = (entry for entry in dump.entries if entry.noticed and not entry.is_retired)
        waits += [entry.noticed - max(entry.created, last) for entry in live]
        usual += [entry.duration or 0 for entry in dump.timed[len(dump.timed) // 2 :]]
    return max(waits) < max(_STALLED, 3 * max(usual)) if waits else any(usual)


def _reports(job: _Job) -> dict[int, dict[int, Report]]:
    """Peers perform the same operations, so cutting each into equal parts gives them one period."""
    common = _in_every_dump({rank: dump.timed for rank, dump in job.dumps.items() if dump.timed})
    periods = min([_PERIODS, *(len(entries) // _LEAST_A_PERIOD for entries in common.values())])
    found: dict[int, dict[int, Report]] = {}
    for rank, entries in common.items() if periods else ():
        blank = Report(_JOB, rank, len(job.dumps), 0, stage_in(job.dumps[rank].entries) or 0)
        cuts = [(len(entries) - 1) * part // periods for part in range(periods + 1)]
        found[rank] = {
            period: blank._replace(
                elapsed=max(entries[last].created - entries[first].created, 0),
                inside=time_inside(entries[first:last], job.groups),
            )
            for period, (first, last) in enumerate(pairwise(cuts))
        }
    return found


def _in_every_dump(timed: dict[int, list[Entry]]) -> dict[int, list[Entry]]:
    """Each rank's entries from the stretch of which the others in its groups have theirs too, and
    of the collectives that all of those timed."""
    ranges: dict[str, tuple[int, int]] = {}
    by_all: dict[str, set[int]] = {}
    for entries in timed.values():
        for name, history in histories_of(entries).items():
            by_all[name] = by_all.get(name, set(history)) & history.keys()
            first, last = ranges.get(name, (min(history), max(history)))
            ranges[name] = max(first, min(history)), min(last, max(history))
    found = {}
    for rank, entries in timed.items():
        own = [(at, e.sequence, *ranges[e.group]) for at, e in enumerate(entries) if not e.is_p2p]
        start = max((at + 1 for at, number, first, _ in own if number < first), default=0)
        end = min((at for at, number, _, last in own if number > last), default=len(entries))
        found[rank] = [e for e in entries[start:end] if e.is_p2p or e.sequence in by_all[e.group]]
    return found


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
    groups: Groups = field(default_factory=dict)
    stopped: int = 0
    history: History = field(default_factory=dict)  # of the group of all ranks

    def admit(self, dump: Dump) -> bool:
        """Unless its rank is taken, or its groups, its past or its end are another job's."""
        groups = {name: ranks for name, ranks in dump.groups.items() if name and ranks}
        stopped = dump.entries[-1].created if dump.entries else self.stopped
        own = histories_of([entry for entry in dump.entries if entry.title == WORLD])
        history = next(iter(own.values()), {})
        if (
            not are_of_one_job(history, self.history)
            or self.dumps.get(dump.rank, dump).entries != dump.entries
            or any(self.groups.get(name, ranks) != ranks for name, ranks in groups.items())
            or abs(stopped - (self.stopped or stopped)) > _APART
            or (self.is_of_another_time(dump) and stands_elsewhere(history, self.history))
        ):
            return False
        self.dumps[dump.rank], self.groups, self.stopped = dump, self.groups | groups, stopped
        self.history = history | self.history
        return True

    def is_of_another_time(self, dump: Dump) -> bool:
        """Than most of the dumps so far. Either it is of another run, or its clock is off."""
        others = [one for one in self.dumps.values() if one.entries and one.rank != dump.rank]
        if not dump.entries or not others:
            return False
        first, last = dump.entries[0].created, dump.entries[-1].created
        usual = others[:: len(others) // _MOST_COMPARED + 1]
        gaps = [
            max(first - one.entries[-1].created, one.entries[0].created - last) for one in usual
        ]
        return median_low(gaps) > _LEAST_RESTART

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
