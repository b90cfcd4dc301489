"""What `serve` has seen lately, for the page and the metrics."""

from __future__ import annotations

from collections.abc import Callable

from cachetools import TTLCache

from otel_causal.basics import SECOND
from otel_causal.rules.tally import Tally
from otel_causal.settings import Settings
from otel_causal.spans.table import Table

_PERIODS = 5  # the totals cover the last --remember, in so many periods that expire in turn
_LEAD_SECONDS = 30
_MOST_UNNAMED = 100


class Recent:
    def __init__(self, settings: Settings, now: Callable[[], float]) -> None:
        self._seconds, self._most, self._now = settings.remember / SECOND, settings.max_series, now
        self.leads = TTLCache[str, int](self._most, _LEAD_SECONDS, now)
        self.unnamed = TTLCache[str, None](_MOST_UNNAMED, self._seconds, now)
        self._tallies = TTLCache[int, Tally](_PERIODS + 1, self._seconds, now)
        self._first_span_at = 0.0  # since there were none

    def note_table(self, table: Table) -> None:
        if not any(tally.spans for tally in self._tallies.values()):
            self._first_span_at = self._now()
        self._current().spans += len(table.spans)
        self.unnamed.update(dict.fromkeys(table.unnamed))
        for clock, lead in table.leads.items():
            if lead >= self.leads.get(clock, 0):
                self.leads[clock] = lead

    def note_tally(self, tally: Tally) -> None:
        self._current().absorb(tally, self._most)

    def _current(self) -> Tally:
        period = int(self._now() * _PERIODS / max(self._seconds, 1))
        return self._tallies.setdefault(period, Tally())

    @property
    def seconds_of_traffic(self) -> float:
        return self._now() - self._first_span_at

    def total(self) -> Tally:
        total = Tally()
        for period in list(self._tallies.values()):
            total.absorb(period, self._most)
        return total
