"""Wire the parts together, run until a signal, and drain."""

from __future__ import annotations

import asyncio
import gc
import logging
import os
import signal
import socket
import ssl
from contextlib import AsyncExitStack, closing
from itertools import count

from aiohttp import web

from otel_causal.basics import SECOND, InputError
from otel_causal.processor.hold import Receipt
from otel_causal.report.words import duration
from otel_causal.server.admin import Admin
from otel_causal.server.exchange import Exchanges
from otel_causal.server.exporters.queue import Exporters
from otel_causal.server.exporters.sender import Sender
from otel_causal.server.exporters.urls import add_senders
from otel_causal.server.kafka import Endpoint
from otel_causal.server.metrics import Metrics
from otel_causal.server.pipeline import Busy, Pipeline
from otel_causal.server.receivers.grpc import GrpcReceiver
from otel_causal.server.receivers.http import HttpReceiver
from otel_causal.server.receivers.kafka import KafkaReceiver
from otel_causal.server.security import Security
from otel_causal.server.spool.spool import Spool
from otel_causal.server.spool.store import Store
from otel_causal.settings import Settings, flag
from otel_causal.units import Address

log = logging.getLogger(__name__)


async def serve(settings: Settings) -> bool:
    """Run until SIGTERM or SIGINT; return whether all that was accepted is safe."""
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    _check_ports(settings)
    security = Security(settings)
    async with AsyncExitStack() as stack:
        store = None
        if settings.spool:
            store = stack.enter_context(closing(Store(settings.spool, settings.max_spool)))
        senders: dict[str, Sender] = {}
        stack.push_async_callback(_close, senders)
        exchanges = Exchanges(settings.clock or socket.gethostname())
        add_senders(senders, settings, os.environ, exchanges)
        sidecar = _Sidecar(settings, senders, store, exchanges)
        await sidecar.listen(stack, security)
        _announce(settings, list(senders))
        return await sidecar.run(stop)


class _Sidecar:
    def __init__(
        self,
        settings: Settings,
        senders: dict[str, Sender],
        store: Store | None,
        exchanges: Exchanges,
    ) -> None:
        self._settings, self._exchanges = settings, exchanges
        self._metrics = Metrics(settings.max_series)
        self._exporters = Exporters(senders, self._metrics)
        self._pipeline = Pipeline(settings, self._exporters, self._metrics, exchanges)
        self._spool = Spool(store, self._pipeline, settings) if store else None
        self._kafka = None
        if settings.kafka:
            endpoint = Endpoint(settings.kafka, settings.kafka_option)
            self._kafka = KafkaReceiver(endpoint, self._offer, self._metrics)
        if store:
            self._metrics.spool_bytes.set_function(lambda: store.size)
            self._metrics.spool_damaged.set_function(store.damaged_files)

    async def _offer(self, data: bytes, receipt: Receipt) -> bool:
        """For a source that can wait, and needs to know when the spans are safe."""
        if not self._pipeline.accepting:
            return False
        if self._spool:
            try:
                await self._spool.accept("traces", data)
            except Busy:
                return False
            receipt()
        elif self._pipeline.has_room(len(data)):
            self._pipeline.take("traces", data, receipt)
        else:
            return False
        return True

    async def listen(self, stack: AsyncExitStack, security: Security) -> None:
        settings, accept = self._settings, (self._spool or self._pipeline).accept
        admin = Admin(security, self._pipeline, self._metrics)
        await _listen(stack, admin.application, settings.metrics, None)
        over_http = HttpReceiver(settings, security, accept, self._metrics, self._exchanges)
        await _listen(stack, over_http.application, settings.http, security.http_tls)
        over_grpc = GrpcReceiver(settings, security, accept, self._metrics, self._exchanges)
        await over_grpc.start()
        stack.push_async_callback(over_grpc.stop)
        admin.listening = True

    async def run(self, stop: asyncio.Event) -> bool:
        # A worker that fails ends the process, which is better than acknowledging into a void.
        async with asyncio.TaskGroup() as group:
            jobs = [self._pipeline.run(), self._pipeline.watch.run(), self._exporters.run()]
            jobs += self._pipeline.jobs.run(), _collect_garbage(self._metrics)
            workers = [group.create_task(job) for job in jobs]
            finishers = [part for part in (self._spool, self._kafka) if part]
            for part in finishers:
                group.create_task(part.run())
            await stop.wait()
            stop.clear()
            await self._drain(give_up=stop)
            for worker in workers:
                worker.cancel()
            for part in finishers:
                part.close()
        return self._is_all_safe()

    async def _drain(self, give_up: asyncio.Event) -> None:
        log.info(
            "Stopping: delivering what is held, for up to %s (--drain). Signal again to give up.",
            duration(self._settings.drain),
        )
        self._pipeline.accepting = False
        asyncio.get_running_loop().call_later(self._settings.drain / SECOND, give_up.set)
        await self._pipeline.flush(everything=True)
        while self._exporters.cost and not give_up.is_set():
            await asyncio.sleep(0.02)

    def _is_all_safe(self) -> bool:
        if self._exporters.cost and self._spool:
            spans = self._exporters.undelivered_spans
            log.warning(
                "At least %d undelivered spans stay in the spool for the next start.", spans
            )
        elif self._exporters.cost:
            log.error("Gave up with %d spans undelivered.", self._exporters.undelivered_spans)
            return False
        return True


def _check_ports(settings: Settings) -> None:
    """gRPC reports a port in use with a page of its own logging, so find out first."""
    probes = []
    try:
        for name in ("grpc", "http", "metrics"):
            address: Address = getattr(settings, name)
            family = socket.getaddrinfo(*address)[0][0]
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


def _announce(settings: Settings, exporters: list[str]) -> None:
    log.info("Receiving OTLP on %s (gRPC) and %s (HTTP).", settings.grpc, settings.http)
    log.info("The report is on %s, at /, and metrics at /metrics.", settings.metrics)
    guards = {
        "TLS": settings.tls_cert,
        "a client certificate": settings.tls_client_ca,
        "the token": settings.token or settings.token_file,
    }
    log.info("Senders need %s.", ", ".join(name for name, on in guards.items() if on) or "no login")
    if exporters == ["console"]:
        log.info("Findings are printed here and spans go no further; --export URL forwards them.")
    else:
        log.info("Exporting to %s.", ", ".join(exporters))


async def _collect_garbage(metrics: Metrics) -> None:
    """Spans form no cycles, so Python's own schedule would walk them over and over in vain.

    Failures do form cycles, which may hold a request's bytes. So collect while there are any.
    """
    gc.collect()
    gc.freeze()
    gc.disable()
    failures = 0
    for second in count(1):
        await asyncio.sleep(1)
        before, failures = failures, metrics.refused.total + metrics.bad_requests.total
        if second % 30 == 0 or failures != before:
            gc.collect(2 if second % 30 == 0 else 0)


async def _close(senders: dict[str, Sender]) -> None:
    for sender in senders.values():
        await sender.close()
