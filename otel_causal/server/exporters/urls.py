"""From export URLs to senders."""

from __future__ import annotations

import socket
from pathlib import Path

from yarl import URL

from otel_causal.model import InputError
from otel_causal.server.config import Settings
from otel_causal.server.exporters.grpc import GrpcSender
from otel_causal.server.exporters.http import HttpSender
from otel_causal.server.exporters.local import ConsoleSender, FileSender
from otel_causal.server.exporters.sender import Sender
from otel_causal.server.units import Address

_FORMS = "grpc://HOST:PORT, grpcs://HOST:PORT, http://..., https://..., file:PATH or console"
_DEFAULT_PORTS = {"grpc": 4317, "grpcs": 4317, "http": 80, "https": 443}


def add_senders(senders: dict[str, Sender], settings: Settings) -> None:
    """Fill `senders`, by names that are fit for logs and labels."""
    for text in dict.fromkeys(settings.export or ["console"]):
        name, sender = _sender(text, settings)
        senders[f"{name} ({len(senders) + 1})" if name in senders else name] = sender


def _sender(text: str, settings: Settings) -> tuple[str, Sender]:
    if text == "console":
        return text, ConsoleSender()
    if text.startswith("file:") and (path := text.removeprefix("file:").removeprefix("//")):
        return text, FileSender(Path(path).expanduser(), settings.max_file)
    url = _network_url(text)
    target = Address(url.host or "", url.explicit_port or _DEFAULT_PORTS[url.scheme])
    name = f"{url.scheme}://{target}"
    if any(_reaches(target, own) for own in (settings.grpc, settings.http, settings.metrics)):
        raise InputError(f"the exporter {name} points at this sidecar's own listener")
    if url.scheme.startswith("grpc"):
        return name, GrpcSender(str(target), secure=url.scheme == "grpcs")
    return name, HttpSender(url)


def _network_url(text: str) -> URL:
    try:
        url = URL(text)
        if url.scheme in _DEFAULT_PORTS and url.host:
            return url
    except ValueError:
        pass
    shown = text.rpartition("@")[2].partition("?")[0]  # leave out what may be a secret
    raise InputError(f"cannot export to {shown!r}: expected {_FORMS}")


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
