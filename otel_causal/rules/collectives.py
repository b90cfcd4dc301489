"""Match the ranks' parts in a collective, across traces, and say what each must follow."""

from __future__ import annotations

from heapq import heappop, heappush

from otel_causal.spans.model import Span

RoundKey = tuple[str, str, str, int]

# Who must have entered before whom can leave, for the operations that have a root.
_FROM_ROOT, _TO_ROOT = ("broadcast", "scatter"), ("reduce", "gather")


def round_key(span: Span) -> RoundKey:
    assert span.collective
    part = span.collective
    return part.job, part.group, part.operation, part.sequence


class Round:
    """One performance of a collective."""

    __slots__ = ("anchor", "is_reused", "last_in", "parts", "passed")

    def __init__(self) -> None:
        self.parts: dict[int, Span] = {}
        self.last_in: Span | None = None  # the latest entry that the others must wait for
        self.anchor: Span | None = None  # the lowest rank, against which all are measured
        self.passed: list[tuple[int, int, Span]] = []  # judged sound so far, earliest exit first
        self.is_reused = False  # as by a job that restarted under its old name

    def add(self, span: Span) -> None:
        part = span.collective
        assert part
        known = self.parts.setdefault(part.rank, span)
        self.is_reused |= known.start != span.start
        if known is not span:
            return
        is_awaited = part.rank == part.root if part.operation in _FROM_ROOT else True
        if is_awaited and (self.last_in is None or span.start > self.last_in.start):
            self.last_in = span
        anchor = self.anchor.collective if self.anchor else None
        if waits(span) and part.binds_all and (anchor is None or part.rank < anchor.rank):
            self.anchor = span

    def cause_of(self, span: Span) -> Span | None:
        is_sound = not self.is_reused and self.last_in is not span
        return self.last_in if is_sound and waits(span) else None

    def note_passed(self, span: Span) -> None:
        if waits(span):
            heappush(self.passed, (span.end, id(span), span))

    def overtaken_by(self, span: Span) -> list[Span]:
        """The spans, judged before this one came, that ended before it starts."""
        found = []
        while self.last_in is span and self.passed and self.passed[0][0] < span.start:
            found.append(heappop(self.passed)[2])
        return [] if self.is_reused else found


def waits(span: Span) -> bool:
    """Whether its end follows other ranks' entries."""
    part = span.collective
    if part is None or not part.completes or part.failed or span.end < span.start:
        return False
    if part.operation in _FROM_ROOT or part.operation in _TO_ROOT:
        is_root = part.rank == part.root
        return part.root is not None and is_root == (part.operation in _TO_ROOT)
    return part.binds_all
