"""Where a user's traces are, and which of them to fetch."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

from otel_causal.basics import InputError
from otel_causal.settings import BACKENDS, STORES, Settings

_TRACE_PAGE = re.compile(
    r"(https?://[^?#]+?)(?:/api(?:/v\d)?)?/traces?/([0-9a-f]+)/?([?#].*)?", re.I
)
_OTHER_PAGE = re.compile(r"(?<!/)/(play|search|dependenc(y|ies)|api(/v\d)?(/traces|/services)?)$")


@dataclass(frozen=True)
class Backend:
    """A tracing backend or a store of spans, as a source. docs/python.md describes the fields."""

    url: str = field(repr=False)  # it may hold a login
    _: KW_ONLY
    kind: str | None = None
    table: str | None = None
    services: Sequence[str] = ()
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    ca_file: str | os.PathLike[str] | None = None
    max_traces: int = Settings.max_traces
    max_answer: int = Settings.max_answer
    timeout_ns: int = Settings.timeout

    def __post_init__(self) -> None:
        if self.kind not in (None, *BACKENDS):
            raise InputError(f"kind: expected one of {', '.join(BACKENDS)}, not {self.kind!r}")
        if self.table and self.kind not in (None, *STORES):
            raise InputError(f"--table goes with {', '.join(STORES)}, not with {self.kind}")
        for name in ("max_traces", "max_answer", "timeout_ns"):
            if not isinstance(value := getattr(self, name), int) or value < 1:
                raise InputError(f"{name}: expected a whole number above zero, not {value!r}")
        if isinstance(self.services, str):
            object.__setattr__(self, "services", [self.services])

    @property
    def root(self) -> str:
        """People paste the address of whatever page they have open."""
        if page := _TRACE_PAGE.fullmatch(url := self.url.strip()):
            return page[1]
        return _OTHER_PAGE.sub("", re.split("[?#]", url)[0].rstrip("/"))


def backend_of(url: str, settings: Settings) -> Backend:
    return Backend(
        url,
        kind=settings.backend,
        table=settings.table,
        services=settings.service,
        headers=dict(map(_header, settings.header)),
        ca_file=settings.ca_file,
        max_traces=settings.max_traces,
        max_answer=settings.max_answer,
        timeout_ns=settings.timeout,
    )


def _header(text: str) -> tuple[str, str]:
    """As curl takes one, or as OpenTelemetry's variables do."""
    name, value, *_ = *re.split("[:=]", text, maxsplit=1), ""
    return name.strip(), value


def is_address(text: str) -> bool:
    return text.strip().lower().startswith(("http://", "https://"))


def trace_in(address: str) -> str | None:
    """The id, if this is a trace's page."""
    page = _TRACE_PAGE.fullmatch(address.strip())
    return page[2] if page else None


def trace_id_of(text: str) -> str:
    """Hex digits, from an id or the address of a trace's page."""
    digits = trace_in(text) or text.strip().lower().removeprefix("0x")
    if re.fullmatch("[0-9a-fA-F]{1,32}", digits):
        return digits.lower()
    given = "that address" if is_address(text) else repr(text[:50])  # which may hold a secret
    raise InputError(
        f"no trace is named by {given}: expected up to 32 hex digits, or the address of a trace in"
        " Jaeger or Zipkin"
    )
