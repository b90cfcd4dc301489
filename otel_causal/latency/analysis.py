"""From spans to all that `latency` tells."""

from __future__ import annotations

from dataclasses import dataclass, field

from otel_causal.latency.examples import Example, examples_of
from otel_causal.latency.kinds import Kind, kinds_of
from otel_causal.latency.lengths import lengths_in
from otel_causal.latency.requests import LeftOut, Requests
from otel_causal.latency.table import Row, Table
from otel_causal.latency.times import Times
from otel_causal.processor.memory import Rows
from otel_causal.skew.survey import Survey


@dataclass
class Latency:
    """Each list has the largest first."""

    left_out: LeftOut
    rootless: int = 0  # requests that begin with a span whose parent is missing
    whole: Row | None = None
    total: float = 0  # of all the requests' time
    rows: list[Row] = field(default_factory=list)
    more_rows: int = 0
    apart: list[Row] = field(default_factory=list)
    first_tokens: list[Row] = field(default_factory=list)
    kinds: list[Kind] = field(default_factory=list)
    more_kinds: int = 0
    examples: dict[int, Example] = field(default_factory=dict)  # by root

    def share(self, row: Row) -> float:
        return min(row.total / max(self.total, 1), 1)


def latency_of(rows: Rows, survey: Survey) -> Latency:
    requests = Requests(rows, survey)
    if not len(requests):
        return Latency(requests.left_out)
    times = Times(requests, survey)
    *lengths, critical = lengths_in(requests, times, rows.timings, survey.threshold)
    path, apart, wholes, tokens = (Table(requests, one, survey.threshold) for one in lengths)
    largest, (kinds, count) = path.largest(), kinds_of(requests, wholes, path)
    roots = [root for kind in kinds for root in kind.examples]
    return Latency(
        requests.left_out,
        rootless=requests.rootless,
        whole=wholes.largest()[0],
        total=float(path.totals.sum()),
        rows=largest,
        more_rows=len(path.totals) - len(largest),
        apart=apart.largest(),
        first_tokens=tokens.largest(),
        kinds=kinds,
        more_kinds=count - len(kinds),
        examples=examples_of(requests, times, critical, roots),
    )
