"""Join each span to its causes, and hold every such edge to the rules.

A span *claims* its causes: its parent, its links, and the senders of its stamps. A claim has one
*candidate* for each span with those ids, since retries and Zipkin's halves share them. Each rule
gives each candidate a *slack*, which is negative if the readings contradict the order. The
candidate that fits best becomes the edge, so that a shared id is never taken for skew.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from cachetools import LRUCache

from otel_causal.basics import MS
from otel_causal.clocks.stamp import names_a_machine, stamp_name
from otel_causal.rules.graph import Graph
from otel_causal.rules.rules import REPLY, RULES, Pairs, implausible
from otel_causal.spans import table
from otel_causal.spans.kernels import (
    Column,
    Records,
    factorize,
    hashed,
    joined,
    least_of_each,
    marked,
    places_in,
)
from otel_causal.spans.model import Origin
from otel_causal.spans.table import LINK, PARENT, REFERENCE, STAMP, has

# The slack of a rule that does not apply.
UNBOUNDED = 2**63 - 1

# Senders as their stamps name them, and as their own spans turned out to.
Senders = LRUCache[str, Origin]


class Edges(NamedTuple):
    """A column for each edge. `first`, `second` and `slack` have a row for each of RULES."""

    reference: Records
    cause: Column  # a row of the graph; -1 if it has not been seen
    effect: Column
    cause_origin: Column
    crosses_clocks: Column
    cause_resolution: Column
    allowance: Column
    first: Column
    second: Column
    slack: Column  # negative if the readings contradict the order

    def where(self, chosen: Column) -> Edges:
        return Edges(self.reference.take(chosen), *(column[..., chosen] for column in self[1:]))

    def best_fitting(self, claim: Column) -> Edges:
        """Where spans share an id, judge by the one that fits best."""
        if not (claim[1:] == claim[:-1]).any():
            return self
        least = self.slack[1:].min(axis=0)
        return self.where(least_of_each(claim, -np.where(least == UNBOUNDED, 0, least)))


def claims_of(graph: Graph, fresh: int, references: Records) -> Records:
    """What the first `fresh` spans, and those that waited for them, say of their causes.

    There is one claim for each edge: a stamp from the parent or from a link is that same edge.
    """
    has_parent = graph.names_a_parent | marked(len(graph.spans), graph.child)
    children = (has_parent & ~graph.is_copy)[:fresh].nonzero()[0]
    parents = np.zeros(len(children), REFERENCE)
    parents["owner"], parents["role"] = children, PARENT
    parents["trace"], parents["id"] = graph.trace[children], graph.spans["parent"][children]
    if not len(references):
        return parents
    references = references.compress(~graph.is_copy[references["owner"]])
    is_own, role = references["owner"] < fresh, references["role"]
    direct = joined([parents, _links(graph, references.compress(is_own & (role == LINK)))])
    stamps = _stamps(graph, references.compress(role == STAMP))
    places = places_in(*(hashed(found["owner"]) + found["id"] for found in (direct, stamps)))
    for field in ("sent", "received", "clock"):
        direct[field][places[places >= 0]] = stamps[field][places >= 0]
    others = references.compress((role != STAMP) & ~(is_own & (role == LINK)))
    return joined([direct, others, stamps.compress(places < 0)])


def _links(graph: Graph, links: Records) -> Records:
    """Each once, and none to the parent or to the span itself."""
    owner, ids = links["owner"], links["id"]
    is_parent = (links["trace"] == graph.trace[owner]) & (ids == graph.spans["parent"][owner])
    links = links.compress(~is_parent & (ids != graph.spans["id"][owner]))
    return links.take(factorize(hashed(links["owner"], links["trace"], links["id"]))[0])


def _stamps(graph: Graph, stamps: Records) -> Records:
    """The last from each sender, and none that a span merely inherited from a local parent."""
    is_local = graph.process[graph.child] == graph.process[graph.parent]
    inherited = marked(len(graph.spans), graph.child[is_local])
    inherited &= has(graph.spans, table.STAMP_MAY_BE_LOCAL)
    stamps = stamps.compress(~inherited[stamps["owner"]])[::-1]
    return stamps.take(factorize(hashed(stamps["owner"]) + stamps["id"])[0][::-1])


def candidates(graph: Graph, claims: Records) -> tuple[Column, Column]:
    """Each claim, in order, with every span that may be its cause, or else with -1."""
    is_parent = claims["role"] == PARENT
    claim_of = np.full(len(graph.spans), -1)
    claim_of[claims["owner"][is_parent]] = is_parent.nonzero()[0]
    others = (~is_parent).nonzero()[0]
    found, rows = graph.find(claims["trace"][others], claims["id"][others])
    claim, cause = np.append(claim_of[graph.child], others[found]), np.append(graph.parent, rows)
    kept = claim >= 0
    kept[kept] = cause[kept] != claims["owner"][claim[kept]]
    missing = (~marked(len(claims), claim[kept])).nonzero()[0]
    claim, cause = (
        np.append(claim[kept], missing),
        np.append(cause[kept], np.full_like(missing, -1)),
    )
    order = claim.argsort(kind="stable")
    return claim[order], cause[order]


def judge_edges(graph: Graph, references: Records, cause: Column, senders: Senders) -> Edges:
    effect, is_missing = references["owner"].copy(), cause < 0
    causes, effects = graph.spans.take(cause), graph.spans.take(effect)
    causes[is_missing.nonzero()[0]] = 0
    origin, resolution = _causes_origins(graph, references, cause, senders)
    crosses = graph.of_origins(lambda found: hash(found.clock))[origin] != graph.clock[effect]
    allowance = np.maximum(np.maximum(resolution, graph.resolution[effect]), ~crosses * MS)

    pairs, is_sane = Pairs(causes, effects, references, crosses), ~implausible(effects)
    first = np.array([rule.first(pairs) for rule in RULES])
    second = np.array([rule.second(pairs) for rule in RULES])
    applies = np.array([rule.applies(pairs) for rule in RULES]) & is_sane
    slack = np.where(applies, second - first + allowance, UNBOUNDED)
    if graph.habits.ticks:
        # A clock that is read at a tick is only ever early, so only the second reading is excused.
        ticks = graph.of_origins(graph.habits.tick)
        late = [ticks[graph.origin[effect]]] * REPLY + [ticks[origin]]
        slack += applies * np.maximum(late - allowance, 0)
    return Edges(
        references, cause, effect, origin, crosses, resolution, allowance, first, second, slack
    )


def _causes_origins(
    graph: Graph, references: Records, cause: Column, senders: Senders
) -> tuple[Column, Column]:
    """And their resolutions. A sender that has not been seen is known by its stamp."""
    origin, resolution = graph.origin[cause], graph.resolution[cause]
    stamped = references["sent"].nonzero()[0]
    seen, unseen = stamped[cause[stamped] >= 0], stamped[cause[stamped] < 0]
    for clock, sender in _distinct(graph, references["clock"][seen], origin[seen])[0]:
        if not sender.device:
            senders[clock] = sender
    if len(unseen):
        receivers = graph.origin[references["owner"][unseen]]
        pairs, numbers = _distinct(graph, references["clock"][unseen], receivers)
        origin[unseen] = numbers + len(graph.origins)
        aliases = graph.labels.aliases
        graph.origins += [
            senders.get(name) or _stranger(aliases.get(name, name), to) for name, to in pairs
        ]
        given = graph.of_origins(lambda found: found.resolution or 0)[origin[unseen]]
        resolution[unseen] = np.maximum(given, (references["sent"][unseen] % MS == 0) * MS)
    return origin, resolution


def _distinct(
    graph: Graph, clocks: Column, origins: Column
) -> tuple[list[tuple[str, Origin]], Column]:
    firsts, numbers = factorize(origins << 32 | clocks)
    pairs = zip(clocks[firsts].tolist(), origins[firsts].tolist(), strict=True)
    return [(graph.labels.values[clock], graph.origins[origin]) for clock, origin in pairs], numbers


def _stranger(name: str, receiver: Origin) -> Origin:
    clock = receiver.clock if stamp_name(receiver.clock) == name else name
    return Origin(service="", clock=clock, named=names_a_machine(clock), stranger=True)
