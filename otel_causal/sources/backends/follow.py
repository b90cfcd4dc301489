"""Take a bounded sample of a backend's newest traces, again and again, and give each span once."""

from __future__ import annotations

import time
from collections import deque
from typing import Any, NamedTuple

from cachetools import TTLCache

from otel_causal.basics import SECOND, InputError, OverLimit
from otel_causal.sources.backends.apis import Api, Search, whole_id
from otel_causal.sources.backends.backend import Backend
from otel_causal.sources.backends.client import Client, Unexpected
from otel_causal.sources.backends.detect import detect, expecting_its_shape
from otel_causal.sources.backends.store import Store
from otel_causal.sources.formats.detect import converted
from otel_causal.spans.encode import in_runs, runs_of, whole
from otel_causal.spans.schema import WHOLE

POLL_SECONDS = 15
_POLLS_A_MINUTE = 60 // POLL_SECONDS
_SERVICES_A_POLL, _LEAST_LIMIT = 25, 4
_LOOKBACK = 300 * SECOND  # for traces that are stored later than --lag
_LOOKBACKS_REMEMBERED = 3


class _Trace(NamedTuple):
    start: int
    request: bytes


class Follower:
    """`sample` is the most traces that it asks for in a minute."""

    def __init__(self, client: Client, backend: Backend, sample: int, lag: int) -> None:
        self.api: Api | None = None
        self.unreadable = 0  # traces, or answers that were too large
        self.unknown: list[str] = []  # services that were asked for
        self.unread: dict[str, str] = {}  # services, each with the cause
        self._client, self._backend, self._lag = client, backend, lag
        self._wanted = backend.services
        self._traces_a_poll = max(sample // _POLLS_A_MINUTE, 1)
        self._turns: deque[str] = deque()
        memory = _LOOKBACKS_REMEMBERED * _LOOKBACK // SECOND
        self._seen: TTLCache[str, set[int]] = TTLCache(sample * memory // 60 + 1, memory)
        self._found: list[_Trace] = []

    async def poll(self) -> list[bytes]:
        """Requests, oldest first. What came before a failure is given by the next poll."""
        end = time.time_ns() - self._lag
        api, known = await self._api_and_services(end - _LOOKBACK, end)
        # A store spreads one sample over its services by itself.
        services = self._next_turns([*self._wanted] or ([""] if isinstance(api, Store) else known))
        self.unread = {name: why for name, why in self.unread.items() if name in self._turns}
        for service in services:
            try:
                await self._sample(api, service, end, self._traces_a_poll // len(services))
                self.unread.pop(service, None)
            except Unexpected as failure:
                self.unread[service] = str(failure)
                if self.unread.keys() >= {*self._turns}:
                    raise
        self.unknown = sorted({*self._wanted} - {*known})
        self.api, found, self._found = api, self._found, []
        return [trace.request for trace in sorted(found)]

    async def _api_and_services(self, start: int, end: int) -> tuple[Api, list[str]]:
        """After a failure it is asked anew what it is, in case it was replaced."""
        api, self.api = self.api, None
        if api is None:
            return await detect(self._client, self._backend, start, end)
        with expecting_its_shape():
            return api, await api.services(start, end)

    def _next_turns(self, services: list[str]) -> list[str]:
        waiting, known = set(self._turns), set(services)
        self._turns = deque(name for name in self._turns if name in known)
        self._turns.extendleft(name for name in services if name not in waiting)
        most = min(_SERVICES_A_POLL, max(self._traces_a_poll // _LEAST_LIMIT, 1))
        chosen = [*self._turns][:most]
        self._turns.rotate(-len(chosen))
        return chosen

    async def _sample(self, api: Api, service: str, end: int, limit: int) -> None:
        """The newest. If those are few, then also earlier ones, which may be newly stored."""
        times = end - _LOOKBACK, end - POLL_SECONDS * SECOND, end
        earliest, start, end = (moment // api.grain * api.grain for moment in times)
        limit -= await self._search(api, Search(service, start, end, limit))
        if limit > 0:
            await self._search(api, Search(service, earliest, start, limit))

    async def _search(self, api: Api, search: Search) -> int:
        """Returns how much of its limit it used."""
        try:
            with expecting_its_shape():
                traces = [*(await api.search(search)).traces.items()][: search.limit]
                for key, document in traces:
                    self._keep(whole_id(key), document or await api.trace(whole_id(key)) or {})
        except OverLimit:
            self.unreadable += 1
            return search.limit
        return len(traces)

    def _keep(self, trace_id: str, document: Any) -> None:
        try:
            data = b"".join(request for _, request in converted("", document))
        except InputError:
            self.unreadable += 1
            return
        self._seen[trace_id] = seen = self._seen.get(trace_id, set())
        groups = WHOLE["traces"].FromString(data).resource_spans
        spans = [span for group in groups for scope in group.scope_spans for span in scope.spans]
        records = [(envelope, record) for envelope, run in runs_of(data) for record in run]
        # A client and its server share an id in Zipkin.
        keys = [hash((span.span_id, span.kind, span.start_time_unix_nano)) for span in spans]
        if new := [record for key, record in zip(keys, records, strict=True) if key not in seen]:
            seen.update(keys)
            self._found.append(_Trace(spans[0].start_time_unix_nano, whole(in_runs(new))))
