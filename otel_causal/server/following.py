"""`serve --from`: judge a sample of a backend's traces, in place of spans that are sent here."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from otel_causal.basics import InputError
from otel_causal.processor.receipt import Receipt
from otel_causal.report.limiter import Limiter
from otel_causal.report.words import listed
from otel_causal.server.live_report import Outlook
from otel_causal.server.metrics import Metrics
from otel_causal.server.pipeline import Pipeline
from otel_causal.server.polling import Poller
from otel_causal.settings import Settings
from otel_causal.sources.backends.backend import backend_of
from otel_causal.sources.backends.client import Client
from otel_causal.sources.backends.follow import POLL_SECONDS, Follower
from otel_causal.spans.pieces import NO_LIMITS

log = logging.getLogger(__name__)


class Following(Collector):
    def __init__(self, url: str, settings: Settings, pipeline: Pipeline, metrics: Metrics) -> None:
        backend = backend_of(url, settings)
        self._client = Client(backend, log.info)
        self._follower = Follower(self._client, backend, settings.sample, settings.lag)
        self._poller = Poller(self._client, self._follower.poll, POLL_SECONDS)
        self._pipeline, self._metrics, self._sample = pipeline, metrics, settings.sample
        self._trace_url: str | None = None
        self._telling = Limiter(10, 600, time.monotonic)

    async def run(self) -> None:
        log.info("Following %s: up to %d traces a minute.", self._client.root, self._sample)
        await self._poller.run(self._take)

    async def _take(self, requests: list[bytes]) -> None:
        self._trace_url = self._follower.api.trace_url if self._follower.api else None
        for data in requests:
            try:
                request = self._pipeline.prepare("traces", data, NO_LIMITS)
            except InputError:
                self._follower.unreadable += 1
                continue
            await self._pipeline.admit(request, Receipt())
            self._metrics.record_accepted(request)
            await asyncio.sleep(0)
        await self._pipeline.flush(everything=True)  # the traces are as whole as they will get
        for gap in filter(self._telling.allows, self._gaps()):
            log.warning("%s", gap)

    def outlook(self) -> Outlook:
        root, problem = self._client.root, self._poller.problem
        notes = [f"This is a sample of up to {self._sample:,} traces a minute, from {root}."]
        if count := self._follower.unreadable:
            notes.append(f"Traces or answers that were malformed or too large so far: {count:,}.")
        return Outlook(
            blind_spots=[f"Nothing is being watched, since {problem}"] if problem else self._gaps(),
            notes=notes,
            waiting=f"Waiting for traces from {root}.",
            trace_url=self._trace_url,
        )

    def _gaps(self) -> list[str]:
        unread, unknown = self._follower.unread, self._follower.unknown
        gaps = [f"The backend knows no service named {listed(unknown)}."] if unknown else []
        if unread:
            cause = next(iter(unread.values()))
            gaps.append(f"The traces of {listed(sorted(unread))} cannot be read: {cause}.")
        return gaps

    def collect(self) -> Iterator[Metric]:
        is_up = self._poller.has_been_read and not self._poller.problem
        yield GaugeMetricFamily("causal_backend_up", "1 while --from can be read.", is_up)
        yield CounterMetricFamily(
            "causal_backend_unreadable",
            "Traces or answers of --from that were malformed or too large.",
            self._follower.unreadable,
        )
