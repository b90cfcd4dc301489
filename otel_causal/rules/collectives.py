"""Match the ranks' parts in a collective, across traces, and say what each must follow."""

from __future__ import annotations

import numpy as np

from otel_causal.attributes import RECV
from otel_causal.spans import table
from otel_causal.spans.kernels import (
    Column,
    Records,
    factorize,
    hashed,
    joined,
    least_of_each,
    marked,
)
from otel_causal.spans.model import Span
from otel_causal.spans.table import FROM_ANCHOR, REFERENCE, ROUND, TO_ANCHOR

# One rank's part in a round, which is one performance of a collective.
PART = np.dtype(
    [
        ("round", "i8"),
        ("serial", "i8"),
        ("trace", "u8"),
        ("id", "<u8"),
        ("rank", "i8"),
        ("start", "i8"),
        ("end", "i8"),
        ("follows", "i8"),  # the latest entry against which it has been judged; -1 until then
        ("is_awaited", "?"),
        ("waits", "?"),
        ("binds_all", "?"),
    ],
    align=True,
)
# Who must have entered before whom can leave, for the operations that have a root.
_FROM_ROOT, _TO_ROOT = ("broadcast", "scatter"), ("reduce", "gather")


def parts_of(spans: list[Span]) -> Records:
    return np.array([_part(span) for span in spans if not _is_a_notice(span)], PART)


def _is_a_notice(span: Span) -> bool:
    return span.collective is not None and span.collective.pending


def _part(span: Span) -> tuple[int, ...]:
    part = span.collective
    assert part
    round_ = hash((part.job, part.group, part.route or part.operation, str(part.sequence)))
    ids = span.serial, span.trace, int.from_bytes(span.span_id, "little"), part.rank
    is_awaited = part.rank == part.root or part.operation not in (*_FROM_ROOT, RECV)
    return round_, *ids, span.start, span.end, -1, is_awaited, waits(span), part.binds_all


def waits(span: Span) -> bool:
    """Whether its end follows other ranks' entries."""
    part = span.collective
    if part is None or not part.completes or part.failed or span.end < span.start:
        return False
    if part.operation in _FROM_ROOT or part.operation in _TO_ROOT:
        is_root = part.rank == part.root
        return part.root is not None and is_root == (part.operation in _TO_ROOT)
    return part.binds_all or (part.operation == RECV and part.peer is not None)


def references_among(parts: Records, is_fresh: Column) -> Records:
    """The edges that the fresh parts add, given all parts of their rounds. Updates `follows`."""
    round_, start = factorize(parts["round"])[1], parts["start"]
    rank = factorize(hashed(round_, parts["rank"]))[1]
    first_entry = least_of_each(rank, parts["serial"])[rank]
    # A rank enters twice when a job restarts under its old name.
    is_reused = marked(len(parts), round_[start != start[first_entry]])[round_]
    is_sound = ~is_reused & (first_entry == np.arange(len(parts)))

    last_in = _best(round_, is_sound & parts["is_awaited"], -start)
    is_overtaken = is_fresh[last_in] & (parts["follows"] >= 0)
    is_overtaken &= (parts["follows"] <= parts["end"]) & (parts["end"] < start[last_in])
    must_wait = is_sound & parts["waits"] & (last_in >= 0) & (is_fresh | is_overtaken)
    parts["follows"][is_fresh] = 0
    parts["follows"][must_wait] = start[last_in[must_wait]]

    # Bounds both ways against the lowest rank join every pair, without an arc for each.
    is_bound = is_sound & parts["waits"] & parts["binds_all"]
    anchor = _best(round_, is_bound, parts["rank"])
    waiters, bound = must_wait.nonzero()[0], (is_bound & is_fresh).nonzero()[0]
    return joined(
        [
            _references(parts, last_in[waiters], waiters, ROUND),
            _references(parts, anchor[bound], bound, FROM_ANCHOR),
            _references(parts, bound, anchor[bound], TO_ANCHOR),
        ]
    )


def _best(round_: Column, eligible: Column, values: Column) -> Column:
    """For each part, its round's eligible part with the least value, or -1."""
    rows = eligible.nonzero()[0]
    rows = rows[least_of_each(round_[rows], values[rows])]
    best = np.full(len(round_), -1)
    best[round_[rows]] = rows
    return best[round_]


def _references(parts: Records, causes: Column, effects: Column, role: int) -> Records:
    cause, effect = (parts.take(rows[causes != effects]) for rows in (causes, effects))
    found = np.zeros(len(cause), REFERENCE)
    found["owner"] = effect["serial"]
    found["owner_key"] = table.span_keys(effect["trace"], effect["id"])
    found["trace"], found["id"], found["role"] = cause["trace"], cause["id"], role
    return found
