"""Cut each request into gaps between moments: a stage's own time, or a hop between two stages."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from otel_causal.basics import MS
from otel_causal.latency.requests import Requests
from otel_causal.spans.kernels import Column, factorize, hashed, marked, medians_in, run_starts
from otel_causal.spans.model import CLIENT, CONSUMER, PRODUCER

OWN, REQUEST, REPLY, MESSAGE = range(4)


class Gaps(NamedTuple):
    kind: Column
    owner: Column  # the span that works, is called, replies, or takes the message
    first: Column  # a moment
    second: Column


def gaps_in(requests: Requests) -> Gaps:
    effects = (requests.cause >= 0).nonzero()[0]
    is_one_way, since = _one_way(requests, effects)
    sent = effects[is_one_way]
    inner = effects[~is_one_way]
    inner = inner[np.lexsort((requests.start[inner], requests.cause[inner]))]
    leaves = (~marked(len(requests.spans), requests.cause[inner])).nonzero()[0]
    found = [
        Gaps(np.full(len(sent), MESSAGE), sent, since[is_one_way], 2 * sent),
        Gaps(np.full(len(leaves), OWN), leaves, 2 * leaves, 2 * leaves + 1),
        *_around_children(requests, inner),
    ]
    return Gaps(*map(np.concatenate, zip(*found, strict=True)))


def _one_way(requests: Requests, effects: Column) -> tuple[Column, Column]:
    """Whether each one's cause went on without it, and the moment from which it was on its way.

    Both are decided for all alike between two operations, so that noise cannot change the meaning.
    """
    causes, kinds = requests.cause[effects], requests.spans["kind"]
    firsts, pair = factorize(hashed(requests.operation[causes], requests.operation[effects]))

    def usually(values: Column) -> Column:
        found: Column = medians_in(pair, values, len(firsts))[pair]
        return found

    start, end = requests.start, requests.end
    after_start, after_end = (usually(start[effects] - side[causes]) for side in (start, end))
    outlives = usually(end[effects] - end[causes]) > MS
    # Durations need no clock, so a call stays one even if its skew could not be corrected.
    fits = usually((end - start)[effects] - (end - start)[causes]) <= MS
    is_one_way = outlives & ~(fits & (kinds[causes] == CLIENT)) | requests.is_linked[effects]
    is_one_way |= (kinds[causes] == PRODUCER) | (kinds[effects] == CONSUMER)
    return is_one_way, 2 * causes + (np.abs(after_end) < np.abs(after_start))


def _around_children(requests: Requests, children: Column) -> tuple[Gaps, Gaps]:
    """The gap before each child, and after each parent's last. They come by parent and start."""
    parents, process, end = requests.cause[children], requests.process, requests.end
    # A child is done when all that it caused is, unless that outlasts the parent too.
    done = requests.last[children]
    done = np.where(end[done] <= end[parents] + MS, done, children)
    by_end = np.lexsort((end[done], parents))
    so_far = done[by_end[np.maximum.accumulate(by_end.argsort())]]
    is_first = marked(len(children), run_starts(parents))
    before = np.where(is_first, 2 * parents, 2 * np.roll(so_far, 1) + 1)
    # One that overlaps its sibling set out when that did.
    follows = is_first | (end[before // 2] <= requests.start[children] + MS)
    before = before[np.maximum.accumulate(np.arange(len(children)) * follows)]
    is_own = (process[children] == process[parents]) & (process[before // 2] == process[parents])
    kinds = np.select([is_own, process[children] == process[parents]], [OWN, REPLY], REQUEST)
    owners = np.select([is_own, kinds == REPLY], [parents, before // 2], children)
    ahead = Gaps(*(c[follows | (kinds == REQUEST)] for c in (kinds, owners, before, 2 * children)))
    parents, last = (column[np.roll(is_first, -1)] for column in (parents, so_far))
    is_own = process[last] == process[parents]
    behind = np.where(is_own, OWN, REPLY), np.where(is_own, parents, last)
    return ahead, Gaps(*behind, 2 * last + 1, 2 * parents + 1)
