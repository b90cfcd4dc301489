from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import click

from otel_causal.basics import InputError, printable
from otel_causal.cli import progress
from otel_causal.cli.input import Input, with_input
from otel_causal.cli.loading import examine, load
from otel_causal.cli.output import STANDARD_OUTPUT, write_whole
from otel_causal.processor.capture import Capture
from otel_causal.processor.repair_capture import CaptureRepair, take_back
from otel_causal.report.clock_words import verdict_sentence
from otel_causal.report.repair_words import Notes
from otel_causal.report.source_words import what_is_missing, what_was_read
from otel_causal.report.words import counted, listed
from otel_causal.settings import Settings
from otel_causal.skew.survey import Survey
from otel_causal.sources.formats.saved import coverage_lines
from otel_causal.sources.formats.writers import WRITERS
from otel_causal.sources.spans import Scope
from otel_causal.spans.encode import pack
from otel_causal.spans.usual_json import to_usual_json

_LINE_BYTES = 2**18


@click.command()
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="Where to write the spans, or - for standard output.",
)
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["otlp", *WRITERS]),
    default="otlp",
    help="OTLP JSON lines, or the JSON that Jaeger's or Zipkin's UI opens.",
    show_default=True,
)
@click.option("--trace", metavar="ID", help="Write only this trace. Its page's address will do.")
@click.option("--undo", is_flag=True, help="Restore the times that an earlier repair moved.")
@with_input("repair")
def repair(source: Input, output: Path, output_format: str, undo: bool, settings: Settings) -> int:
    """Move the spans of wrong clocks to where they belong, visibly and reversibly."""
    since, until, trace = source.scope
    if not source.backend and (since, until) != (None, None):
        raise InputError("--since and --until go with --from; files are repaired whole")
    source.check_target(output)
    capture = load(source, Capture(settings, keep_bytes=True, raw_times=True))
    for fetched in capture.fetched:
        progress.tell(" ".join([what_was_read(fetched), *what_is_missing(fetched)]))
    if capture.other_signals and (trace or output_format in WRITERS):
        progress.tell(
            "Logs and metrics are left out: they are written only as OTLP, with no --trace."
        )
        capture.other_signals.clear()
    if undo:
        if trace:
            capture.one(trace)  # which refuses one that is not there
        spans, records = take_back(capture)
        others = f", and {records:,} of the log records and exemplars" * bool(records)
        lines, left, notes = [f"Restored {counted(spans, 'span')}{others}."], 0, {}
    else:
        if not capture.spans:
            raise InputError("there are only logs or metrics; give the files with their spans too")
        findings = examine(capture, Scope(trace=trace))
        with progress.over_spans("Repairing", capture.spans) as advance:
            done = CaptureRepair(capture, findings, advance)
        lines, left = list(_summary(findings.survey, done)), done.largest_left
        notes = _notes(findings.survey, done) if output_format in WRITERS else {}
    requests = _requests(capture, trace)
    if output_format in WRITERS:
        write_whole(output, WRITERS[output_format](requests, notes))
    else:
        write_whole(output, _otlp_lines(requests, capture, is_whole=not trace))
    is_piped = output == STANDARD_OUTPUT or not output.is_file()
    click.echo("\n".join(map(printable, lines)), err=is_piped)
    return 1 if left > settings.threshold else 0


def _requests(capture: Capture, trace: str | None) -> Iterator[bytes]:
    with progress.over_spans("Writing", capture.spans + len(capture.bad_spans)) as advance:
        for data, spans in pack(chain.from_iterable(capture.requests(trace)), _LINE_BYTES):
            yield data
            advance(spans)


def _otlp_lines(requests: Iterator[bytes], capture: Capture, is_whole: bool) -> Iterator[str]:
    yield from (f"{to_usual_json('traces', data)}\n" for data in requests)
    if is_whole:
        yield from (f"{to_usual_json(signal, data)}\n" for signal, data in capture.other_signals)
        yield from coverage_lines(capture.fetched)


def _notes(survey: Survey, done: CaptureRepair) -> dict[tuple[bytes, bytes, int], str]:
    notes = Notes(survey)
    return {
        (span.trace_id, span.span_id, span.kind): notes.of(span.origin, by)
        for span, by in done.moved.items()
    }


def _summary(survey: Survey, done: CaptureRepair) -> Iterator[str]:
    spans, traces = counted(len(done.moved), "span"), counted(done.outcomes["repaired"], "trace")
    yield f"Moved {spans} in {traces}; {counted(done.violations_left, 'violation')} left."
    if done.moved_records:
        yield f"Log records and exemplars that moved with them: {done.moved_records:,}."
    if verdict := verdict_sentence(survey):
        yield verdict
    doubted = {c.id for c in survey.clocks.values() if c.verdict in ("suspect", "unknown")}
    moved = Counter(survey.name_of(span.origin) for span in done.moved)
    if guessed := [clock for clock, _ in moved.most_common() if clock in doubted]:
        advice = "" if survey.references else " If you know a good clock, name it with --reference."
        which = "that clock" if len(guessed) == 1 else "those clocks"
        yield f"Spans on {listed(guessed)} moved to fit, though {which} may be right.{advice}"
    if done.unmendable:
        left = counted(done.unmendable, "violation")
        yield f"Not moved, since no clock is shown to be wrong for them: {left}."
    if alone := done.outcomes["unsatisfiable"]:
        yield (
            f"Left alone: {counted(alone, 'trace')}, for contradictory times, an unnamed clock,"
            " or a shift past --max-shift."
        )
