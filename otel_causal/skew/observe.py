"""From judged edges to evidence. Most gaps are too large to matter, and never leave the columns."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from otel_causal.rules.edges import UNBOUNDED
from otel_causal.rules.judgement import Judgement
from otel_causal.rules.rules import REPLY
from otel_causal.skew.evidence import LOWEST, REPLIES, Evidence, Slice
from otel_causal.spans.kernels import Column, factorize, grouped, hashed, ranks, run_starts
from otel_causal.spans.table import FROM_ANCHOR, NEW


class _Gaps(NamedTuple):
    """From one origin's clock to another's, in the order in which they were judged."""

    edge: Column
    is_reply: Column
    first: Column
    second: Column
    at: Column  # by the cause's clock, so that a call's two gaps fall in like slices
    gap: Column
    reading: Column  # of the first clock


def observe(evidence: Evidence, judgement: Judgement) -> None:
    gaps, origins = _gaps(judgement), judgement.graph.origins
    clock = judgement.graph.of_origins(lambda origin: hash(origin.clock))
    firsts, group = factorize(
        hashed(clock[gaps.first], clock[gaps.second], gaps.at >> evidence.bits)
    )
    ends = (column[firsts].tolist() for column in (gaps.first, gaps.second, gaps.at))
    slices = [evidence.slice(origins[a], origins[b], at) for a, b, at in zip(*ends, strict=True)]
    _count(slices, group, gaps, judgement)
    _keep_gaps(slices, group, gaps, judgement)
    _keep_exits(slices, group, gaps, judgement)
    evidence.fit_within_limit()


def _gaps(judgement: Judgement) -> _Gaps:
    """Each edge between two servers' clocks gives one forward, and an answered call one back."""
    edges, graph = judgement.edges, judgement.graph
    chosen = (judgement.is_compared & edges.crosses_clocks).nonzero()[0]
    is_device = graph.of_origins(lambda origin: origin.device)  # its clock belongs to one trace
    chosen = chosen[
        is_device[edges.cause_origin[chosen]] | is_device[graph.origin[edges.effect[chosen]]] == 0
    ]
    chosen = chosen[edges.effect[chosen].argsort(kind="stable")]
    edge = np.repeat(chosen, 1 + (edges.slack[REPLY, chosen] != UNBOUNDED))
    is_reply = np.diff(edge, prepend=-1) == 0
    # A stamp and its parent are one edge, and must not pass for two witnesses.
    rule = np.where(is_reply, REPLY, edges.slack[:REPLY].take(edge, axis=1).argmin(axis=0))
    cause, effect = edges.cause_origin[edge], graph.origin[edges.effect[edge]]
    first, second = np.where(is_reply, effect, cause), np.where(is_reply, cause, effect)
    reading = edges.first[rule, edge]
    at = np.where(is_reply, graph.spans["start"][edges.cause[edge]], reading)
    return _Gaps(edge, is_reply, first, second, at, edges.slack[rule, edge], reading)


def _count(slices: list[Slice | None], group: Column, gaps: _Gaps, judgement: Judgement) -> None:
    counted, broken = (
        np.bincount(group[of[gaps.edge] & ~gaps.is_reply], minlength=len(slices)).tolist()
        for of in (judgement.is_counted, judgement.is_broken)
    )
    for found, edges, violations in zip(slices, counted, broken, strict=True):
        if found:
            found.edges += edges
            found.violations += violations


def _keep_gaps(
    slices: list[Slice | None], group: Column, gaps: _Gaps, judgement: Judgement
) -> None:
    edges, end = judgement.edges, judgement.graph.spans["end"]
    limits = np.array([found.limit if found else -np.inf for found in slices])
    # An edge that waited for its cause has given its forward gap already, by its stamp.
    is_news = gaps.is_reply | (edges.reference["state"][gaps.edge] == NEW)
    rows = (is_news & (gaps.gap < limits[group])).nonzero()[0]
    by_size = gaps.gap[rows].argsort()
    is_wanted = ranks(group[rows]) < REPLIES
    is_wanted[by_size[ranks(group[rows[by_size]]) < LOWEST]] = True
    rows = rows[is_wanted]
    rows = rows[grouped(group[rows])]
    edge = gaps.edge[rows]
    margins = end[edges.cause[edge]] - end[edges.effect[edge]] + edges.allowance[edge]
    margins = margins.astype(object)
    margins[~gaps.is_reply[rows]] = None
    replies = margins.tolist()
    points = list(zip(gaps.gap[rows].tolist(), gaps.reading[rows].tolist(), strict=True))
    starts = run_starts(group[rows])
    stretches = pairwise([*starts.tolist(), len(rows)])
    for number, (first, until) in zip(group[rows[starts]].tolist(), stretches, strict=True):
        if found := slices[number]:
            found.keep(points[first:until], replies[first:until])


def _keep_exits(
    slices: list[Slice | None], group: Column, gaps: _Gaps, judgement: Judgement
) -> None:
    edges, end = judgement.edges, judgement.graph.spans["end"]
    rows = (edges.reference["role"][gaps.edge] == FROM_ANCHOR).nonzero()[0]
    exits = (end[side[gaps.edge[rows]]].tolist() for side in (edges.cause, edges.effect))
    for number, anchor, other in zip(group[rows].tolist(), *exits, strict=True):
        if (found := slices[number]) and len(found.exits) < REPLIES:
            found.exits += ((other - anchor, anchor),)
