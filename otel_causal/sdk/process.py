"""What all spans of a process share: one clock and one set of settings."""

from __future__ import annotations

import functools
import os
import time

from opentelemetry.sdk.resources import Resource
from opentelemetry.trace import SpanContext

from otel_causal.attributes import TRACESTATE_KEY
from otel_causal.clocks.hybrid import HybridClock
from otel_causal.clocks.stamp import Stamp, parse_stamp
from otel_causal.sdk.settings import ClockName, Settings, name_clock, settings_from_environment

_UNNAMED: tuple[Resource | None, ClockName] = None, ClockName("", {})
# A stamp is read twice in a row: on extraction, and as the receiving span starts.
_parse = functools.lru_cache(maxsize=64)(parse_stamp)


class Process:
    def __init__(self, clock: HybridClock) -> None:
        self.clock = clock
        self._settings: Settings | None = None
        self._latest = _UNNAMED  # most processes have one resource

    @property
    def settings(self) -> Settings:
        if self._settings is None:
            self._settings = settings_from_environment()
        return self._settings

    def configure(self, settings: Settings | None) -> None:
        """With None, the environment is read again when next needed."""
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

    def send(self, span_id: int, resource: Resource) -> Stamp:
        name = self.clock_name(resource).in_stamps
        return Stamp(self.clock.tick(), self.clock.wall_ns(), span_id, name)


PROCESS = Process(HybridClock(time.time_ns))

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=PROCESS.clock.renew_lock)
