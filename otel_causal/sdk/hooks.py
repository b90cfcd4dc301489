"""Where stamping attaches to the SDK."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from opentelemetry.context import Context
from opentelemetry.propagate import get_global_textmap, set_global_textmap
from opentelemetry.sdk.trace import Span, SpanProcessor
from opentelemetry.trace import TracerProvider, TraceState

from otel_causal.attributes import TRACESTATE_KEY
from otel_causal.sdk.propagator import CausalPropagator, stamping
from otel_causal.sdk.spans import stamp_end, stamp_start

_Method = Callable[..., None]
_LONE_STAMP = re.compile(f"{TRACESTATE_KEY}=([A-Za-z0-9._:-]{{1,256}})").fullmatch


def wrap_propagator() -> None:
    """Also run as each span starts, since the application may set its propagator later."""
    propagator = get_global_textmap()
    if type(propagator) is not CausalPropagator:
        set_global_textmap(stamping(propagator))


class _Patch:
    """Wraps a method of one of OpenTelemetry's classes, in a way that can be undone."""

    def __init__(self, owner: type, name: str, wrap: Callable[[Any], Any]) -> None:
        self._owner, self._name, self._wrap = owner, name, wrap
        self.enabled = False
        self._wrapper: Any = None

    def enable(self) -> None:
        self.enabled = True
        self.install()

    def install(self) -> None:
        if self._wrapper is None:
            self._original = vars(self._owner)[self._name]
            self._wrapper = self._wrap(self._original)
            setattr(self._owner, self._name, self._wrapper)

    def disable(self) -> None:
        self.enabled = False
        # If another library has wrapped ours since, ours has to stay in place.
        if vars(self._owner)[self._name] is self._wrapper:
            setattr(self._owner, self._name, self._original)
            self._wrapper = None


def _stamping_start(original: _Method) -> _Method:
    """No processor can be added to a provider that the application never shows us."""

    @functools.wraps(original)
    def start(
        span: Span, start_time: int | None = None, parent_context: Context | None = None
    ) -> None:
        if start_time is not None:
            span._causal_given_start = start_time  # type: ignore[attr-defined]
        original(span, start_time, parent_context)
        if EVERY_START.enabled:
            stamp_start(span)
            if type(get_global_textmap()) is not CausalPropagator:
                wrap_propagator()

    return start


def _stamping_end(original: _Method) -> _Method:
    """Before SDK 1.46 no processor hook can add an attribute as a span ends."""

    @functools.wraps(original)
    def end(span: Span, end_time: int | None = None) -> None:
        stamp_end(span, end_time)
        original(span, end_time)

    return end


def _quick_with_a_lone_stamp(original: Any) -> Any:
    """The same result. The general parser would add a tenth to the cost of a hop."""

    def from_header(cls: type[TraceState], header_list: list[str]) -> TraceState:
        if len(header_list) == 1 and (found := _LONE_STAMP(header_list[0])):
            state = cls()
            state._dict[TRACESTATE_KEY] = found[1]
            return state
        return original.__func__(cls, header_list)  # type: ignore[no-any-return]

    return classmethod(from_header)


class _ChosenProviders:
    """Gives each provider one processor for life, since the SDK cannot remove one."""

    def __init__(self) -> None:
        self._processors: WeakKeyDictionary[TracerProvider, _Processor] = WeakKeyDictionary()

    def enable(self, provider: Any) -> None:
        if provider not in self._processors:
            provider.add_span_processor(processor := _Processor())
            self._processors[provider] = processor
        self._processors[provider].enabled = True

    def disable(self) -> None:
        for processor in list(self._processors.values()):
            processor.enabled = False


class _Processor(SpanProcessor):
    enabled = False

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        if self.enabled:
            stamp_start(span)
            wrap_propagator()

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        # Older SDKs return None here, which stops the flush of the processors after this one.
        return True


EVERY_START = _Patch(Span, "start", _stamping_start)
EVERY_END = _Patch(Span, "end", _stamping_end)
QUICK_TRACESTATE = _Patch(TraceState, "from_header", _quick_with_a_lone_stamp)
CHOSEN_PROVIDERS = _ChosenProviders()
