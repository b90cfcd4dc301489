"""The hybrid logical clock: Unix nanoseconds, with the low 16 bits as a counter.

A cause gets a smaller value than its effect as long as all wall clocks lie within
`MAX_LEAD_NS` of each other. A smaller value does not prove cause.

A value that leads the local wall clock by more is not used, so one broken or hostile peer
cannot drag a fleet into the future. Order is lost across such a gap.
"""

from __future__ import annotations

import threading
from collections.abc import Callable

MAX_LEAD_NS = 60 * 10**9
_COUNTER = 0xFFFF
_WITHOUT_COUNTER = ~_COUNTER
_FURTHEST = MAX_LEAD_NS + _COUNTER  # the counter is no part of a lead


class HybridClock:
    def __init__(self, wall_ns: Callable[[], int]) -> None:
        self.wall_ns = wall_ns
        self._last = 0
        self.renew_lock()

    def renew_lock(self) -> None:
        """Call in a forked child, where a lock that another thread held stays held."""
        # Re-entrant, since a signal handler or a finalizer may end a span in mid-tick.
        self._lock = threading.RLock()

    def tick(self) -> int:
        """The value of a new event: after every earlier one and everything merged."""
        with self._lock:
            now = self.wall_ns()
            value = now & _WITHOUT_COUNTER
            last = self._last
            if last >= value and last - now <= _FURTHEST:
                value = last + 1
            self._last = value
        return value

    def merge(self, remote: int) -> None:
        """Make later ticks follow `remote`, unless it is too far ahead."""
        with self._lock:
            if remote > self._last and remote - self.wall_ns() <= _FURTHEST:
                self._last = remote
