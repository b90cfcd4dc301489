"""Run the processor on a whole capture, in which every span is known before any is judged."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from otel_causal.basics import MS, SECOND, InputError
from otel_causal.processor.processor import Processor
from otel_causal.rules.judgement import Judgement
from otel_causal.rules.tally import Tally
from otel_causal.rules.trace import Trace
from otel_causal.settings import Settings
from otel_causal.skew.evidence import Sample
from otel_causal.skew.solve import solve
from otel_causal.skew.survey import Survey
from otel_causal.skew.time_services import TimeServices
from otel_causal.spans.encode import Run, by_trace, runs_of
from otel_causal.spans.kernels import Column, Records, distinct, is_in, medians_in, run_starts
from otel_causal.spans.model import Origin, Violation
from otel_causal.spans.request import read_request
from otel_causal.spans.scan import BYTES_AT_ONCE
from otel_causal.spans.schema import Signal
from otel_causal.spans.table import COLLECTIVE, SPAN, trace_key, trace_keys

_MOST_ROWS = 250_000
_SPANS_AT_ONCE = 2**16
_WEEKS = 14 * 86_400 * SECOND


@dataclass
class Fetched:
    """How much of a backend's traces a capture has."""

    backend: str
    url: str
    since: int
    until: int
    services: list[str]  # empty for all
    traces: int
    is_sample: bool
    missing: list[str]  # phrases
    trace_url: str | None


@dataclass
class Findings:
    spans: int
    traces: int | None  # None in `serve`, which may meet a trace more than once
    tally: Tally
    unnamed: list[str]  # services whose spans name no machine
    survey: Survey
    sample: Sample
    violations: list[Violation] = field(default_factory=list)
    was_repaired: bool = False
    gaps: Counter[tuple[str, str]] = field(default_factory=Counter)  # by noun and note
    fetched: list[Fetched] = field(default_factory=list)
    trace_url: str | None = None
    asked: Trace | None = None  # the one that the user asked about

    max_shift: int = Settings.max_shift
    waiting: str | None = None  # in `serve`, what for
    blind_spots: list[str] = field(default_factory=list)  # sentences that rule out an all-clear
    notes: list[str] = field(default_factory=list)

    @property
    def is_live(self) -> bool:
        return self.traces is None

    def link(self, trace_id: str) -> str | None:
        return self.trace_url and self.trace_url.replace("{trace_id}", trace_id)


