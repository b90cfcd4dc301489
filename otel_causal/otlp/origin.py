"""Which clock a resource reads."""

from __future__ import annotations

from typing import Any

from otel_causal import attributes as names
from otel_causal.clocks.stamp import names_a_machine
from otel_causal.model import Origin, Quirks
from otel_causal.otlp.values import text

_WEAKER_KEYS = (
    names.HOST,
    "host.id",
    "host.ip",
    "k8s.pod.ip",
    "net.host.ip",
    "ip",
    "service.instance.id",
)


def origin_of(resource: Any, quirks: Quirks, span_clock: str = "", span_host: str = "") -> Origin:
    """The origin of spans under these resource attributes, given their own clock attributes."""
    service = text(resource, "service.name") or "unknown_service"
    candidates = (
        span_clock,
        *(text(resource, key) for key in names.MACHINE_KEYS),
        span_host,
        *(text(resource, key) for key in _WEAKER_KEYS),
    )
    clock = next(filter(names_a_machine, candidates), None)
    keys = [key for key in resource if isinstance(key, str)]
    device = text(resource, "telemetry.sdk.language") == "webjs" or any(
        key.startswith(("browser.", "device.")) for key in keys
    )
    return Origin(
        service=service,
        clock=clock or service,
        named=clock is not None and not device,
        device=device,
        process=hash(frozenset((key, resource[key].SerializeToString()) for key in keys)),
        resolution=quirks.resolution.get(service),
    )
