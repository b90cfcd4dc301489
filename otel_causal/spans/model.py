"""What analysis knows of a span, and what it finds."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from otel_causal.basics import SECOND
from otel_causal.clocks.stamp import Stamp

YEAR_2000 = 946_684_800 * SECOND
INTERNAL, SERVER, CLIENT, PRODUCER, CONSUMER = 1, 2, 3, 4, 5

# A trace id and a span id.
SpanKey = tuple[bytes, bytes]


@dataclass(frozen=True, slots=True, eq=False)
class Origin:
    """The process that recorded a span, and the clock that it read."""

    service: str
    clock: str
    named: bool = True  # False if many machines may share the clock's name
    device: bool = False
    process: int = 0
    resolution: int | None = None  # None leaves it to be inferred from the times


class Collective(NamedTuple):
    """One rank's part in an operation that the ranks of a group perform together."""

    job: str
    group: str
    operation: str
    sequence: int  # the same on every rank, and rising within the group
    rank: int  # in the job, not in the group
    world_size: int  # of the group
    completes: bool  # False if the span times only the enqueue
    root: int | None = None  # of a broadcast, reduce, scatter or gather
    dense: bool = False  # an all_to_all in which no split is empty
    step: int | None = None
    failed: bool = False

    @property
    def binds_all(self) -> bool:
        """Whether every rank's exit follows every rank's entry."""
        return self.operation in _BINDING or (self.operation == "all_to_all" and self.dense)


_BINDING = ("all_reduce", "all_gather", "reduce_scatter", "barrier")


@dataclass(slots=True, eq=False)
class Span:
    trace_id: bytes
    span_id: bytes
    parent_id: bytes
    raw_name: bytes
    kind: int
    start: int
    end: int
    origin: Origin
    # Its wire bytes, and its resource's and scope's.
    raw: bytes = b""
    envelope: tuple[bytes, bytes] = (b"", b"")
    # `unanswered`, or how to read that from the bytes: few spans are ever asked.
    outcome: bool | Callable[[int, bytes], bool] = False
    # True while a parent is its only cause and its times are in order: the common, fast case.
    plain: bool = True
    backdated: bool = False
    links: tuple[SpanKey, ...] = ()
    stamps: tuple[Stamp, ...] = ()
    stamp_may_be_local: bool = False  # read from trace state, with no flag to say "remote"
    received_at: int = 0
    hlc: int = 0
    shift: int | None = None
    collective: Collective | None = None
    resolution: int | None = None  # worked out when first needed

    @property
    def name(self) -> str:
        return self.raw_name.decode("utf-8", "replace")

    @property
    def unanswered(self) -> bool:
        """Whether this is an end of a call whose caller may not have waited."""
        if callable(self.outcome):
            self.outcome = self.outcome(self.kind, self.raw)
        return self.outcome

    @property
    def implausible(self) -> bool:
        return 0 < self.start < YEAR_2000 or 0 < self.end < YEAR_2000

    def shares_process(self, other: Span) -> bool:
        ours, theirs = self.origin, other.origin
        return ours.process == theirs.process and ours.clock == theirs.clock


@dataclass(frozen=True, slots=True, eq=False)
class Violation:
    """A contradiction and its witness. For a span at odds with itself, cause is effect."""

    rule: str
    category: str  # the class: skew, likely, local or device
    cause: Span
    effect: Span
    by_ns: int

    @property
    def hop(self) -> tuple[str, str]:
        return self.cause.origin.clock, self.effect.origin.clock

    @property
    def crosses_clocks(self) -> bool:
        return self.cause.origin.clock != self.effect.origin.clock
