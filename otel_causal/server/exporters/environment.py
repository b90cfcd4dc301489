"""The standard OTEL_EXPORTER_OTLP_* variables. No message here may quote a header."""

from __future__ import annotations

import re
import ssl
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from otel_causal.basics import InputError
from otel_causal.server.security import tls_context
from otel_causal.spans.schema import Signal

PREFIX = "OTEL_EXPORTER_OTLP_"
_HEADER = re.compile(r"\s*([A-Za-z0-9._-]+)\s*=\s*([ -~]*?)\s*")


class Options:
    """How to send one signal. Its own variable overrides the general one."""

    def __init__(self, environ: Mapping[str, str], signal: Signal) -> None:
        self._environ, self.signal = environ, signal
        self.headers = self._headers()
        self.gzip = self._choice("COMPRESSION", "none", "gzip") == "gzip"
        self.timeout = self._timeout()
        self.authority, self.cert, self.key = (
            Path(value) if (value := self._get(name)) else None
            for name in ("CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY")
        )
        if bool(self.cert) != bool(self.key):
            raise InputError(f"set both {PREFIX}CLIENT_CERTIFICATE and {PREFIX}CLIENT_KEY")

    @cached_property
    def tls(self) -> ssl.SSLContext:
        return tls_context(ssl.Purpose.SERVER_AUTH, self.authority, self.cert, self.key)

    def endpoint(self) -> tuple[str, bool] | None:
        """An export URL, and whether its path is whole. All signals may follow the traces."""
        own = f"{PREFIX}{self.signal.upper()}_ENDPOINT"
        names = own, f"{PREFIX}ENDPOINT", f"{PREFIX}TRACES_ENDPOINT"
        name = next((name for name in names if self._environ.get(name)), None)
        if name is None:
            return None
        scheme, _, rest = self._environ[name].rpartition("://")
        protocol = self._choice("PROTOCOL", "grpc", "http/protobuf")
        if protocol == "grpc" or (not protocol and rest.rstrip("/").endswith(":4317")):
            insecure = scheme == "http" or (not scheme and self._get("INSECURE").lower() == "true")
            return f"{'grpc' if insecure else 'grpcs'}://{rest}", False
        return self._environ[name], name == own

    def _name(self, suffix: str) -> str:
        own = f"{PREFIX}{self.signal.upper()}_{suffix}"
        return own if self._environ.get(own) else PREFIX + suffix

    def _get(self, suffix: str) -> str:
        return self._environ.get(self._name(suffix), "").strip()

    def _choice(self, suffix: str, *choices: str) -> str:
        value = self._get(suffix).lower()
        if value and value not in choices:
            raise InputError(f"{self._name(suffix)}: expected {' or '.join(choices)}")
        return value

    def _timeout(self) -> float:
        milliseconds = self._get("TIMEOUT") or "30000"
        if not milliseconds.isdecimal() or not int(milliseconds):
            raise InputError(f"{self._name('TIMEOUT')}: expected milliseconds, above zero")
        return int(milliseconds) / 1000

    def _headers(self) -> dict[str, str]:
        headers = {}
        for number, item in enumerate(filter(str.strip, self._get("HEADERS").split(",")), 1):
            match = _HEADER.fullmatch(unquote(item))
            if not match:
                raise InputError(f"{self._name('HEADERS')}: item {number} is not NAME=VALUE")
            headers[match[1].lower()] = match[2]
        return headers
