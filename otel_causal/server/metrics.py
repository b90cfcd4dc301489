"""What /metrics shows. Everything here runs on the event loop, so nothing needs a lock."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Iterator

from cachetools import TTLCache
from prometheus_client import CollectorRegistry, Gauge, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.samples import Exemplar

from otel_causal.basics import SECOND
from otel_causal.rules import rules
from otel_causal.rules.habits import Habits
from otel_causal.rules.tally import Tally
from otel_causal.server.faults import Faults
from otel_causal.server.series import Counter, Labels
from otel_causal.skew.survey import Survey
from otel_causal.spans.model import Violation
from otel_causal.spans.pieces import Pieces
from otel_causal.spans.table import Table

RECENT_SECONDS = 60
_BUCKETS = (0.0001, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.05, 0.1, 1, 10, 60, 3600)
_BETWEEN_CLOCKS = (
    (rules.RECEIVED_BEFORE_SENT, "skew"),
    (rules.STARTS_BEFORE_PARENT, "skew"),
    (rules.ENDS_BEFORE_CAUSE, "skew"),
    (rules.STARTS_AFTER_REPLY, "likely"),
)
_WITHIN_A_CLOCK = (
    (rules.STARTS_BEFORE_PARENT, "local"),
    (rules.ENDS_BEFORE_START, "local"),
)


class Metrics(Collector):
    def __init__(self, most_series: int, now: Callable[[], float] = time.monotonic) -> None:
        self._most, self._now = most_series, now
        self._counters: list[Counter] = []
        self._last_named_edge = -math.inf
        # Pairs of services with a recent violation that matters.
        self._skewed = TTLCache[tuple[str, str], None](most_series, RECENT_SECONDS, now)
        self._habits = Habits()
        counter = self._counter
        self.edges = counter("edges", "Causal edges judged.", ("service", "scope"), 1)
        self.violations = counter("violations", "Contradictions.", ("service", "rule", "class"), 1)
        self.hop_violations = counter(
            "hop_violations", "Violations of class skew, by hop.", ("cause_clock", "clock"), 2
        )
        self.unexplained = counter(
            "hop_unexplained_violations",
            "Violations that matter, and that no blamed clock explains.",
            ("cause_clock", "clock"),
            2,
        )
        self.hop_edges = counter(
            "hop_edges", "Edges between two servers' clocks.", ("cause_clock", "clock"), 2
        )
        self.unnamed = counter("unnamed_spans", "Spans that name no machine.", ("service",), 1)
        self.unresolved = counter("unresolved_edges", "Edges whose cause never came.")
        self.unresolved_links = counter(
            "unresolved_links", "Those of them that led to another trace."
        )
        self.poison = counter("kafka_messages_skipped", "Kafka messages that were not OTLP.")
        self.bad_stamps = counter("bad_stamps", "Stamps ignored as malformed or too new.")
        self.received = counter("spans_received", "Spans accepted.")
        self.late = counter("spans_late", "Spans that came after part of their trace had left.")
        self.refused = counter("spans_refused", "Spans not accepted.", ("reason",))
        self.unanalysed = counter("spans_unanalysed", "Spans forwarded unjudged.", ("reason",))
        self.exported = counter("spans_exported", "Spans delivered.", ("exporter",))
        self.rejected = counter("spans_rejected", "Spans a backend refused.", ("exporter",))
        self.faults = Faults(counter("faults", "Failures of our own code, which cost no span."))
        self.repairs = counter("repairs", "Traces that needed repair.", ("outcome",))
        self.bad_requests = counter("bad_requests", "Requests that were unusable.", ("reason",))
        self.other_rejected = counter(
            "passthrough_rejected", "Metrics and logs a backend refused.", ("exporter", "signal")
        )
        for reason in ("bad_id", "corrupt", "memory", "spool", "exporter", "shutdown"):
            self.refused.expect((reason,))
        for reason in ("undecodable", "too_large", "unauthorised", "unread", "stalled", "crowded"):
            self.bad_requests.expect((reason,))
        self.registry = CollectorRegistry()
        self.queue_bytes = Gauge(
            "causal_queue_bytes", "Bytes awaiting delivery.", ["exporter"], registry=self.registry
        )
        self.parked = Gauge(
            "causal_parked_spans",
            "Spans that a backend has declined, and that are being offered again slowly.",
            ["exporter"],
            registry=self.registry,
        )
        self.failing = Gauge(
            "causal_exporter_failing",
            "1 while a backend fails to take a signal, for any tenant.",
            ["exporter", "signal"],
            registry=self.registry,
        )
        self.stranded = Gauge(
            "causal_spool_stranded_bytes",
            "Bytes that the spool keeps for an exporter that is gone.",
            ["exporter"],
            registry=self.registry,
        )
        self.spool_bytes = Gauge(
            "causal_spool_bytes", "Bytes in the spool.", registry=self.registry
        )
        self.spool_damaged = Gauge(
            "causal_spool_damaged_files",
            "Files set aside in the spool's folder.",
            registry=self.registry,
        )
        self.kafka_partitions = Gauge(
            "causal_kafka_partitions",
            "Partitions that this replica consumes.",
            registry=self.registry,
        )
        self._sizes = Histogram(
            "causal_violation_seconds",
            "By how much each violation is wrong.",
            buckets=_BUCKETS,
            registry=self.registry,
        )
        self.registry.register(self)
        ProcessCollector(registry=self.registry)

    def _counter(self, name: str, help: str, labels: Labels = (), unbounded: int = 0) -> Counter:
        most = self._most if unbounded else 2**16
        self._counters.append(Counter(f"causal_{name}", help, labels, unbounded, most, self._now))
        return self._counters[-1]

    def record_accepted(self, request: Pieces) -> None:
        if request.signal == "traces":
            self.received.add((), request.records)
            if request.bad_ids or request.corrupt:
                self.refused.add(("bad_id",), request.bad_ids)
                self.refused.add(("corrupt",), request.corrupt)

    def record_table(self, table: Table) -> None:
        self.bad_stamps.add((), table.bad_stamps)
        for service, count in table.unnamed.items():
            self.unnamed.add((service,), count)

    def record_tally(self, tally: Tally) -> None:
        for scope, counts, kinds in (
            ("same_clock", tally.same_clock, _WITHIN_A_CLOCK),
            ("cross_clock", tally.cross_clock, _BETWEEN_CLOCKS),
        ):
            for service, count in counts.items():
                self.edges.add((service, scope), count)
                for kind in kinds:
                    self.violations.expect((service, *kind))
        for key, hop in tally.hops.items():
            if not hop.cause.device and not hop.effect.device:
                self.hop_edges.add(key, hop.edges)
                self.hop_violations.expect(key)
                self.unexplained.expect(key)
        self.unresolved.add((), tally.unresolved)
        self.unresolved_links.add((), tally.unresolved_links)
        self.late.add((), tally.late_spans)
        for reason in ("error", "too_large"):
            self.unanalysed.add((reason,), tally.unanalysed[reason])
        if tally.sees_named_clocks:
            self._last_named_edge = self._now()

    def record_violations(self, violations: Iterable[Violation], survey: Survey) -> None:
        if survey.habits is not self._habits:
            self._excuse({service for service, _ in survey.habits.each - self._habits.each})
            self._habits = survey.habits
        skewed = set()
        for violation in violations:
            effect = violation.effect
            exemplar = Exemplar({"trace_id": effect.trace_id.hex()}, 1)
            labels = effect.origin.service, violation.rule, violation.category
            self.violations.add(labels, 1, exemplar)
            self._sizes.observe(violation.by_ns / SECOND)
            if violation.category == "skew":
                self.hop_violations.add(violation.hop)
            if violation.blamed or survey.matters(violation):
                skewed.add((violation.cause.origin.service, effect.origin.service))
                if not violation.blamed:
                    self.unexplained.add(violation.hop)
        self._skewed.update(dict.fromkeys(skewed))

    def _excuse(self, services: set[str]) -> None:
        """Their violations so far may have come from a habit that is only now known."""
        for pair in [pair for pair in self._skewed if services.intersection(pair)]:
            self._skewed.pop(pair, None)

    @property
    def health(self) -> int | None:
        """None while nothing is seen by which to judge."""
        if self._skewed:
            return 0
        return 1 if self._last_named_edge > self._now() - RECENT_SECONDS else None

    def expire(self) -> None:
        for counter in self._counters:
            counter.expire()

    def collect(self) -> Iterator[Metric]:
        for counter in self._counters:
            yield counter.family()
        yield GaugeMetricFamily(
            "causal_health",
            "0 for a minute after a violation that matters; absent if no edge joins named clocks.",
            self.health,
        )
