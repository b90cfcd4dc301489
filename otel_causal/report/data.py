"""`check` as JSON. Keys are public: add, but never rename or remove."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from otel_causal.processor.capture import Fetched, Findings
from otel_causal.report import trace_words
from otel_causal.report.clock_words import explanation
from otel_causal.report.verdict import caveats, headline_of
from otel_causal.rules.habits import Habits
from otel_causal.rules.tally import hop_of
from otel_causal.rules.trace import Trace
from otel_causal.skew.survey import Clock, Survey, Witness
from otel_causal.spans.model import Violation

_MOST_NAMED = 20


def check_report(findings: Findings) -> dict[str, Any]:
    return {
        "summary": headline_of(findings).summary,
        "caveats": list(caveats(findings)),
        "spans": findings.spans,
        "traces": findings.traces,
        "edges": findings.tally.edges,
        "cross_clock_edges": sum(findings.tally.cross_clock.values()),
        "unresolved_edges": findings.tally.unresolved,
        "violations": [_violation(findings, one) for one in findings.violations],
        "hops": hops(findings),
        **clocks_report(findings.survey),
        "fetched": list(map(_fetched, findings.fetched)),
        "trace": findings.asked and _asked(findings, findings.asked),
    }


def _fetched(found: Fetched) -> dict[str, Any]:
    return {
        "backend": found.backend,
        "url": found.url,
        "since_ns": found.since,
        "until_ns": found.until,
        "traces": found.traces,
        "is_sample": found.is_sample,
        "missing": found.missing,
    }


def _asked(findings: Findings, trace: Trace) -> dict[str, Any]:
    trace_id = trace.spans[0].trace_id.hex()
    return {
        "trace_id": trace_id,
        "trace_url": findings.link(trace_id),
        "summary": trace_words.answer(trace, findings.survey),
        "violations": [_violation(findings, one) for one in trace.violations],
    }


def clocks_report(survey: Survey) -> dict[str, Any]:
    return {
        "clocks": [clock(found) for found in survey.worst_first()],
        "contradictions": survey.contradictions,
        "incidents": [
            {
                "clock": found.clock,
                "from_ns": found.start,
                "until_ns": None if found.lasts else found.end,
                "peak_ns": found.peak,
                "state": found.state,
                "last_seen_ns": found.end,
            }
            for found in survey.incidents
        ],
        "ignored": sorted(survey.ignored),
        "habits": list(_habits(survey.habits)),
    }


def _habits(habits: Habits) -> Iterator[dict[str, Any]]:
    blank = dict.fromkeys(("kind", "service", "clock", "operation", "tick_ns"))
    for (name, service), tick in sorted(habits.ticks.items()):
        yield blank | {"kind": "tick", "service": service, "clock": name, "tick_ns": tick}
    for kind, operations in (("backdated", habits.backdated), ("queued", habits.queued)):
        for service, operation in sorted(operations):
            text = operation.decode(errors="replace")
            yield blank | {"kind": kind, "service": service, "operation": text}


def clock(found: Clock) -> dict[str, Any]:
    return {
        "id": found.id,
        "verdict": found.verdict,
        "basis": found.basis,
        "offset_ns": found.offset,
        "min_ns": found.low,
        "max_ns": found.high,
        "reference": found.reference,
        "drift_ppm": None if found.drift is None else round(found.drift * 1e6, 2),
        "steps": [{"at_ns": at, "by_ns": by} for at, by in found.steps],
        "explanation": explanation(found),
        "max_error_ns": found.max_error,
        "conflicts_with": found.opponents[:_MOST_NAMED],
        "witnesses": list(map(_witness, found.witnesses)),
    }


def _witness(found: Witness) -> dict[str, Any]:
    return {
        "ahead": found.ahead,
        "behind": found.behind,
        "by_ns": found.by,
        "event": found.event,
        "operation": found.operation,
        "trace_id": found.trace_id,
        "edges": found.edges,
    }


def hops(findings: Findings) -> list[dict[str, Any]]:
    margins, worst = findings.survey.margins, defaultdict[tuple[str, str], int](int)
    for violation in findings.violations:
        if margins.get(key := hop_of(violation), 0) >= 0:  # the estimator passed over it as a stray
            worst[key] = min(worst[key], -violation.by_ns)
    return [
        {
            "cause_clock": key[0],
            "clock": key[1],
            "edges": hop.edges,
            "violations": hop.violations,
            "margin_ns": worst.get(key) or margins.get(key),
        }
        for key, hop in sorted(findings.tally.hops.items())
    ]


def _violation(findings: Findings, violation: Violation) -> dict[str, Any]:
    return {
        "rule": violation.rule,
        "class": violation.category,
        "trace_id": violation.effect.trace_id.hex(),
        "span_id": violation.effect.span_id.hex(),
        "cause_span_id": violation.cause.span_id.hex(),
        "clock": violation.effect.origin.clock,
        "cause_clock": violation.cause.origin.clock,
        "by_ns": violation.by_ns,
        "blamed_clock": violation.blamed,
        "trace_url": findings.link(violation.effect.trace_id.hex()),
    }
