"""Build the partial order of a set of spans from their causes and their clocks."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable

from otel_causal.basics import MS, US
from otel_causal.replay.partial_order import Event, Kind, PartialOrder, Reason
from otel_causal.rules import rules
from otel_causal.rules.trace import Cause, Trace
from otel_causal.skew.survey import Survey
from otel_causal.spans.model import CONSUMER, SERVER, Span
from otel_causal.spans.table import LINK, PARENT

_Values = list[tuple[float, int]]


class Builder:
    """Add causes first and times last: gates may be made only once every event exists."""

    def __init__(self, traces: list[Trace], survey: Survey) -> None:
        self._causes = {span: causes for trace in traces for span, causes in trace.causes.items()}
        spans = list(self._causes)
        self.order = PartialOrder()
        self.starts: dict[Span, int] = {}  # a span's end is the next event
        self._traces, self._survey = traces, survey
        self._contradictory = {way for pair in survey.contradictions for way in (pair, pair[::-1])}
        self._processes = _name_processes(spans)
        self._extras: dict[tuple[Span, Kind, int], int] = {}
        self._roots: dict[Span, Span] = {}
        for span in spans:
            process = self._processes[span]
            start = self.starts[span] = self.order.add_event("start", span, process, span.start)
            self.order.require(start, self.order.add_event("end", span, process, span.end), "span")

    def add_causes(self, with_messages: bool) -> None:
        for span, start in self.starts.items():
            # Where spans share an id, any one of them may be the cause, so none is sure to be.
            for cause in self._causes.get(span, ()):
                if cause.is_sure and cause.span in self.starts and cause.role == PARENT:
                    self._add_parent(cause, span)
                elif cause.is_sure and cause.span in self.starts and cause.role == LINK:
                    self.order.require(self.starts[cause.span], start + 1, "link")
        for trace in self._traces if with_messages else ():
            self._add_messages(trace)

    def _add_parent(self, cause: Cause, span: Span) -> None:
        parent = cause.span
        self.order.require(self.starts[parent], self.starts[span] + span.backdated, "parent")
        hop = parent.origin.clock, span.origin.clock
        may_have_waited = (
            hop not in self._contradictory if hop[0] != hop[1] else span.start <= parent.end
        )
        if span.start and may_have_waited and cause.is_answered:
            self.order.require(self.starts[span], self.starts[parent] + 1, "reply")

    def _add_messages(self, trace: Trace) -> None:
        for rule, sender, span, sent_at, received_at, _ in trace.comparisons:
            is_own = span.turn == trace.turn and span in self.starts
            if rule == rules.RECEIVED_BEFORE_SENT and is_own and sender in self.starts:
                sent = self._event_at(sender, "send", sent_at)
                self.order.require(sent, self._event_at(span, "receive", received_at), "message")

    def _event_at(self, span: Span, kind: Kind, time: int) -> int:
        start = self.starts[span]
        if kind == "receive" and time in (span.start, span.end):
            return start + (time != span.start)
        if (span, kind, time) not in self._extras:
            event = self.order.add_event(kind, span, self._processes[span], time)
            self._extras[span, kind, time] = event
            self.order.require(*((start, event) if kind == "send" else (event, start + 1)), "span")
        return self._extras[span, kind, time]

    def add_times(self, events: Iterable[Event], slack: int) -> None:
        """Each process's own order, each machine's, and what the measured bounds settle."""
        frames: dict[tuple[Reason, Hashable], tuple[_Values, _Values]] = defaultdict(
            lambda: ([], [])
        )
        events = [event for event in events if event.time_ns and not event.span.implausible]
        on_clock = Counter(clock for clock, _ in {(e.span.origin.clock, e.process) for e in events})
        for event in events:
            for frame, earliest, latest in self._intervals(event, on_clock, slack):
                if latest is not None:
                    frames[frame][0].append((latest, event.index))
                if earliest is not None:
                    frames[frame][1].append((earliest, event.index))
        for (reason, _), (latests, earliests) in frames.items():
            self.order.require_by_value(latests, earliests, reason)

    def _intervals(
        self, event: Event, processes_on: Counter[str], slack: int
    ) -> list[tuple[tuple[Reason, Hashable], int | None, int | None]]:
        """When the event may have happened, in each frame of reference that it has a place in."""
        span, time = event.span, event.time_ns
        clock = self._survey.clock_of(span.origin)
        if clock and clock.may_run_backwards:
            return []
        rounding = 2 * US if span.start % US == 0 else 0  # Jaeger and Zipkin keep microseconds
        latest = time + max(slack, rounding, span.resolution)
        if not span.origin.named:
            return [(("process", self._local_root(span)), time, latest)]
        found: list[tuple[tuple[Reason, Hashable], int | None, int | None]]
        found = [(("process", event.process), time, latest)]
        if processes_on[span.origin.clock] > 1 and span.origin.key not in self._survey.apart:
            found.append((("clock", span.origin.clock), time, max(latest, time + MS)))
        if (
            clock
            and clock.reference
            and self._is_steady(clock.id)
            and self._is_steady(clock.reference)
        ):
            # Within a clock, this frame must be no stricter than the one above.
            latest = max(latest, time + MS) if processes_on[clock.id] > 1 else latest
            earliest = None if clock.high is None else time - clock.high
            found.append(
                (
                    ("bounds", clock.reference),
                    earliest,
                    None if clock.low is None else latest - clock.low,
                )
            )
        return found

    def _is_steady(self, clock: str) -> bool:
        return self._survey.clocks[clock].is_steady

    def _local_root(self, span: Span) -> Span:
        """Without a machine's name, only spans that descend from one another share a clock."""
        path = []
        while span not in self._roots:
            self._roots[span] = span
            path.append(span)
            parents = [cause.span for cause in self._causes.get(span, ()) if cause.role == PARENT]
            if span.kind not in (SERVER, CONSUMER) and parents and parents[0].shares_process(span):
                span = parents[0]
        self._roots.update(dict.fromkeys(path, self._roots[span]))
        return self._roots[span]


def _name_processes(spans: list[Span]) -> dict[Span, str]:
    names: dict[tuple[str, int], str] = {}
    taken = Counter[str]()
    for origin in (span.origin for span in spans):
        if (origin.clock, origin.process) not in names:
            name = (
                origin.service
                if origin.service == origin.clock
                else f"{origin.service} on {origin.clock}"
            )
            taken[name] += 1
            names[origin.clock, origin.process] = (
                f"{name} #{taken[name]}" if taken[name] > 1 else name
            )
    return {span: names[span.origin.clock, span.origin.process] for span in spans}
