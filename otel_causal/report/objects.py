"""`check` as objects. Each field is public, and is the JSON report's key of the same name."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from otel_causal.processor.capture import Findings
from otel_causal.report.data import check_report
from otel_causal.report.verdict import headline_of
from otel_causal.skew.survey import Basis, Event, Verdict


@dataclass(frozen=True, slots=True)
class Violation:
    rule: str
    category: Literal["skew", "likely", "local", "device"]  # `class` in JSON
    trace_id: str
    span_id: str
    cause_span_id: str
    clock: str
    cause_clock: str
    by_ns: int
    blamed_clock: str | None = None
    trace_url: str | None = None


@dataclass(frozen=True, slots=True)
class Hop:
    cause_clock: str
    clock: str
    edges: int
    violations: int
    margin_ns: int | None


@dataclass(frozen=True, slots=True)
class Step:
    at_ns: int
    by_ns: int


@dataclass(frozen=True, slots=True)
class Witness:
    ahead: str
    behind: str
    by_ns: int
    event: Event
    operation: str
    trace_id: str | None
    edges: int


@dataclass(frozen=True, slots=True)
class Clock:
    id: str
    verdict: Verdict
    basis: Basis
    offset_ns: int | None
    min_ns: int | None
    max_ns: int | None
    reference: str | None
    drift_ppm: float | None
    steps: list[Step]
    explanation: str
    max_error_ns: int | None
    conflicts_with: list[str]
    witnesses: list[Witness]


@dataclass(frozen=True, slots=True)
class Incident:
    clock: str
    from_ns: int
    until_ns: int | None
    peak_ns: int
    state: Literal["open", "fixed", "out-of-sight"]
    last_seen_ns: int


@dataclass(frozen=True, slots=True)
class Habit:
    kind: Literal["tick", "backdated", "queued"]
    service: str
    clock: str | None
    operation: str | None
    tick_ns: int | None


@dataclass(frozen=True, slots=True)
class Fetched:
    backend: Literal["jaeger", "zipkin", "tempo"]
    url: str
    since_ns: int
    until_ns: int
    traces: int
    is_sample: bool
    missing: list[str]


@dataclass(frozen=True, slots=True)
class Trace:
    trace_id: str
    trace_url: str | None
    summary: str
    violations: list[Violation]


@dataclass(frozen=True, slots=True)
class Report:
    """Its `repr` leaves out the lists, which may be too long for a notebook's cell."""

    status: Literal["ok", "problem", "unknown"]
    summary: str
    caveats: list[str]
    spans: int
    traces: int
    edges: int
    cross_clock_edges: int
    unresolved_edges: int
    violations: list[Violation] = field(repr=False)
    hops: list[Hop] = field(repr=False)
    clocks: list[Clock] = field(repr=False)
    contradictions: list[tuple[str, str]] = field(repr=False)
    incidents: list[Incident] = field(repr=False)
    habits: list[Habit] = field(repr=False)
    ignored: list[str] = field(repr=False)
    fetched: list[Fetched] = field(default_factory=list, repr=False)
    trace: Trace | None = field(default=None, repr=False)


def report_of(findings: Findings) -> Report:
    data = check_report(findings)
    for part in filter(None, (data, data["trace"])):
        part["violations"] = [Violation(category=v.pop("class"), **v) for v in part["violations"]]
    data["trace"] = data["trace"] and Trace(**data["trace"])
    kinds = {"hops": Hop, "incidents": Incident, "habits": Habit, "fetched": Fetched}
    for key, kind in kinds.items():
        data[key] = [kind(**fields) for fields in data[key]]
    for clock in data["clocks"]:
        clock["steps"] = [Step(**step) for step in clock["steps"]]
        clock["witnesses"] = [Witness(**witness) for witness in clock["witnesses"]]
    data["clocks"] = [Clock(**clock) for clock in data["clocks"]]
    status = headline_of(findings).status
    return Report(status if status == "ok" or status == "problem" else "unknown", **data)
