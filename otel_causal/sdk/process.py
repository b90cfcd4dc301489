"""What all spans of a process share: its clocks and one set of settings."""

from __future__ import annotations

import functools
import os
import time
from typing import Any

from opentelemetry.sdk.resources import Resource
from opentelemetry.trace import SpanContext

from otel_causal.attributes import REPLAY_TRACESTATE_KEY, TRACESTATE_KEY
from otel_causal.clocks.hybrid import HybridClock
from otel_causal.clocks.stamp import Stamp, parse_stamp
from otel_causal.sdk.replay import ReplayClock
from otel_causal.sdk.replay_settings import replay_parameters
from otel_causal.sdk.settings import ClockName, Settings, name_clock, settings_from_environment

_UNNAMED: tuple[Resource | None, ClockName] = None, ClockName("", {})
# A stamp is read twice in a row: on extraction, and as the receiving span starts.
_parse = functools.lru_cache(maxsize=64)(parse_stamp)


class Process:
    def __init__(self, clock: HybridClock) -> None:
        self.clock = clock
        self.replay: ReplayClock | None = None
        self._settings: Settings | None = None
        self._latest = _UNNAMED  # most processes have one resource

    @property
    def settings(self) -> Settings:
        settings = self._settings
        if settings is None:
            self.configure(settings := settings_from_environment())
        return settings

    def chosen_settings(self) -> Settings:
        """As `settings`, but not put to use yet, since arguments may still complete them."""
        return self._settings or settings_from_environment()

    def configure(self, settings: Settings | None) -> None:
        """With None, the environment is read again when next needed."""
        parameters = None if settings is None else replay_parameters(settings)
        if parameters is None:
            self.replay = None
        elif self.replay is None or self.replay.parameters != parameters:
            self.replay = ReplayClock(parameters, lambda: self.clock.wall_ns())
        self._settings = settings
        self._latest = _UNNAMED

    def clock_name(self, resource: Resource) -> ClockName:
        named, name = self._latest
        if named is not resource:
            name = name_clock(self.settings.clock, resource.attributes)
            self._latest = resource, name
        return name

    def receive(self, sender: SpanContext) -> Stamp | None:
        """Take in the stamp that came with a remote span, if there is one to trust."""
        # A local span's trace state only repeats what its local root received.
        if not (sender.is_remote and self.settings.trust_incoming):
            return None
        stamp = _parse(sender.trace_state.get(TRACESTATE_KEY, ""))
        if stamp is not None:
            self.clock.merge(stamp.hlc)
        return stamp

    def receive_reading(self, sender: SpanContext, attributes: dict[str, Any]) -> None:
        """The same for the replay clock, which puts any fault in `attributes`."""
        if self.replay is not None and sender.is_remote and self.settings.trust_incoming:
            self.replay.receive(sender.trace_state.get(REPLAY_TRACESTATE_KEY, ""), attributes)

    def after_fork(self) -> None:
        self.clock.renew_lock()
        if self.replay is not None:
            self.replay.begin_run()

    def send(self, span_id: int, resource: Resource) -> Stamp:
        name = self.clock_name(resource).in_stamps
        return Stamp(self.clock.tick(), self.clock.wall_ns(), span_id, name)


PROCESS = Process(HybridClock(time.time_ns))

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=PROCESS.after_fork)
