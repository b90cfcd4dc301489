"""Judge some traces' new spans. The result stays in columns until someone asks for objects."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from otel_causal.rules import rules
from otel_causal.rules.edges import UNBOUNDED, Senders, candidates, claims_of, judge_edges
from otel_causal.rules.graph import Graph
from otel_causal.rules.habits import Habits
from otel_causal.rules.order import causal_order
from otel_causal.rules.trace import Comparison, Trace
from otel_causal.spans import table
from otel_causal.spans.kernels import Column, Records, grouped, is_in, marked
from otel_causal.spans.model import Span, Violation
from otel_causal.spans.table import LINK, PARENT, STAMP, Labels, has

# The turn of a span that is still held, after every trace that is judged now.
_LATER = 2**62


class Scene(NamedTuple):
    """The fresh spans, which are to be judged, followed by all others that bear on them."""

    spans: Records
    turns: Column  # for each fresh span, its trace's place in the order of judging
    references: Records  # whose owners are rows of `spans`
    labels: Labels


class Judgement:
    """`add_bytes` gives spans their wire bytes, if those are still at hand."""

    def __init__(
        self,
        scene: Scene,
        senders: Senders,
        habits: Habits,
        add_bytes: Callable[[list[Span]], None],
    ) -> None:
        self.fresh = len(scene.turns)
        self.graph = graph = Graph(scene.spans, scene.labels, habits)
        was_judged = has(scene.spans[self.fresh :], table.JUDGED)
        self.turn = np.append(scene.turns, np.where(was_judged, -1, _LATER))
        self._add_bytes = add_bytes
        self._objects: dict[int, Span] = {}

        claims = claims_of(graph, self.fresh, scene.references)
        claim, cause = candidates(graph, claims)
        self._options = judge_edges(graph, claims.take(claim), cause, senders)
        self._claim = claim
        self.edges = edges = self._options.best_fitting(claim)
        role, state = edges.reference["role"], edges.reference["state"]
        least = edges.slack.min(axis=0)
        self.is_compared = (least != UNBOUNDED) & (state != table.FOR_REPAIR)
        self.is_counted = self.is_compared & (state == table.NEW) & (role <= STAMP)
        self.is_broken = self.is_compared & (least < 0) & (role <= STAMP)
        # The trace in which each is reported: its effect's, or its cause's if that has left.
        self.violations: dict[int, list[Violation]] = self._violations()

    def waiting(self) -> Records:
        """The references to take up again when their causes are judged."""
        edges, spans = self.edges, self.graph.spans
        role = edges.reference["role"]
        is_missing = (edges.cause < 0) & (role <= LINK) & ~self.is_broken
        is_held = (edges.cause >= 0) & (role < STAMP) & (self.turn[edges.cause] == _LATER)
        chosen = ((is_missing | is_held) & (edges.effect < self.fresh)).nonzero()[0]
        chosen = chosen[~rules.implausible(spans.take(edges.effect[chosen]))]
        found: Records = edges.reference.take(chosen)
        effect = edges.effect[chosen]
        found["owner"] = spans["serial"][effect]
        found["owner_key"] = table.span_keys(self.graph.trace[effect], spans["id"][effect])
        found["state"][self.is_compared[chosen]] = table.COUNTED
        found["state"][is_held[chosen]] = table.FOR_REPAIR
        return found

    def linked_turns(self) -> set[int]:
        """The traces that have an edge to or from another."""
        edges, trace = self.edges, self.graph.trace
        is_between = edges.reference["trace"] != trace[edges.effect]
        rows = np.append(edges.effect[is_between], edges.cause[is_between])
        return set(self.turn[rows[(rows >= 0) & (rows < self.fresh)]].tolist())

    def in_causal_order(self, turns: Iterable[int]) -> Column:
        """The rows of these traces, in turn, and each after its causes."""
        graph, fresh = self.graph, self.fresh
        rows = is_in(self.turn[:fresh], np.fromiter(turns, np.int64)).nonzero()[0]
        # A span that has left already may be the only tie between two that have not.
        earlier = fresh + is_in(graph.trace[fresh:], graph.trace[rows]).nonzero()[0]
        effects, causes, roles, _ = self.ties
        rows = causal_order(graph, np.append(rows, earlier), causes, effects, roles == PARENT)
        rows = rows[rows < fresh]
        return rows[grouped(self.turn[rows])]

    def traces(self, turns: Iterable[int]) -> list[Trace]:
        """These traces as objects, in turn."""
        rows = self.in_causal_order(turns)
        traces: dict[int, Trace] = {}
        for span in self.spans(rows):
            if (trace := traces.get(span.turn)) is None:
                trace = traces[span.turn] = Trace(span.trace, span.turn)
                trace.violations = self.violations.get(span.turn, [])
            trace.spans.append(span)
        for found in self._comparisons_about(marked(len(self.turn), rows)):
            for turn in {found.cause.turn, found.effect.turn} & traces.keys():
                traces[turn].comparisons.append(found)
        return list(traces.values())

    def messages(self) -> list[Comparison]:
        """Each stamp's sending against its receipt."""
        edges = self.edges
        chosen = ((edges.slack[0] != UNBOUNDED) & (edges.reference["role"] <= STAMP)).nonzero()[0]
        chosen = chosen[edges.effect[chosen].argsort(kind="stable")]
        return self._comparisons(np.zeros_like(chosen), chosen)

    def resolutions(self, rows: Column) -> Column:
        """How far each span's times may be from what its clock read."""
        graph = self.graph
        ticks = graph.of_origins(graph.habits.tick)[graph.origin[rows]]
        found: Column = np.maximum(graph.resolution[rows], ticks)
        return found

    def flagged(self) -> list[Span]:
        """The spans that may bear a witness: both ends of each violation, and any copies."""
        is_copy = self.graph.is_copy[: self.fresh]
        ends = [
            span
            for found in self.violations.values()
            for v in found
            for span in (v.cause, v.effect)
        ]
        spans = dict.fromkeys(ends + self.spans(is_copy.nonzero()[0]))
        return [span for span in spans if span.turn in self.violations]

    def spans(self, rows: Column) -> list[Span]:
        """A row is the same object each time."""
        wanted, objects = rows.tolist(), self._objects
        if new := [row for row in dict.fromkeys(wanted) if row not in objects]:
            graph, rows = self.graph, np.array(new)
            more = self.resolutions(rows), self.turn[rows]
            made = table.objects(graph.spans.take(rows), graph.labels, *more)
            self._add_bytes(made)
            objects.update(zip(new, made, strict=True))
        return [objects[row] for row in wanted]

    def _violations(self) -> dict[int, list[Violation]]:
        broken = self.is_broken.nonzero()[0]
        found = []
        if len(broken):
            rule = (self.edges.slack[:, broken] < 0).argmax(axis=0)
            comparisons = self._comparisons(rule, broken)
            found = [(c.rule, c.cause, c.effect, c.first - c.second) for c in comparisons]
        by_turn = defaultdict(list)
        for name, cause, effect, by_ns in self._against_themselves() + found:
            violation = Violation(name, rules.category(name, cause, effect), cause, effect, by_ns)
            by_turn[effect.turn if 0 <= effect.turn < _LATER else cause.turn].append(violation)
        return dict(sorted(by_turn.items()))

    def _against_themselves(self) -> list[tuple[str, Span, Span, int]]:
        graph = self.graph
        fresh = slice(self.fresh)
        rows, sizes = rules.against_itself(graph.spans[fresh], graph.resolution[fresh])
        kept = ~graph.is_copy[rows]
        return [
            (
                rules.IMPLAUSIBLE_TIME if span.implausible else rules.ENDS_BEFORE_START,
                span,
                span,
                by,
            )
            for span, by in zip(self.spans(rows[kept]), sizes[kept].tolist(), strict=True)
        ]

    def _comparisons_about(self, wanted: Column) -> list[Comparison]:
        edges = self.edges
        is_about = wanted[edges.effect] | wanted[edges.cause] & (edges.cause >= 0)
        chosen = (is_about & (edges.reference["role"] <= STAMP)).nonzero()[0]
        chosen = chosen[edges.effect[chosen].argsort(kind="stable")]
        edge, rule = (edges.slack[:, chosen].T != UNBOUNDED).nonzero()
        return self._comparisons(rule, chosen[edge])

    def _comparisons(self, rule: Column, chosen: Column) -> list[Comparison]:
        edges = self.edges
        cause, effects = edges.cause[chosen], self.spans(edges.effect[chosen])
        causes = self.spans(np.where(cause < 0, edges.effect[chosen], cause))
        for index in (cause < 0).nonzero()[0].tolist():
            causes[index] = self._sender(chosen[index], effects[index])
        names = [rules.RULES[number].name for number in rule.tolist()]
        first, second = edges.first[rule, chosen], edges.second[rule, chosen]
        times = first, second, edges.slack[rule, chosen] - (second - first)
        return list(map(Comparison, names, causes, effects, *(c.tolist() for c in times)))

    def _sender(self, edge: int, effect: Span) -> Span:
        """All that a stamp says of a span that has not been seen."""
        trace, span_id, sent = self.edges.reference[["trace", "id", "sent"]][edge].tolist()
        origin = self.graph.origins[self.edges.cause_origin[edge]]
        ids = effect.trace_id if trace == effect.trace else b"", span_id.to_bytes(8, "little"), b""
        return Span(*ids, b"", 0, sent, 0, origin, trace=trace, turn=_LATER)

    @cached_property
    def ties(self) -> tuple[Column, Column, Column, Column]:
        """Each effect with every span that may be its cause: their rows, the role, and a number
        that is shared by the candidates for one cause."""
        graph, options = self.graph, self._options
        role = options.reference["role"]
        chosen = (((role == LINK) | (role == STAMP)) & (options.cause >= 0)).nonzero()[0]
        return (
            np.append(graph.child, options.effect[chosen]),
            np.append(graph.parent, options.cause[chosen]),
            np.append(np.full(len(graph.child), PARENT), role[chosen]),
            np.append(graph.child, len(graph.spans) + self._claim[chosen]),
        )
