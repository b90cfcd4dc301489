"""The survey as gauges, read at scrape time."""

from __future__ import annotations

from collections.abc import Iterator
from heapq import nsmallest

from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from otel_causal.basics import SECOND
from otel_causal.server.recent import Recent
from otel_causal.server.surveyor import Surveyor


class ClockMetrics(Collector):
    """Gauges cannot be summed under an overflow name, so past the cap the worst are shown."""

    def __init__(self, surveyor: Surveyor, recent: Recent, most_series: int) -> None:
        self._surveyor, self._recent, self._most = surveyor, recent, most_series

    def collect(self) -> Iterator[Metric]:
        yield from self._clocks()
        yield from self._incidents()
        margin = Gauge(
            "causal_margin_seconds",
            "A hop's smallest recent gap: how much more skew it can take.",
            labels=["cause_clock", "clock"],
        )
        for hop, gap in nsmallest(
            self._most, self._surveyor.survey.margins.items(), lambda i: i[1]
        ):
            margin.add_metric(hop, gap / SECOND)
        yield margin
        lead = Gauge(
            "causal_hlc_lead_seconds", "How far the HLC ran ahead of this clock.", labels=["clock"]
        )
        for clock, ahead in list(self._recent.leads.items()):
            lead.add_metric([clock], ahead / SECOND)
        yield lead

    def _clocks(self) -> Iterator[Metric]:
        clocks = self._surveyor.survey.worst_first()[: self._most]
        for name, field, help in (
            ("offset", "offset", "How far the clock is estimated to be ahead."),
            ("offset_min", "low", "The least that it is ahead of the reference."),
            ("offset_max", "high", "The most that it is ahead of the reference."),
        ):
            family = Gauge(f"causal_clock_{name}_seconds", help, labels=["clock", "reference"])
            for clock in clocks:
                if (value := getattr(clock, field)) is not None:
                    family.add_metric([clock.id, clock.reference or ""], value / SECOND)
            yield family
        verdict = Gauge("causal_clock_verdict", "1 for its verdict.", labels=["clock", "verdict"])
        drift = Gauge("causal_clock_drift_ratio", "Seconds gained a second.", labels=["clock"])
        for clock in clocks:
            verdict.add_metric([clock.id, clock.verdict], 1)
            if clock.drift is not None:
                drift.add_metric([clock.id], clock.drift)
        fault = Gauge(
            "causal_clock_at_fault", "1 while it is blamed for violations.", labels=["clock"]
        )
        for clock in clocks:
            if clock.is_blamed:
                fault.add_metric([clock.id], clock.id in self._surveyor.at_fault)
        yield from (verdict, drift, fault)

    def _incidents(self) -> Iterator[Metric]:
        """Each clock's latest."""
        latest = {incident.clock: incident for incident in self._surveyor.survey.incidents}
        for name, field, help in (
            ("start_timestamp", "start", "When the clock's latest incident began."),
            ("end_timestamp", "end", "When it ended; absent while it lasts."),
            ("peak", "peak", "The furthest that the clock was ahead in it."),
        ):
            family = Gauge(f"causal_incident_{name}_seconds", help, labels=["clock"])
            for incident in list(latest.values())[-self._most :]:
                if field != "end" or not incident.lasts:
                    family.add_metric([incident.clock], getattr(incident, field) / SECOND)
            yield family
