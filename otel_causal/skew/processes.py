"""Which processes share a clock.

Each process keeps its own time, and a machine's name may lie: a Collector overwrites it, or a
process is restored from a snapshot. So processes are joined by name, unless two of one name are
in conflict, which takes bounds from the same time. Then the one with more conflicts is set apart.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from otel_causal.skew.conflicts import Conflict
from otel_causal.skew.explanations import REFERENCE, Voters
from otel_causal.spans.kernels import Column, distinct
from otel_causal.spans.model import Origin


class Clocks(NamedTuple):
    names: list[str]
    of_process: Column  # -1 for a process with no usable name
    voters: Voters


def set_apart(conflicts: list[Conflict], origins: list[Origin]) -> dict[int, str]:
    """Given the conflicts between processes. Returns a name for each, by its key."""
    if not conflicts:
        return {}
    machine, count = _numbered([origin.clock for origin in origins])[1], len(origins)
    one, other = np.hstack([conflict.pairs for conflict in conflicts])
    one, other = np.divmod(distinct(one * count + other), count)
    against = np.bincount(np.append(one, other), minlength=count)
    odd = np.where(against[one] > against[other], one, other)[machine[one] == machine[other]]
    apart = (origins[process] for process in np.unique(odd).tolist())
    return {origin.key: origin.process_name for origin in apart}


def clocks_of(origins: list[Origin], apart: dict[int, str], references: Collection[str]) -> Clocks:
    """A name that has been shown to lie counts once for each service that still bears it."""
    names, clock = _numbered([apart.get(o.key, o.clock) if o.named else "" for o in origins])
    lying = {origin.clock for origin in origins if origin.key in apart}
    services: list[set[str]] = [set() for _ in names]
    is_stranger = np.ones(len(names), bool)
    for origin, number in zip(origins, clock.tolist(), strict=True):
        if number >= 0 and not origin.stranger:
            services[number].add(origin.service if origin.clock in lying else "")
            is_stranger[number] = False
    is_reference = np.array([name in references for name in names], bool)
    weight = np.where(is_reference, REFERENCE, [max(len(own), 1) for own in services])
    return Clocks(
        names, clock, Voters(weight, is_stranger & ~is_reference, np.zeros(len(names), bool))
    )


def references_at_odds(conflicts: list[Conflict], clocks: Clocks) -> tuple[str, ...]:
    """Those that are in conflict with each other. One is wrong, so neither can be trusted."""
    is_reference = clocks.voters.weight == REFERENCE
    pairs = [one.pairs[:, is_reference[one.pairs].all(axis=0)] for one in conflicts]
    return tuple(sorted({clocks.names[number] for own in pairs for number in own.flat}))


def _numbered(names: list[str]) -> tuple[list[str], Column]:
    """The different ones, and each one's place among those; -1 for an empty one."""
    numbers = {name: number for number, name in enumerate(sorted(set(names) - {""}))}
    return list(numbers), np.array([numbers.get(name, -1) for name in names], int)