class Capture:
    """Add every request, then `close`, and then `examine`.

    Without `keep_bytes`, a span takes only its row. `raw_times` takes back earlier repairs.
    """

    def __init__(
        self, settings: Settings, keep_bytes: bool = False, raw_times: bool = False
    ) -> None:
        self.settings, self.keep_bytes = settings, keep_bytes
        self.processor = Processor(settings, _MOST_ROWS, raw_times)
        self.origins: set[Origin] = set()
        self.collectives = [np.zeros(0, COLLECTIVE)]
        self.reports: list[tuple[int, bytes]] = []
        self.bad_spans: list[Run] = []
        self.other_signals: list[tuple[Signal, bytes]] = []  # kept with the bytes, for repair
        self.bad_stamps, self.gaps = 0, Counter[tuple[str, str]]()
        self.fetched: list[Fetched] = []
        self.time_services = TimeServices()
        self.judgements: list[Judgement] = []  # kept with the bytes, for repair
        # Each trace, in the order of their starts, and how many spans it has.
        self.traces, self._sizes = np.zeros(0, np.uint64), np.zeros(0, int)

    @property
    def spans(self) -> int:
        return self.processor.memory.spans.count

    def add(self, data: bytes) -> None:
        request = read_request(data)
        self.bad_spans += request.bad_spans
        self.processor.add(request)
        if self.processor.unscanned >= BYTES_AT_ONCE:
            self._scan()

    def _scan(self) -> None:
        for table in self.processor.scan(self.processor.take_unscanned()):
            self.collectives.append(table.collectives)
            self.reports += table.reports
            self.bad_stamps += table.bad_stamps
        if not self.keep_bytes:
            self.processor.hold.pop(len(self.processor.hold.requests))

    def close(self) -> Capture:
        """Time order makes the result the same however the files were put together."""
        self._scan()
        labels, numbers = self.processor.memory.labels, self._column(lambda spans: spans["origin"])
        self.origins = {labels.values[number] for number in np.bincount(numbers).nonzero()[0]}
        traces, starts = self._column(trace_keys), self._column(lambda spans: spans["start"])
        order = traces.argsort()
        traces, starts = traces.take(order), starts.take(order)
        firsts = run_starts(traces)
        order = np.minimum.reduceat(starts, firsts).argsort(kind="stable")
        self.traces, self._sizes = traces[firsts][order], np.diff(firsts, append=len(traces))[order]
        return self

    def extent(self) -> tuple[int, int]:
        """The first and the last start."""
        starts = self._column(lambda spans: spans["start"][spans["start"] != 0])
        return (int(starts.min()), int(starts.max())) if len(starts) else (0, 0)

    def usual_extent(self) -> tuple[int, int]:
        """The same, without the spans of a clock that is weeks off."""
        starts = self._column(lambda spans: spans["start"])
        middle = int(np.median(starts))
        starts = np.append(starts[np.abs(starts - float(middle)) < _WEEKS], middle)
        return int(starts.min()), int(starts.max())

    def narrow(self, since: int | None, until: int | None, also: str | None = None) -> Capture:
        """To whole traces, so that no edge is cut. A trace counts if any of its spans overlaps."""
        if since is not None or until is not None:
            inside = self._column(
                lambda s: trace_keys(s)[overlaps(s["start"], s["end"], since, until)]
            )
            inside = np.append(inside, np.array([_key(also)] if also else [], np.uint64))
            self.processor.memory.keep_only(inside := distinct(inside))
            self.collectives = [one[is_in(one["trace"], inside)] for one in self.collectives]
            self.close()
        return self

    def by_period(self, length: int) -> Iterator[tuple[int, Column, set[Origin]]]:
        """Each period's start, with its traces and their origins. A trace is dated by its middle
        span, which a few wrong clocks do not move."""
        spans, labels = self._column(lambda spans: spans), self.processor.memory.labels
        traces, trace = np.unique(trace_keys(spans), return_inverse=True)
        periods = medians_in(trace, spans["start"] // length, len(traces)).astype(int)
        for period in distinct(periods)[::-1].tolist():
            numbers = distinct(spans["origin"][periods[trace] == period]).tolist()
            origins = {labels.values[number] for number in numbers}
            yield period * length, traces[periods == period], origins

    def _column(self, of: Callable[[Records], Column]) -> Column:
        parts = self.processor.memory.spans.parts or [np.zeros(0, SPAN)]
        return np.concatenate([of(part) for part in parts])

    def examine(self, advance: Callable[[int], object] = int) -> Findings:
        """`advance` is told of each number of spans that has been judged."""
        findings = self._judge(advance)
        if _must_be_judged_again(findings):
            self.processor.start_again(findings.survey.habits)
            del findings
            findings = self._judge(int)
        findings.survey.blame(findings.violations)
        return findings

    def _judge(self, advance: Callable[[int], object]) -> Findings:
        processor, settings = self.processor, self.settings
        violations: list[Violation] = []
        self.judgements = []
        for traces in self._batches():
            pending = processor.memory.take_pending(traces, processor.memory.next_serial)
            judgement = processor.judge(traces, *pending).judgement
            violations += [one for found in judgement.violations.values() for one in found]
            if self.keep_bytes:
                self.judgements.append(judgement)
            advance(judgement.fresh)
        processor.memory.count_unresolved(processor.tally)
        sample = processor.evidence.sample()
        judging = settings.threshold, settings.reference, settings.ignore
        return Findings(
            spans=self.spans,
            traces=len(self.traces),
            tally=processor.tally,
            unnamed=unnamed_services(self.origins),
            survey=solve(sample, *judging, time_services=self.time_services),
            sample=sample,
            violations=violations,
            was_repaired=bool(self._column(lambda spans: spans["shift"] != 0).any()),
            gaps=self.gaps,
            fetched=self.fetched,
            max_shift=settings.max_shift,
            trace_url=settings.trace_url
            or (self.fetched[0].trace_url if len(self.fetched) == 1 else None),
        )

    def _batches(self) -> list[Column]:
        cuts = np.diff(self._sizes.cumsum() // _SPANS_AT_ONCE).nonzero()[0] + 1
        return np.split(self.traces, cuts) if len(self.traces) else []

    def requests(self, trace_id: str | None = None) -> Iterator[list[Run]]:
        """What was read, as it now stands. Spans with bad ids come last, in one more request."""
        requests = (runs_of(request.layout.edited()[0]) for request in self.processor.hold.requests)
        if trace_id:
            wanted = bytes.fromhex(trace_id.zfill(32))
            yield from filter(None, (by_trace(runs).get(wanted) for runs in requests))
            return
        yield from requests
        if self.bad_spans:
            yield self.bad_spans

    def one(self, trace_id: str) -> Trace:
        if not (found := self.whole([_key(trace_id)])):
            traces = f"{len(self.traces):,} trace{'s' * (len(self.traces) != 1)}"
            raise InputError(f"no trace {trace_id} among the {traces} read")
        return found[0]

    def whole(self, traces: Column | list[int]) -> list[Trace]:
        """These traces as objects, once the capture has been examined."""
        return self.processor.revisit(traces).traces(range(len(traces)))


def _key(digits: str) -> int:
    return trace_key(bytes.fromhex(digits.zfill(32)))


def _must_be_judged_again(findings: Findings) -> bool:
    """With the habits that only the whole capture could show. Whole milliseconds are mostly
    allowed for already."""
    habits = findings.survey.habits
    if habits.backdated or habits.queued or max(habits.ticks.values(), default=0) > MS:
        return True
    ends = (span for found in findings.violations for span in (found.cause, found.effect))
    return any(habits.tick(span.origin) > span.resolution for span in ends)


def overlaps(start: Column, end: Column, since: int | None, until: int | None) -> Column:
    """Whether each span has a part in the period. One with no start is in no bounded period."""
    found = np.ones(len(start), bool)
    if since is not None:
        found &= (start != 0) & (np.maximum(start, end) >= since)
    if until is not None:
        found &= (start != 0) & (start <= until)
    return found


def unnamed_services(origins: Iterable[Origin]) -> list[str]:
    return sorted({origin.service for origin in origins if not origin.named and not origin.device})
