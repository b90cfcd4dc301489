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
_WITHOUT_COUNTER = 2**64 - 1 - _COUNTER  # a negative mask would be slower
_FURTHEST = MAX_LEAD_NS + _COUNTER  # the counter is no part of a lead


class HybridClock:
    """Under the global lock it needs none of its own: CPython turns to another thread, or to a
    signal's handler, only at a call or a loop. None is between reading `_last` and writing it."""

    def __init__(self, wall_ns: Callable[[], int]) -> None:
        self.wall_ns = wall_ns
        self._last = 0

    def tick(self) -> int:
        """The value of a new event: after every earlier one and everything merged."""
        now = self.wall_ns()
        value, last = now & _WITHOUT_COUNTER, self._last
        self._last = value = last + 1 if last >= value and last - now <= _FURTHEST else value
        return value

    def merge(self, remote: int) -> None:
        """Make later ticks follow `remote`, unless it is too far ahead."""
        if remote - self.wall_ns() <= _FURTHEST and remote > self._last:
            self._last = remote


class LockedClock(HybridClock):
    """For free-threaded Python. The lock is reentrant, since a signal's handler may make spans."""

    def __init__(self, wall_ns: Callable[[], int]) -> None:
        super().__init__(wall_ns)
        self._lock = threading.RLock()

    def tick(self) -> int:
        with self._lock:
            return super().tick()

    def merge(self, remote: int) -> None:
        with self._lock:
            super().merge(remote)

    def after_fork(self) -> None:
        """The thread that held the lock may not exist in the child."""
        self._lock = threading.RLock()
