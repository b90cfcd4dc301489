"""Read a backend's traces into a capture, and say how much of them that is."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import median_low
from typing import Any

from otel_causal.basics import SECOND, InputError
from otel_causal.fields import at
from otel_causal.processor.capture import Capture, Fetched
from otel_causal.sources.backends.apis import Api
from otel_causal.sources.backends.backend import Backend
from otel_causal.sources.backends.client import Client, run_to_its_end
from otel_causal.sources.backends.detect import detect, expecting_its_shape
from otel_causal.sources.backends.store import Store
from otel_causal.sources.backends.sweep import Sweep
from otel_causal.sources.formats.detect import converted
from otel_causal.sources.formats.gaps import Gap
from otel_causal.spans.schema import WHOLE
from otel_causal.spans.values import by_key, text

_HOUR, _AROUND_A_TRACE = 3600 * SECOND, 120 * SECOND


@dataclass
class Fetch:
    backend: Backend
    into: Capture
    since: int | None = None
    until: int | None = None
    trace: str | None = None  # to read first, and then the traffic around it
    on_trace: Callable[[Any], object] = id  # given each, as the backend gave it
    tell: Callable[[str], object] = id  # of long waits
    with_events: bool = True  # which no verdict needs
    most_spans: float = math.inf  # past which what there is will do, as a sample

    def run(self) -> None:
        run_to_its_end(self._run())

    async def _run(self) -> None:
        self._kept, self._partial, self._unreadable = 0, 0, list[str]()
        async with Client(self.backend, self.tell) as self._client:
            with at(self._client.root):
                self.into.fetched.append(await self._read())

    async def _read(self) -> Fetched:
        since, until = self._period(time.time_ns() - _HOUR, time.time_ns())
        api, known = await detect(self._client, self.backend, since, until, self.with_events)
        self._sweep = sweep = Sweep(api, self.backend.max_traces, self._keep)
        wanted = [*self.backend.services]
        if self.trace:
            sweep.ids.add(trace_id := self.trace.zfill(32))
            first, last, services = await self._read_the_trace(api, trace_id)
            since, until = self._period(first - _AROUND_A_TRACE, last + _AROUND_A_TRACE)
            wanted = wanted or services
        if isinstance(api, Store):
            known = await sweep.draw(api, wanted, since, until)
        elif wanted or api.needs_service:
            await sweep.run(wanted or known, [], since, until)
        else:
            await sweep.run([""], known, since, until)
        return Fetched(
            backend=api.kind,
            url=api.root,
            since=since,
            until=until,
            services=wanted,
            traces=self._kept,
            is_sample=sweep.is_sample,
            missing=list(self._missing(api, sweep, known)),
            trace_url=api.trace_url,
        )

    def _period(self, since: int, until: int) -> tuple[int, int]:
        """What the user gave, or else these."""
        if self.since is not None:
            since, until = self.since, time.time_ns() if self.until is None else self.until
        elif self.until is not None:
            since, until = self.until - _HOUR, self.until
        if since > until:
            raise InputError("the period ends before it begins")
        return max(since, SECOND), max(until, SECOND)

    async def _read_the_trace(self, api: Api, trace_id: str) -> tuple[int, int, list[str]]:
        """Returns its first and last start, and its services."""
        with expecting_its_shape():
            document = await api.trace(trace_id)
        if not document:
            raise InputError(f"it has no trace {trace_id}")
        if not (requests := self._keep(trace_id, document)):
            raise InputError(f"cannot read {self._unreadable[0]}")
        starts, services = [], set()
        for group in WHOLE["traces"].FromString(b"".join(requests)).resource_spans:
            services.add(text(by_key(group.resource), "service.name"))
            starts += [s.start_time_unix_nano for scope in group.scope_spans for s in scope.spans]
        middle = median_low([*filter(None, starts)] or [0])
        near = [middle, *(start for start in starts if abs(start - middle) <= _HOUR)]
        return min(near), max(near), sorted(services - {""})

    def _keep(self, trace_id: str, document: Any) -> list[bytes]:
        """One trace that cannot be read must not cost the user all the others."""
        try:
            requests = list(converted(f"trace {trace_id}", document))
            for place, request in requests:
                with at(place):
                    self.into.add(request)
                self._partial += isinstance(request, Gap)
        except InputError as error:
            self._unreadable.append(self._client.without_secrets(str(error)))
            return []
        self._kept += 1
        self._sweep.is_sample |= self.into.processor.memory.next_serial > self.most_spans
        self.on_trace(document)
        return [request for _, request in requests]

    def _missing(self, api: Api, sweep: Sweep, known: list[str]) -> Iterator[str]:
        if sweep.too_large:
            yield "those in answers of over --max-answer"
        if self._partial:
            yield f"some spans of {self._partial:,} that it marked as PARTIAL"
        if self._unreadable:
            yield f"{len(self._unreadable):,} that could not be read, such as {self._unreadable[0]}"
        if gone := sweep.vanished:
            yield f"{len(gone):,} that it listed but did not give, such as {gone[0]}"
        if warnings := [*sweep.warnings, *api.warnings]:
            yield f"perhaps some, since {self._client.without_secrets(warnings[0])}"
        absent = [name for name in self.backend.services if name not in sweep.services]
        if absent and not sweep.is_sample:
            others = ", ".join(known[:20]) + ", ..." * (len(known) > 20)
            told = f"it had none for {', '.join(absent)}"
            yield f"{told}; the services that it knows are {others or 'none'}"
