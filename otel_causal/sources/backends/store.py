"""A store of spans, which can itself pick a sample of whole traces.

It orders each service's traces by a hash of their ids, and gives the first few. That is a fair
sample of the period, and what comes to us does not grow with what the store holds.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import AsyncIterator, Mapping, Sequence
from itertools import chain, zip_longest
from typing import Any, NamedTuple

from otel_causal.basics import InputError, OverLimit
from otel_causal.sources.backends.apis import Api, Found, Search
from otel_causal.sources.backends.client import Client, Unexpected

Period = tuple[int, int]

_GROWTH, _IDS_AT_FIRST = 4, 20_000
_FIRST_BATCH, _LARGEST_BATCH, _SPANS_A_BATCH = 100, 2500, 25_000
_MOST_NAMED = 30
_TOO_LONG = 414, 431  # as a proxy may find a request with many ids


class Listed(NamedTuple):
    ids: list[str]
    are_all: bool


class Store(Api):
    """A trace's document is the list of its spans. `table` names a table or an index."""

    most_listed = 2**31  # of one service's traces

    def __init__(self, client: Client, table: str | None = None, with_events: bool = True) -> None:
        super().__init__(client)
        self._client, self._wanted_table, self._with_events = client, table, with_events

    @abstractmethod
    async def find_table(self) -> None:
        """Raises Unexpected if this is no such store, and InputError if it has no such table."""

    @abstractmethod
    async def _span_counts(self, period: Period) -> dict[str, int]:
        """By service."""

    @abstractmethod
    async def _first_ids(
        self, counts: Mapping[str, int], period: Period, most: int
    ) -> list[Listed]:
        """For each of these services, up to so many traces."""

    @abstractmethod
    async def _traces(self, ids: Sequence[str], since: int) -> dict[str, list[Any]]:
        """Traces that were found after that time, though a wrong clock's spans may lie anywhere."""

    async def services(self, start: int, end: int) -> list[str]:
        return sorted(await self._span_counts((start, end)))

    async def trace(self, trace_id: str) -> Any:
        found = await self._traces([trace_id, trace_id.removeprefix("0" * 16)], 0)
        return [*chain.from_iterable(found.values())] or None

    async def search(self, search: Search) -> Found:
        services, period = [*filter(None, [search.service])], (search.start, search.end)
        drawn = await self.draw(services, period, search.limit)
        traces = self.read(drawn.ids, search.start)
        return Found({key: spans async for key, spans in traces if spans}, not drawn.are_all)

    async def draw(self, services: Sequence[str], period: Period, most: int) -> Listed:
        """The services take turns, so that a quiet one is in the sample too."""
        counts = await self._span_counts(period)
        counts = {name: count for name, count in counts.items() if not services or name in services}
        quota = min(max(most, _IDS_AT_FIRST) // max(len(counts), 1), most) + 1
        while counts:
            lists = await self._first_ids(counts, period, quota := min(quota, self.most_listed))
            in_turn = chain.from_iterable(zip_longest(*(one.ids for one in lists)))
            ids, are_all = (
                [*filter(None, dict.fromkeys(in_turn))],
                all(one.are_all for one in lists),
            )
            if are_all or len(ids) > most or quota == self.most_listed:
                return Listed(ids[:most], are_all and len(ids) <= most)
            quota *= _GROWTH
        return Listed([], are_all=True)

    async def read(self, ids: list[str], since: int) -> AsyncIterator[tuple[str, list[Any] | None]]:
        """Each trace's spans; or None, if it is too large to be read."""
        size, largest = _FIRST_BATCH, _LARGEST_BATCH
        while batch := ids[: min(size, largest)]:
            try:
                found = await self._traces(batch, since)
            except (OverLimit, Unexpected) as error:
                if isinstance(error, Unexpected) and error.status not in _TOO_LONG:
                    raise
                if len(batch) > 1:
                    size = len(batch) // 2
                    largest = size if isinstance(error, Unexpected) else largest
                    continue
                yield batch[0], None
            else:
                for trace_id in batch:
                    yield trace_id, found.get(trace_id, [])
                spans = sum(map(len, found.values()))
                size = max(_SPANS_A_BATCH * len(batch) // max(spans, 1), 1)
            ids = ids[len(batch) :]


def the_one(found: list[str], noun: str, wanted: str | None, known: str) -> str:
    """Of the tables or indices whose schema is known."""
    if len(found) > 1:
        listed = " and ".join(found[:_MOST_NAMED]) + " and more" * (len(found) > _MOST_NAMED)
        raise InputError(f"it has spans in {listed}; choose with --table")
    if not found:
        named = f" named {wanted}" if wanted else ""
        raise InputError(
            f"it has no {noun}{named} that this user may read and that has {known}"
            + "; --table names another" * (not wanted)
        )
    return found[0]
