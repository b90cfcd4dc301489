"""Which clock a resource reads."""

from __future__ import annotations

from otel_causal import attributes as names
from otel_causal.clocks.stamp import names_a_machine
from otel_causal.settings import Quirks
from otel_causal.spans.model import Origin
from otel_causal.spans.values import of_resource, text

_WEAKER_KEYS = (
    names.HOST,
    "host.id",
    "host.ip",
    "k8s.pod.ip",
    "net.host.ip",
    "ip",
    "service.instance.id",
)


def origin_of(quirks: Quirks, header: bytes, span_clock: str, span_host: str) -> Origin:
    """The origin of spans under this resource, given their own clock attributes."""
    resource = of_resource(header)

    def machine_in(candidates: tuple[str, ...]) -> str | None:
        values = (text(resource, key) for key in candidates)
        return next(filter(names_a_machine, values), None)

    own_clock, own_host = (
        name if names_a_machine(name) else None for name in (span_clock, span_host)
    )
    clock = own_clock or machine_in(names.MACHINE_KEYS) or own_host or machine_in(_WEAKER_KEYS)
    service = text(resource, "service.name") or "unknown_service"
    device = text(resource, "telemetry.sdk.language") == "webjs" or any(
        key.startswith((b"browser.", b"device.")) for key in resource
    )
    return Origin(
        service=service,
        clock=clock or service,
        named=clock is not None and not device,
        device=device,
        process=hash(
            frozenset((key, value.SerializeToString()) for key, value in resource.items())
        ),
        resolution=quirks.resolution.get(service),
    )
