"""The causal edges among the spans seen so far: parents, links, stamps and collectives."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from cachetools import LRUCache

from otel_causal.basics import MS
from otel_causal.clocks.stamp import Stamp, names_a_machine, stamp_name
from otel_causal.rules import rules
from otel_causal.rules.collectives import Round, RoundKey, round_key
from otel_causal.rules.rules import Comparison
from otel_causal.rules.trace import Trace
from otel_causal.spans.model import Origin, Span, SpanKey

Rule = Callable[[Span, Span, int], list[Comparison]]


class Edge(NamedTuple):
    """One cause of a span. The stamp's comparison, if any, is first."""

    comparisons: list[Comparison]
    missing: SpanKey | None = None  # the cause, if it has not been seen


class Graph:
    def __init__(self, most_clocks: int) -> None:
        self.traces: dict[bytes, Trace] = {}
        self.rounds: dict[RoundKey, Round] = {}
        # Senders as their stamps name them, and as their own spans turned out to.
        self._senders: LRUCache[str, Origin] = LRUCache(most_clocks)

    def add(self, spans: Iterable[Span]) -> list[Trace]:
        """Index spans; return the traces that had none pending before."""
        traces, begun, trace_id = self.traces, [], b""
        for span in spans:
            if span.trace_id != trace_id:  # a trace's spans tend to come together
                trace = traces.get(span.trace_id) or traces.setdefault(
                    span.trace_id, Trace(span.trace_id)
                )
                trace_id = trace.trace_id
                if not trace.pending:
                    begun.append(trace)
            trace.pending.append(span)
            span.trace_id = trace_id  # one object a trace, not one a span
            if trace.by_id.setdefault(span.span_id, span) is not span:
                trace.index(span)
            if span.collective:
                trace.has_collectives = True
                self.rounds.setdefault(round_key(span), Round()).add(span)
        return begun

    def forget(self, trace: Trace) -> None:
        """A round goes with the first of its traces, by when the others have been judged too."""
        del self.traces[trace.trace_id]
        for span in trace.by_id.values() if trace.has_collectives else ():
            if span.collective:
                self.rounds.pop(round_key(span), None)

    def round_of(self, span: Span) -> Round | None:
        return self.rounds.get(round_key(span)) if span.collective else None

    def awaited(self, cause: Span, effect: Span) -> list[Comparison]:
        """One rank's exit against another's entry."""
        return rules.against_link(cause, effect, self.allowance(cause, effect))

    def find(self, key: SpanKey) -> Sequence[Span]:
        trace = self.traces.get(key[0])
        return trace.find(key[1]) if trace else ()

    def edges(self, span: Span) -> Iterator[Edge]:
        if span.implausible:
            return
        parents = self.traces[span.trace_id].parents(span)
        stamps = self._stamps(span, parents)
        parent_key = span.trace_id, span.parent_id
        if parents or (span.parent_id and span.parent_id != span.span_id):
            stamp = stamps.pop(span.parent_id, None)
            yield self._edge(span, parent_key, parents, stamp, is_parent=True)
        for key in span.links:
            if key != parent_key and key[1] != span.span_id:
                stamp = stamps.pop(key[1], None)
                yield self._edge(span, key, self.find(key), stamp, is_parent=False)
        if (round_ := self.round_of(span)) and (last_in := round_.cause_of(span)):
            yield Edge(self.awaited(last_in, span))
        for sender_id, stamp in stamps.items():
            # From further upstream. With links about, it may have come with one of them.
            key, with_parent = (span.trace_id, sender_id), bool(span.parent_id) and not span.links
            yield Edge(self._against_stamp(span, stamp, key, self.find(key), with_parent))

    def late_edge(self, effect: Span, cause: Span) -> Edge:
        """The edge from a cause that arrived after its effect was judged."""
        is_parent = (cause.trace_id, cause.span_id) == (effect.trace_id, effect.parent_id)
        for stamp in effect.stamps:
            if stamp.span_id.to_bytes(8) == cause.span_id:
                self._learn_alias(stamp, cause)
        rule = rules.against_parent if is_parent else rules.against_link
        return Edge(self._against_best(rule, [cause], effect))

    def allowance(self, cause: Span, effect: Span) -> int:
        same_clock = MS if cause.origin.clock == effect.origin.clock else 0
        return max(same_clock, self._resolution(cause), self._resolution(effect))

    def _resolution(self, span: Span) -> int:
        trace = self.traces.get(span.trace_id)
        return trace.resolution(span) if trace else MS

    def _stamps(self, span: Span, parents: Sequence[Span]) -> dict[bytes, Stamp]:
        if span.shift is not None:  # its times have moved, and stamps stay raw
            return {}
        if span.stamp_may_be_local and any(span.shares_process(parent) for parent in parents):
            return {}
        return {stamp.span_id.to_bytes(8): stamp for stamp in span.stamps}

    def _edge(
        self, span: Span, key: SpanKey, causes: Sequence[Span], stamp: Stamp | None, is_parent: bool
    ) -> Edge:
        found = self._against_stamp(span, stamp, key, causes, is_parent) if stamp else []
        if not causes:
            return Edge(found, key)
        rule = rules.against_parent if is_parent else rules.against_link
        return Edge(found + self._against_best(rule, causes, span))

    def _against_best(self, rule: Rule, causes: Sequence[Span], effect: Span) -> list[Comparison]:
        """Where spans share an id, judge by the one that fits best."""
        options = [rule(cause, effect, self.allowance(cause, effect)) for cause in causes]
        if len(options) == 1:
            return options[0]
        return max(options, key=lambda found: min((c.slack for c in found), default=0))

    def _against_stamp(
        self, span: Span, stamp: Stamp, key: SpanKey, seen: Sequence[Span], with_parent: bool
    ) -> list[Comparison]:
        if seen:
            sender = seen[0]
            self._learn_alias(stamp, sender)
            allowance = self.allowance(sender, span)
        else:
            origin = self._sender(stamp, span.origin)
            sender = Span(*key, b"", b"", 0, stamp.sent_ns, 0, origin)
            coarse = origin.clock == span.origin.clock or stamp.sent_ns % MS == 0
            allowance = max(MS if coarse else 0, origin.resolution or 0, self._resolution(span))
        return rules.against_stamp(sender, stamp.sent_ns, span, with_parent, allowance)

    def _learn_alias(self, stamp: Stamp, sender: Span) -> None:
        if not sender.origin.device and self._senders.get(stamp.clock) is not sender.origin:
            self._senders[stamp.clock] = sender.origin

    def _sender(self, stamp: Stamp, receiver: Origin) -> Origin:
        if known := self._senders.get(stamp.clock):
            return known
        clock = receiver.clock if stamp_name(receiver.clock) == stamp.clock else stamp.clock
        return Origin(service="", clock=clock, named=names_a_machine(clock))
