from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import click

from otel_causal.basics import InputError, printable
from otel_causal.cli.input import Input, with_input
from otel_causal.cli.loading import examine, load
from otel_causal.cli.output import write_whole
from otel_causal.cli.progress import Progress
from otel_causal.processor.capture import Capture
from otel_causal.processor.repair_capture import CaptureRepair, take_back
from otel_causal.report.clock_words import verdict_sentence
from otel_causal.report.source_words import what_is_missing, what_was_read
from otel_causal.report.words import counted, listed
from otel_causal.settings import Settings
from otel_causal.skew.survey import Survey
from otel_causal.sources.saved import coverage_lines
from otel_causal.sources.spans import Scope
from otel_causal.spans.encode import pack
from otel_causal.spans.json_format import to_json

_LINE_BYTES = 2**18


@click.command()
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="Where to write OTLP JSON lines.",
)
@click.option("--undo", is_flag=True, help="Restore the times that an earlier repair moved.")
@with_input("repair")
def repair(source: Input, output: Path, undo: bool, settings: Settings) -> int:
    """Move the spans of wrong clocks to where they belong, visibly and reversibly."""
    if not source.backend and source.scope != Scope():
        raise InputError("--since and --until go with --from; files are repaired whole")
    source.check_target(output)
    progress = Progress()
    capture = load(source, Capture(settings, keep_bytes=True, raw_times=True), progress)
    for fetched in capture.fetched:
        progress.tell(" ".join([what_was_read(fetched), *what_is_missing(fetched)]))
    if undo:
        lines, left = [f"Restored {counted(take_back(capture), 'span')}."], 0
    else:
        findings = examine(capture, progress, Scope())
        with progress.over_spans("Repairing", capture.spans) as advance:
            done = CaptureRepair(capture, findings, advance)
        lines, left = list(_summary(findings.survey, done)), done.largest_left
    write_whole(output, _lines(capture, progress))
    click.echo("\n".join(map(printable, lines)), err=not output.is_file())
    return 1 if left > settings.threshold else 0


def _lines(capture: Capture, progress: Progress) -> Iterator[str]:
    with progress.over_spans("Writing", capture.spans + len(capture.bad_spans)) as advance:
        for data, spans in pack(chain.from_iterable(capture.requests()), _LINE_BYTES):
            yield f"{to_json('traces', data)}\n"
            advance(spans)
    yield from coverage_lines(capture.fetched)


def _summary(survey: Survey, done: CaptureRepair) -> Iterator[str]:
    spans, traces = counted(done.moved.total(), "span"), counted(done.outcomes["repaired"], "trace")
    yield f"Moved {spans} in {traces}; {counted(done.violations_left, 'violation')} left."
    if verdict := verdict_sentence(survey):
        yield verdict
    doubted = {c.id for c in survey.clocks.values() if c.verdict in ("suspect", "unknown")}
    if guessed := [clock for clock, _ in done.moved.most_common() if clock in doubted]:
        advice = "" if survey.references else " If you know a good clock, name it with --reference."
        yield f"Spans on {listed(guessed)} moved to fit, though those clocks may be right.{advice}"
    if done.unmendable:
        left = counted(done.unmendable, "violation")
        yield f"Not moved, since no clock is shown to be wrong for them: {left}."
    if alone := done.outcomes["unsatisfiable"]:
        yield (
            f"Left alone: {counted(alone, 'trace')}, for contradictory times, an unnamed clock,"
            " or a shift past --max-shift."
        )
