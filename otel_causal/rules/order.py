"""Causal order: parents and links decide, then the HLC, then wall time.

This is Kahn's topological sort, in which a heap picks the earliest of the spans that are ready.
"""

from __future__ import annotations

from heapq import heappop, heappush

import numpy as np

from otel_causal.rules.graph import Graph
from otel_causal.spans.kernels import Column


def causal_order(
    graph: Graph, rows: Column, causes: Column, effects: Column, is_parent: Column
) -> Column:
    """These rows, each after those of its causes that are among them and in its trace."""
    spans = graph.spans.take(rows)
    start = spans["start"].view(np.uint64)
    # The root comes before an orphan, whose missing ancestors descend from it.
    tie_break = start, np.where(spans["hlc"], spans["hlc"], start), spans["parent"] != 0
    rows = rows[np.lexsort(tie_break)]
    rank = np.full(len(graph.spans), -1)
    rank[rows] = np.arange(len(rows))
    kept = ((rank[causes] >= 0) & (rank[effects] >= 0)).nonzero()[0]
    kept = kept[graph.trace[causes[kept]] == graph.trace[effects[kept]]]
    return rows[_in_turn(len(rows), rank[causes[kept]], rank[effects[kept]], is_parent[kept])]


def _in_turn(count: int, causes: Column, effects: Column, is_parent: Column) -> list[int]:
    """Always the lowest that waits for nothing. In a loop, a link gives way before a parent."""
    following: list[list[tuple[int, bool]]] = [[] for _ in range(count)]
    edges = zip(effects.tolist(), is_parent.tolist(), strict=True)
    for cause, edge in zip(causes.tolist(), edges, strict=True):
        following[cause].append(edge)
    waits = [np.bincount(of, minlength=count) for of in (effects, effects[is_parent])]
    # Lists in rank order are heaps already.
    free, only_linked = ((left == 0).nonzero()[0].tolist() for left in waits)
    causes_left, parents_left = (left.tolist() for left in waits)
    anything = list(range(count))
    done: dict[int, None] = {}
    while len(done) < count:
        node = heappop(free or only_linked or anything)
        if node in done:
            continue
        done[node] = None
        for effect, from_parent in following[node]:
            parents_left[effect] -= from_parent
            causes_left[effect] -= 1
            if not causes_left[effect]:
                heappush(free, effect)
            elif from_parent and not parents_left[effect]:
                heappush(only_linked, effect)
    return list(done)
