"""`serve --prometheus`: keep up with what the machines' time services claim."""

from __future__ import annotations

import time
from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from otel_causal.basics import SECOND
from otel_causal.report.source_words import NO_TIME_SERVICES
from otel_causal.server.live_report import Outlook
from otel_causal.server.pipeline import Pipeline
from otel_causal.server.polling import Poller
from otel_causal.settings import Settings
from otel_causal.sources.backends.prometheus import Prometheus, Readings

_POLL_SECONDS = 20
_FURTHEST_BACK = 600 * SECOND  # at the start, and after an outage
_OVERLAP = 10 * SECOND  # a scrape is dated at its start, and stored at its end


class NodeMetrics(Collector):
    def __init__(self, url: str, settings: Settings, pipeline: Pipeline) -> None:
        self._prometheus = Prometheus(url, settings.ca_file, settings.timeout)
        self._poller = Poller(self._prometheus.client, self._poll, _POLL_SECONDS)
        self._pipeline, self._read_until = pipeline, 0
        self._named: set[str] = set()  # the machines that it has had claims of

    async def run(self) -> None:
        await self._poller.run(self._take)

    async def _poll(self) -> Readings:
        now = time.time_ns()
        since = min(max(self._read_until, now - _FURTHEST_BACK), now) - _OVERLAP
        readings = await self._prometheus.read(since, now)
        self._read_until = now
        return readings

    async def _take(self, readings: Readings) -> None:
        self._named.update(name for name, _ in readings.claims)
        self._pipeline.surveyor.claims += readings.claims
        self._pipeline.window.processor.scanner.origins.place_pods(readings.nodes)

    def outlook(self) -> Outlook:
        if problem := self._poller.problem:
            return Outlook(notes=[f"The time services' claims are not used, since {problem}"])
        clocks = self._pipeline.window.survey.clocks
        is_useless = clocks and self._poller.has_been_read and self._named.isdisjoint(clocks)
        return Outlook(notes=[NO_TIME_SERVICES] if is_useless else [])

    def collect(self) -> Iterator[Metric]:
        is_up = self._poller.has_been_read and not self._poller.problem
        yield GaugeMetricFamily("causal_prometheus_up", "1 while --prometheus can be read.", is_up)
