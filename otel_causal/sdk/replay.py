"""A process's replay clock: one serial stream of events, and the faults that it can see."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable
from typing import Any

from otel_causal.attributes import (
    INDEX_CLASH,
    MIXED_PARAMETERS,
    REPLAY_FAULT,
    SKEW_EXCEEDED,
    TOO_LARGE,
)
from otel_causal.clocks.hybrid import MAX_LEAD_NS
from otel_causal.clocks.replay import (
    LONGEST_MEMBER,
    LONGEST_TEXT,
    Reading,
    ReplayStamp,
    parse_reading,
)
from otel_causal.sdk import faults
from otel_causal.sdk.replay_settings import Parameters

_MOST_REMEMBERED = 256
_ADVICE = {
    TOO_LARGE: "a stamp was too large to carry; lower the skew bound if the clocks allow it",
    INDEX_CLASH: "two processes share an index; give each its own OTEL_CAUSAL_REPLAY_PROCESS",
    MIXED_PARAMETERS: "a peer has another skew bound or epoch; set the same ones everywhere",
    SKEW_EXCEEDED: "clocks differ by more than the skew bound; fix them or raise the bound",
}
# Those of the span that an event belongs to, which take the event's fault.
_Attributes = dict[str, Any]
_parse = functools.lru_cache(maxsize=64)(parse_reading)


class ReplayClock:
    def __init__(self, parameters: Parameters, wall_ns: Callable[[], int]) -> None:
        self.parameters = parameters
        self._wall_ns = wall_ns
        self._eps = parameters.skew_ns // parameters.epoch_ns
        self._stamp = ReplayStamp(0, {}, self._eps)
        # An entry for our index from before this epoch belongs to a run that is over.
        self._first_floor = self._epoch() - self._eps
        self._runs: dict[int, tuple[int, int]] = {}  # index: incarnation, mx when last heard
        self._faulty: dict[str, str] = {}  # member: fault
        self.begin_run()

    def begin_run(self) -> None:
        """Call again in a forked child. It keeps the stamp, as all of that came before it."""
        self._incarnation = int.from_bytes(os.urandom(6))  # `random` may have been seeded
        self._lock = threading.RLock()

    def mark(self, key: str, attributes: _Attributes, given_ns: int | None) -> None:
        """A span's start or end. One that is dated far from now is not happening now."""
        if given_ns is not None and abs(given_ns - self._wall_ns()) > self.parameters.skew_ns:
            return
        if text := self._text(attributes, LONGEST_TEXT):
            attributes[key] = text

    def send(self, attributes: _Attributes, room: int) -> str:
        """A tracestate value. In place of a reading that is too large, the peer is told so."""
        return self._text(attributes, min(room, LONGEST_MEMBER)) or TOO_LARGE

    def receive(self, member: str, attributes: _Attributes) -> None:
        """Runs on extraction, and again as the receiving span starts."""
        met: _Attributes = {}
        if member == TOO_LARGE:
            _note(TOO_LARGE, met)
        elif reading := _parse(member):
            self._merge(reading, met)
        # Kept for the span, since by its start our clock may have caught up with the sender's.
        if fault := self._faulty.get(member) or met.get(REPLAY_FAULT):
            attributes.setdefault(REPLAY_FAULT, fault)
            if len(self._faulty) >= _MOST_REMEMBERED:
                self._faulty.clear()
            self._faulty[member] = fault

    def _merge(self, reading: Reading, attributes: _Attributes) -> None:
        skew_ns, epoch_ns, _ = self.parameters
        if (reading.skew_ns, reading.epoch_ns) != (skew_ns, epoch_ns):
            _note(MIXED_PARAMETERS, attributes)
        elif reading.stamp.mx * epoch_ns - self._wall_ns() > skew_ns + MAX_LEAD_NS:
            _note(SKEW_EXCEEDED, attributes)  # refused: one peer must not drag a fleet ahead
        else:
            if self._clashes(reading):
                _note(INDEX_CLASH, attributes)
            self._advance(attributes, reading.stamp)

    def _clashes(self, reading: Reading) -> bool:
        process, stamp = self.parameters.process, reading.stamp
        ours = stamp.entries.get(process)
        if ours is not None and ours[0] >= self._first_floor:
            if reading.process == process and reading.incarnation != self._incarnation:
                return True
            if ours > self._stamp.entries.get(process, (0, 0)):  # an event that we never had
                return True
        run = reading.incarnation, stamp.mx
        incarnation, mx = self._runs.get(reading.process, run)
        self._runs[reading.process] = run
        return incarnation != reading.incarnation and abs(stamp.mx - mx) <= self._eps

    def _text(self, attributes: _Attributes, longest: int) -> str | None:
        reading = Reading(*self.parameters, self._incarnation, self._advance(attributes))
        try:
            if len(text := str(reading)) <= longest:
                return text
        except ValueError:
            pass  # a peer's count outgrew the packed form
        _note(TOO_LARGE, attributes)
        return None

    def _advance(self, attributes: _Attributes, message: ReplayStamp | None = None) -> ReplayStamp:
        with self._lock:
            while True:
                last, epoch = self._stamp, self._epoch()
                stamp = last.advance(self.parameters.process, epoch, message)
                if self._stamp is last:  # or a signal handler or finalizer had an event meanwhile
                    self._stamp = stamp
                    break
        if stamp.mx - epoch > self._eps:
            _note(SKEW_EXCEEDED, attributes)
        return stamp

    def _epoch(self) -> int:
        return self._wall_ns() // self.parameters.epoch_ns


def _note(fault: str, attributes: _Attributes) -> None:
    attributes.setdefault(REPLAY_FAULT, fault)
    faults.warn_once(f"otel-causal replay clock, {fault}: {_ADVICE[fault]}")
