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
from typing import Any, NamedTuple

from otel_causal.basics import SECOND, OverLimit
from otel_causal.sources.backends.apis import Api, Search, whole_id
from otel_causal.sources.backends.client import AT_ONCE
from otel_causal.sources.backends.detect import expecting_its_shape
from otel_causal.sources.backends.store import Store

_SLICES, _GROWTH = 16, 4
_FIRST_LIMITS, _LARGEST_LIMIT = (2, 16), 512
_LOWEST_CAP, _MOST_OVERSIZED, _MOST_IDLE_ROUNDS = 10, 100, 2


class _Answer(NamedTuple):
    search: Search
    traces: int | None  # None if it was too large to read
    is_full: bool
    must_be_split: bool = False


class Sweep:
    def __init__(self, api: Api, most: int, keep: Callable[[str, Any], object]) -> None:
        self._api, self._most, self._keep = api, most, keep
        self._largest_limit = _LARGEST_LIMIT  # lowered if answers prove too large
        self._longest_answer = self._oversized = 0
        self.ids: set[str] = set()
        self.services: set[str] = set()  # those for which a search found something
        self.is_sample = False
        self.too_large = False  # some trace was given up for that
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
        idle_rounds = 0
        while not self.is_sample and (needed := sum(one.service in wanted for one in searches)):
            if idle_rounds >= _MOST_IDLE_ROUNDS and needed > _SLICES**2 * len(wanted):
                self.warnings.append("its answers stay the same however short the period")
                return
            before, answers = len(self.ids), await self._round(searches)
            idle_rounds = (idle_rounds + 1) * (len(self.ids) == before)
            is_spread = len({one.search.start for one in answers if one.is_full}) >= _SLICES
            going_on = [one for one in answers if one.search.service in wanted or not is_spread]
            searches = [s for one in going_on for s in self._after(one, is_spread, idle_rounds)]

    async def draw(self, store: Store, wanted: list[str], start: int, end: int) -> list[str]:
        """A store picks the sample itself. Returns the services that it has in the period."""
        with expecting_its_shape():
            known = await store.services(start, end)
            drawn = await store.draw(wanted, (start, end), self._most)
            self.services, self.is_sample = {*known}, not drawn.are_all
            new = [trace_id for trace_id in drawn.ids if trace_id.zfill(32) not in self.ids]
            async for trace_id, spans in store.read(new, start):
                if spans:
                    self._keep(trace_id, spans)
                self.too_large |= spans is None
                self.vanished += [trace_id] * (spans == [])
        return known

    def _after(self, answer: _Answer, is_spread: bool, idle_rounds: int) -> list[Search]:
        search = answer.search
        if answer.traces is None:
            return self._after_too_large(search)
        if answer.must_be_split:
            return self._parts(search)
        if not answer.is_full:
            # A backend that quietly lowers the limit gives its longest answer every time.
            may_be_cut_off = answer.traces == self._longest_answer >= _LOWEST_CAP
            return self._parts(search) if may_be_cut_off else []
        # When shorter periods bring nothing new, the same traces fill them all.
        should_grow = is_spread and (idle_rounds or search.limit * _GROWTH <= self._largest_limit)
        grown = search._replace(limit=search.limit * _GROWTH)
        return [grown] if should_grow else self._parts(search) or [grown]

    def _after_too_large(self, search: Search) -> list[Search]:
        """With a small limit one trace is to blame, and each try downloads it in vain."""
        if search.limit <= _FIRST_LIMITS[1]:
            self._oversized += 1
            if search.end - search.start <= SECOND or self._oversized > _MOST_OVERSIZED:
                self.too_large = True
                return []
        self._largest_limit = min(self._largest_limit, max(search.limit // 2, _FIRST_LIMITS[1]))
        self.too_large |= not (parts := self._parts(search))
        return parts

    def _parts(self, search: Search) -> list[Search]:
        """None, if its period is the shortest that can be asked for."""
        grain, limit = self._api.grain, min(search.limit, self._largest_limit)
        grains = (search.end - search.start) // grain
        cuts = sorted({search.start + grains * n // _GROWTH * grain for n in range(_GROWTH + 1)})
        return [Search(search.service, *period, limit) for period in pairwise(cuts)] * (grains > 1)

    async def _round(self, searches: list[Search]) -> list[_Answer]:
        """In no order, so that a round that stops half way is spread too."""
        random.Random(0).shuffle(searches)
        answers, unasked = [], iter(searches)

        async def work() -> None:
            for search in unasked:
                if not self.is_sample:
                    answers.append(await self._search(search))

        await _all(work() for _ in range(AT_ONCE))
        return sorted(answers, key=lambda answer: answer.search)

    async def _search(self, search: Search) -> _Answer:
        try:
            with expecting_its_shape():
                found = await self._api.search(search)
                traces = {whole_id(key): trace for key, trace in found.traces.items()}
        except OverLimit:
            return _Answer(search, None, is_full=True)
        self._longest_answer = max(self._longest_answer, len(traces))
        self.services |= {search.service} if traces else set()
        self.warnings += [found.warning] if found.warning else []
        new = [trace_id for trace_id in traces if trace_id not in self.ids]
        room = self._most - len(self.ids)
        self.is_sample |= len(new) > room
        self.ids.update(new[:room])
        await _all(self._take(trace_id, traces[trace_id]) for trace_id in new[:room])
        is_full = found.has_more or len(traces) >= search.limit
        return _Answer(search, len(traces), is_full, found.is_cut)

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


async def _all(jobs: Iterable[Coroutine[Any, Any, None]]) -> None:
    """The first failure ends the rest, and is raised as itself."""
    try:
        async with asyncio.TaskGroup() as group:
            for job in jobs:
                group.create_task(job)
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
