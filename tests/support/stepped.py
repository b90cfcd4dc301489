"""The sidecar's real pipeline and queues in this process, on a clock that the test moves."""

import asyncio
import logging
from logging.handlers import BufferingHandler

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from otel_causal.basics import SECOND
from otel_causal.processor.receipt import Receipt
from otel_causal.server import faults
from otel_causal.server.exchange import Exchanges
from otel_causal.server.exporters.exporters import Exporters
from otel_causal.server.metrics import Metrics
from otel_causal.server.pipeline import Pipeline
from otel_causal.spans.pieces import Limits
from tests.support.spans import START, settings_of, spans_of


class Stepped:
    at_once, keeps = 1, True

    def __init__(self, epoch=START + 86_400 * SECOND, **settings):
        """By default its own clock is a day on, so that arrivals say nothing."""
        self.epoch = epoch
        self.now, self.batches = 0.0, []
        self.settings = settings_of(**settings)
        self.metrics = Metrics(self.settings.max_series, lambda: self.now)
        self._exporters = Exporters({"memory": self}, self.settings, self.metrics)
        self.exchanges = Exchanges(self.settings.clock or "the-sidecar")
        clocks = lambda: self.now, lambda: self.epoch + round(self.now * SECOND)
        self.pipeline = Pipeline(
            self.settings, self._exporters, self.metrics, self.exchanges, *clocks
        )

    async def send(self, batch):
        self.batches.append(batch.data)

    def take(self, data):
        request = self.pipeline.prepare("traces", data, Limits.of(self.settings.max_records))
        self._runner.run(self.pipeline.admit(request, Receipt()))
        self.metrics.record_accepted(request)
        return request

    def advance(self, seconds, survey=False):
        self.now += seconds
        self._runner.run(self._settle())
        if survey:
            self._runner.run(self.pipeline.surveyor.refresh())
            self._runner.run(self.pipeline.jobs.refresh())

    async def _settle(self):
        await self.pipeline.flush()
        while self._exporters.cost:
            await asyncio.sleep(0)

    @property
    def spans(self):
        return spans_of(*map(ExportTraceServiceRequest.FromString, self.batches))

    def samples(self, name, **labels):
        families = self.metrics.registry.collect()
        found = [sample for family in families for sample in family.samples if sample.name == name]
        return [sample for sample in found if labels.items() <= sample.labels.items()]

    def total(self, name, **labels):
        return sum(sample.value for sample in self.samples(name, **labels))

    def __enter__(self):
        self._failures = BufferingHandler(100)
        self._failures.setLevel(logging.ERROR)
        faults.log.addHandler(self._failures)
        self._runner = asyncio.Runner().__enter__()
        self._worker = self._runner.get_loop().create_task(self._exporters.run())
        return self

    def __exit__(self, *_):
        self._runner.close()
        faults.log.removeHandler(self._failures)
        assert [record.exc_info for record in self._failures.buffer] == []


def stream(sidecar, traffic, every=1, **options):
    """Feed it as the run went, and yield each second at which it has surveyed the clocks."""
    for second, requests in traffic.seconds(**options):
        sidecar.now = second + 1
        for data in requests:
            sidecar.take(data)
        sidecar.advance(0, survey=second % every == 0)
        if second % every == 0:
            yield second


def finish(sidecar, traffic, **options):
    list(stream(sidecar, traffic, **options))
    sidecar.advance(10, survey=True)


def verdicts(sidecar):
    labels = [sample.labels for sample in sidecar.samples("causal_clock_verdict")]
    return {
        one["clock"]: one["verdict"] for one in labels if one["verdict"] not in ("ok", "unknown")
    }
