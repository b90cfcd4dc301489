"""Everything that can be said of a whole capture."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from otel_causal.basics import MS
from otel_causal.processor.judge import Judge
from otel_causal.rules.tally import Tally
from otel_causal.rules.trace import Judged
from otel_causal.skew.solve import solve
from otel_causal.skew.survey import Survey
from otel_causal.spans.model import Span, Violation

_MOST_SLICES = 150_000
_TRACES_AT_ONCE = 2000


@dataclass
class Findings:
    spans: int
    traces: int | None  # None in `serve`, which may meet a trace more than once
    tally: Tally
    violations: list[Violation]
    unnamed: list[str]  # services whose spans name no machine
    survey: Survey
    judge: Judge
    judged: list[Judged]


def examine(
    spans: Iterable[Span],
    threshold: int = MS,
    reference: str | None = None,
    most_clocks: int = 10_000,
) -> Findings:
    judge = Judge(most_clocks, _MOST_SLICES, for_repair=True)
    traces = judge.graph.add(spans)
    # In time order, so that the result does not depend on how the files were put together.
    traces.sort(key=lambda trace: (min(span.start for span in trace.pending), trace.trace_id))
    judged: list[Judged] = []
    for start in range(0, len(traces), _TRACES_AT_ONCE):
        judged += judge.judge(traces[start : start + _TRACES_AT_ONCE])
    judge.tally.unresolved = sum(len(trace.unresolved) for trace in judge.graph.traces.values())
    origins = {span.origin for part in judged for span in part.spans}
    return Findings(
        spans=sum(len(part.spans) for part in judged),
        traces=len(traces),
        tally=judge.tally,
        violations=[violation for part in judged for violation in part.violations],
        unnamed=sorted({o.service for o in origins if not o.named and not o.device}),
        survey=solve(judge.evidence, threshold, reference),
        judge=judge,
        judged=judged,
    )
