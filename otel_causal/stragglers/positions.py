"""Where each rank stands, by its Flight Recorder, and so who holds up whom."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from otel_causal.attributes import SEND
from otel_causal.recorder.entries import WORLD, Entry
from otel_causal.stragglers.dump_files import Dump
from otel_causal.stragglers.hangs import Hang, Wait, hang_of
from otel_causal.stragglers.strays import first_stray

_NEED_EVERYONE = ("all_reduce", "all_gather", "reduce_scatter", "barrier", "all_to_all")


class Positions:
    def __init__(self, dumps: dict[int, Dump], groups: dict[str, tuple[int, ...]]) -> None:
        self.members = defaultdict(set, {name: set(ranks) for name, ranks in groups.items()})
        self._groups, self._titles = groups, dict[str, str]()
        self._entered: dict[str, dict[int, int]] = defaultdict(dict)  # the last, by group and rank
        self._finished: dict[str, int] = defaultdict(int)  # the last that some rank got through
        self._completed: dict[str, int] = defaultdict(int)  # the last that needed every rank
        self._started: set[tuple[str, int]] = set()
        self._retired: set[tuple[str, int]] = set()
        self._kinds: dict[tuple[str, int], set[tuple[str, int]]] = defaultdict(set)
        listed_ranks = (rank for dump in dumps.values() for g in dump.groups.values() for rank in g)
        world = set(range(max(*dumps, *listed_ranks, 0) + 1))
        for dump in dumps.values():
            self._note(dump)
        for name, entered in self._entered.items():
            if self._titles[name] == WORLD:  # gloo's dumps list members under no name
                self.members[name] |= world
            all_but_the_last = dict.fromkeys(
                self.members[name] & dumps.keys(), max(entered.values()) - 1
            )
            self._entered[name] = all_but_the_last | entered
        self._by_all = {name: min(entered.values()) for name, entered in self._entered.items()}
        self._lagging: dict[int, Entry] = {}
        self._stray = first_stray({rank: dump.entries for rank, dump in dumps.items()})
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
                elif entry.operation in _NEED_EVERYONE:
                    self._completed[entry.group] = max(self._completed[entry.group], entry.sequence)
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

    @property
    def is_of_different_moments(self) -> bool:
        """One rank has completed a collective that another had yet to enter when it was dumped."""
        return any(self._completed[name] > last for name, last in self._by_all.items())

    def out_of_step(self) -> Hang | None:
        """Whatever else is unfinished follows from that."""
        if not (stray := self._stray):
            return None
        return Hang([], stray.ranks, stray=stray._replace(group=self.title(stray.group)))

    def hang(self, unknown: frozenset[int]) -> Hang | None:
        if stray := self.out_of_step():
            return stray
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
