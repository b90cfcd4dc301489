"""Wire the parts together, run until a signal, and drain."""

from __future__ import annotations

import asyncio
import gc
import logging
import signal
import socket
from contextlib import AsyncExitStack

from aiohttp import web

from otel_causal.model import SECOND, InputError
from otel_causal.report.words import duration
from otel_causal.server.admin import Admin
from otel_causal.server.config import Settings, flag
from otel_causal.server.exporters.queue import Exporters
from otel_causal.server.exporters.sender import Sender
from otel_causal.server.exporters.urls import add_senders
from otel_causal.server.metrics import Metrics
from otel_causal.server.pipeline import Pipeline
from otel_causal.server.receivers.grpc import GrpcReceiver
from otel_causal.server.receivers.http import HttpReceiver
from otel_causal.server.units import Address

log = logging.getLogger(__name__)


async def serve(settings: Settings) -> bool:
    """Run until SIGTERM or SIGINT; return whether everything accepted was delivered."""
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    _check_ports(settings)
    async with AsyncExitStack() as stack:
        senders: dict[str, Sender] = {}
        stack.push_async_callback(_close, senders)
        add_senders(senders, settings)
        metrics = Metrics(settings.max_series)
        exporters = Exporters(senders, metrics)
        pipeline = Pipeline(settings, exporters, metrics)
        admin = Admin(pipeline, metrics)
        await _listen(stack, admin.application, settings.metrics)
        await _start_receivers(stack, settings, pipeline, metrics)
        admin.listening = True
        _announce(settings, list(senders))
        _calm_the_collector()

        # A worker that fails ends the process, which is better than acknowledging into a void.
        async with asyncio.TaskGroup() as group:
            jobs = pipeline.run(), pipeline.watch.run(), exporters.run()
            workers = [group.create_task(job) for job in jobs]
            await stop.wait()
            stop.clear()
            delivered = await _drain(settings, pipeline, exporters, stop)
            for worker in workers:
                worker.cancel()
        return delivered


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


async def _start_receivers(
    stack: AsyncExitStack, settings: Settings, pipeline: Pipeline, metrics: Metrics
) -> None:
    await _listen(stack, HttpReceiver(settings, pipeline, metrics).application, settings.http)
    receiver = GrpcReceiver(settings, pipeline, metrics)
    await receiver.start()
    stack.push_async_callback(receiver.stop)


async def _listen(stack: AsyncExitStack, application: web.Application, address: Address) -> None:
    runner = web.AppRunner(application, access_log=None, auto_decompress=False, shutdown_timeout=2)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, *address).start()


def _announce(settings: Settings, exporters: list[str]) -> None:
    log.info("Receiving OTLP on %s (gRPC) and %s (HTTP).", settings.grpc, settings.http)
    log.info("The report is on %s, at /, and metrics at /metrics.", settings.metrics)
    if exporters == ["console"]:
        log.info("Findings are printed here and spans go no further; --export URL forwards them.")
    else:
        log.info("Exporting to %s.", ", ".join(exporters))


def _calm_the_collector() -> None:
    """Spans form no cycles, so the default collections would walk them over and over in vain."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)


async def _drain(
    settings: Settings, pipeline: Pipeline, exporters: Exporters, give_up: asyncio.Event
) -> bool:
    log.info(
        "Stopping: delivering what is held, for up to %s (--drain). Signal again to give up.",
        duration(settings.drain),
    )
    pipeline.accepting = False
    await pipeline.flush(everything=True)
    asyncio.get_running_loop().call_later(settings.drain / SECOND, give_up.set)
    while exporters.cost and not give_up.is_set():
        await asyncio.sleep(0.02)
    if not exporters.cost:
        return True
    log.error("Gave up with %d spans undelivered.", exporters.undelivered_spans)
    return False


async def _close(senders: dict[str, Sender]) -> None:
    for sender in senders.values():
        await sender.close()
