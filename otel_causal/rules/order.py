"""Causal order: parents and links decide, then the HLC, then wall time."""

from __future__ import annotations

from collections import defaultdict
from heapq import heappop, heappush

from otel_causal.rules.trace import Trace
from otel_causal.spans.model import Span
from otel_causal.spans.table import PARENT


def causal_order(trace: Trace) -> list[Span]:
    """Its spans, each after its causes. In a loop, a link gives way before a parent."""
    nodes = sorted(_with_ancestors(trace), key=_tie_break)
    rank = {span: index for index, span in enumerate(nodes)}
    effects: dict[int, list[tuple[int, bool]]] = defaultdict(list)
    parents_left, causes_left = [0] * len(nodes), [0] * len(nodes)
    for index, span in enumerate(nodes):
        for cause, role, _, _ in trace.causes.get(span, ()):
            if cause in rank:
                is_parent = role == PARENT
                effects[rank[cause]].append((index, is_parent))
                parents_left[index] += is_parent
                causes_left[index] += 1

    # Lists in rank order are heaps already.
    free = [index for index, left in enumerate(causes_left) if not left]
    only_linked = [index for index, left in enumerate(parents_left) if not left]
    anything = list(range(len(nodes)))
    done: dict[int, None] = {}
    while len(done) < len(nodes):
        index = heappop(free or only_linked or anything)
        if index in done:
            continue
        done[index] = None
        for effect, is_parent in effects.get(index, ()):
            parents_left[effect] -= is_parent
            causes_left[effect] -= 1
            if not causes_left[effect]:
                heappush(free, effect)
            elif is_parent and not parents_left[effect]:
                heappush(only_linked, effect)
    leaving = set(trace.spans)
    return [nodes[index] for index in done if nodes[index] in leaving]


def _tie_break(span: Span) -> tuple[bool, int, int]:
    """The root comes before an orphan, whose missing ancestors descend from it."""
    return bool(span.parent_id), span.hlc or span.start, span.start


def _with_ancestors(trace: Trace) -> list[Span]:
    """A span that has left already may be the only tie between two that have not."""
    found, seen = list(trace.spans), set(trace.spans)
    for span in found:
        for cause, _, _, _ in trace.causes.get(span, ()):
            if cause not in seen and cause.trace == trace.key:
                seen.add(cause)
                found.append(cause)
    return found
