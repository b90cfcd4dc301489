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
from itertools import count

from aiohttp import web

from otel_causal.basics import SECOND, InputError
from otel_causal.processor.hold import Receipt
from otel_causal.report.words import duration
from otel_causal.server.admin import Admin
from otel_causal.server.exchange import Exchanges
from otel_causal.server.exporters.exporters import Exporters
from otel_causal.server.exporters.sender import Sender
from otel_causal.server.exporters.urls import Senders
from otel_causal.server.kafka import Endpoint
from otel_causal.server.metrics import Metrics
from otel_causal.server.pipeline import Busy, Pipeline
from otel_causal.server.receivers.grpc import GrpcReceiver
from otel_causal.server.receivers.http import HttpReceiver
from otel_causal.server.receivers.intake import Intake
from otel_causal.server.receivers.kafka import KafkaReceiver
from otel_causal.server.security import Security
from otel_causal.server.spool.spool import Spool
from otel_causal.server.spool.store import Store
from otel_causal.settings import Settings, flag
from otel_causal.spans.pieces import Limits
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
        store = None
        if settings.spool:
            store = stack.enter_context(closing(Store(settings.spool, settings.max_spool)))
        exchanges = Exchanges(settings.clock or socket.gethostname())
        senders = Senders(settings, os.environ, exchanges)
        stack.push_async_callback(senders.close)
        senders.open()
        if store and store.has_backlog:
            store = _unless_it_would_be_lost(
                store, bool(settings.export) or "console" not in senders
            )
        sidecar = _Sidecar(settings, senders, store, exchanges)
        await sidecar.listen(stack, security)
        _announce(settings, list(senders))
        return await sidecar.run(stop)


def _unless_it_would_be_lost(store: Store, has_exporter: bool) -> Store | None:
    """A forgotten --export must not send a spool's backlog to the console, which keeps nothing."""
    if has_exporter:
        log.info("Sending what the spool holds from before: %d KiB.", store.size // 1024)
        return store
    log.warning(
        "The spool holds spans from before, and there is no --export for them, so it is left as"
        " it is and not used. To discard them, give --export console."
    )
    return None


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
        self._exporters = Exporters(senders, settings, self._metrics)
        self._pipeline = Pipeline(settings, self._exporters, self._metrics, exchanges)
        queues = self._exporters.queues
        self._spool = Spool(store, self._pipeline, queues, settings) if store else None
        self._accept = (self._spool or self._pipeline).accept
        self._kafka = None
        if settings.kafka:
            endpoint = Endpoint(settings.kafka, settings.kafka_option)
            self._kafka = KafkaReceiver(endpoint, self._offer, self._metrics)
        if store:
            self._metrics.spool_bytes.set_function(lambda: store.size)
            self._metrics.spool_damaged.set_function(store.damaged_files)

    async def _offer(self, data: bytes, receipt: Receipt) -> bool:
        """For a source that can wait, and needs to know when the spans are safe."""
        pipeline, limits = self._pipeline, Limits.of(self._settings.max_records)
        if not pipeline.accepting or not (self._spool or pipeline.has_room("traces", len(data))):
            return False
        request = pipeline.prepare("traces", data, limits)
        try:
            await self._accept(request, receipt)
        except Busy:
            return False
        self._metrics.record_accepted(request)
        return True

    async def listen(self, stack: AsyncExitStack, security: Security) -> None:
        settings, pipeline = self._settings, self._pipeline
        admin = Admin(security, pipeline, self._metrics)
        await _listen(stack, admin.application, settings.metrics, None)
        intake = Intake(settings, security, pipeline, self._accept, self._metrics, self._exchanges)
        over_http = HttpReceiver(settings, intake)
        await _listen(stack, over_http.application, settings.http, security.http_tls)
        over_grpc = GrpcReceiver(settings, intake, lambda: pipeline.accepting)
        await over_grpc.start(security.grpc_tls)
        stack.push_async_callback(over_grpc.stop)
        admin.listening = True

    async def run(self, stop: asyncio.Event) -> bool:
        # A worker that fails ends the process, which is better than acknowledging into a void.
        async with asyncio.TaskGroup() as group:
            jobs = [self._pipeline.run(), self._pipeline.watch.run(), self._exporters.run()]
            jobs += self._pipeline.jobs.run(), _collect_garbage()
            workers = [group.create_task(job) for job in jobs]
            finishers = [part for part in (self._spool, self._kafka) if part]
            for part in finishers:
                group.create_task(part.run())
            await stop.wait()
            stop.clear()
            await self._drain(give_up=stop)
            is_safe = self._report_what_is_left()
            for worker in workers:
                worker.cancel()
            for part in finishers:
                part.close()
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
        return bool(self._exporters.cost or self._pipeline.window.cost or spooled)

    def _report_what_is_left(self) -> bool:
        """Returns whether all of it is safe."""
        if self._has_more() and self._spool:
            log.warning("The spans that are undelivered stay in the spool for the next start.")
        elif self._has_more():
            log.error("Gave up with %d spans undelivered.", self._exporters.undelivered_spans)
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
