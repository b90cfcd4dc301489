"""Run the processor on live traffic: hold requests, let them go, and remember their spans."""

from __future__ import annotations

import logging
import math
import sys
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
from cachetools import TTLCache

from otel_causal.basics import SECOND, OverLimit
from otel_causal.processor.hold import Held
from otel_causal.processor.memory import SPANS_AT_ONCE
from otel_causal.processor.processor import Judged, Processor
from otel_causal.processor.receipt import Receipt, settle_all
from otel_causal.repairs.repairer import Outcome, Repairer, Shifts
from otel_causal.repairs.signals import Moved
from otel_causal.rules.judgement import Judgement
from otel_causal.settings import Settings
from otel_causal.skew.survey import Survey
from otel_causal.spans.annotate import ranked, set_attributes, witnesses
from otel_causal.spans.encode import Envelope, Payload, in_runs, pack, within_limit, without_bloat
from otel_causal.spans.kernels import Column, distinct, ranks
from otel_causal.spans.model import Span, Violation
from otel_causal.spans.pieces import Tenant
from otel_causal.spans.schema import Signal
from otel_causal.spans.shift import shift, shift_of
from otel_causal.spans.table import Table, trace_keys

log = logging.getLogger(__name__)

# A row of evidence as it is solved, or a moved trace's shifts, takes up to a fifth of this.
_BUDGET_AN_ENTRY = 2000
_LARGEST_RELEASE = 2**23
_RECENT_SECONDS = 60
_MOST_STEPS = 400_000  # only spans with tens of thousands of fields come near it
_MOST_SPLITS = 64  # in search of the traces on which our own code fails


class Leaving(NamedTuple):
    tenant: Tenant
    payloads: list[Payload]
    receipt: Receipt


