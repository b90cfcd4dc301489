"""Everything that can be said of a whole capture."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from otel_causal.analysis.judge import Judge
from otel_causal.analysis.tally import Tally
from otel_causal.model import Span, Violation


@dataclass
class Findings:
    spans: int
    traces: int
    tally: Tally
    violations: list[Violation]
    unnamed: list[str]  # services whose spans name no machine


def examine(spans: Iterable[Span]) -> Findings:
    judge = Judge()
    traces = judge.graph.add(spans)
    count, violations, unnamed = 0, [], set()
    for trace in traces:
        judged = judge.judge(trace)
        count += len(judged.spans)
        violations += judged.violations
        origins = (span.origin for span in judged.spans)
        unnamed |= {origin.service for origin in origins if not origin.named and not origin.device}
    for trace in list(judge.graph.traces.values()):
        judge.forget(trace)
    return Findings(count, len(traces), judge.tally, violations, sorted(unnamed))
