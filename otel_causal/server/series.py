"""Counters whose label sets are capped, and expire when idle."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from prometheus_client.core import CounterMetricFamily
from prometheus_client.samples import Exemplar

OVERFLOW = "_other"
IDLE_SECONDS = 900

Labels = tuple[str, ...]


@dataclass(slots=True)
class _Series:
    touched: float
    value: int = 0
    exemplar: Exemplar | None = None


class Counter:
    """`unbounded` is how many of the leading labels take their values from spans."""

    def __init__(
        self,
        name: str,
        help: str,
        labels: Labels,
        unbounded: int,
        most: int,
        now: Callable[[], float],
    ) -> None:
        self._name, self._help, self._labels = name, help, labels
        self._unbounded, self._most, self._now = unbounded, most, now
        self._series: dict[Labels, _Series] = {}
        if not labels:
            self.add((), 0)

    def add(self, labels: Labels, amount: int = 1, exemplar: Exemplar | None = None) -> None:
        if labels not in self._series and len(self._series) >= self._most:
            labels = (OVERFLOW,) * self._unbounded + labels[self._unbounded :]
        series = self._series.setdefault(labels, _Series(0))
        series.touched = self._now()
        series.value += amount
        series.exemplar = exemplar or series.exemplar

    def expect(self, labels: Labels) -> None:
        """Show a zero before the first count, or `rate()` would miss it. Real counts come first."""
        if labels in self._series or len(self._series) < self._most // 2:
            self.add(labels, 0)

    def expire(self) -> None:
        if self._unbounded:
            oldest = self._now() - IDLE_SECONDS
            self._series = {k: s for k, s in self._series.items() if s.touched > oldest}

    def family(self) -> CounterMetricFamily:
        family = CounterMetricFamily(self._name, self._help, labels=self._labels)
        for labels, series in self._series.items():
            family.add_metric(labels, series.value, exemplar=series.exemplar)
        return family
