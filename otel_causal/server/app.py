"""Wire the parts together, run until a signal, and drain."""

from __future__ import annotations

import asyncio
import gc
import logging
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, closing
from dataclasses import replace
from itertools import count

from otel_causal.basics import SECOND
from otel_causal.probe.protocol import ROUTE
from otel_causal.report.words import duration
from otel_causal.server.admin import Admin
from otel_causal.server.custody import Custody
from otel_causal.server.exchange import Exchanges
from otel_causal.server.exporters.exporters import Exporters
from otel_causal.server.exporters.urls import Senders
from otel_causal.server.following import Following
from otel_causal.server.listeners import announce, free_listeners, listen
from otel_causal.server.metrics import Metrics
from otel_causal.server.node_metrics import NodeMetrics
from otel_causal.server.pipeline import Pipeline
from otel_causal.server.probes import Probes
from otel_causal.server.receivers.grpc import GrpcReceiver
from otel_causal.server.receivers.http import HttpReceiver
from otel_causal.server.receivers.intake import Intake
from otel_causal.server.security import Security
from otel_causal.server.spool.opening import folder_for, open_store
from otel_causal.settings import Settings

log = logging.getLogger(__name__)

_MOST_THREADS = 256  # each is started only when all others are busy


async def serve(settings: Settings) -> bool:
    """Run until SIGTERM or SIGINT; return whether all that was accepted is safe."""
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    # Any exporter may block a thread, and the spool must never wait for one.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_MOST_THREADS))
    listeners = free_listeners(settings)
    async with AsyncExitStack() as stack:
        instance = _Instance(settings, stack)
        await instance.listen(stack, listeners)
        return await instance.run(stop)


class _Instance:
    def __init__(self, given: Settings, stack: AsyncExitStack) -> None:
        self._security = Security(given)
        self._exchanges = Exchanges(given.clock or socket.gethostname())
        # A follower must not send spans back to wherever the variables point.
        senders = Senders(given, {} if given.from_ else os.environ, self._exchanges)
        stack.push_async_callback(senders.close)
        senders.open()
        self._settings = settings = replace(given, spool=folder_for(given, bool(senders.backends)))
        if store := open_store(settings.spool, settings, senders) if settings.spool else None:
            stack.enter_context(closing(store))

        self._metrics = metrics = Metrics(settings.max_series)
        self._exporters = exporters = Exporters(senders, settings, metrics)
        self._pipeline = pipeline = Pipeline(settings, exporters, metrics, self._exchanges)
        self._custody = Custody(settings, store, bool(given.spool), pipeline, exporters, metrics)
        self._probes = Probes(settings, self._security, self._exchanges, pipeline.surveyor)
        self._pollers: list[Following | NodeMetrics] = []
        if settings.from_:
            self._pollers.append(Following(settings.from_, settings, pipeline, metrics))
        if settings.prometheus:
            self._pollers.append(NodeMetrics(settings.prometheus, settings, pipeline))
        sources: list[Following | NodeMetrics | Probes] = [*self._pollers, self._probes]
        for source in sources:
            metrics.registry.register(source)
            pipeline.report.outlooks.append(source.outlook)
        self._is_listening = False

    def _is_ready(self) -> bool:
        is_serving = self._is_listening and self._pipeline.accepting
        return is_serving and not self._custody.has_lost_its_spool

    async def listen(self, stack: AsyncExitStack, listeners: set[str]) -> None:
        settings, pipeline, security = self._settings, self._pipeline, self._security
        accept, metrics = self._custody.accept, self._metrics
        intake = Intake(settings, security, pipeline, accept, metrics, self._exchanges)
        admin = Admin(security, pipeline.report, self._probes, metrics, self._is_ready)
        await listen(stack, admin.application, settings.metrics, None)
        if "http" in listeners:
            application = HttpReceiver(settings, intake).application
            application.router.add_post(ROUTE, self._probes.answer)
            await listen(stack, application, settings.http, security.http_tls)
        if "grpc" in listeners:
            over_grpc = GrpcReceiver(settings, intake, self._is_ready)
            await over_grpc.start(security.grpc_tls)
            stack.push_async_callback(over_grpc.stop)
        self._is_listening = True
        announce(settings, listeners)
        if not settings.from_:
            self._custody.announce()

    async def run(self, stop: asyncio.Event) -> bool:
        pipeline, custody = self._pipeline, self._custody
        # A worker that fails ends the process, which is better than acknowledging into a void.
        async with asyncio.TaskGroup() as group:
            parts = pipeline, pipeline.surveyor, pipeline.jobs, self._exporters, custody.relay
            jobs = [part.run() for part in parts if part]
            jobs += _collect_garbage(), *(poller.run() for poller in self._pollers)
            workers = [group.create_task(job) for job in jobs]
            finishers = [part for part in (custody.spool, custody.kafka) if part]
            for finisher in finishers:
                group.create_task(finisher.run())
            await stop.wait()
            stop.clear()
            await self._drain(give_up=stop)
            is_safe = custody.report_what_is_left()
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
            if not self._custody.has_more:
                return
            await asyncio.sleep(0.02)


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
