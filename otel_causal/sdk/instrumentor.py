"""Turns stamping on and off."""

from __future__ import annotations

from opentelemetry.propagate import get_global_textmap, set_global_textmap
from opentelemetry.trace import ProxyTracerProvider, TracerProvider

from otel_causal.sdk import faults, hooks
from otel_causal.sdk.process import PROCESS
from otel_causal.sdk.propagator import CausalPropagator
from otel_causal.sdk.settings import Settings
from otel_causal.sdk.torch_import import MARKING


def instrument(
    tracer_provider: TracerProvider | None = None,
    *,
    clock: str | None = None,
    trust_incoming: bool | None = None,
    send_stamps: bool | None = None,
    replay_skew: str | None = None,
    replay_epoch: str | None = None,
    replay_process: int | None = None,
    mark_collectives: bool | None = None,
) -> None:
    """Stamp spans, and carry the stamp in tracestate. Safe to call more than once.

    Args:
        tracer_provider: Stamp only this provider's spans. By default every SDK provider
            is covered, the global one and any made later included.
        clock: The name of this machine's clock (`OTEL_CAUSAL_CLOCK`).
        trust_incoming: False discards the stamps that arrive (`OTEL_CAUSAL_TRUST_INCOMING`).
        send_stamps: False lets no stamp leave (`OTEL_CAUSAL_SEND_STAMPS`).
        replay_skew: The most that any two clocks differ, such as "1ms". It turns the replay
            clock on, and "0" turns it off (`OTEL_CAUSAL_REPLAY_SKEW`).
        replay_epoch: The replay clock's resolution, by default a tenth of the skew bound
            (`OTEL_CAUSAL_REPLAY_EPOCH`).
        replay_process: An index that no other process has, by default `RANK` or the
            StatefulSet's ordinal (`OTEL_CAUSAL_REPLAY_PROCESS`).
        mark_collectives: False makes no spans of torch.distributed's operations
            (`OTEL_CAUSAL_MARK_COLLECTIVES`).

    A setting that is left out keeps its value from an earlier call, or from the environment.
    """
    try:
        before = PROCESS.chosen_settings()
        PROCESS.configure(
            Settings(
                before.clock if clock is None else str(clock),
                before.trust_incoming if trust_incoming is None else trust_incoming,
                before.send_stamps if send_stamps is None else send_stamps,
                before.replay_skew if replay_skew is None else str(replay_skew).strip(),
                before.replay_epoch if replay_epoch is None else str(replay_epoch).strip(),
                before.replay_process if replay_process is None else str(replay_process).strip(),
                before.mark_collectives if mark_collectives is None else mark_collectives,
            )
        )
        if PROCESS.replay is not None:
            hooks.EVERY_START.install()  # only there can a given start time be told from the SDK's
        hooks.EVERY_END.enable()
        if tracer_provider is None or isinstance(tracer_provider, ProxyTracerProvider):
            hooks.EVERY_START.enable()
        else:
            hooks.CHOSEN_PROVIDERS.enable(tracer_provider)
        hooks.wrap_propagator()
        hooks.QUICK_TRACESTATE.enable()
        if PROCESS.settings.mark_collectives:
            MARKING.enable(tracer_provider)
        else:
            MARKING.disable()
    except Exception:
        faults.report("instrument the tracer provider")


def uninstrument() -> None:
    """Undo every `instrument()` call. Spans that are still open end unstamped."""
    hooks.EVERY_START.disable()
    hooks.EVERY_END.disable()
    hooks.QUICK_TRACESTATE.disable()
    hooks.CHOSEN_PROVIDERS.disable()
    MARKING.disable()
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
