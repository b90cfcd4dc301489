"""A history of events, and the questions that can be asked of it."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal, InvalidOperation
from itertools import islice
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from otel_causal import attributes as names
from otel_causal.basics import MS, InputError
from otel_causal.clocks.replay import Reading, parse_reading
from otel_causal.processor.capture import Capture, Findings
from otel_causal.repairs.wishes import corrections
from otel_causal.replay import data as replay_data
from otel_causal.replay import properties, stamped, walk
from otel_causal.replay.evidence import Builder
from otel_causal.replay.partial_order import Event, Step, Times
from otel_causal.replay.properties import Result, State
from otel_causal.replay.selector import Selector, value_of
from otel_causal.replay.walk import Walk, explore, seeded_order
from otel_causal.replay.words import ClockLimits, limits_of, reasons, why_unordered
from otel_causal.report import source_words
from otel_causal.report.words import counted, listed
from otel_causal.rules.judgement import Judgement
from otel_causal.settings import Settings
from otel_causal.sources.backends.backend import Backend, is_address, trace_id_of
from otel_causal.sources.files import files_in
from otel_causal.sources.spans import Scope, read_backend, read_files
from otel_causal.spans.model import Span
from otel_causal.spans.values import of_span

_LOOSENED = "Times contradict causes by under 1 ms, so events that close are left unordered."


class Relation(NamedTuple):
    order: Literal["before", "after", "concurrent"]
    steps: Sequence[Step] = ()


def load(
    *paths: str | os.PathLike[str] | Backend,
    trace: str | None = None,
    since_ns: int | None = None,
    until_ns: int | None = None,
    order_by: str | None = None,
    per: str | None = None,
    ignore_times: bool = False,
) -> Replay:
    capture = Capture(Settings(), keep_bytes=True, raw_times=True)
    scope = Scope(since_ns, until_ns, None if trace is None else trace_id_of(trace))
    for path in paths:
        if isinstance(path, Backend) or is_address(str(path)):
            read_backend(path if isinstance(path, Backend) else Backend(str(path)), capture, scope)
        else:
            read_files(files_in([Path(path)]), capture)
    findings = capture.close().narrow(*scope).examine()
    return Replay(chosen_traces(capture, trace), findings, order_by, per, ignore_times)


class Replay:
    def __init__(
        self,
        traces: Judgement,
        findings: Findings,
        order_by: str | None = None,
        per: str | None = None,
        ignore_times: bool = False,
    ) -> None:
        self._survey, self._per, self._ignore_times = findings.survey, per, ignore_times
        self._wrong = {name: one for name, one in findings.survey.clocks.items() if one.is_wrong}
        self._corrections: dict[Span, int] = {}
        # `check` allows 1 ms within a clock, as some SDKs' times wander that far even in a process.
        for slack in (None,) if ignore_times else (0, MS):
            self._build(traces, findings, order_by, slack)
            if len(self._nearest) == len(self.events):
                return
        hint = "" if ignore_times else " If a span's times are at fault, try --ignore-times."
        raise InputError(
            f"no order fits the evidence: {'; '.join(reasons(self._order.cycle() or ()))}.{hint}"
        )

    def _build(
        self, traces: Judgement, findings: Findings, order_by: str | None, slack: int | None
    ) -> None:
        builder = Builder(traces, findings.survey)
        self._order, self._starts = builder.order, builder.starts
        self.caveats = [*source_words.caveats(findings.fetched), *[_LOOSENED] * bool(slack)]
        readings = self._readings(findings)
        builder.add_causes(with_messages=not readings)
        if slack is not None:
            builder.add_times(readings, slack)
        stamped.add_readings(self._order, readings)
        if order_by:
            self._declare(order_by)
        self._nearest = walk.order_by(self._order, self._corrected_time)

    @property
    def events(self) -> Sequence[Event]:
        return self._order.events

    def _readings(self, findings: Findings) -> dict[int, Reading]:
        readings, faults = {}, set()
        for span, start in self._starts.items():
            if span.raw.find(b"causal.replay.") < 0:
                continue
            attributes = of_span(span.raw)
            for event, key in enumerate(
                (names.REPLAY_START, names.REPLAY_END, names.REPLAY_FAULT), start
            ):
                value = attributes.get(key.encode())
                written = "" if value is None else value.string_value.decode(errors="replace")
                if written and key == names.REPLAY_FAULT:
                    faults.add(written[:50])
                elif reading := parse_reading(written):
                    readings[event] = reading
                elif written:
                    faults.add("a reading is malformed")
        if fault := stamped.why_unusable(readings, faults, findings.violations):
            self.caveats.append(f"The replay clock is not used, since {fault}.")
            return {}
        return readings

    def _declare(self, key: str) -> None:
        values = {span: value for span in self._starts if (value := value_of(span, key))}
        if not values:
            raise InputError(f"no span has the ordering attribute {key}")
        for scope in self._scopes(list(values)).values():
            ranks = (_number(key, values[span]) for span in scope)
            starts = Times.in_one_frame(ranks, map(self._starts.__getitem__, scope))
            self._order.require_by_value(
                starts._replace(event=starts.event + 1), starts, "declared"
            )

    def _scopes(self, spans: list[Span]) -> dict[str, list[Span]]:
        found = defaultdict(list)
        for span in spans:
            found[value_of(span, self._per) if self._per else "all"].append(span)
        if "" in found:
            raise InputError(f'the span "{found[""][0].name}" has no attribute {self._per}')
        return found

    def _select(self, selector: str) -> list[Span]:
        if spans := list(filter(Selector(selector).matches, self._starts)):
            return spans
        known = listed(sorted({span.name for span in self._starts}), 8)
        raise InputError(f"no span matches {selector!r}; the names here are {known}")

    def _corrected_time(self, event: Event) -> int:
        if not (clock := self._wrong.get(event.span.origin.clock)):
            return event.time_ns
        if clock.is_steady:
            return event.time_ns - (clock.offset or 0)
        if event.span not in self._corrections:
            self._corrections[event.span] = corrections(self._survey, event.span)[0]
        return event.time_ns + self._corrections[event.span]

    def event(self, selector: str) -> Event:
        """The one event that `start:SELECTOR` or `end:SELECTOR` names."""
        kind, _, rest = selector.partition(":")
        if kind not in ("start", "end"):
            raise InputError(f"{selector!r}: name an event as start:SELECTOR or end:SELECTOR")
        spans = self._select(rest)
        if len(spans) > 1:
            ids = listed([f"id={span.span_id.hex()} on {span.origin.clock}" for span in spans], 3)
            raise InputError(f"{counted(len(spans), 'span')} match {rest!r}; choose one of {ids}")
        return self.events[self._starts[spans[0]] + (kind == "end")]

    def walk(self) -> Walk:
        return Walk(self._order)

    def order(self, seed: int | None = None) -> list[Event]:
        """A random possible order, or with no seed the one nearest to the corrected clocks."""
        if seed is None:
            return self._nearest.copy()
        return seeded_order(self._order, seed)

    def orders(self) -> Iterator[list[Event]]:
        steps = self.walk()
        return (list(steps.done) for _ in explore(steps, lambda: True))

    def count(self, cap: int = 10_000) -> int | None:
        """How many orders are possible, or None if more than the cap."""
        found = sum(1 for _ in islice(explore(self.walk(), lambda: True), cap + 1))
        return found if found <= cap else None

    def relation(self, first: Event | str, second: Event | str) -> Relation:
        first, second = (self.event(e) if isinstance(e, str) else e for e in (first, second))
        if first is second:
            raise InputError("those are one and the same event")
        if steps := self._order.chain(first.index, second.index):
            return Relation("before", steps)
        steps = self._order.chain(second.index, first.index)
        return Relation("after", steps) if steps else Relation("concurrent")

    def always_before(self, first: str, second: str) -> Result:
        firsts, seconds = self._starts_by_scope(first), self._starts_by_scope(second)
        scopes = [(starts, seconds[scope]) for scope, starts in firsts.items() if scope in seconds]
        if not scopes:
            raise InputError(f"no {self._per} has spans that match both {first!r} and {second!r}")
        if any(set(one) & set(other) for one, other in scopes):
            raise InputError(f"a span matches both {first!r} and {second!r}")
        return properties.always_before(self._order, scopes, self._corrected_time)

    def never_overlap(self, selector: str) -> Result:
        scopes = list(self._starts_by_scope(selector).values())
        if all(len(scope) < 2 for scope in scopes):
            within_one = f" within one {self._per}" if self._per else ""
            raise InputError(f"nothing to compare: no two spans match {selector!r}{within_one}")
        return properties.never_overlap(self._order, scopes, self._corrected_time)

    def _starts_by_scope(self, selector: str) -> dict[str, list[int]]:
        scopes = self._scopes(self._select(selector)).items()
        return {scope: [self._starts[span] for span in spans] for scope, spans in scopes}

    def page_view(
        self, beginning: Sequence[Event] = (), marked: Sequence[Event] = ()
    ) -> dict[str, Any]:
        """Internal: what the page draws, suggesting an order that begins as given."""
        place = {event: index for index, event in enumerate(beginning)}
        order = walk.order_by(
            self._order, lambda e: (place.get(e, len(place)), self._corrected_time(e))
        )
        return replay_data.page_view(
            self._order, order, marked, self._limits(), self._corrected_time
        )

    def why(self, first: Event, second: Event) -> list[str]:
        """Internal: what orders these two, or why nothing does."""
        if steps := self.relation(first, second).steps:
            return list(reasons(steps))
        return [why_unordered(first, second, self._limits())]

    def _limits(self) -> dict[str, ClockLimits]:
        clocks = {span.origin.clock: self._survey.clock_of(span.origin) for span in self._starts}
        return {name: limits_of(name, clock, self._ignore_times) for name, clock in clocks.items()}

    def check(self, predicate: Callable[[State], bool], cap: int = 100_000) -> Result:
        """Whether the predicate is true of every state that some possible order passes through."""
        return properties.in_every_state(self._order, predicate, cap)


def chosen_traces(capture: Capture, trace_id: str | None) -> Judgement:
    """The capture gives up its bytes to them."""
    if not capture.spans:
        raise InputError("no spans to replay")
    capture.judgements.clear()
    keys = capture.traces if trace_id is None else [capture.one(trace_id_of(trace_id)).key]
    judgement, hold = capture.processor.revisit(keys), capture.processor.hold
    judgement.spans(np.arange(judgement.fresh))
    hold.pop(len(hold.requests))
    return judgement


def _number(key: str, value: str) -> Decimal:
    try:
        if (number := Decimal(value)).is_finite():
            return number
    except InvalidOperation:
        pass
    raise InputError(f"the ordering attribute {key} must be a number, not {value!r}")
