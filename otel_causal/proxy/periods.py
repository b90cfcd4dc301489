"""The verdicts of the traffic around a moment, fetched once for each user who asks."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from cachetools import TLRUCache

from otel_causal.basics import SECOND, InputError
from otel_causal.processor.capture import Capture
from otel_causal.settings import Settings
from otel_causal.skew.survey import Survey
from otel_causal.sources.backends.backend import backend_of
from otel_causal.sources.backends.fetch import Fetch
from otel_causal.spans.model import Origin

log = logging.getLogger(__name__)

PERIOD = 120 * SECOND
_MARGINS = 120 * SECOND, 1800 * SECOND  # on either side; the second is for quiet systems
_ENOUGH_TRACES = 100
_MOST_SPANS = 6000  # which take about a second to read
_KEPT_SECONDS, _KEPT_WHILE_FILLING = 600, 30
_MOST_KEPT, _MOST_WAITING, _AT_ONCE = 500, 32, 2


class Asker(NamedTuple):
    """All that could make the backend give another answer. Nothing is shared between two."""

    backend: str
    root: str
    headers: tuple[tuple[str, str], ...]


@dataclass
class _Period:
    services: set[str] = field(default_factory=set)  # whose traffic was asked for
    survey: Survey = field(default_factory=Survey)
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    def covers(self, origin: Origin) -> bool:
        clock = self.survey.clock_of(origin)
        is_judged = clock is not None and clock.basis != "too-little-evidence"
        return is_judged or origin.service in self.services


class Periods:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._periods = TLRUCache[tuple[Asker, int], _Period](_MOST_KEPT, _expiry)
        self._threads = ThreadPoolExecutor(_AT_ONCE)
        self._waiting: set[asyncio.Task[Survey]] = set()

    async def survey(self, asker: Asker, start: int, origins: Collection[Origin]) -> Survey:
        """For the period with this start. The work goes on if its caller stops waiting."""
        period = self._periods.setdefault((asker, start), _Period())
        if all(map(period.covers, origins)):
            return period.survey
        if len(self._waiting) >= _MOST_WAITING:
            raise InputError("too many other periods are waiting to be judged")
        task = asyncio.create_task(self._cover(period, asker, start, origins))
        self._waiting.add(task)
        task.add_done_callback(self._forget)
        return await asyncio.shield(task)

    def _forget(self, task: asyncio.Task[Survey]) -> None:
        self._waiting.discard(task)
        if not task.cancelled() and isinstance(error := task.exception(), InputError):
            log.warning("Could not read the traffic around a trace: %s.", error)

    async def _cover(
        self, period: _Period, asker: Asker, start: int, origins: Collection[Origin]
    ) -> Survey:
        async with period.lock:
            if not all(map(period.covers, origins)):
                services = period.services | {origin.service for origin in origins}
                period.survey = await asyncio.get_running_loop().run_in_executor(
                    self._threads, self._judge, asker, start, sorted(services)
                )
                period.services = services
        return period.survey

    def _judge(self, asker: Asker, start: int, services: list[str]) -> Survey:
        backend = replace(
            backend_of(asker.root, self._settings),
            kind=self._settings.backend or asker.backend,
            services=services,
            headers=dict(asker.headers),
        )
        for margin in _MARGINS:
            capture = Capture(self._settings)
            since, until = start - margin, start + PERIOD + margin
            Fetch(backend, capture, since, until, most_spans=_MOST_SPANS).run()
            if capture.fetched[0].is_sample or capture.fetched[0].traces >= _ENOUGH_TRACES:
                break
        return capture.close().examine().survey


def _expiry(key: tuple[Asker, int], _: _Period, now: float) -> float:
    is_filling = key[1] + PERIOD + _MARGINS[0] > time.time_ns()
    return now + (_KEPT_WHILE_FILLING if is_filling else _KEPT_SECONDS)
