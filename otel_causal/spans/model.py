"""Spans as objects, which only the flagged and the shifted become, and what is found of them."""

from __future__ import annotations

from dataclasses import dataclass

from otel_causal.basics import SECOND

YEAR_2000 = 946_684_800 * SECOND
INTERNAL, SERVER, CLIENT, PRODUCER, CONSUMER = 1, 2, 3, 4, 5


@dataclass(frozen=True, slots=True, eq=False)
class Origin:
    """The process that recorded a span, and the clock that it read."""

    service: str
    clock: str
    named: bool = True  # False if many machines may share the clock's name
    device: bool = False
    process: int = 0
    resolution: int | None = None  # None leaves it to be inferred from the times
    machine: str = ""  # its `host.id`, which tells apart machines that share a name
    is_an_id: bool = False  # its clock's name means nothing to a reader without its service
    stranger: bool = False  # no span of it has been seen, but only its stamps
    pod: str = ""  # the name that it gave its clock, if its node's has been put in its place

    @property
    def process_name(self) -> str:
        """Its clock's, if it turns out to keep a time of its own."""
        return f"{self.clock}/{self.service}"

    @property
    def names(self) -> tuple[str, ...]:
        """All that a user may call it."""
        return self.clock, self.service, self.process_name, self.pod or self.clock

    @property
    def key(self) -> int:
        """The same for all spans of one process."""
        return hash((self.clock, self.process))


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
    serial: int = -1  # of its row; a sender that is known only by its stamp has none
    trace: int = 0  # its trace's key
    backdated: bool = False
    shift: float = 0  # what an earlier repair added to these times
    resolution: int = 0  # how far its times may be from what its clock read
    turn: int = 0  # its trace's place among those judged together; -1 if it was judged before
    # Its wire bytes, and its resource's and scope's, while its request is held.
    raw: bytes = b""
    envelope: tuple[bytes, bytes] = (b"", b"")

    @property
    def name(self) -> str:
        return self.raw_name.decode("utf-8", "replace")

    @property
    def implausible(self) -> bool:
        return 0 < self.start < YEAR_2000 or 0 < self.end < YEAR_2000


@dataclass(slots=True, eq=False)
class Violation:
    """A contradiction and its witness. For a span at odds with itself, cause is effect."""

    rule: str
    category: str  # the class: skew, likely, local or device
    cause: Span
    effect: Span
    by_ns: int
    blamed: str | None = None  # the wrong clock that explains it

    @property
    def hop(self) -> tuple[str, str]:
        return self.cause.origin.clock, self.effect.origin.clock
