"""The processor: requests go in, and findings and requests come out.

It does no I/O and reads no clock. `serve` drives it through a `Window`, by the time of arrival,
and `check`, `repair` and the library through a `Capture`, once everything has been read.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from otel_causal.processor.hold import Held, Hold, cost_of
from otel_causal.processor.memory import Memory
from otel_causal.processor.receipt import Receipt
from otel_causal.repairs.repairer import Repairer
from otel_causal.repairs.signals import Moved, shifted
from otel_causal.rules.edges import Senders
from otel_causal.rules.habits import Habits
from otel_causal.rules.judgement import Judgement
from otel_causal.rules.tally import Tally
from otel_causal.settings import Settings
from otel_causal.skew.evidence import Evidence
from otel_causal.skew.observe import observe, observe_arrivals
from otel_causal.spans.kernels import Column, Records
from otel_causal.spans.layout import Layout
from otel_causal.spans.pieces import Tenant
from otel_causal.spans.request import Request
from otel_causal.spans.scan import Scanner
from otel_causal.spans.schema import Signal
from otel_causal.spans.table import Table


class Unscanned(NamedTuple):
    layout: Layout
    first_serial: int


class Judged(NamedTuple):
    judgement: Judgement
    lateness: Column  # for each span, the seconds since the first of its trace arrived


class Processor:
    def __init__(self, settings: Settings, most_rows: int, raw_times: bool = False) -> None:
        self.hold, self.memory = Hold(), Memory()
        self.evidence = Evidence(settings.max_clocks, most_rows)
        self.habits = Habits()
        self.tally = Tally()
        self.unscanned = 0  # bytes
        self.scanner = Scanner(settings.quirks, self.memory.labels, raw_times)
        self._senders = Senders(settings.max_clocks)
        self._ignored, self._own_clock = frozenset(settings.ignore), settings.clock
        self._unscanned: list[Unscanned] = []

    def add(
        self, request: Request, now: float = 0, tenant: Tenant = (), receipt: Receipt | None = None
    ) -> None:
        """Reading it waits for `scan`, which costs much the same for one request as for many."""
        held = Held(
            request.layout, request.spans, cost_of(request), now, tenant, receipt or Receipt()
        )
        self.hold.add(held, self.memory.next_serial)
        self._unscanned.append(Unscanned(request.layout, self.memory.next_serial))
        self.memory.next_serial += request.spans
        self.unscanned += held.cost

    def take_unscanned(self) -> list[Unscanned]:
        requests, self._unscanned, self.unscanned = self._unscanned, [], 0
        return [request for request in requests if request.layout.starts]

    def scan(self, requests: list[Unscanned]) -> list[Table]:
        """Give the spans of these requests, which came one after another, their rows."""
        layouts = [request.layout for request in requests]
        tables = list(self.scanner.scan(layouts, requests[0].first_serial)) if requests else []
        for table in tables:
            self.memory.add(table)
        return tables

    def judge(self, traces: Column, fresh: Records, turns: Column) -> Judged:
        """Judge these traces in this order, given what `Memory.take_pending` has for them."""
        memory = self.memory
        began, is_known = memory.began(traces)
        scene = memory.scene(fresh, turns, traces, is_known, self.tally)
        judgement = Judgement(scene, self._senders, self.habits, self.hold.add_bytes)
        self.tally.count(judgement)
        self.tally.late_spans += int(
            (np.isfinite(began[turns]) & ~judgement.graph.is_copy[: len(turns)]).sum()
        )
        arrived = self.hold.arrivals(fresh["serial"])
        observe(self.evidence, judgement, self._ignored)
        if self._own_clock and arrived.any():
            observe_arrivals(self.evidence, judgement, arrived, self._own_clock, self._ignored)
        np.minimum.at(began, turns, arrived)
        judged = np.bincount(turns).nonzero()[0]
        until = int(fresh["serial"].max(initial=0)) + 1
        memory.note_judged(traces[judged], began[judged], judgement.waiting(), until)
        return Judged(judgement, arrived - began[turns])

    def shift_signal(self, signal: Signal, data: bytes, repairer: Repairer) -> Moved:
        origin_of = self.scanner.origins.of_resource
        return shifted(signal, data, lambda resource: repairer.shifter(origin_of(resource)))

    def start_again(self, habits: Habits) -> None:
        """Forget that a capture has been judged."""
        self.habits, self.tally = habits, Tally()
        self.evidence.clear()
        self.memory.unjudge()

    def revisit(self, keys: Column | list[int]) -> Judgement:
        """Judge whole traces of a capture again, for their objects' sake. Nothing is counted."""
        spans, turns = self.memory.all_of(traces := np.array(keys, np.uint64))
        scene = self.memory.scene(spans, turns, traces, np.zeros(len(traces), bool), Tally())
        return Judgement(scene, self._senders, self.habits, self.hold.add_bytes)
