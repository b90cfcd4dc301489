"""Find every trace of a period, or a sample that is spread over its time and its services.

A search gives the newest traces, or any, up to a limit. So each search that comes back full leads
to more. They go in rounds: first the period is cut into slices with a small limit, which spreads
the sample, and then the limits grow. Whenever enough traces have come, what there is will do.
"""

from __future__ import annotations

import asyncio
import random
from collections.abc import Callable, Coroutine, Iterable
from itertools import pairwise
from typing import Any

from otel_causal.basics import OverLimit
from otel_causal.sources.backends.apis import Api, Search
from otel_causal.sources.backends.client import AT_ONCE
from otel_causal.sources.backends.detect import expecting_its_shape

_SLICES, _GROWTH = 16, 4
_FIRST_LIMITS, _LARGEST_LIMIT = (2, 16), 512


class Sweep:
    def __init__(self, api: Api, most: int, keep: Callable[[str, Any], object]) -> None:
        self._api, self._most, self._keep = api, most, keep
        self._largest = _LARGEST_LIMIT  # lowered if answers prove too large
        self.ids: set[str] = set()
        self.services: set[str] = set()  # those for which a search found something
        self.is_sample = False
        self.too_large = False  # some trace, or the answer for the shortest period
        self.vanished: list[str] = []
        self.warnings: list[str] = []

    async def run(self, wanted: list[str], others: list[str], start: int, end: int) -> None:
        """`wanted` are the services to read whole. `others` are asked only to spread a sample."""
        share = self._most // (2 * _SLICES * max(len(wanted) + len(others), 1))
        limit = min(max(share, _FIRST_LIMITS[0]), _FIRST_LIMITS[1])
        grain, longest = self._api.grain, self._api.longest
        start, end = max(start // grain, 1) * grain, (end // grain + 1) * grain
        periods = list(pairwise([*range(start, end, longest), end]))
        searches = [Search(name, *period, limit) for name in wanted + others for period in periods]
        while searches and not self.is_sample:
            full = await self._round(searches)
            is_spread = len({search.start for search in full}) >= _SLICES
            if not any(search.service in wanted for search in full):
                break
            going_on = [one for one in full if one.service in wanted or not is_spread]
            searches = [after for one in going_on for after in self._after(one, is_spread)]

    def _after(self, full: Search, is_spread: bool) -> Iterable[Search]:
        grain = self._api.grain
        grains, limit = (full.end - full.start) // grain, min(full.limit, self._largest)
        if grains > 1 and not (is_spread and full.limit * _GROWTH <= self._largest):
            cuts = sorted({full.start + grains * n // _GROWTH * grain for n in range(_GROWTH + 1)})
            return [Search(full.service, *period, limit) for period in pairwise(cuts)]
        return [full._replace(limit=full.limit * _GROWTH)]

    async def _round(self, searches: list[Search]) -> list[Search]:
        """Returns those that came back full. A round that stops half way is spread too."""
        random.Random(0).shuffle(searches)
        full, unasked = [], iter(searches)

        async def work() -> None:
            for search in unasked:
                if not self.is_sample and await self._search(search):
                    full.append(search)

        await _all(work() for _ in range(AT_ONCE))
        return sorted(full)

    async def _search(self, search: Search) -> bool:
        try:
            with expecting_its_shape():
                found = await self._api.search(search)
                traces = {_whole_id(key): trace for key, trace in found.traces.items()}
        except OverLimit:
            self._largest = min(self._largest, max(search.limit // 2, _FIRST_LIMITS[1]))
            can_be_cut = search.end - search.start > self._api.grain
            self.too_large |= not can_be_cut
            return can_be_cut
        self.services |= {search.service} if traces else set()
        self.warnings += [found.warning] if found.warning else []
        new = [trace_id for trace_id in traces if trace_id not in self.ids]
        room = self._most - len(self.ids)
        self.is_sample |= len(new) > room
        self.ids.update(new[:room])
        await _all(self._take(trace_id, traces[trace_id]) for trace_id in new[:room])
        return found.has_more or len(traces) >= search.limit

    async def _take(self, trace_id: str, trace: Any) -> None:
        try:
            with expecting_its_shape():
                trace = trace or await self._api.trace(trace_id)
        except OverLimit:
            self.too_large = True
            return
        if trace:
            self._keep(trace_id, trace)
        else:
            self.vanished.append(trace_id)


def _whole_id(digits: str) -> str:
    """It goes into a path, so it must be nothing but an id."""
    return f"{int(digits, 16):032x}"


async def _all(jobs: Iterable[Coroutine[Any, Any, None]]) -> None:
    """The first failure ends the rest, and is raised as itself."""
    try:
        async with asyncio.TaskGroup() as group:
            for job in jobs:
                group.create_task(job)
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
