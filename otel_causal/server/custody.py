"""Who keeps a request until it is delivered: the spool, its sender, Kafka, or only memory."""

from __future__ import annotations

import logging

from otel_causal.processor.receipt import Receipt
from otel_causal.server.exporters.exporters import Exporters
from otel_causal.server.kafka import Endpoint
from otel_causal.server.metrics import Metrics
from otel_causal.server.pipeline import Busy, Pipeline
from otel_causal.server.receivers.intake import Accept
from otel_causal.server.receivers.kafka import KafkaReceiver
from otel_causal.server.relay import Relay
from otel_causal.server.spool.opening import stranded
from otel_causal.server.spool.spool import Spool
from otel_causal.server.spool.store import Store
from otel_causal.server.tenants import Stream, Tenants
from otel_causal.settings import Settings
from otel_causal.spans.pieces import Limits, Tenant

log = logging.getLogger(__name__)


class Custody:
    """A spool that the user did not name may go with its pod. So only with `is_spool_named` does
    it let a Kafka offset be committed."""

    def __init__(
        self,
        settings: Settings,
        store: Store | None,
        is_spool_named: bool,
        pipeline: Pipeline,
        exporters: Exporters,
        metrics: Metrics,
    ) -> None:
        self._settings, self._store, self._pipeline = settings, store, pipeline
        self._exporters, self._metrics = exporters, metrics
        self.spool = self.relay = self.kafka = None
        if store:
            takes_backlogs = is_spool_named or not settings.kafka
            self.spool = Spool(store, pipeline, exporters, settings, takes_backlogs)
            self._show(store)
        elif exporters.backends and not settings.no_spool:
            self.relay = Relay(pipeline, exporters)
        self.accept: Accept = (self.spool or self.relay or pipeline).accept
        self._kafka_spool = self.spool if is_spool_named else None
        if settings.kafka:
            endpoint = Endpoint(settings.kafka, settings.kafka_option)
            self.kafka = KafkaReceiver(endpoint, Tenants(settings), self._offer, metrics)

    def announce(self) -> None:
        if not self._exporters.backends:
            log.info(
                "Findings are printed here and spans go no further; --export URL forwards them."
            )
            return
        log.info("Exporting to %s.", ", ".join(self._exporters))
        if self.spool:
            folder = self._settings.spool
            log.info("Senders are answered once their request is in the spool, %s.", folder)
        elif self.relay:
            log.info("Senders are answered once every exporter has their request.")
        else:
            log.info("There is no spool, so a crash loses what is held.")

    def _show(self, store: Store) -> None:
        self._metrics.spool_bytes.set_function(lambda: store.size)
        self._metrics.spool_damaged.set_function(store.damaged_files)
        for name, size in stranded(store, self._exporters).items():
            self._metrics.stranded.labels(name).set(size)

    async def _offer(self, data: bytes, tenant: Tenant, receipt: Receipt) -> bool:
        """For a source that can wait, and needs to know when the spans are safe."""
        pipeline, limits = self._pipeline, Limits.of(self._settings.max_records)
        has_room = self._kafka_spool or pipeline.has_room(Stream("traces", tenant), len(data))
        if not pipeline.accepting or not has_room:
            return False
        request = pipeline.prepare("traces", data, limits)._replace(tenant=tenant)
        try:
            await (self._kafka_spool or pipeline).accept(request, receipt)
        except Busy:
            return False
        self._metrics.record_accepted(request)
        return True

    @property
    def has_lost_its_spool(self) -> bool:
        return self._store is not None and self._store.is_deleted

    @property
    def has_more(self) -> bool:
        spooled = self.spool is not None and self.spool.has_more
        return bool(self._exporters.may_deliver_more or self._pipeline.window.cost or spooled)

    def report_what_is_left(self) -> bool:
        """Returns whether all that was acknowledged is safe."""
        if not self.has_more and not self._exporters.cost:
            return True
        records = self._exporters.undelivered_records
        if self.spool and not self.has_lost_its_spool:
            log.warning("What is undelivered stays in the spool for the next start.")
        elif self.relay:
            log.warning("%d records are undelivered. None was acknowledged.", records)
        else:
            log.error("Gave up with %d spans, metrics or logs undelivered.", records)
            return False
        return True
