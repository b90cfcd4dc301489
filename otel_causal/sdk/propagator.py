"""Carries the stamp in tracestate, by wrapping the application's own propagator.

A propagator listed beside tracecontext would depend on their order, and would write a
second tracestate header on carriers that append, such as Kafka's.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context, get_current
from opentelemetry.propagators.textmap import (
    Getter,
    Setter,
    TextMapPropagator,
    default_getter,
    default_setter,
)
from opentelemetry.sdk.resources import Resource

from otel_causal.attributes import REPLAY_TRACESTATE_KEY, TRACESTATE_KEY
from otel_causal.sdk import faults
from otel_causal.sdk.process import PROCESS

_TRACESTATE = "tracestate"
_STAMP, _READING = f"{TRACESTATE_KEY}=", f"{REPLAY_TRACESTATE_KEY}="
_OURS = _STAMP, _READING
_MOST_MEMBERS = 32  # past which a receiver may discard the whole header
_LONGEST_HEADER = 512  # past which Node's SDK drops members
# The span's key in a context. Asking `get_current_span` instead would slow every hop.
_SPAN = next(iter(trace.set_span_in_context(trace.INVALID_SPAN, Context())))


class CausalPropagator(TextMapPropagator):
    def __init__(self, inner: TextMapPropagator) -> None:
        self.inner = inner

    @property
    def fields(self) -> set[str]:
        return self.inner.fields

    def extract(
        self, carrier: Any, context: Context | None = None, getter: Getter[Any] = default_getter
    ) -> Context:
        if not PROCESS.settings.trust_incoming:
            # Removed, not just unread: an exported span's trace state is evidence too.
            return self.inner.extract(carrier, context, getter=_WithoutStamp(getter))
        extracted = self.inner.extract(carrier, context, getter=getter)
        try:
            span: Any = extracted.get(_SPAN, trace.INVALID_SPAN)
            sender = span.get_span_context()
            PROCESS.receive(sender)
            if PROCESS.replay is not None:
                PROCESS.receive_reading(sender, {})
        except Exception:
            faults.report("read a stamp")
        return extracted

    def inject(
        self, carrier: Any, context: Context | None = None, setter: Setter[Any] = default_setter
    ) -> None:
        held = _HoldingTracestate()
        held.inner = setter
        self.inner.inject(carrier, context, setter=held)
        try:
            header = held.tracestate
            if held.wrote_traceparent:
                span: Any = (context or get_current()).get(_SPAN, trace.INVALID_SPAN)
                header = _outgoing(header, span)
            if header:
                setter.set(carrier, _TRACESTATE, header)
        except Exception:
            faults.report("send a stamp")


def _outgoing(header: str, span: trace.Span) -> str:
    if not PROCESS.settings.send_stamps:
        return ",".join(_other_members([header]))
    sender = span.get_span_context()
    if sender.is_remote:
        # Only passing through. Our clock's name beside that span's id would make the two one.
        return header
    stamp = _STAMP + PROCESS.send(
        sender.span_id, getattr(span, "_resource", None) or _any_resource()
    )
    if not header and PROCESS.replay is None:  # the usual case
        return stamp
    # With the replay clock off an inherited reading stays, as it is still a true cause.
    ours = _OURS[: 1 + (PROCESS.replay is not None)]
    # W3C: the newest member goes first, and the last ones make room in a list that is full.
    others = _other_members([header], ours) if header else []
    kept = others[: _MOST_MEMBERS - len(ours)]
    members = [stamp, *kept]
    if PROCESS.replay is not None:
        room = _LONGEST_HEADER - len(",".join([*members, _READING]))
        members.insert(
            1, _READING + PROCESS.replay.send(getattr(span, "_causal", None) or {}, room)
        )
    if len(header := ",".join(members)) <= _LONGEST_HEADER:
        return header
    faults.warn_once(
        "otel-causal sends no stamp where it would take tracestate past 512 characters"
    )
    return ",".join(others)


def _any_resource() -> Resource:
    """An unsampled span has no resource, but a sampled one may still link to it."""
    return getattr(trace.get_tracer_provider(), "resource", Resource.get_empty())


def _other_members(headers: Iterable[str], ours: tuple[str, ...] = _OURS) -> list[str]:
    members = (member.strip() for header in headers for member in header.split(","))
    return [member for member in members if member and not member.startswith(ours)]


class _HoldingTracestate(Setter[Any]):
    """Writes every header but tracestate, which it keeps for the stamp to be added."""

    inner: Setter[Any]  # set by the caller, as a constructor would slow every hop
    tracestate, wrote_traceparent = "", False

    def set(self, carrier: Any, key: str, value: str) -> None:
        if key == _TRACESTATE:
            self.tracestate = value
            return
        self.inner.set(carrier, key, value)
        self.wrote_traceparent |= key == "traceparent"


class _WithoutStamp(Getter[Any]):
    def __init__(self, inner: Getter[Any]) -> None:
        self._inner = inner

    def get(self, carrier: Any, key: str) -> list[str] | None:
        values = self._inner.get(carrier, key)
        if key != _TRACESTATE or not values:
            return values
        return [",".join(_other_members(value for value in values if isinstance(value, str)))]

    def keys(self, carrier: Any) -> list[str]:
        return self._inner.keys(carrier)


def stamping(propagator: TextMapPropagator) -> CausalPropagator:
    return propagator if isinstance(propagator, CausalPropagator) else CausalPropagator(propagator)