@dataclass
class Release:
    leaving: list[Leaving] = field(default_factory=list)  # violating or moved traces come first
    judged: list[Judged] = field(default_factory=list)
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
        self.processor.scanner.most_steps = _MOST_STEPS
        self.holding = Shortfall(settings.hold / SECOND)
        self.remembering = Shortfall(settings.remember / SECOND)
        self.budget = settings.max_memory * 3 // 4  # for what is held, and again for the memory
        # Both together, with the queues. The allocator's waste must fit in the rest of two budgets.
        self._total_budget = settings.max_memory * 11 // 8
        self.arriving = 0  # bytes of requests on their way in, for which the hold makes room
        self._settings, self._now, self._quiet_until = settings, 0.0, 0.0
        self._spans_at_once = SPANS_AT_ONCE
        self._traces = np.zeros(0, np.uint64)  # the trace of each held span that has been scanned
        self._left: deque[tuple[float, int]] = deque()  # when the spans before a serial had left
        most, seconds = settings.max_memory // _BUDGET_AN_ENTRY + 1, self.remembering.wanted + 1
        self._moved = TTLCache[int, Shifts](most, seconds, lambda: self._now)
        self._promised = TTLCache[int, Shifts](most, seconds, lambda: self._now)
        references = tuple(one.clock for one in settings.reference)
        self.adopt(Survey(settings.threshold, references, frozenset(settings.ignore)))

    def adopt(self, survey: Survey) -> None:
        self.survey = survey
        self.repairer = Repairer(survey, self._settings.max_shift, self._moved, self._promised)
        self.processor.habits = survey.habits

    @property
    def cost(self) -> int:
        return self.processor.hold.cost + self.processor.memory.held_cost

    @property
    def is_full(self) -> bool:
        return bool(self.processor.hold.requests) and self.cost + self.arriving > self.budget

    def repaired(self, signal: Signal, data: bytes) -> Moved:
        """A request with logs or metrics, which is not held."""
        if not self._settings.repair or not self.repairer.may_move_any:
            return Moved(data, 0)
        return self.processor.shift_signal(signal, data, self.repairer)

    def scan(self) -> list[Table]:
        """Call this before `release`, which judges only what has been scanned."""
        memory, requests, tables = self.processor.memory, self.processor.take_unscanned(), []
        self._isolating(
            len(requests),
            lambda part: tables.extend(self.processor.scan(requests[part])),
            lambda part: sum(len(request.layout.starts) for request in requests[part]),
        )
        count = memory.next_serial - memory.first_held - len(self._traces)
        self._traces = np.concatenate([self._traces, np.zeros(count, np.uint64)])
        for table in tables:
            first = int(table.spans["serial"][0]) - memory.first_held
            self._traces[first : first + len(table.spans)] = trace_keys(table.spans)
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
        is_costly = len(release.violations) > SPANS_AT_ONCE // 8
        self._spans_at_once = SPANS_AT_ONCE // 2 if is_costly else SPANS_AT_ONCE
        self._forget(min(self.budget, self._total_budget - self.cost - self.arriving - queued))
        return release

    def count_due(self, now: float, everything: bool = False) -> int:
        requests = self.processor.hold.requests
        latest = math.inf if everything or self.is_full else now - self.holding.wanted
        room, spans = min(self.budget // 16 + 1, _LARGEST_RELEASE), 0
        for count, request in enumerate(requests):
            spans += request.spans
            if request.arrived > latest or room <= 0 or (count and spans > self._spans_at_once):
                return count
            room -= request.cost
        return len(requests)

    def _release(self, count: int) -> Release:
        processor, release = self.processor, Release()
        spans = sum([request.spans for request in processor.hold.requests[:count]])
        until = processor.memory.first_held + spans
        traces, self._traces = self._traces[:spans], self._traces[spans:]
        self._judge(distinct(traces), until, release)
        leaving = deque(processor.hold.pop(count))
        while leaving:  # one by one, so that an edited request's old bytes are freed at once
            request = leaving.popleft()
            release.leaving.append(
                Leaving(request.tenant, self._as_it_stands(request), request.receipt)
            )
        processor.memory.let_go(until)
        self._left.append((self._now, until))
        return release

    def _as_it_stands(self, request: Held) -> list[Payload]:
        try:
            return within_limit(*request.layout.edited())
        except Exception:
            self._forgive(request.spans)
            return [(request.layout.data, request.spans)]

    def _judge(self, traces: Column, until: int, release: Release) -> None:
        fresh, turns = self.processor.memory.take_pending(traces, until)

        def rows(part: slice) -> slice:
            return slice(*turns.searchsorted([part.start, part.stop]))

        def attempt(part: slice) -> None:
            own = rows(part)
            judged = self.processor.judge(traces[part], fresh[own], turns[own] - part.start)
            self._edit(judged.judgement, release)
            release.judged.append(judged)

        self._isolating(len(traces), attempt, lambda part: len(turns[rows(part)]))

    def _edit(self, judgement: Judgement, release: Release) -> None:
        """Changes nothing until its last lines, so that a fault leaves the spans as they came."""
        moved, repairs = self._repair(judgement) if self._settings.repair else ([], Counter())
        if moved or judgement.violations:
            violations = [one for some in judgement.violations.values() for one in some]
            self.survey.blame(violations)
            for span, witness in witnesses(flagged := judgement.flagged(), violations):
                if witness:
                    set_attributes(span, witness)
            release.leaving += self._take_out(judgement, moved + flagged)
            release.violations += violations
        release.repairs += repairs

    def _take_out(self, judgement: Judgement, edited: list[Span]) -> list[Leaving]:
        """The whole traces of these spans, in causal order, and apart for each tenant."""
        violating, raws = judgement.violations, {span.serial: span.raw for span in edited}
        rows = judgement.in_causal_order({span.turn for span in edited} | violating.keys())
        turns, serials = judgement.turn[rows], judgement.graph.spans["serial"][rows]
        places = self.processor.hold.places_of(serials)
        records: dict[Tenant, list[tuple[Envelope, bytes]]] = defaultdict(list)
        columns = serials.tolist(), turns.tolist(), ranks(turns).tolist()
        for (request, index), serial, turn, rank in zip(places, *columns, strict=True):
            envelope, record = request.layout.get(index)
            record = raws.get(serial, record)
            record = ranked(record, rank) if turn in violating else record
            records[request.tenant].append((envelope, record))
        payloads = {one: list(pack(without_bloat(in_runs(own)))) for one, own in records.items()}
        receipts = _remove(places)
        return [Leaving(tenant, own, receipts[tenant]) for tenant, own in payloads.items()]

    def _repair(self, judgement: Judgement) -> tuple[list[Span], Counter[Outcome]]:
        """Returns the spans of the traces that moved, and what came of each attempt."""
        moved, repairs, turns = [], Counter[Outcome](), self.repairer.candidates(judgement)
        for trace in judgement.traces(turns) if turns else ():
            if (outcome := self.repairer.repair(trace)) != "untouched":
                repairs[outcome] += 1
            if shifts := self._moved.get(trace.key):
                for span in trace.spans:
                    by = self.repairer.shift_in(shifts, span)
                    shift(span, by, by + (shift_of(span.raw) or 0))
                moved += trace.spans
        return moved, repairs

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

    def _isolating(
        self, count: int, attempt: Callable[[slice], object], spans_in: Callable[[slice], int]
    ) -> None:
        """Work on some items together, and by halves if that fails, to spare the others."""
        parts, splits = [slice(0, count)] * bool(count), _MOST_SPLITS
        while parts:
            try:
                attempt(part := parts.pop())
            except Exception:
                middle, splits = (part.start + part.stop) // 2, splits - 1
                if middle > part.start and splits > 0:
                    parts += slice(middle, part.stop), slice(part.start, middle)
                else:
                    self._forgive(spans_in(part))

    def _forgive(self, spans: int) -> None:
        """A fault of ours must not cost the user a span."""
        is_fault = not isinstance(sys.exception(), OverLimit)
        self.processor.tally.unanalysed["error" if is_fault else "too_large"] += spans
        if is_fault and self._now >= self._quiet_until:
            self._quiet_until = self._now + _RECENT_SECONDS
            log.exception("Could not analyse %d spans; forwarding them unchanged.", spans)


def _remove(places: list[tuple[Held, int]]) -> dict[Tenant, Receipt]:
    """Their requests are not safe until these spans are, so each tenant's get a receipt."""
    sources: dict[Tenant, set[Receipt]] = defaultdict(set)
    for request, index in places:
        request.layout.put(index, b"")
        sources[request.tenant].add(request.receipt)
    shares = {tenant: [receipt.share() for receipt in own] for tenant, own in sources.items()}
    return {tenant: Receipt(partial(settle_all, own)) for tenant, own in shares.items()}
