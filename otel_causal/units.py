"""Settings' values as people write them. Each parser raises ValueError with what it expects."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from decimal import Decimal
from typing import NamedTuple

from otel_causal.basics import MS, SECOND, US
from otel_causal.fields import iso_time

_NANOSECONDS = {"ns": 1, "us": US, "ms": MS, "s": SECOND, "m": 60 * SECOND, "h": 3600 * SECOND}
_NANOSECONDS["d"] = 24 * _NANOSECONDS["h"]
_BYTES = {"": 1, "b": 1}
for _power, _prefix in enumerate("kmg", 1):
    _BYTES |= {f"{_prefix}b": 1000**_power, f"{_prefix}ib": 1024**_power}
    _BYTES[f"{_prefix}i"] = 1024**_power
_AMOUNT = re.compile(r"(\d+\.?\d*|\.\d+)\s*([a-z]*)")


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Reference(NamedTuple):
    clock: str
    offset: int = 0  # how far it is known to be ahead


def _amount(text: str, units: dict[str, int], expected: str) -> int:
    match = _AMOUNT.fullmatch(text.strip().lower())
    if match and not Decimal(match[1]):
        return 0
    if not match or match[2] not in units:
        raise ValueError(f"expected {expected}")
    return int(Decimal(match[1]) * units[match[2]])


def duration(text: str) -> int:
    return _amount(text, _NANOSECONDS, "a duration with its unit, such as 500ms or 10s")


def moment(text: str) -> int:
    """A time, or a duration back from now; with a plus sign, ahead.

    Unix time may be in seconds or any finer unit that traces use; its size tells which.
    """
    if re.fullmatch(r"\d{9,19}(\.\d+)?", text):
        scale = next(n for n in (SECOND, MS, US, 1) if Decimal(text) * n < 10**19)
        return int(Decimal(text) * scale)
    try:
        if re.fullmatch(r"now|(now)?[-+]?([\d.]+[a-z]+)+", text):
            back = sum(map(duration, re.findall(r"[\d.]+[a-z]+", text)))
            return max(time.time_ns() + (back if "+" in text else -back), 0)
        return iso_time(text)
    except ValueError:
        raise ValueError(
            "expected a duration back from now such as 1h, a time such as 2026-03-01T14:05:00Z,"
            " or Unix time"
        ) from None


def size(text: str) -> int:
    if amount := _amount(text, _BYTES, "a size, such as 64MiB"):
        return amount
    raise ValueError("expected a size above zero")


def count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise ValueError("expected a whole number above zero")
    return int(text)


def percent(text: str) -> float:
    if not re.fullmatch(r"\d+(\.\d+)?%?", text) or not 0 < float(text.rstrip("%")) <= 100:
        raise ValueError("expected a percentage above zero, such as 3")
    return float(text.rstrip("%"))


def switch(text: str) -> bool:
    if text.lower() not in ("true", "false", "1", "0"):
        raise ValueError("expected true or false")
    return text.lower() in ("true", "1")


def one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(f"expected {', '.join(choices[:-1])} or {choices[-1]}")
        return text.lower()

    return parse


def origin(text: str) -> str:
    if text != "*" and not re.fullmatch(r"[\w*+.-]+://[^/]+/?", text):
        raise ValueError("expected a scheme and a host, such as https://*.example.com")
    return text.lower().rstrip("/")


def trace_url(text: str) -> str:
    text = re.sub("(?i)%7Btrace_id%7D", "{trace_id}", text.strip())  # as a browser copies it
    if not re.match(r"(?i)https?://[^/@]+(/|$)", text) or "{trace_id}" not in text:
        raise ValueError(
            "expected an address with {trace_id} and no login, such as"
            " https://jaeger.example.com/trace/{trace_id}"
        )
    return text


def address(text: str) -> Address:
    """With no host, as in ":4317", it means every interface, over IPv4 and IPv6."""
    host, colon, port = text.rpartition(":")
    if not colon or not port.isdecimal() or not 0 < int(port) < 65536:
        raise ValueError("expected HOST:PORT, such as 127.0.0.1:4317")
    return Address(host.strip("[]"), int(port))


def reassignment(text: str) -> tuple[str, str]:
    old, _, new = text.rpartition("=")
    if not old or not new:
        raise ValueError("expected OLD=NEW, with two exporters' names")
    return old, new


def reference(text: str) -> Reference:
    given = re.fullmatch(r"(.+)=\s*([+-]?)([\d.].*)", text)
    if not given:
        return Reference(text)
    expected = "CLOCK, or CLOCK=OFFSET with a unit, such as node-7=-40ms"
    size = _amount(given[3], _NANOSECONDS, expected)
    if size >= 2**61:
        raise ValueError(f"expected {expected}")
    return Reference(given[1], -size if given[2] == "-" else size)


def service_duration(text: str) -> tuple[str, int]:
    service, _, amount = text.rpartition("=")
    if not service:
        raise ValueError("expected SERVICE=DURATION, such as billing=16ms")
    return service, duration(amount)
