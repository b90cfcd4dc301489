"""Which signals a backend takes, as far as its answers show.

A backend for traces alone answers logs with 404 for ever, and a wrong route answers the same for a
while. So what a backend has once taken is remembered beside the spool, since a restart is just
when a route is most likely to be wrong.
"""

from __future__ import annotations

import hashlib
import math
import time
from contextlib import suppress
from pathlib import Path

from otel_causal.spans.schema import SIGNALS, Signal

_PROOF_SECONDS = 60  # of answering 404 to one signal, while it takes another


class Signals:
    def __init__(self, exporter: str, spool: Path | None) -> None:
        digest = hashlib.sha256(exporter.encode(errors="replace")).hexdigest()[:16]
        self._marks = {signal: spool / f"taken-{digest}-{signal}" for signal in SIGNALS if spool}
        self.taken_at = {signal: -math.inf for signal, mark in self._marks.items() if mark.exists()}
        self.unsupported_since: dict[Signal, float] = {}  # of metrics or logs, if it never took any

    def note_taken(self, signal: Signal) -> None:
        if signal not in self.taken_at and self._marks:
            with suppress(OSError):  # the disk may be full
                self._marks[signal].touch()
        self.taken_at[signal] = time.monotonic()
        self.unsupported_since.pop(signal, None)

    def note_unsupported(self, signal: Signal) -> None:
        if signal != "traces" and signal not in self.taken_at:
            self.unsupported_since.setdefault(signal, time.monotonic())

    def lacks(self, signal: Signal) -> bool:
        """A wrong URL or an outage would fail every signal."""
        since = self.unsupported_since.get(signal, math.inf)
        return any(at > since + _PROOF_SECONDS for at in self.taken_at.values())
