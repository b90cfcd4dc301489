"""Spans that are judged together: which is whose parent, and how exact their times are."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from otel_causal.basics import MS
from otel_causal.rules.habits import Habits
from otel_causal.spans import table
from otel_causal.spans.kernels import (
    Column,
    Records,
    factorize,
    hashed,
    marked,
    matches,
    places_in,
    ranks,
    roots,
    run_starts,
)
from otel_causal.spans.model import CLIENT, CONSUMER, SERVER, Origin
from otel_causal.spans.table import Labels, has

# More spans than this under one id is no retry; comparing them all would be quadratic.
_MOST_TWINS = 16
_MOST_OPTIONS = 2**17  # for a parent, beyond each span's first; past it, an id keeps two spans


class Graph:
    """Every column has a value for each of `spans`, and refers to others by their rows."""

    def __init__(self, spans: Records, labels: Labels, habits: Habits) -> None:
        self.recorded, self.spans = spans, habits.marked(spans, labels)
        self.labels, self.habits = labels, habits
        self.trace = table.trace_keys(spans)
        firsts, self.origin = factorize(spans["origin"])
        self.origins: list[Origin] = [labels.values[n] for n in spans["origin"][firsts].tolist()]
        self.clock = self.of_origins(lambda origin: hash(origin.clock))[self.origin]
        self.process = self.of_origins(lambda o: o.key)[self.origin]
        self.is_copy = np.zeros(len(spans), bool)  # of a span that was delivered before
        self._keys = self.trace + spans["id"]
        self._has_twins = len(run_starts(np.sort(self._keys))) < len(spans)
        if self._has_twins:
            self._sort_twins()
        self.child, self.parent = self._parents()
        self._mark_shared_clients()
        self.resolution = self._resolutions()

    def of_origins(self, value: Callable[[Origin], int]) -> Column:
        return np.array([value(origin) for origin in self.origins], np.int64)

    def find(self, traces: Column, ids: Column) -> tuple[Column, Column]:
        """Each query with every span that has those ids, the earliest to arrive first."""
        keys = traces + ids
        if self._has_twins:
            queries, places = matches(self._keys, keys, keys)
            return queries, self._rows[places]
        rows = places_in(self._keys, keys)
        queries = (rows >= 0).nonzero()[0]
        return queries, rows.take(queries)

    def _sort_twins(self) -> None:
        spans, keys, rows = self.spans, self._keys, self.spans["serial"].argsort()
        same = hashed(keys, spans["start"], spans["end"], spans["kind"], self.process)
        rows = rows[factorize(same[rows])[0]]
        self.is_copy = ~marked(len(spans), rows)
        rows = rows[keys[rows].argsort(kind="stable")]
        rank, wanted = ranks(keys[rows]), self.trace + spans["parent"]
        found = keys[rows].searchsorted(wanted, "right") - keys[rows].searchsorted(wanted)
        is_a_flood = (found.clip(1, _MOST_TWINS) - 1).sum() > _MOST_OPTIONS
        self._rows = rows[rank < (2 if is_a_flood else _MOST_TWINS)]
        self._keys = keys[self._rows]

    @property
    def names_a_parent(self) -> Column:
        found: Column = (self.spans["parent"] != 0) & (self.spans["parent"] != self.spans["id"])
        return found

    def _parents(self) -> tuple[Column, Column]:
        """Each span with every one that may be its parent."""
        children = self.names_a_parent.nonzero()[0]
        found, parent = self.find(self.trace[children], self.spans["parent"][children])
        child = children[found]
        return self._between_halves(child, parent) if self._has_twins else (child, parent)

    def _between_halves(self, child: Column, parent: Column) -> tuple[Column, Column]:
        """Zipkin's halves of a call share an id: the client is the server's parent, and a
        child of that id belongs to the half in its own process."""
        count, kind = len(self.spans), self.spans["kind"]
        is_local = self.process[child] == self.process[parent]
        is_client, is_server = kind[parent] == CLIENT, kind[parent] == SERVER
        client, server, local, other = (
            marked(count, child[chosen])
            for chosen in (is_client, is_server, is_local, ~is_client & ~is_server)
        )
        half, twin = self.find(self.trace, self.spans["id"])
        is_call = (kind[half] == SERVER) & (kind[twin] == CLIENT)
        half, twin = half[is_call], twin[is_call]
        kept = (is_local | ~(client & server & local & ~other)[child]) & ~marked(count, half)[child]
        return np.append(child[kept], half), np.append(parent[kept], twin)

    def _mark_shared_clients(self) -> None:
        """A mirror, a proxy's retry or a hedge gives one client several servers."""
        is_server = (self.spans["kind"][self.child] == SERVER) & ~self.is_copy[self.child]
        if len(shared := (np.bincount(self.parent[is_server]) > 1).nonzero()[0]):
            self.spans = self.spans.copy()
            self.spans["traits"][shared] |= table.SHARED

    def _resolutions(self) -> Column:
        """How far each span's times may be from what its clock read, in ns."""
        spans, rows = self.spans, np.arange(len(self.spans))
        parent = rows.copy()
        parent[self.child[::-1]] = self.parent[::-1]  # the first of several
        above = np.where(self.process[parent] == self.process, parent, rows)
        # Java anchors a process's times at its root, so a root not yet seen may be coarse.
        is_entry = (spans["kind"] == SERVER) | (spans["kind"] == CONSUMER)
        is_orphan = (parent == rows) & (spans["parent"] != 0) & ~is_entry
        on_the_grid = has(spans, table.ON_THE_GRID)
        coarse_root = (above == rows) & (on_the_grid | is_orphan & ~has(spans, table.STAMPED))
        is_coarse = on_the_grid | self.of_origins(lambda o: o.device).astype(bool)[self.origin]
        if coarse_root.any():
            is_coarse |= coarse_root[roots(above)]
        given = self.of_origins(lambda o: -1 if o.resolution is None else o.resolution)[self.origin]
        return np.where(given < 0, is_coarse * MS, given)
