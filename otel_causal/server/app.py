"""Wire the parts together, run until a signal, and drain."""

from __future__ import annotations

import asyncio
import gc
import logging
import os
import signal
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, closing
from dataclasses import replace
from itertools import count

from aiohttp import web

from otel_causal.basics import SECOND, InputError
from otel_causal.processor.receipt import Receipt
from otel_causal.report.words import duration
from otel_causal.server.admin import Admin
from otel_causal.server.exchange import Exchanges
from otel_causal.server.exporters.exporters import Exporters
from otel_causal.server.exporters.urls import Senders
from otel_causal.server.kafka import Endpoint
from otel_causal.server.metrics import Metrics
from otel_causal.server.pipeline import Busy, Pipeline
from otel_causal.server.receivers.grpc import GrpcReceiver
from otel_causal.server.receivers.http import HttpReceiver
from otel_causal.server.receivers.intake import Accept, Intake
from otel_causal.server.receivers.kafka import KafkaReceiver
from otel_causal.server.relay import Relay
from otel_causal.server.security import Security
from otel_causal.server.spool.opening import folder_for, open_store, stranded
from otel_causal.server.spool.spool import Spool
from otel_causal.server.spool.store import Store
from otel_causal.server.tenants import Stream, Tenants
from otel_causal.settings import Settings, flag
from otel_causal.spans.pieces import Limits, Tenant
from otel_causal.units import Address

log = logging.getLogger(__name__)

_MOST_THREADS = 256  # each is started only when all others are busy


async def serve(settings: Settings) -> bool:
    """Run until SIGTERM or SIGINT; return whether all that was accepted is safe."""
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    # Any exporter may block a thread, and the spool must never wait for one.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_MOST_THREADS))
    _check_ports(settings)
    security = Security(settings)
    async with AsyncExitStack() as stack:
        exchanges = Exchanges(settings.clock or socket.gethostname())
        senders = Senders(settings, os.environ, exchanges)
        stack.push_async_callback(senders.close)
        senders.open()
        # A default spool may go with its pod, so it must not let a Kafka offset be committed.
        spools_kafka = settings.spool is not None
        settings = replace(settings, spool=folder_for(settings, bool(senders.backends)))
        store = open_store(settings.spool, settings, senders) if settings.spool else None
        if store:
            stack.enter_context(closing(store))
        sidecar = _Sidecar(settings, senders, store, spools_kafka, exchanges)
        await sidecar.listen(stack, security)
        _announce(settings, senders)
        return await sidecar.run(stop)


