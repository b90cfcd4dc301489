"""`check` as JSON. Keys are public: add, but never rename or remove."""

from __future__ import annotations

from typing import Any

from otel_causal.analysis.capture import Findings
from otel_causal.model import Violation
from otel_causal.report.terminal import caveats, headline


def check_report(findings: Findings) -> dict[str, Any]:
    return {
        "summary": headline(findings),
        "caveats": list(caveats(findings)),
        "spans": findings.spans,
        "traces": findings.traces,
        "edges": findings.tally.edges,
        "cross_clock_edges": sum(findings.tally.cross_clock.values()),
        "unresolved_edges": findings.tally.unresolved,
        "violations": [_violation(violation) for violation in findings.violations],
        "hops": [
            {"cause_clock": cause, "clock": clock, "edges": hop.edges, "violations": hop.violations}
            for (cause, clock), hop in sorted(findings.tally.hops.items())
        ],
        "clocks": [],
    }


def _violation(violation: Violation) -> dict[str, Any]:
    return {
        "rule": violation.rule,
        "class": violation.category,
        "trace_id": violation.effect.trace_id.hex(),
        "span_id": violation.effect.span_id.hex(),
        "cause_span_id": violation.cause.span_id.hex(),
        "clock": violation.effect.origin.clock,
        "cause_clock": violation.cause.origin.clock,
        "by_ns": violation.by_ns,
    }
