"""Turns stamping on and off."""

from __future__ import annotations

from opentelemetry.propagate import get_global_textmap, set_global_textmap
from opentelemetry.trace import ProxyTracerProvider, TracerProvider

from otel_causal.sdk import faults, hooks
from otel_causal.sdk.process import PROCESS
from otel_causal.sdk.propagator import CausalPropagator
from otel_causal.sdk.settings import Settings


def instrument(
    tracer_provider: TracerProvider | None = None,
    *,
    clock: str | None = None,
    trust_incoming: bool | None = None,
    send_stamps: bool | None = None,
) -> None:
    """Stamp spans, and carry the stamp in tracestate. Safe to call more than once.

    Args:
        tracer_provider: Stamp only this provider's spans. By default every SDK provider
            is covered, the global one and any made later included.
        clock: The name of this machine's clock (`OTEL_CAUSAL_CLOCK`).
        trust_incoming: False discards the stamps that arrive (`OTEL_CAUSAL_TRUST_INCOMING`).
        send_stamps: False lets no stamp leave (`OTEL_CAUSAL_SEND_STAMPS`).

    A setting that is left out keeps its value from an earlier call, or from the environment.
    """
    try:
        before = PROCESS.settings
        PROCESS.configure(
            Settings(
                before.clock if clock is None else str(clock),
                before.trust_incoming if trust_incoming is None else trust_incoming,
                before.send_stamps if send_stamps is None else send_stamps,
            )
        )
        hooks.EVERY_END.enable()
        if tracer_provider is None or isinstance(tracer_provider, ProxyTracerProvider):
            hooks.EVERY_START.enable()
        else:
            hooks.CHOSEN_PROVIDERS.enable(tracer_provider)
        hooks.wrap_propagator()
    except Exception:
        faults.report("instrument the tracer provider")


def uninstrument() -> None:
    """Undo every `instrument()` call. Spans that are still open end unstamped."""
    hooks.EVERY_START.disable()
    hooks.EVERY_END.disable()
    hooks.CHOSEN_PROVIDERS.disable()
    propagator = get_global_textmap()
    if isinstance(propagator, CausalPropagator):
        set_global_textmap(propagator.inner)
    PROCESS.configure(None)


class CausalInstrumentor:
    """The entry point that `opentelemetry-instrument` loads."""

    def instrument(self, tracer_provider: TracerProvider | None = None, **_: object) -> None:
        instrument(tracer_provider)

    def uninstrument(self, **_: object) -> None:
        uninstrument()
