"""Requests by their entry point: where a typical one's time goes, and a slow one's."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from otel_causal.latency.requests import Requests
from otel_causal.latency.table import Place, Row, Table
from otel_causal.spans.kernels import Column, factorize, marked, rows_by_group

MOST_KINDS, _MOST_PARTS = 20, 9  # which is how many colours the page has for them
_SLOWEST = 0.01


class Part(NamedTuple):
    """A row's part in one kind of request. The times are means for a request."""

    place: Place | None  # None for all the smaller ones together
    spans: int
    reported: float  # in the typical ones
    typical: float
    slowest: float
    is_distorted: bool


class Kind(NamedTuple):
    whole: Row
    parts: list[Part]
    slowest: int  # how many requests those are
    examples: tuple[int, int]  # the roots of a typical one and a slow one


def kinds_of(requests: Requests, wholes: Table, path: Table) -> tuple[list[Kind], int]:
    """Those that take the most time, and how many there are in all."""
    roots = wholes.lengths["span"]
    firsts, kind = factorize(requests.operation[roots])
    kept = (-np.bincount(kind, wholes.lengths["corrected"])).argsort(kind="stable")[:MOST_KINDS]
    rank, of_root = np.full(len(firsts), len(kept)), np.zeros(len(requests), int)
    rank[kept] = np.arange(len(kept))
    of_root[roots] = rank[kind]
    members = rows_by_group(rank[kind], len(kept))
    steps = rows_by_group(of_root[requests.root[path.lengths["span"]]], len(kept))
    found = [_kind(requests, wholes, members[n], path, steps[n]) for n in range(len(kept))]
    return found, len(firsts)


def _kind(requests: Requests, wholes: Table, members: Column, path: Table, steps: Column) -> Kind:
    """The typical ones are the middle half by their length."""
    own = wholes.lengths.take(members)
    roots, quarter = own["span"][own["corrected"].argsort(kind="stable")], (len(own) + 1) // 4
    typical, slowest = roots[quarter : len(own) - quarter], roots[-math.ceil(_SLOWEST * len(own)) :]
    lengths, (firsts, row) = path.lengths.take(steps), factorize(path.row[steps])

    def mean(field: str, among: Column) -> Column:
        is_among = marked(len(requests), among)[requests.root[lengths["span"]]]
        return np.bincount(row, lengths[field] * is_among) / len(among)

    means = mean("reported", typical), mean("corrected", typical), mean("corrected", slowest)
    first = int(roots[0])
    place = Place("whole", requests.service_of(first), requests.name_of(first))
    return Kind(
        wholes.summed(place, members),
        _parts(path, path.row[steps[firsts]], np.array([np.bincount(row), *means])),
        len(slowest),
        (int(typical[len(typical) // 2]), int(slowest[len(slowest) // 2])),
    )


def _parts(path: Table, rows: Column, figures: Column) -> list[Part]:
    """Those that are large in any of the three means, by their time in a typical request."""
    sizes = np.abs(figures[1:])
    weight = (sizes / sizes.sum(axis=1, keepdims=True).clip(1)).max(axis=0)
    kept, rest = np.split((-weight).argsort(kind="stable"), [_MOST_PARTS])
    kept = kept[(-figures[2, kept]).argsort(kind="stable")]

    def part(place: Place | None, spans: float, reported: float, *corrected: float) -> Part:
        typical, slowest = (max(ns, 0) for ns in corrected)
        is_distorted = path.is_distorted(reported, typical)
        return Part(place, round(spans), reported, typical, slowest, is_distorted)

    parts = [part(path.place(rows[n]), *figures[:, n].tolist()) for n in kept.tolist()]
    return parts + [part(None, *figures[:, rest].sum(axis=1).tolist())] * bool(len(rest))
