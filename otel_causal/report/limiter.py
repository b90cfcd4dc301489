"""Keeps a log from flooding."""

from collections.abc import Callable, Hashable

from cachetools import TTLCache


class Limiter:
    """Allows each kind once a period, and at most so many kinds in it."""

    def __init__(self, most: int, period: float, now: Callable[[], float]) -> None:
        self._seen: TTLCache[Hashable, bool] = TTLCache(most, period, now)

    def allows(self, kind: Hashable) -> bool:
        if kind in self._seen or len(self._seen) >= self._seen.maxsize:
            return False
        self._seen[kind] = True
        return True
