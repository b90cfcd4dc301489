"""Turn one reading of a running rank's recorder after another into reports."""

from __future__ import annotations

from otel_causal.fields import Record, optional
from otel_causal.recorder.entries import Entry, entries_of, groups_in, settled, stage_in, table
from otel_causal.recorder.reports import PERIOD, Report, Tail, time_inside

_TAIL = 128  # entries, besides the first unfinished ones
_PERIODS_BETWEEN_TAILS = 6


class Follower:
    """The recorder is a ring, so each reading repeats entries, and may have lost some."""

    def __init__(self, job: str, rank: int, world_size: int) -> None:
        self._blank = Report(job, rank, world_size, 0)
        self._counted: set[int] = set()  # by `record_id`
        self._newest: int | None = None
        self._until = 0  # when the last operation that was counted had been enqueued
        self._stage = self._still = 0

    def report(self, dump: Record, period: int) -> Report:
        records = optional(dump, "entries", list)
        if not records:
            return self._blank._replace(period=period)
        done = {one["record_id"]: one for one in records if one["state"] == "completed"}
        # One whose end has only just been seen has no duration yet.
        done = {number: one for number, one in done.items() if one["retired"]}
        fresh = entries_of([one for number, one in done.items() if number not in self._counted])
        has_overrun = self._newest is not None and records[0]["record_id"] > self._newest + 1
        self._counted, self._newest = set(done), records[-1]["record_id"]
        self._still = 0 if fresh else self._still + 1
        self._note_stage(records)
        timed = [entry for entry in fresh if entry.duration is not None]
        return self._blank._replace(
            period=period,
            stage=self._stage,
            elapsed=self._elapsed(timed, has_overrun),
            inside=time_inside(timed, groups_in(dump)),
            longest=max([entry.duration or 0 for entry in timed], default=0),
            stalled=self._still * PERIOD,
            trouble="untimed" if fresh and not timed else "overran" * has_overrun,
            tail=_tail_of(dump) if self._still % _PERIODS_BETWEEN_TAILS == 1 else None,
        )

    def _note_stage(self, records: list[Record]) -> None:
        messages = [record for record in records if record["is_p2p"]][-_TAIL:]
        if (stage := stage_in(entries_of(messages))) is not None:
            self._stage = stage

    def _elapsed(self, timed: list[Entry], has_overrun: bool) -> int:
        if not timed:
            return 0
        since = timed[0].created if has_overrun or not self._until else self._until
        self._until = timed[-1].created
        return max(self._until - since, 0)


def _tail_of(dump: Record) -> Tail:
    """Each group's last entry says how far the rank has got in it."""
    entries = settled(entries_of(dump["entries"]), table(dump, "pg_status"))
    places = range(len(entries))
    unfinished = [place for place in places if entries[place].state != "completed"][:_TAIL]
    lasts = {(entry.group, entry.is_p2p): place for place, entry in enumerate(entries)}
    kept = sorted({*places[-_TAIL:], *unfinished, *lasts.values()})
    return Tail(groups_in(dump), [entries[place] for place in kept])
