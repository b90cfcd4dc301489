from __future__ import annotations

import json
from pathlib import Path

import click

from otel_causal.basics import printable
from otel_causal.cli import options
from otel_causal.cli.input import Input, with_input
from otel_causal.cli.loading import examine, load
from otel_causal.cli.output import write_whole
from otel_causal.latency import terminal, words
from otel_causal.latency.analysis import latency_of
from otel_causal.latency.data import as_json, for_a_page
from otel_causal.processor.capture import Capture, Findings
from otel_causal.report import clock_words, source_words
from otel_causal.report.headline import Headline
from otel_causal.report.page import render_page
from otel_causal.report.words import unnamed_clocks
from otel_causal.settings import Settings


@click.command()
@options.format_option
@options.html_option
@with_input()
def latency(source: Input, output_format: str, html: Path | None, settings: Settings) -> int:
    """Say where a request's time goes, by its critical path on corrected clocks.

    FILE may be a folder, or - for standard input. With --from, the period is the last hour unless
    --since or --until is given.
    """
    source.check_target(html)
    capture = load(source, Capture(settings, raw_times=True))
    findings = examine(capture, source.scope)
    found = latency_of(capture.processor.memory.rows(), findings.survey)
    summary, caveats = words.summary(found), _caveats(findings)
    if html:
        headline = Headline("unknown" if summary.startswith("Cannot tell") else "answer", summary)
        data = {"caveats": caveats, "latency": for_a_page(found, findings.link)}
        write_whole(html, [render_page(headline, data, ["latency"])])
    caveats += words.notes(found, terminal.shown(found))
    if output_format == "json":
        click.echo(json.dumps({"summary": summary, "caveats": caveats, **as_json(found)}))
    else:
        lines = [*terminal.lines(found), *([""] if caveats else []), *caveats]
        click.echo("\n".join(map(printable, lines)))
    return 0


def _caveats(findings: Findings) -> list[str]:
    caveats = [*filter(None, [clock_words.verdict_sentence(findings.survey)])]
    caveats += [unnamed_clocks(findings.unnamed)] if findings.unnamed else []
    return [*caveats, *source_words.caveats(findings.fetched)]
