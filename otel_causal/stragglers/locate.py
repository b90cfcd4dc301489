"""The smallest piece of the topology that the slow ranks, or the slow groups, share."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from otel_causal.stragglers.diagnosis import Diagnosis

# Each kind of element, and the columns that name one. At equal size the earlier is preferred.
_KINDS = {
    "port": ("switch", "port"),
    "nic": ("host", "nic"),
    "host": ("host",),
    "switch": ("switch",),
    "rail": ("rail",),
}


class Element(NamedTuple):
    kind: str
    labels: tuple[tuple[str, str], ...]

    def __str__(self) -> str:
        return " of ".join(f"{column} {value}" for column, value in reversed(self.labels))


class Topology:
    def __init__(self, rows: Sequence[Mapping[str, str]], diagnosis: Diagnosis) -> None:
        self._diagnosis = diagnosis
        on_host = defaultdict(list)
        for rank, found in diagnosis.ranks.items():
            on_host[_short(found.host)].append(rank)
        self._ranks: dict[Element, set[int]] = defaultdict(set)
        for row in rows:
            ranks = [int(row["rank"])] if "rank" in row else on_host[_short(row["host"])]
            for rank in filter(diagnosis.ranks.__contains__, ranks):
                named = {"host": diagnosis.ranks[rank].host, **row}
                for kind in filter(named.get, _KINDS):
                    labels = tuple(
                        (column, named[column]) for column in _KINDS[kind] if column in named
                    )
                    self._ranks[Element(kind, labels)].add(rank)
        self.unplaced = sorted(diagnosis.ranks.keys() - set().union(*self._ranks.values()))

    def shared_by_ranks(self, ranks: set[int]) -> Element | None:
        """Ranks that arrive late are slow before they reach a cable, so a host comes first."""
        hosts = [element for element in self._holding(ranks) if element.kind == "host"]
        return self._smallest(hosts or self._holding(ranks))

    def shared_by_groups(self, names: set[str]) -> Element | None:
        """An element in every slow group and in the fewest others; of several, what holds them."""
        members = self._diagnosis.members
        slow = [members[name] for name in names]
        in_all = [e for e, ranks in self._ranks.items() if not any(map(ranks.isdisjoint, slow))]
        # A group within one host uses no switch, so its health clears nothing.
        hosts = {name: {self._diagnosis.ranks[r].host for r in members[name]} for name in members}
        local = all(len(hosts[name]) == 1 for name in names)
        if local:
            return self.shared_by_ranks(set().union(*slow))
        sound = [members[name] for name in members.keys() - names if len(hosts[name]) > 1]
        touched = {e: sum(not self._ranks[e].isdisjoint(group) for group in sound) for e in in_all}
        fewest = min(touched.values(), default=0)
        suspects = [self._ranks[element] for element in in_all if touched[element] == fewest]
        return self._smallest(self._holding(set().union(*suspects))) if suspects else None

    def _holding(self, ranks: set[int]) -> list[Element]:
        return [element for element, held in self._ranks.items() if ranks <= held]

    def _smallest(self, elements: list[Element]) -> Element | None:
        order = list(_KINDS)
        return min(elements, key=lambda e: (len(self._ranks[e]), order.index(e.kind)), default=None)


def _short(host: str) -> str:
    """An inventory and a machine seldom agree on case or domain."""
    return host if host[:1].isdigit() else host.lower().partition(".")[0]
