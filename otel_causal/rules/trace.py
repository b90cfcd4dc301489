"""The spans of one trace that have been seen so far."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from otel_causal.basics import MS
from otel_causal.rules.rules import Comparison
from otel_causal.spans.model import CLIENT, CONSUMER, SERVER, Span, Violation

# More spans than this under one id is no retry; comparing them all would be quadratic.
_MOST_TWINS = 16


class Trace:
    __slots__ = (
        "by_id",
        "copies",
        "effects",
        "generation",
        "has_collectives",
        "pending",
        "shifts",
        "trace_id",
        "twins",
        "waiting",
    )

    def __init__(self, trace_id: bytes) -> None:
        self.trace_id = trace_id
        self.pending: list[Span] = []  # not yet judged, copies included
        self.copies: set[Span] | None = None  # those of them that were delivered before
        self.by_id: dict[bytes, Span] = {}
        self.twins: dict[bytes, list[Span]] | None = None  # different spans under one id
        # Effects that have left, by the id of the cause they wait for. The flag says
        # that the edge has been counted already, through its stamp.
        self.waiting: dict[bytes, list[tuple[Span, bool]]] | None = None
        self.shifts: dict[str, int] | None = None  # by clock; None until repair has seen it
        # For repair: its spans' effects that are not among its own pending spans.
        self.effects: list[Comparison] | None = None
        self.generation = 0
        self.has_collectives = False

    def index(self, span: Span) -> None:
        """Index a span whose id is taken: a copy, a retry, or half of a shared span."""
        known = self.find(span.span_id)
        if any(_is_copy(span, other) for other in known):
            self.copies = self.copies or set()
            self.copies.add(span)
        elif len(known) < _MOST_TWINS:
            self.twins = self.twins or {}
            self.twins[span.span_id] = [*known, span]

    @property
    def unresolved(self) -> list[Span]:
        """Effects that wait for one of its spans, with no stamp to judge them by meanwhile."""
        waiting = (self.waiting or {}).values()
        return [effect for effects in waiting for effect, counted in effects if not counted]

    def note_effects(self, comparisons: list[Comparison]) -> None:
        self.effects = self.effects or []
        self.effects += comparisons

    def find(self, span_id: bytes) -> Sequence[Span]:
        if self.twins and span_id in self.twins:
            return self.twins[span_id]
        span = self.by_id.get(span_id)
        return (span,) if span else ()

    def parents(self, span: Span) -> Sequence[Span]:
        """Every span that may be its parent. Zipkin's halves of a call share an id."""
        if self.twins and span.kind == SERVER:
            clients = [twin for twin in self.find(span.span_id) if twin.kind == CLIENT]
            if clients:
                return clients
        found = self.find(span.parent_id) if span.parent_id != span.span_id else ()
        if len(found) > 1 and {twin.kind for twin in found} == {CLIENT, SERVER}:
            local = [twin for twin in found if twin.shares_process(span)]
            return local or found
        return found

    def resolution(self, span: Span) -> int:
        """How far the span's times may be from what its clock read, in ns."""
        chain = []
        while span.resolution is None:
            chain.append(span)
            span.resolution = 0  # ends the walk if parents form a loop
            parent = next(iter(self.parents(span)), None)
            if parent is None or not parent.shares_process(span):
                # Java anchors a process's times at its root, so a root not yet seen may be coarse.
                unseen = parent is None and span.parent_id and span.kind not in (SERVER, CONSUMER)
                inherited = MS if (unseen and not span.stamps) or _on_the_grid(span) else 0
                break
            span = parent
        else:
            inherited = span.resolution
        for link in reversed(chain):
            link.resolution = inherited
        return _own_resolution(chain[0] if chain else span, inherited)


class Judged(NamedTuple):
    trace: Trace
    spans: list[Span]
    violations: list[Violation]


def _own_resolution(span: Span, inherited: int) -> int:
    if span.origin.resolution is not None:
        return span.origin.resolution
    return MS if span.origin.device or _on_the_grid(span) else inherited


def _on_the_grid(span: Span) -> bool:
    return (span.start - (span.shift or 0)) % MS == 0


def _is_copy(span: Span, other: Span) -> bool:
    same_times = span.start == other.start and span.end == other.end
    return same_times and span.kind == other.kind and span.shares_process(other)
