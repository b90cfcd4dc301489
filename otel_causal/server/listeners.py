"""Open the ports."""

from __future__ import annotations

import logging
import socket
import ssl
from contextlib import AsyncExitStack, ExitStack

from aiohttp import web

from otel_causal.basics import InputError
from otel_causal.settings import Settings, flag
from otel_causal.units import Address

log = logging.getLogger(__name__)


def free_listeners(settings: Settings) -> set[str]:
    """By their settings' names. gRPC reports a port in use with a page of its own logging, so
    this finds out first. A backend that is followed may well have OTLP's usual port itself."""
    free = set()
    with ExitStack() as taken:
        for name in ("http", "metrics") if settings.from_ else ("grpc", "http", "metrics"):
            address: Address = getattr(settings, name)
            try:
                family = socket.getaddrinfo(*address)[0][0] if address.host else socket.AF_INET
                taken.enter_context(socket.create_server(address, family=family))
                free.add(name)
            except (OSError, UnicodeError) as error:
                if not settings.from_ or name == "metrics" or address != getattr(Settings, name):
                    cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
                    raise InputError(
                        f"cannot listen on {address} ({flag(name)}): {cause}"
                    ) from None
    return free


async def listen(
    stack: AsyncExitStack,
    application: web.Application,
    address: Address,
    tls: ssl.SSLContext | None,
) -> None:
    runner = web.AppRunner(application, access_log=None, auto_decompress=False, shutdown_timeout=2)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, *address, ssl_context=tls).start()


def announce(settings: Settings, listeners: set[str]) -> None:
    if not settings.from_:
        log.info("Receiving OTLP on %s (gRPC) and %s (HTTP).", settings.grpc, settings.http)
    elif "http" in listeners:
        log.info("Receiving probes on %s, and no spans.", settings.http)
    else:
        log.info("%s is in use. To receive probes, give --http another address.", settings.http)
    log.info("The report is on %s, at /, and metrics at /metrics.", settings.metrics)
    guards = {
        "TLS": settings.tls_cert,
        "a client certificate": settings.tls_client_ca,
        "the token": settings.token or settings.token_file,
    }
    log.info("Senders need %s.", ", ".join(name for name, on in guards.items() if on) or "no login")
