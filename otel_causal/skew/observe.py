"""From judged edges to evidence."""

from __future__ import annotations

import numpy as np

from otel_causal.basics import SECOND
from otel_causal.rules.edges import UNBOUNDED
from otel_causal.rules.judgement import Judgement
from otel_causal.rules.rules import REPLY, is_call
from otel_causal.skew import evidence as kinds
from otel_causal.skew.evidence import ROW, Evidence
from otel_causal.spans import table
from otel_causal.spans.kernels import Column, Records, factorize, joined, least_in
from otel_causal.spans.table import BACKDATED, has


def observe(evidence: Evidence, judgement: Judgement, arrived: Column) -> None:
    """`arrived` has the second at which each fresh span came, or zeros if that is not known."""
    edges, graph = judgement.edges, judgement.graph
    keys = graph.of_origins(lambda origin: origin.key)
    is_server = graph.of_origins(lambda origin: not origin.device) == 1  # whose clock lasts
    cause, effect = edges.cause_origin, graph.origin[edges.effect]
    is_wanted = judgement.is_compared & (keys[cause] != keys[effect])
    chosen = (is_wanted & is_server[cause] & is_server[effect]).nonzero()[0]
    if not len(chosen):
        return
    rows = _rows(judgement, chosen)
    rows["cause"], rows["effect"] = keys[cause[chosen]], keys[effect[chosen]]
    labels = graph.spans["name"][edges.effect[chosen]]
    firsts, operation = factorize(labels)
    names = [graph.labels.values[label] for label in labels[firsts].tolist()]
    rows["operation"] = np.array([hash(name) for name in names])[operation]
    evidence.names.update((hash(name), name) for name in names)
    involved = np.bincount(np.append(cause[chosen], effect[chosen])).nonzero()[0]
    if arrived.any():
        rows = joined([rows, _arrivals(judgement, arrived, keys, involved)])
    rows["seen"] = evidence.now
    evidence.add(rows, [graph.origins[number] for number in involved.tolist()])


def _rows(judgement: Judgement, chosen: Column) -> Records:
    """As the spans were recorded, or what was learned from them could not be learned again."""
    edges, graph = judgement.edges, judgement.graph
    cause, effect = edges.cause[chosen], edges.effect[chosen]
    causes, effects = graph.recorded.take(cause), graph.recorded.take(effect)
    role = edges.reference["role"][chosen]
    # A stamp and its parent are one edge, and must not pass for two witnesses.
    slack = edges.slack[:REPLY].take(chosen, axis=1)
    rule = slack.argmin(axis=0)
    is_child = (role == table.PARENT) & ~has(effects, BACKDATED) & (effects["start"] != 0)
    received = np.where(is_child, effects["start"], edges.second[rule, chosen])
    calls = is_child & (cause >= 0) & (slack[1:].min(axis=0) != UNBOUNDED)
    calls &= is_call(causes, effects) & (causes["end"] != 0)
    fits = effects["end"] - effects["start"] <= causes["end"] - causes["start"]

    rows = np.zeros(len(chosen), ROW)
    moved = np.where(cause < 0, 0, causes["shift"]).astype(np.int64)
    rows["sent"], rows["cause_end"] = edges.first[rule, chosen] - moved, causes["end"] - moved
    moved = effects["shift"].astype(np.int64)
    rows["received"], rows["effect_end"] = received - moved, effects["end"] - moved
    rows["cause_resolution"] = edges.cause_resolution[chosen]
    rows["effect_resolution"] = graph.resolution[effect]
    rows["edges"], rows["violations"] = judgement.is_counted[chosen], judgement.is_broken[chosen]
    rows["kind"] = np.select(
        [role >= table.FROM_ANCHOR, calls & fits, calls, is_child],
        [kinds.COLLECTIVE, kinds.CALL, kinds.OVERRUN, kinds.MESSAGE],
        kinds.DELIVERY,
    )
    return rows


def _arrivals(judgement: Judgement, arrived: Column, keys: Column, involved: Column) -> Records:
    """For each process, the span that reached us soonest after it ended."""
    graph, fresh = judgement.graph, slice(judgement.fresh)
    ended = graph.spans["end"][fresh] - graph.spans["shift"][fresh].astype(float)
    lags = least_in(graph.origin[fresh], arrived * SECOND - ended, len(keys))[involved]
    rows = np.zeros(len(involved), ROW)
    rows["cause"] = rows["effect"] = keys[involved]
    rows["kind"], rows["received"] = kinds.ARRIVAL, arrived.max() * SECOND
    rows = rows[np.isfinite(lags)]
    rows["sent"] = rows["received"] - lags[np.isfinite(lags)].astype(np.int64)
    return rows
