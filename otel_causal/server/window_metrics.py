"""How long spans are really held and remembered, and how late they come."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from otel_causal.processor.window import Window
from otel_causal.spans.kernels import Column

_BOUNDS = np.array([0.1, 0.25, 0.5, 1, 2, 3, 5, 7.5, 10, 15, 20, 30, 60, 120, 300, np.inf])


class WindowMetrics(Collector):
    def __init__(self, window: Window, now: Callable[[], float]) -> None:
        self._window, self._now = window, now
        self._counts, self._sum = np.zeros(len(_BOUNDS), int), 0.0

    def record_lateness(self, seconds: Column) -> None:
        self._counts += np.bincount(_BOUNDS.searchsorted(seconds), minlength=len(_BOUNDS))
        self._sum += float(seconds.sum())

    def collect(self) -> Iterator[Metric]:
        window, now = self._window, self._now()
        yield Gauge(
            "causal_hold_seconds",
            "How long a trace waits: --hold, or less if --max-memory cuts it short.",
            window.holding.at(now),
        )
        yield Gauge(
            "causal_remember_seconds",
            "How long a span that left is remembered: --remember, or less for want of memory.",
            window.remembering.at(now),
        )
        yield Gauge("causal_held_bytes", "Memory that held spans take.", window.cost)
        yield Gauge(
            "causal_remembered_bytes",
            "Memory that remembered spans take.",
            max(window.processor.memory.cost, 0),
        )
        yield HistogramMetricFamily(
            "causal_span_lateness_seconds",
            "How long after the first span of its trace each span arrived.",
            list(zip(map(floatToGoString, _BOUNDS), self._counts.cumsum().tolist(), strict=True)),
            self._sum,
        )
