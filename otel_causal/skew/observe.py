"""From judged edges to evidence."""

from __future__ import annotations

import numpy as np

from otel_causal.basics import SECOND
from otel_causal.rules.edges import UNBOUNDED
from otel_causal.rules.graph import Graph
from otel_causal.rules.judgement import Judgement
from otel_causal.rules.rules import REPLY, is_call
from otel_causal.skew import evidence as kinds
from otel_causal.skew.evidence import ROW, Evidence, own_origin
from otel_causal.spans import table
from otel_causal.spans.kernels import Column, Records, factorize, least_of_each
from otel_causal.spans.model import Origin
from otel_causal.spans.table import BACKDATED, has


def observe(evidence: Evidence, judgement: Judgement, ignored: frozenset[str]) -> None:
    edges, graph = judgement.edges, judgement.graph
    keys = graph.of_origins(lambda origin: origin.key)
    counts = graph.of_origins(lambda origin: _counts(origin, ignored)) == 1
    cause, effect = edges.cause_origin, graph.origin[edges.effect]
    is_wanted = judgement.is_compared & (keys[cause] != keys[effect])
    is_wanted &= counts[cause] & counts[effect]
    if ignored:
        is_ignored = _is_named(graph, ignored)
        is_wanted &= ~is_ignored[edges.effect] & ~(is_ignored[edges.cause] & (edges.cause >= 0))
    if not len(chosen := is_wanted.nonzero()[0]):
        return
    rows = _rows(judgement, chosen)
    rows["cause"], rows["effect"] = keys[cause[chosen]], keys[effect[chosen]]
    labels = graph.spans["name"][edges.effect[chosen]]
    firsts, operation = factorize(labels)
    names = [graph.labels.values[label] for label in labels[firsts].tolist()]
    rows["operation"] = np.array([hash(name) for name in names])[operation]
    rows["seen"] = evidence.now
    evidence.names.update((hash(name), name) for name in names)
    involved = np.bincount(np.append(cause[chosen], effect[chosen])).nonzero()[0]
    evidence.add(rows, [graph.origins[number] for number in involved.tolist()])


def observe_arrivals(
    evidence: Evidence, judgement: Judgement, arrived: Column, clock: str, ignored: frozenset[str]
) -> None:
    """No span reaches `serve` before it ended. Of each process, the soonest says the most.

    `arrived` has the second at which each fresh span came, and `clock` is that of `serve`.
    """
    graph, own = judgement.graph, own_origin(clock)
    spans, process = graph.spans[: judgement.fresh], graph.origin[: judgement.fresh]
    counts = graph.of_origins(lambda o: o.clock != clock and o.named and _counts(o, ignored)) == 1
    is_wanted = counts[process] & (spans["end"] != 0) & (clock not in ignored)
    if ignored:
        is_wanted &= ~_is_named(graph, ignored)[: judgement.fresh]
    ended, came = spans["end"] - spans["shift"].astype(np.int64), arrived * SECOND
    if len(chosen := is_wanted.nonzero()[0]):
        chosen = chosen[least_of_each(process[chosen], (came - ended)[chosen])]
        origins = [graph.origins[number] for number in process[chosen].tolist()]
        rows = np.zeros(len(chosen), ROW)
        rows["cause"], rows["effect"] = [origin.key for origin in origins], own.key
        rows["sent"], rows["received"] = ended[chosen], came[chosen]
        rows["cause_resolution"] = graph.resolution[chosen]
        rows["kind"], rows["seen"] = kinds.ARRIVAL, evidence.now
        for half in ("trace_high", "trace_low"):
            rows[half] = spans[half][chosen]
        evidence.add(rows, [own, *origins])


def _counts(origin: Origin, ignored: frozenset[str]) -> bool:
    """Nobody can mend a device's clock, and it is soon gone."""
    return not origin.device and ignored.isdisjoint(origin.names)


def _is_named(graph: Graph, names: frozenset[str]) -> Column:
    labels = graph.spans["name"]
    firsts, label = factorize(labels)
    texts = (graph.labels.values[n].decode(errors="replace") for n in labels[firsts].tolist())
    return np.array([text in names for text in texts], bool)[label]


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

    rows = np.zeros(len(chosen), ROW)
    moved = np.where(cause < 0, 0, causes["shift"]).astype(np.int64)
    rows["sent"], rows["cause_end"] = edges.first[rule, chosen] - moved, causes["end"] - moved
    moved = effects["shift"].astype(np.int64)
    rows["received"], rows["effect_end"] = received - moved, effects["end"] - moved
    rows["cause_resolution"] = edges.cause_resolution[chosen]
    rows["effect_resolution"] = graph.resolution[effect]
    rows["edges"], rows["violations"] = judgement.is_counted[chosen], judgement.is_broken[chosen]
    rows["trace_high"], rows["trace_low"] = effects["trace_high"], effects["trace_low"]
    rows["has_reply_code"] = has(causes, table.REPLIED)
    rows["is_shared"] = graph.spans["traits"][cause] & table.SHARED
    rows["kind"] = np.select(
        [role >= table.FROM_ANCHOR, calls, is_child],
        [kinds.COLLECTIVE, kinds.CALL, kinds.MESSAGE],
        kinds.DELIVERY,
    )
    return rows