class _Sidecar:
    def __init__(
        self,
        settings: Settings,
        senders: Senders,
        store: Store | None,
        spools_kafka: bool,
        exchanges: Exchanges,
    ) -> None:
        self._settings, self._store, self._exchanges = settings, store, exchanges
        self._metrics = Metrics(settings.max_series)
        self._exporters = Exporters(senders, settings, self._metrics)
        self._pipeline = Pipeline(settings, self._exporters, self._metrics, exchanges)
        self._spool = self._relay = self._kafka = None
        self._is_listening = False
        if store:
            takes_backlogs = spools_kafka or not settings.kafka
            self._spool = Spool(store, self._pipeline, self._exporters, settings, takes_backlogs)
            self._show(store)
        elif senders.backends and not settings.no_spool:
            self._relay = Relay(self._pipeline, self._exporters)
        self._kafka_spool = self._spool if spools_kafka else None
        if settings.kafka:
            endpoint = Endpoint(settings.kafka, settings.kafka_option)
            self._kafka = KafkaReceiver(endpoint, Tenants(settings), self._offer, self._metrics)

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

    def _is_ready(self) -> bool:
        return self._is_listening and self._pipeline.accepting and not self._has_lost_its_spool()

    def _has_lost_its_spool(self) -> bool:
        return self._store is not None and self._store.is_deleted

    async def listen(self, stack: AsyncExitStack, security: Security) -> None:
        settings, pipeline = self._settings, self._pipeline
        accept: Accept = (self._spool or self._relay or pipeline).accept
        intake = Intake(settings, security, pipeline, accept, self._metrics, self._exchanges)
        admin = Admin(security, pipeline.report, self._metrics, self._is_ready)
        await _listen(stack, admin.application, settings.metrics, None)
        over_http = HttpReceiver(settings, intake)
        await _listen(stack, over_http.application, settings.http, security.http_tls)
        over_grpc = GrpcReceiver(settings, intake, self._is_ready)
        await over_grpc.start(security.grpc_tls)
        stack.push_async_callback(over_grpc.stop)
        self._is_listening = True

    async def run(self, stop: asyncio.Event) -> bool:
        pipeline = self._pipeline
        # A worker that fails ends the process, which is better than acknowledging into a void.
        async with asyncio.TaskGroup() as group:
            parts = pipeline, pipeline.surveyor, pipeline.jobs, self._exporters, self._relay
            workers = [group.create_task(part.run()) for part in parts if part]
            workers.append(group.create_task(_collect_garbage()))
            finishers = [part for part in (self._spool, self._kafka) if part]
            for finisher in finishers:
                group.create_task(finisher.run())
            await stop.wait()
            stop.clear()
            await self._drain(give_up=stop)
            is_safe = self._report_what_is_left()
            for worker in workers:
                worker.cancel()
            for finisher in finishers:
                finisher.close()
        return is_safe

    async def _drain(self, give_up: asyncio.Event) -> None:
        log.info(
            "Stopping: delivering what is held, for up to %s (--drain). Signal again to give up.",
            duration(self._settings.drain),
        )
        self._pipeline.accepting = False
        asyncio.get_running_loop().call_later(self._settings.drain / SECOND, give_up.set)
        while not give_up.is_set():
            await self._pipeline.flush(everything=True)
            if not self._has_more():
                return
            await asyncio.sleep(0.02)

    def _has_more(self) -> bool:
        spooled = self._spool is not None and self._spool.has_more
        return bool(self._exporters.may_deliver_more or self._pipeline.window.cost or spooled)

    def _report_what_is_left(self) -> bool:
        """Returns whether all that was acknowledged is safe."""
        if not self._has_more() and not self._exporters.cost:
            return True
        records = self._exporters.undelivered_records
        if self._spool and not self._has_lost_its_spool():
            log.warning("What is undelivered stays in the spool for the next start.")
        elif self._relay:
            log.warning("%d records are undelivered. None was acknowledged.", records)
        else:
            log.error("Gave up with %d spans, metrics or logs undelivered.", records)
            return False
        return True


def _check_ports(settings: Settings) -> None:
    """gRPC reports a port in use with a page of its own logging, so find out first."""
    probes = []
    try:
        for name in ("grpc", "http", "metrics"):
            address: Address = getattr(settings, name)
            family = socket.getaddrinfo(*address)[0][0] if address.host else socket.AF_INET
            probes.append(socket.create_server(address, family=family))
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise InputError(f"cannot listen on {address} ({flag(name)}): {cause}") from None
    finally:
        for probe in probes:
            probe.close()


async def _listen(
    stack: AsyncExitStack,
    application: web.Application,
    address: Address,
    tls: ssl.SSLContext | None,
) -> None:
    runner = web.AppRunner(application, access_log=None, auto_decompress=False, shutdown_timeout=2)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, *address, ssl_context=tls).start()


def _announce(settings: Settings, senders: Senders) -> None:
    log.info("Receiving OTLP on %s (gRPC) and %s (HTTP).", settings.grpc, settings.http)
    log.info("The report is on %s, at /, and metrics at /metrics.", settings.metrics)
    guards = {
        "TLS": settings.tls_cert,
        "a client certificate": settings.tls_client_ca,
        "the token": settings.token or settings.token_file,
    }
    log.info("Senders need %s.", ", ".join(name for name, on in guards.items() if on) or "no login")
    if not senders.backends:
        log.info("Findings are printed here and spans go no further; --export URL forwards them.")
        return
    log.info("Exporting to %s.", ", ".join(senders))
    if settings.spool:
        log.info("Senders are answered once their request is in the spool, %s.", settings.spool)
    elif settings.no_spool:
        log.info("There is no spool, so a crash loses what is held.")
    else:
        log.info("Senders are answered once every exporter has their request.")


async def _collect_garbage() -> None:
    """Spans form no cycles, so Python's own schedule would walk them over and over in vain.

    Failures do form cycles, which may hold a request's bytes. So look at what is new each second.
    """
    gc.collect()
    gc.freeze()
    gc.disable()
    for second in count(1):
        await asyncio.sleep(1)
        gc.collect(0 if second % 30 else 2)
