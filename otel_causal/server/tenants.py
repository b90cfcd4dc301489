"""The headers that travel with a request, from its sender to the backends."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from otel_causal.basics import InputError
from otel_causal.settings import Settings
from otel_causal.spans.pieces import Tenant
from otel_causal.spans.schema import Signal

ORG_ID = "x-scope-orgid"  # as Tempo, Loki and Mimir name a tenant
_LONGEST_VALUE = 4096
_VALUE = re.compile(rf"[ -~]{{0,{_LONGEST_VALUE}}}")  # gRPC can send nothing else
_NAME = re.compile(r"[a-z0-9._-]+")
_SET_BY_EACH_HOP = re.compile(
    r"host|te|connection|transfer-encoding|user-agent|causal-clock|content-.*|grpc-.*|.*-bin"
)


class Stream(NamedTuple):
    """Only the requests of one stream may share a batch."""

    signal: Signal
    tenant: Tenant = ()

    def __str__(self) -> str:
        what = "spans" if self.signal == "traces" else self.signal
        name = dict(self.tenant).get(ORG_ID)
        return f"{what} of the tenant {name}" if name else what


def secrets_of(tenant: Tenant) -> list[str]:
    return [value for name, value in tenant if name != ORG_ID]


class Tenants:
    def __init__(self, settings: Settings) -> None:
        self._names = {ORG_ID, *(name.lower() for name in settings.forward_header)}
        for name in self._names:
            if not _NAME.fullmatch(name):
                raise InputError("--forward-header: expected a header's name, with no value")
            if _SET_BY_EACH_HOP.fullmatch(name):
                raise InputError(f"--forward-header: {name} cannot be passed on")
        if "authorization" in self._names:
            _refuse_to_spread_keys(settings)

    def of(self, headers: Iterable[tuple[str, str]]) -> Tenant:
        """A repeated header is joined by commas, which HTTP says is the same."""
        values: dict[str, str] = {}
        for name, value in headers:
            if (name := name.lower()) in self._names and (value := value.strip()):
                values[name] = f"{values[name]}, {value}" if name in values else value
                if not _VALUE.fullmatch(values[name]):
                    most = f"{_LONGEST_VALUE:,} characters of printable ASCII"
                    raise InputError(f"the header {name} may have up to {most}")
        return tuple(sorted(values.items()))


def _refuse_to_spread_keys(settings: Settings) -> None:
    if settings.token or settings.token_file:
        raise InputError("--forward-header authorization would pass our own token on")
    if len(settings.export) > 1:
        raise InputError("--forward-header authorization would give each key to every exporter")
