"""Run the processor on live traffic: hold requests, let them go, and remember their spans."""

from __future__ import annotations

import logging
import math
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
from cachetools import TTLCache

from otel_causal.basics import SECOND
from otel_causal.processor.hold import Receipt
from otel_causal.processor.processor import Judged, Processor
from otel_causal.rules.judgement import Judgement
from otel_causal.settings import Settings
from otel_causal.skew.repair import Outcome, Repairer, Shifts
from otel_causal.skew.survey import Survey
from otel_causal.spans.annotate import ranked, set_attributes, witnesses
from otel_causal.spans.encode import Payload, in_runs, pack, within_limit
from otel_causal.spans.kernels import distinct, ranks
from otel_causal.spans.model import Violation
from otel_causal.spans.request import Request
from otel_causal.spans.shift import shift, shift_of
from otel_causal.spans.table import Table, trace_keys

log = logging.getLogger(__name__)

# A row of evidence as it is solved, or a moved trace's shifts, takes up to a fifth of this.
_BUDGET_AN_ENTRY = 2000
_LARGEST_RELEASE = 2**23
_RECENT_SECONDS = 60


@dataclass
class Release:
    payloads: list[Payload] = field(default_factory=list)
    receipts: list[Receipt] = field(default_factory=list)  # of the requests that have now left
    judged: Judged | None = None
    violations: list[Violation] = field(default_factory=list)
    repairs: Counter[Outcome] = field(default_factory=Counter)


class Shortfall:
    """How long something really lasts: as set, or the least that it has lately been cut to."""

    def __init__(self, seconds: float) -> None:
        self.wanted = seconds
        self._cuts: deque[tuple[float, float]] = deque()  # when, and to what; both rising

    def note(self, actual: float, now: float) -> None:
        while self._cuts and self._cuts[-1][1] >= actual:
            self._cuts.pop()
        self._cuts.append((now, actual))

    def at(self, now: float) -> float:
        while self._cuts and now - self._cuts[0][0] >= _RECENT_SECONDS:
            self._cuts.popleft()
        return min(self._cuts[0][1], self.wanted) if self._cuts else self.wanted


