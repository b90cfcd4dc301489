"""What all spans of a process share: its clocks and one set of settings."""

from __future__ import annotations

import functools
import os
import sysconfig
import time
from contextlib import suppress
from typing import Any

from opentelemetry.sdk.resources import Resource
from opentelemetry.trace import SpanContext

from otel_causal.attributes import REPLAY_TRACESTATE_KEY, TRACESTATE_KEY
from otel_causal.clocks.hybrid import HybridClock, LockedClock
from otel_causal.clocks.stamp import hlc_in, stamp_text
from otel_causal.sdk.replay import ReplayClock
from otel_causal.sdk.replay_settings import replay_parameters
from otel_causal.sdk.settings import ClockName, Settings, name_clock, settings_from_environment

_UNNAMED: tuple[Resource | None, ClockName] = None, ClockName("", {})
_NOTHING_RECEIVED: tuple[SpanContext | None, str] = None, ""


class Process:
    def __init__(self, clock: HybridClock) -> None:
        self.clock = clock
        self.replay: ReplayClock | None = None
        self._chosen: Settings | None = None
        self.latest_name = _UNNAMED  # most processes have one resource
        self._received = _NOTHING_RECEIVED

    @functools.cached_property
    def settings(self) -> Settings:
        self.configure(settings := settings_from_environment())
        return settings

    def chosen_settings(self) -> Settings:
        """As `settings`, but not put to use yet, since arguments may still complete them."""
        return self._chosen or settings_from_environment()

    def configure(self, settings: Settings | None) -> None:
        """With None, the environment is read again when next needed."""
        parameters = None if settings is None else replay_parameters(settings)
        if parameters is None:
            self.replay = None
        elif self.replay is None or self.replay.parameters != parameters:
            self.replay = ReplayClock(parameters, lambda: self.clock.wall_ns())
        self._chosen = settings
        if settings is None:
            with suppress(AttributeError):
                del self.settings
        else:
            self.settings = settings
        self.latest_name, self._received = _UNNAMED, _NOTHING_RECEIVED

    def clock_name(self, resource: Resource) -> ClockName:
        named, name = self.latest_name
        if named is not resource:
            name = name_clock(self.settings.clock, resource.attributes)
            self.latest_name = resource, name
        return name

    def receive(self, sender: SpanContext) -> str:
        """Take in and return the stamp that came with a remote span, if there is one to trust."""
        # It is asked for twice in a row: on extraction, and as the receiving span starts.
        latest, text = self._received
        if sender is latest:
            return text
        # A local span's trace state only repeats what its local root received.
        if not (sender.is_remote and self.settings.trust_incoming):
            return ""
        text = sender.trace_state._dict.get(TRACESTATE_KEY, "")
        if (hlc := hlc_in(text)) is None:
            return ""
        self.clock.merge(hlc)
        self._received = sender, text
        return text

    def receive_reading(self, sender: SpanContext, attributes: dict[str, Any]) -> None:
        """The same for the replay clock, which puts any fault in `attributes`."""
        if self.replay is not None and sender.is_remote and self.settings.trust_incoming:
            self.replay.receive(sender.trace_state.get(REPLAY_TRACESTATE_KEY, ""), attributes)

    def after_fork(self) -> None:
        if isinstance(self.clock, LockedClock):
            self.clock.after_fork()
        if self.replay is not None:
            self.replay.begin_run()

    def send(self, span_id: int, resource: Resource) -> str:
        named, name = self.latest_name
        name = name if named is resource else self.clock_name(resource)
        return stamp_text(self.clock.tick(), self.clock.wall_ns(), span_id, name.in_stamps)


_IS_FREE_THREADED = sysconfig.get_config_var("Py_GIL_DISABLED")
PROCESS = Process((LockedClock if _IS_FREE_THREADED else HybridClock)(time.time_ns))

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=PROCESS.after_fork)
