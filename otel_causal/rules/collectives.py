"""Match the ranks' parts in a collective, across traces, and say what each must follow."""

from __future__ import annotations

import numpy as np

from otel_causal.attributes import RECV, SEND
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
from otel_causal.spans.table import FROM_ANCHOR, REFERENCE, ROUND, TO_ANCHOR, Labels, is_among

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
_BINDING = ("all_reduce", "all_gather", "reduce_scatter", "barrier")


def parts_of(rows: Records, labels: Labels) -> Records:
    """A notice only says that a rank is still waiting, and is no part."""
    rows = rows.compress(~rows["pending"])
    parts = np.zeros(len(rows), PART)
    if not len(rows):
        return parts
    for field in ("serial", "trace", "id", "rank", "start", "end"):
        parts[field] = rows[field]
    roles = Roles(rows, labels)
    job, group, operation = (
        _hashes(rows[field], labels) for field in ("job", "group", "operation")
    )
    keys = job, group, operation * ~roles.is_routed, roles.sender, roles.receiver, rows["sequence"]
    parts["round"], parts["follows"] = hashed(*keys).view(np.int64), -1
    parts["is_awaited"], parts["waits"] = roles.is_awaited, roles.waits
    parts["binds_all"] = roles.binds_all
    return parts


def _hashes(column: Column, labels: Labels) -> Column:
    """Of the texts, since a label's number may be given again."""
    firsts, numbers = factorize(column)
    found: Column = np.array([hash(labels.values[n]) for n in column[firsts].tolist()])[numbers]
    return found


class Roles:
    """For rows of COLLECTIVE, who must wait for whom."""

    def __init__(self, rows: Records, labels: Labels) -> None:
        def is_a(*operations: str) -> Column:
            return is_among(labels, rows["operation"], operations)

        self.is_message, self.is_recv = is_a(SEND, RECV), is_a(RECV)
        self.is_routed = self.is_message & (rows["peer"] >= 0)
        ends = np.where(self.is_recv, [rows["peer"], rows["rank"]], [rows["rank"], rows["peer"]])
        self.sender, self.receiver = np.where(self.is_routed, ends, -1)
        # Whether every rank's exit follows every rank's entry.
        self.binds_all = is_a(*_BINDING) | (is_a("all_to_all") & rows["dense"])
        has_root, is_root = rows["root"] >= 0, rows["rank"] == rows["root"]
        self.is_awaited = (has_root & is_root) | ~(is_a(*_FROM_ROOT) | self.is_recv)
        # Whether its end follows other ranks' entries.
        self.waits = self.binds_all | (self.is_recv & self.is_routed)
        self.waits |= has_root & np.where(is_root, is_a(*_TO_ROOT), is_a(*_FROM_ROOT))
        self.waits &= rows["completes"] & ~rows["failed"] & (rows["end"] >= rows["start"])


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