class Window:
    """A trace is judged when the request with its first span is due. If it is violating or moved,
    its spans are taken out of their requests and leave at once. All others leave where they are.
    """

    def __init__(self, settings: Settings) -> None:
        self.processor = Processor(settings, settings.max_memory // (2 * _BUDGET_AN_ENTRY))
        self.holding = Shortfall(settings.hold / SECOND)
        self.remembering = Shortfall(settings.remember / SECOND)
        self.budget = settings.max_memory * 3 // 4  # for what is held, and again for the memory
        # Both together, with the queues. The allocator's waste must fit in the rest of two budgets.
        self._total_budget = settings.max_memory * 11 // 8
        self._settings, self._now = settings, 0.0
        self._traces = np.zeros(0, np.uint64)  # the trace of each held span that has been scanned
        self._left: deque[tuple[float, int]] = deque()  # when the spans before a serial had left
        self._moved: TTLCache[int, Shifts] = TTLCache(
            settings.max_memory // _BUDGET_AN_ENTRY + 1,
            self.remembering.wanted + 1,
            lambda: self._now,
        )
        self.adopt(Survey(settings.threshold, settings.reference and settings.reference.clock))

    def adopt(self, survey: Survey) -> None:
        self.repairer = Repairer(survey, self._settings.max_shift, self._moved)
        self.processor.habits = survey.habits

    @property
    def cost(self) -> int:
        return self.processor.hold.cost

    @property
    def is_full(self) -> bool:
        return self.cost > self.budget

    def add(self, request: Request, now: float, receipt: Receipt | None = None) -> None:
        self.processor.add(request, now, receipt)

    def scan(self) -> list[Table]:
        """Call this before `release`, which judges only what has been scanned."""
        memory, tables = self.processor.memory, []
        count = memory.next_serial - memory.first_held - len(self._traces)
        traces = [np.zeros(count, np.uint64)]
        with self._forgiving(count):
            tables = self.processor.scan()
            traces = [trace_keys(table.spans) for table in tables]
        self._traces = np.concatenate([self._traces, *traces])
        return tables

    def release(self, now: float, everything: bool = False, queued: int = 0) -> Release:
        """The next few requests that are due. A full window lets them go early.

        `queued` is how many bytes have left and still await a backend.
        """
        self._now = self.processor.evidence.now = max(now, self._now)
        if self.is_full:
            self.holding.note(self._now - self.processor.hold.requests[0].arrived, self._now)
        count = self.count_due(now, everything)
        release = self._release(count) if count else Release()
        self._forget(min(self.budget, self._total_budget - self.cost - queued))
        return release

    def count_due(self, now: float, everything: bool = False) -> int:
        requests = self.processor.hold.requests
        latest = math.inf if everything or self.is_full else now - self.holding.wanted
        room = min(self.budget // 16 + 1, _LARGEST_RELEASE)
        for count, request in enumerate(requests):
            if request.arrived > latest or room <= 0:
                return count
            room -= request.cost
        return len(requests)

    def _release(self, count: int) -> Release:
        processor, release = self.processor, Release()
        spans = sum([request.spans for request in processor.hold.requests[:count]])
        until = processor.memory.first_held + spans
        traces, self._traces = self._traces[:spans], self._traces[spans:]
        with self._forgiving(spans):
            release.judged = processor.judge(distinct(traces), until)
            self._edit(release.judged.judgement, release)
        leaving, taken_out = deque(processor.hold.pop(count)), release.payloads
        release.payloads = []
        release.receipts = [request.receipt for request in leaving if request.receipt]
        while leaving:  # one by one, so that an edited request's old bytes are freed at once
            if (request := leaving.popleft()).spans:
                release.payloads += within_limit(*request.layout.edited())
        release.payloads += taken_out
        processor.memory.let_go(until)
        self._left.append((self._now, until))
        return release

    def _edit(self, judgement: Judgement, release: Release) -> None:
        moved = self._repair(judgement, release) if self._settings.repair else set()
        if not moved and not judgement.violations:
            return
        hold, violating = self.processor.hold, judgement.violations
        release.violations = [one for some in violating.values() for one in some]
        self.repairer.survey.blame(release.violations)
        for span, witness in witnesses(flagged := judgement.flagged(), release.violations):
            if witness:
                set_attributes(span, witness)
        hold.put_back(flagged)
        rows = judgement.in_causal_order(moved | violating.keys())
        turns = judgement.turn[rows]
        places = hold.places_of(judgement.graph.spans["serial"][rows])
        found = [layout.get(index) for layout, index in places]
        in_order = zip(found, turns.tolist(), ranks(turns).tolist(), strict=True)
        records = [
            (envelope, ranked(record, rank) if turn in violating else record)
            for (envelope, record), turn, rank in in_order
        ]
        release.payloads = list(pack(in_runs(records)))
        for layout, index in places:  # only now, so that a fault above leaves them where they are
            layout.put(index, b"")

    def _repair(self, judgement: Judgement, release: Release) -> set[int]:
        """Returns the turns of the traces that moved."""
        moved, turns = set(), self.repairer.candidates(judgement)
        for trace in judgement.traces(turns) if turns else ():
            if (outcome := self.repairer.repair(trace)) != "untouched":
                release.repairs[outcome] += 1
            if shifts := self._moved.get(trace.key):
                for span in trace.spans:
                    by = 0 if span.implausible else shifts.get(self.repairer.name(span), 0)
                    shift(span, by, by + (shift_of(span.raw) or 0))
                self.processor.hold.put_back(trace.spans)
                moved.add(trace.turn)
        return moved

    def _forget(self, budget: int) -> None:
        memory, left = self.processor.memory, self._left
        while left:
            when, until = left[0]
            if self._now - when < self.remembering.wanted:
                if memory.cost <= budget:
                    return
                self.remembering.note(self._now - when, self._now)
            memory.forget(until, self.processor.tally)
            left.popleft()

    @contextmanager
    def _forgiving(self, spans: int) -> Iterator[None]:
        """A fault of ours must not cost the user a span."""
        try:
            yield
        except Exception:
            log.exception("Could not analyse %d spans; forwarding them.", spans)
            self.processor.tally.unanalysed += spans
