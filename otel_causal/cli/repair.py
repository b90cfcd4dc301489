from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import click

from otel_causal.cli import options
from otel_causal.cli.loading import examine_with, load_spans
from otel_causal.cli.output import check_target, write_whole
from otel_causal.processor.repair_capture import CaptureRepair, take_back_shifts
from otel_causal.report.clock_words import verdict_sentence
from otel_causal.report.words import counted, listed, printable
from otel_causal.settings import Settings
from otel_causal.skew.survey import Survey
from otel_causal.sources.spans import Skipped
from otel_causal.spans.annotate import set_attributes, witnesses
from otel_causal.spans.encode import in_order, pack
from otel_causal.spans.json_format import to_json
from otel_causal.spans.model import Span
from otel_causal.spans.shift import is_ranked, shift, unshift

_LINE_BYTES = 2**18


@click.command()
@options.paths_argument
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="Where to write OTLP JSON lines.",
)
@click.option("--undo", is_flag=True, help="Restore the times that an earlier repair moved.")
@options.with_settings()
def repair(paths: tuple[Path, ...], output: Path, undo: bool, settings: Settings) -> int:
    """Move the spans of wrong clocks to where they belong, visibly and reversibly."""
    check_target(output, paths)
    skipped = Skipped()
    spans = load_spans(paths, settings, skipped, keep_bytes=True)
    lines, left = _undo(spans) if undo else _repair(spans, settings)
    requests = pack([*in_order(spans), *skipped.bad_spans], _LINE_BYTES)
    write_whole(output, (f"{to_json('traces', data)}\n" for data, _ in requests))
    click.echo("\n".join(map(printable, lines)), err=not output.is_file())
    return 1 if left else 0


def _undo(spans: list[Span]) -> tuple[list[str], int]:
    for span in spans:
        unshift(span)
    return [f"Restored {counted(sum(bool(span.shift) for span in spans), 'span')}."], 0


def _repair(spans: list[Span], settings: Settings) -> tuple[list[str], int]:
    earlier = take_back_shifts(spans)
    findings = examine_with(spans, settings)
    plan, moved = CaptureRepair(findings, settings.max_shift, earlier), Counter[str]()
    for _, of_trace, violations in findings.judged:
        for span, witness in witnesses(of_trace, violations):
            total = plan.shift(span)
            if total is None or total == earlier.get(span):
                continue
            if witness and not is_ranked(span):
                set_attributes(span, witness)
            by = total - earlier.get(span, 0)
            shift(span, by, total)
            moved.update([span.origin.clock] if by else [])
    local = sum(not violation.crosses_clocks for violation in findings.violations)
    left = plan.cross_clock_violations_left + local
    return list(_summary(findings.survey, plan, moved, left, local)), left


def _summary(
    survey: Survey, plan: CaptureRepair, moved: Counter[str], left: int, local: int
) -> Iterator[str]:
    traces = counted(plan.counts["repaired"], "trace")
    yield f"Moved {counted(moved.total(), 'span')} in {traces}; {counted(left, 'violation')} left."
    if verdict := verdict_sentence(survey):
        yield verdict
    blamed = {clock.id for clock in survey.clocks.values() if clock.is_blamed}
    if guessed := [clock for clock, _ in moved.most_common() if clock not in blamed]:
        yield (
            f"Spans on {listed(guessed)} moved to fit their traces, though those clocks may be"
            " right. If you know a good clock, name it with --reference."
        )
    if local:
        yield f"Within one clock, where no shift helps: {counted(local, 'violation')}."
    if alone := plan.counts["unsatisfiable"]:
        yield (
            f"Left alone: {counted(alone, 'trace')}, for contradictory times, an unnamed clock,"
            " or a shift past --max-shift."
        )
