"""From export URLs to senders."""

from __future__ import annotations

import re
import socket
from collections.abc import Mapping
from pathlib import Path

from yarl import URL

from otel_causal.basics import InputError
from otel_causal.server.exchange import Asking, Exchanges, Exchanging
from otel_causal.server.exporters.environment import PREFIX, Options
from otel_causal.server.exporters.grpc import GrpcSender
from otel_causal.server.exporters.http import HttpSender
from otel_causal.server.exporters.kafka import KafkaSender
from otel_causal.server.exporters.local import ConsoleSender, FileSender
from otel_causal.server.exporters.sender import Batch, Sender
from otel_causal.server.kafka import Endpoint
from otel_causal.settings import Settings
from otel_causal.spans.schema import SIGNALS, Signal
from otel_causal.units import Address

_FORMS = "grpc://, grpcs://, http://, https:// or kafka:// and HOST:PORT; file:PATH; or console"
_DEFAULT_PORTS = {"grpc": 4317, "grpcs": 4317, "http": 80, "https": 443}


class _BySignal:
    def __init__(self, senders: dict[Signal, Sender]) -> None:
        self._senders = senders

    async def send(self, batch: Batch) -> None:
        await self._senders[batch.signal].send(batch)

    async def close(self) -> None:
        for sender in self._senders.values():
            await sender.close()


def add_senders(
    senders: dict[str, Sender], settings: Settings, environ: Mapping[str, str], exchanges: Exchanges
) -> None:
    """Fill `senders`, by names that are fit for logs and labels."""
    if not settings.export and (
        environ.get(f"{PREFIX}ENDPOINT") or environ.get(f"{PREFIX}TRACES_ENDPOINT")
    ):
        try:
            senders.update([_otlp_sender(None, settings, environ, exchanges)])
        except InputError as error:
            raise InputError(f"{error} (with no --export, {PREFIX}ENDPOINT is used)") from None
        return
    for text in dict.fromkeys(settings.export or ["console"]):
        name, sender = _sender(text, settings, environ, exchanges)
        senders[f"{name} ({len(senders) + 1})" if name in senders else name] = sender


def _sender(
    text: str, settings: Settings, environ: Mapping[str, str], exchanges: Exchanges
) -> tuple[str, Sender]:
    if text == "console":
        return text, ConsoleSender()
    if text.startswith("file:") and (path := text.removeprefix("file:").removeprefix("//")):
        return text, FileSender(Path(path).expanduser(), settings.max_file)
    if text.startswith("kafka:"):
        endpoint = Endpoint(text, settings.kafka_option)
        if settings.kafka and Endpoint(settings.kafka, ()).name == endpoint.name:
            raise InputError(f"the exporter {endpoint.name} points at the topic that we consume")
        return endpoint.name, KafkaSender(endpoint)
    return _otlp_sender(text, settings, environ, exchanges)


def _otlp_sender(
    text: str | None, settings: Settings, environ: Mapping[str, str], exchanges: Exchanges
) -> tuple[str, Sender]:
    names, senders = {}, dict[Signal, Asking]()
    for signal in SIGNALS:
        options = Options(environ, signal)
        endpoint, is_whole = (
            (text, False) if text is not None else options.endpoint() or ("", False)
        )
        url = _network_url(endpoint)
        target = Address(url.host or "", url.explicit_port or _DEFAULT_PORTS[url.scheme])
        names[signal] = f"{url.scheme}://{target}"
        if any(_reaches(target, own) for own in (settings.grpc, settings.http, settings.metrics)):
            raise InputError(f"the exporter {names[signal]} points at this sidecar's own listener")
        if url.scheme.startswith("grpc"):
            senders[signal] = GrpcSender(str(target), url.scheme == "grpcs", options)
        else:
            senders[signal] = HttpSender(url if is_whole else _for_signal(url, signal), options)
    return names["traces"], _BySignal(
        {**senders, "traces": Exchanging(senders["traces"], exchanges)}
    )


def _for_signal(url: URL, signal: Signal) -> URL:
    base = url.path.rstrip("/").removesuffix("/v1/traces")
    return url.with_path(f"{base}/v1/{signal}").with_query(url.query)


def _network_url(text: str) -> URL:
    try:
        url = URL(text)
        if url.scheme in _DEFAULT_PORTS and url.host:
            return url
    except ValueError:
        pass
    if re.fullmatch(r"(\w+://)?[\w.-]*(:\d+)?", text):
        raise InputError(f"cannot export to {text!r}: expected {_FORMS}")
    # It may hold a secret, so it is not quoted.
    raise InputError(f"an export URL is malformed: expected {_FORMS}. Percent-encode a password")


def _reaches(target: Address, listener: Address) -> bool:
    if target.port != listener.port:
        return False
    ours, theirs = _resolved(listener.host), _resolved(target.host)
    everywhere = {"0.0.0.0", "::"}
    if ours & everywhere:
        return any(map(_is_local, theirs))
    return bool(ours & theirs or (theirs & everywhere and ours & {"127.0.0.1", "::1"}))


def _resolved(host: str) -> set[str]:
    try:
        return {str(found[4][0]) for found in socket.getaddrinfo(host, None)}
    except (OSError, UnicodeError):  # a backend's name may not exist yet
        return set()


def _is_local(ip: str) -> bool:
    try:
        with socket.socket(socket.AF_INET6 if ":" in ip else socket.AF_INET) as probe:
            probe.bind((ip, 0))
    except OSError:
        return False
    return True
