from __future__ import annotations

import json

import click

from otel_causal.basics import printable
from otel_causal.cli import options
from otel_causal.cli.input import Input, with_input
from otel_causal.cli.loading import examine, load
from otel_causal.cli.progress import Progress
from otel_causal.latency import words
from otel_causal.latency.table import latency_of
from otel_causal.processor.capture import Capture
from otel_causal.report import clock_words, source_words
from otel_causal.report.words import unnamed_clocks
from otel_causal.settings import Settings


@click.command()
@options.format_option
@with_input()
def latency(source: Input, output_format: str, settings: Settings) -> int:
    """Say where a request's time goes: each stage and hop, as reported and on corrected clocks.

    FILE may be a folder, or - for standard input. With --from, the period is the last hour unless
    --since or --until is given.
    """
    progress = Progress()
    capture = load(source, Capture(settings, raw_times=True), progress)
    findings = examine(capture, progress, source.scope)
    found = latency_of(capture.processor.memory.rows(), findings.survey)
    caveats = [*filter(None, [clock_words.verdict_sentence(findings.survey)]), *words.notes(found)]
    caveats += [unnamed_clocks(findings.unnamed)] if findings.unnamed else []
    caveats += source_words.caveats(findings.fetched)
    summary = words.summary(found)
    if output_format == "json":
        click.echo(json.dumps({"summary": summary, "caveats": caveats, **words.as_json(found)}))
    else:
        lines = [summary, "", *words.table(found), *([""] if caveats else []), *caveats]
        click.echo("\n".join(map(printable, lines)))
    return 0
