"""The rules. Each compares two readings, of which one must come first."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from otel_causal.spans import table
from otel_causal.spans.kernels import Column, Records
from otel_causal.spans.model import CLIENT, SERVER, YEAR_2000, Span
from otel_causal.spans.table import has

RECEIVED_BEFORE_SENT = "received-before-sent"
STARTS_BEFORE_PARENT = "starts-before-parent"
ENDS_BEFORE_CAUSE = "ends-before-cause"
STARTS_AFTER_REPLY = "starts-after-reply"
ENDS_BEFORE_START = "ends-before-start"
IMPLAUSIBLE_TIME = "implausible-time"


@dataclass
class Pairs:
    """Causes beside their effects. A cause that has not been seen is a row of zeros."""

    cause: Records
    effect: Records
    reference: Records
    crosses_clocks: Column

    @cached_property
    def is_dated(self) -> Column:
        found: Column = (self.cause["start"] != 0) & ~implausible(self.cause)
        return found

    @cached_property
    def starts_within(self) -> Column:
        """Whether the effect is a child that has no reason to start before its parent."""
        is_child = self.reference["role"] == table.PARENT
        found: Column = is_child & ~has(self.effect, table.BACKDATED)
        return found

    @cached_property
    def is_timed_child(self) -> Column:
        found: Column = self.starts_within & self.is_dated & (self.effect["start"] != 0)
        return found

    @cached_property
    def received(self) -> Column:
        """A stamp that came with the parent was there at the start. One from further upstream
        came with the parent too, unless there are links with which it may have come."""
        effect, reference = self.effect, self.reference
        at_start = (reference["role"] == table.STAMP) & (effect["parent"] != 0)
        at_start &= ~has(effect, table.LINKED | table.BACKDATED)
        later = np.where(reference["received"], reference["received"], effect["end"])
        return np.where(at_start | self.starts_within, effect["start"], later)


class Rule(NamedTuple):
    name: str
    applies: Callable[[Pairs], Column]
    first: Callable[[Pairs], Column]
    second: Callable[[Pairs], Column]


# An edge is reported once, under the first rule that it breaks. The first reading is on the
# cause's clock, except in the last rule.
RULES = (
    Rule(
        RECEIVED_BEFORE_SENT,
        applies=lambda p: (
            (p.reference["sent"] != 0) & (p.reference["state"] == table.NEW) & (p.received != 0)
        ),
        first=lambda p: p.reference["sent"],
        second=lambda p: p.received,
    ),
    Rule(
        STARTS_BEFORE_PARENT,
        applies=lambda p: p.is_timed_child,
        first=lambda p: p.cause["start"],
        second=lambda p: p.effect["start"],
    ),
    # A link may be added at any time, so only the end is sure to follow its cause.
    Rule(
        ENDS_BEFORE_CAUSE,
        applies=lambda p: (
            ~p.starts_within
            & p.is_dated
            & (p.reference["role"] != table.STAMP)
            & (p.effect["end"] != 0)
        ),
        first=lambda p: p.cause["start"],
        second=lambda p: p.effect["end"],
    ),
    Rule(
        STARTS_AFTER_REPLY,
        applies=lambda p: p.is_timed_child & p.crosses_clocks & has_replied(p.cause, p.effect),
        first=lambda p: p.effect["start"],
        second=lambda p: p.cause["end"],
    ),
)
REPLY = len(RULES) - 1


def is_call(client: Records, server: Records) -> Column:
    """Whether they are a client and a server, and neither says that the client did not wait."""
    found: Column = (
        (server["kind"] == SERVER)
        & (client["kind"] == CLIENT)
        & (server["end"] >= server["start"])
        & ((client["traits"] | server["traits"]) & table.UNANSWERED == 0)
    )
    return found


def has_replied(client: Records, server: Records) -> Column:
    """Whether this server began the reply that its client got. A stream may end long after."""
    shows_a_reply = has(client, table.REPLIED) | _fits(client, server)
    found: Column = is_call(client, server) & shows_a_reply & ~has(client, table.SHARED)
    return found


def is_answered(client: Records, server: Records) -> Column:
    """Whether the client, as far as the spans tell, waited for all of this server's work."""
    found: Column = has_replied(client, server) & _fits(client, server)
    return found


def _fits(client: Records, server: Records) -> Column:
    found: Column = server["end"] - server["start"] <= client["end"] - client["start"]
    return found


def implausible(spans: Records) -> Column:
    start, end = spans["start"], spans["end"]
    found: Column = (start != 0) & (start < YEAR_2000) | (end != 0) & (end < YEAR_2000)
    return found


def against_itself(spans: Records, resolution: Column) -> tuple[Column, Column]:
    """The rows that are at odds with themselves, and by how much."""
    start, end, is_early = spans["start"], spans["end"], implausible(spans)
    rows = (is_early | (end != 0) & (start - end > resolution)).nonzero()[0]
    start, end = start[rows], end[rows]
    earliest = np.where(start * end.astype(bool), np.minimum(start, end), start + end)
    return rows, np.where(is_early[rows], YEAR_2000 - earliest, start - end)


def category(rule: str, cause: Span, effect: Span) -> str:
    if cause.origin.device or effect.origin.device:
        return "device"
    if cause.origin.clock == effect.origin.clock:
        return "local"
    return "likely" if rule == STARTS_AFTER_REPLY else "skew"
