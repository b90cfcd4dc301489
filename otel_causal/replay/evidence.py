"""Build the partial order of a set of spans from their causes and their clocks.

Times order two events only within one *frame*: a process, a machine, or the clocks that are
measured against one reference. There, an event has an earliest and a latest time at which it may
have happened, and it precedes those whose earliest is after its latest.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection

import numpy as np

from otel_causal.basics import MS, US
from otel_causal.replay.partial_order import Event, Kind, PartialOrder, Times
from otel_causal.rules import rules
from otel_causal.rules.judgement import Judgement
from otel_causal.skew.survey import Clock, Survey
from otel_causal.spans.kernels import Column, distinct, factorize, roots
from otel_causal.spans.model import CONSUMER, SERVER, Origin, Span
from otel_causal.spans.table import BACKDATED, LINK, PARENT, has


class Builder:
    """Add causes first and times last: gates may be made only once every event exists.

    Spans are numbered in the order of their rows. A span's start is the event with twice its
    number, and its end is the next.
    """

    def __init__(self, judgement: Judgement, survey: Survey) -> None:
        self._judgement, self._survey, graph = judgement, survey, judgement.graph
        self._rows = (~graph.is_copy[: judgement.fresh]).nonzero()[0]
        self._table, spans = graph.spans.take(self._rows), judgement.spans(self._rows)
        firsts, self._origin = factorize(graph.origin[self._rows])
        self._origins = [spans[first].origin for first in firsts.tolist()]
        self._processes = _name_processes(self._origins)
        self._extras: dict[tuple[Span, Kind, int], int] = {}
        self.starts = {span: 2 * number for number, span in enumerate(spans)}
        self.order, events = PartialOrder(), []
        for (span, start), origin in zip(self.starts.items(), self._origin.tolist(), strict=True):
            events.append(Event(start, "start", span, self._processes[origin], span.start))
            events.append(Event(start + 1, "end", span, self._processes[origin], span.end))
        self.order.events = events
        starts = np.arange(0, len(events), 2)
        self.order.require_all(starts, starts + 1, "span")

    def _ties(self, role: int, only_sure: bool) -> tuple[Column, Column]:
        """Causes and their effects. Where spans share an id, none is sure to be the cause."""
        effects, causes, roles, claims = self._judgement.ties
        number = np.full(len(self._judgement.turn), -1)
        number[self._rows] = np.arange(len(self._rows))
        chosen = (roles == role) & (number[causes] >= 0) & (number[effects] >= 0)
        if only_sure:
            chosen &= np.bincount(claims)[claims] == 1
        return number[causes[chosen]], number[effects[chosen]]

    def add_causes(self, with_messages: bool) -> None:
        parents, children = self._ties(PARENT, only_sure=True)
        is_backdated = has(self._table, BACKDATED)[children]
        self.order.require_all(2 * parents, 2 * children + is_backdated, "parent")
        waited = self._has_waited(parents, children)
        self.order.require_all(2 * children[waited], 2 * parents[waited] + 1, "reply")
        linked, linking = self._ties(LINK, only_sure=True)
        self.order.require_all(2 * linked, 2 * linking + 1, "link")
        for _, sender, span, sent_at, received_at, _ in self._judgement.messages() * with_messages:
            if span in self.starts and sender in self.starts:
                sent = self._event_at(sender, "send", sent_at)
                self.order.require(sent, self._event_at(span, "receive", received_at), "message")

    def _has_waited(self, parents: Column, children: Column) -> Column:
        clients, servers = self._table.take(parents), self._table.take(children)
        clocks, torn = [origin.clock for origin in self._origins], self._survey.contradictions
        firsts, hop = factorize(self._origin[parents] << 32 | self._origin[children])
        ends = zip(
            *(self._origin[some[firsts]].tolist() for some in (parents, children)), strict=True
        )
        hops = [(clocks[one], clocks[other]) for one, other in ends]
        is_local = np.array([one == other for one, other in hops], bool)[hop]
        is_torn = np.array([pair in torn or pair[::-1] in torn for pair in hops], bool)[hop]
        may_have = np.where(is_local, servers["start"] <= clients["end"], ~is_torn)
        found: Column = may_have & (servers["start"] != 0) & rules.is_answered(clients, servers)
        return found

    def _event_at(self, span: Span, kind: Kind, time: int) -> int:
        start, events = self.starts[span], self.order.events
        if kind == "receive" and time in (span.start, span.end):
            return start + (time != span.start)
        if (span, kind, time) not in self._extras:
            event = self._extras[span, kind, time] = len(events)
            events.append(Event(event, kind, span, events[start].process, time))
            self.order.require(*((start, event) if kind == "send" else (event, start + 1)), "span")
        return self._extras[span, kind, time]

    def add_times(self, but_for: Collection[int], slack: int) -> None:
        """Each process's own order, each machine's, and what the measured bounds settle."""
        clocks = [self._survey.clock_of(origin) for origin in self._origins]
        event, span, time = self._timed_events(but_for, clocks)
        rounding = 2 * US * (self._table["start"] % US == 0)  # Jaeger and Zipkin keep microseconds
        vagueness = np.maximum(rounding, self._judgement.resolutions(self._rows)).clip(slack)
        origin, latest = self._origin[span], time + vagueness[span]
        is_named = np.array([one.named for one in self._origins], bool)[origin]
        process = _numbered(self._processes)[origin]
        frame = np.where(is_named, process, len(self._origins) + self._local_roots()[span])
        del process, span  # each takes memory for every event
        self.order.require_by_value(
            Times(frame, event, latest), Times(frame, event, time), "process"
        )

        seen = {(self._origins[n].clock, self._processes[n]) for n in distinct(origin).tolist()}
        processes_on = Counter(clock for clock, _ in seen)
        is_shared = [
            one.named and processes_on[one.clock] > 1 and one.key not in self._survey.apart
            for one in self._origins
        ]
        on_a_machine = np.array(is_shared, bool)[origin]
        # Between a machine's processes, no frame may be stricter than this one.
        latest = np.where(on_a_machine, np.maximum(latest, time + MS), latest)
        machine = _numbered([one.clock for one in self._origins])[origin]
        ends = (Times(machine, event, values).where(on_a_machine) for values in (latest, time))
        self.order.require_by_value(next(ends), next(ends), "clock")
        del frame, machine
        self._add_bounds(clocks, origin, event, time, latest)

    def _timed_events(
        self, but_for: Collection[int], clocks: list[Clock | None]
    ) -> tuple[Column, Column, Column]:
        """Those whose times count: each one's index, its span's number, and its time."""
        extras = [(self.starts[span] // 2, time) for span, _, time in self._extras]
        spans, times = np.array(extras, np.int64).reshape(-1, 2).T
        span = np.append(np.arange(len(self._table)).repeat(2), spans)
        time = np.append(np.c_[self._table["start"], self._table["end"]], times)
        goes_back = np.array([bool(clock and clock.may_run_backwards) for clock in clocks], bool)
        counts = (time != 0) & ~(rules.implausible(self._table) | goes_back[self._origin])[span]
        counts[list(but_for)] = False
        return counts.nonzero()[0], span[counts], time[counts]

    def _add_bounds(
        self,
        clocks: list[Clock | None],
        origin: Column,
        event: Column,
        time: Column,
        latest: Column,
    ) -> None:
        steady = [clock if clock and self._is_steady(clock) else Clock("") for clock in clocks]
        frame = _numbered([clock.reference for clock in steady])[origin]

        def less(values: Column, bounds: list[int | None]) -> Times:
            is_bounded = np.array([bound is not None for bound in bounds], bool)[origin]
            by = np.array([bound or 0 for bound in bounds], np.int64)[origin]
            return Times(frame, event, values - by).where(is_bounded)

        lows, highs = [clock.low for clock in steady], [clock.high for clock in steady]
        self.order.require_by_value(less(latest, lows), less(time, highs), "bounds")

    def _is_steady(self, clock: Clock) -> bool:
        reference = self._survey.clocks[clock.reference] if clock.reference else None
        return bool(reference and clock.is_steady and reference.is_steady)

    def _local_roots(self) -> Column:
        """Without a machine's name, only spans that descend from one another share a clock."""
        parents, children = self._ties(PARENT, only_sure=False)
        above, process = np.arange(len(self._table)), self._judgement.graph.process[self._rows]
        above[children[::-1]] = parents[::-1]
        is_an_entry = np.isin(self._table["kind"], (SERVER, CONSUMER)) | (process[above] != process)
        return roots(np.where(is_an_entry, np.arange(len(above)), above))


def _numbered(names: list[str] | list[str | None]) -> Column:
    numbers: dict[str | None, int] = {}
    return np.array([numbers.setdefault(name, len(numbers)) for name in names], np.int64)


def _name_processes(origins: list[Origin]) -> list[str]:
    names: dict[tuple[str, int], str] = {}
    taken = Counter[str]()
    for origin in origins:
        if (process := (origin.clock, origin.process)) not in names:
            is_its_own_host = origin.service == origin.clock
            name = origin.service if is_its_own_host else f"{origin.service} on {origin.clock}"
            taken[name] += 1
            names[process] = f"{name} #{taken[name]}" if taken[name] > 1 else name
    return [names[origin.clock, origin.process] for origin in origins]
