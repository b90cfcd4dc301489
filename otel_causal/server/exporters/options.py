"""How to send to one OTLP backend. No message here may quote a header.

An exporter with a name has options of its own. The others share OTEL_EXPORTER_OTLP_*,
whose keys may go to one backend only.
"""

from __future__ import annotations

import logging
import re
import ssl
from collections.abc import Callable, Iterable, Mapping
from functools import cache, cached_property
from pathlib import Path
from urllib.parse import unquote

from yarl import URL

from otel_causal.basics import InputError
from otel_causal.connections import tls_context
from otel_causal.spans.schema import Signal

log = logging.getLogger(__name__)

PREFIX = "OTEL_EXPORTER_OTLP_"
_HEADER = re.compile(r"\s*([A-Za-z0-9._-]+)\s*=\s*([ -~]*?)\s*")
_FILES = "certificate", "client_certificate", "client_key"
_FRAMING = {"content-length", "content-encoding", "transfer-encoding"}
_KEYS = *_FILES, "compression", "timeout", "protocol", "insecure"
_TIMEOUT_MS = 30_000

# For a key: what the user calls it, and its value.
Lookup = Callable[[str], tuple[str, str]]


class Options:
    def __init__(self, signal: Signal, lookup: Lookup, headers: dict[str, str]) -> None:
        self.signal, self._lookup, self.headers = signal, lookup, headers
        self.gzip = self._choice("compression", "none", "gzip") == "gzip"
        self.is_insecure = lookup("insecure")[1].lower() == "true"
        self.timeout = self._timeout()
        self.authority, self.cert, self.key = (
            Path(value) if (value := lookup(key)[1]) else None for key in _FILES
        )
        if bool(self.cert) != bool(self.key):
            raise InputError(f"set both {' and '.join(lookup(key)[0] for key in _FILES[1:])}")

    def refuse_what_contradicts(self, url: URL) -> None:
        """For a named exporter, whose options can be meant for no other."""
        is_http, is_plain = url.scheme.startswith("http"), url.scheme in ("http", "grpc")
        contradictions = {
            "protocol": self.protocol and (self.protocol == "grpc") == is_http,
            "certificate": self.authority and is_plain,
            "client_certificate": self.cert and is_plain,
            "insecure": self.is_insecure and url.scheme in ("https", "grpcs"),
        }
        for key in filter(contradictions.get, contradictions):
            raise InputError(f"{self._lookup(key)[0]} contradicts the URL's {url.scheme}://")
        if url.user and "authorization" in self.headers:
            raise InputError(f"{self._lookup('header.authorization')[0]}: the URL has a login too")
        for header in self.headers.keys() & _FRAMING:
            raise InputError(f"{self._lookup(f'header.{header}')[0]} is set for each request")

    @property
    def secret(self) -> str | None:
        """What the user calls the setting that has a key for the backend, if any has."""
        keys = ["headers"] * bool(self.headers) + ["client_key"] * bool(self.key)
        return self._lookup(keys[0])[0] if keys else None

    @cached_property
    def tls(self) -> ssl.SSLContext:
        return tls_context(ssl.Purpose.SERVER_AUTH, self.authority, self.cert, self.key)

    @property
    def protocol(self) -> str:
        return self._choice("protocol", "grpc", "http/protobuf", "http/json")

    def _choice(self, key: str, *choices: str) -> str:
        name, value = self._lookup(key)
        if value and value.lower() not in choices:
            _reject(name, " or ".join(choices))
            return ""
        return value.lower()

    def _timeout(self) -> float | None:
        """In seconds. Zero means no limit, as the specification says."""
        name, milliseconds = self._lookup("timeout")
        if milliseconds and not milliseconds.isdecimal():
            _reject(name, "milliseconds")
            milliseconds = ""
        return int(milliseconds or _TIMEOUT_MS) / 1000 or None


@cache  # to warn once, and not for each signal
def _reject(name: str, expected: str) -> None:
    """The variables are shared with other programs, which may know values that we do not."""
    if not name.startswith(PREFIX):
        raise InputError(f"{name}: expected {expected}")
    log.warning("%s is ignored: expected %s.", name, expected)


def from_environment(environ: Mapping[str, str], signal: Signal) -> Options:
    def lookup(key: str) -> tuple[str, str]:
        own = f"{PREFIX}{signal}_{key}".upper()  # which overrides the general one
        name = own if environ.get(own) else PREFIX + key.upper()
        return name, environ.get(name, "").strip()

    name, text = lookup("headers")
    return Options(signal, lookup, _headers(name, map(unquote, filter(str.strip, text.split(",")))))


def endpoint_variable(environ: Mapping[str, str], signal: Signal) -> str | None:
    """All signals may follow the traces."""
    names = (f"{PREFIX}{whose}ENDPOINT" for whose in (f"{signal.upper()}_", "", "TRACES_"))
    return next(filter(environ.get, names), None)


def endpoint_in(environ: Mapping[str, str], options: Options) -> tuple[str, bool]:
    """An export URL, and whether its path is whole."""
    own = f"{PREFIX}{options.signal.upper()}_ENDPOINT"
    name = endpoint_variable(environ, options.signal) or own
    scheme, _, rest = environ[name].rstrip("/").rpartition("://")
    if scheme == "dns" or not (options.protocol == "grpc" or _looks_like_grpc(rest, options)):
        return environ[name], name == own
    if scheme == "http" or (not scheme and options.is_insecure):
        return f"grpc://{rest}", False
    has_port = scheme != "https" or re.search(r":\d+(/|$)", rest)
    return f"grpcs://{rest if has_port else rest.partition('/')[0] + ':443'}", False


def _looks_like_grpc(address: str, options: Options) -> bool:
    return not options.protocol and address.endswith(":4317")


def of_exporter(name: str, given: Iterable[str], signal: Signal) -> Options:
    """From items of the form NAME.KEY=VALUE, or NAME.header.HEADER=VALUE."""
    own = [item.removeprefix(f"{name}.") for item in given if item.startswith(f"{name}.")]
    headers = [item.removeprefix("header.") for item in own if item.startswith("header.")]
    values = dict(item.partition("=")[::2] for item in own if not item.startswith("header."))
    if values.keys() - set(_KEYS):
        known = ", ".join(("header.HEADER", *_KEYS))
        raise InputError(f"--export-option: {name} has an unknown key; expected one of {known}")
    return Options(
        signal,
        lambda key: (f"--export-option {name}.{key}", values.get(key, "").strip()),
        _headers(f"--export-option {name}.header", headers),
    )


def _headers(source: str, items: Iterable[str]) -> dict[str, str]:
    headers = {}
    for number, item in enumerate(items, 1):
        if not (match := _HEADER.fullmatch(item)):
            raise InputError(f"{source}: item {number} is not NAME=VALUE, in printable ASCII")
        headers[match[1].lower()] = match[2]
    return headers
