"""From export URLs to senders."""

from __future__ import annotations

import re
import socket
from collections.abc import Mapping
from pathlib import Path

from yarl import URL

from otel_causal.basics import InputError
from otel_causal.server.exchange import Asking, Exchanges, Exchanging
from otel_causal.server.exporters.grpc import GrpcSender
from otel_causal.server.exporters.http import HttpSender
from otel_causal.server.exporters.kafka import KafkaSender
from otel_causal.server.exporters.local import ConsoleSender, FileSender
from otel_causal.server.exporters.options import (
    PREFIX,
    Options,
    endpoint_in,
    endpoint_variable,
    from_environment,
    of_exporter,
)
from otel_causal.server.exporters.sender import Batch, Sender
from otel_causal.server.kafka import Endpoint
from otel_causal.settings import Settings
from otel_causal.spans.schema import SIGNALS, Signal
from otel_causal.units import Address

_FORMS = (
    "grpc://, grpcs://, dns:///, http://, https:// or kafka:// and HOST:PORT; file:PATH; or console"
)
_DEFAULT_PORTS = {"grpc": 4317, "grpcs": 4317, "dns": 443, "http": 80, "https": 443}
_NAMED = re.compile(r"(?:([A-Za-z][\w-]*)=)?(.*)", re.ASCII | re.DOTALL)


class _BySignal:
    at_once, keeps = 8, True

    def __init__(self, senders: dict[Signal, Sender | Asking | Exchanging]) -> None:
        self._senders = senders

    async def send(self, batch: Batch) -> None:
        await self._senders[batch.stream.signal].send(batch)

    async def close(self) -> None:
        for sender in self._senders.values():
            await sender.close()


class Senders(dict[str, Sender]):
    """By names that are fit for logs and labels."""

    def __init__(
        self, settings: Settings, environ: Mapping[str, str], exchanges: Exchanges
    ) -> None:
        self._settings, self._environ, self._exchanges = settings, environ, exchanges
        self._keyed: dict[Signal, Address] = {}  # whom the variables' keys are for

    @property
    def backends(self) -> list[str]:
        return [name for name, sender in self.items() if sender.keeps]

    def open(self) -> None:
        environ, exports = self._environ, self._settings.export
        if not exports and endpoint_variable(environ, "traces"):
            try:
                self.update([self._otlp("", None)])
            except InputError as error:
                raise InputError(f"{error} (with no --export, {PREFIX}ENDPOINT is used)") from None
        names = []
        for text in dict.fromkeys(exports or ["console"] * (not self)):
            name, url = match.groups("") if (match := _NAMED.fullmatch(text)) else ("", text)
            if name in self:
                raise InputError(f"two exporters are named {name}")
            label, sender = self._sender(name, url)
            self[name or (f"{label} ({len(self) + 1})" if label in self else label)] = sender
            names += [name] * isinstance(sender, _BySignal)
        self._check_options(names)

    def _check_options(self, names: list[str]) -> None:
        """`names` has each OTLP exporter's, which may be empty."""
        if any(
            one.partition(".")[0] not in {*names} - {""} for one in self._settings.export_option
        ):
            raise InputError(
                "--export-option: expected NAME.KEY=VALUE, for an OTLP exporter that is given as"
                " --export NAME=URL"
            )

    async def close(self) -> None:
        for sender in self.values():
            await sender.close()

    def _sender(self, name: str, text: str) -> tuple[str, Sender]:
        settings = self._settings
        if text == "console":
            return text, ConsoleSender()
        if text.startswith("file:") and (path := text.removeprefix("file:").removeprefix("//")):
            return text, FileSender(Path(path).expanduser(), settings.max_file)
        if text.startswith("kafka:"):
            endpoint = Endpoint(text, settings.kafka_option)
            if settings.kafka and Endpoint(settings.kafka, ()).name == endpoint.name:
                raise InputError(
                    f"the exporter {endpoint.name} points at the topic that we consume"
                )
            return endpoint.name, KafkaSender(endpoint)
        return self._otlp(name, text)

    def _otlp(self, name: str, text: str | None) -> tuple[str, Sender]:
        """With no `text`, the environment has the endpoint."""
        labels, senders = {}, dict[Signal, Asking]()
        for signal in SIGNALS:
            options = (
                of_exporter(name, self._settings.export_option, signal)
                if name
                else from_environment(self._environ, signal)
            )
            endpoint, is_whole = (
                endpoint_in(self._environ, options) if text is None else (text, False)
            )
            url = _network_url(endpoint)
            target = _address(url)
            if name:
                options.refuse_what_contradicts(url)
            elif options.secret:
                self._refuse_a_stray_key(options, target)
            labels[signal] = f"{url.scheme}://{target}"
            self._refuse_a_loop(labels[signal], target)
            if url.scheme.startswith("http"):
                # A pod's PROTOCOL is often meant for its application, and not for --export.
                as_json = bool(name or text is None) and options.protocol == "http/json"
                url = url if is_whole else _for_signal(url, signal)
                senders[signal] = HttpSender(url, options, as_json)
            else:
                senders[signal] = _over_grpc(url.scheme, target, options)
        traces = Exchanging(senders["traces"], self._exchanges)
        return labels["traces"], _BySignal({**senders, "traces": traces})

    def _refuse_a_stray_key(self, options: Options, target: Address) -> None:
        """The variables' key is for their own endpoint, or else for the one unnamed exporter."""
        owner = self._keyed.setdefault(options.signal, target)
        if endpoint_variable(self._environ, options.signal):
            owner = _address(_network_url(endpoint_in(self._environ, options)[0]))
        if owner != target:
            raise InputError(
                f"{options.secret} seems to be for {owner}, but would go to {target}. Name the"
                " exporters with --export NAME=URL, and give each its key with"
                " --export-option NAME.header.HEADER=VALUE"
            )

    def _refuse_a_loop(self, label: str, target: Address) -> None:
        settings = self._settings
        if any(_reaches(target, own) for own in (settings.grpc, settings.http, settings.metrics)):
            raise InputError(f"the exporter {label} points at this sidecar's own listener")


def _over_grpc(scheme: str, target: Address, options: Options) -> GrpcSender:
    if scheme == "dns":
        return GrpcSender(f"dns:///{target}", not options.is_insecure, options)
    return GrpcSender(str(target), scheme == "grpcs", options)


def _for_signal(url: URL, signal: Signal) -> URL:
    base = url.path.rstrip("/").removesuffix("/v1/traces")
    return url.with_path(f"{base}/v1/{signal}").with_query(url.query)


def _address(url: URL) -> Address:
    return Address(url.host or "", url.explicit_port or _DEFAULT_PORTS[url.scheme])


def _network_url(text: str) -> URL:
    try:
        url = URL(text.replace("dns:///", "dns://", 1))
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
    ours, theirs = _resolved(listener.host or "::"), _resolved(target.host)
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
