from __future__ import annotations

import json
from pathlib import Path

import click

from otel_causal.analysis.capture import Findings
from otel_causal.analysis.repair import Repairer
from otel_causal.cli import options
from otel_causal.cli.loading import examine_with, load_period
from otel_causal.cli.output import check_target, write_whole
from otel_causal.report import terminal
from otel_causal.report.data import check_report
from otel_causal.report.page import render_page
from otel_causal.report.page_data import page_data, trace_view, worst_traces
from otel_causal.server.config import Settings


@click.command()
@options.paths_argument
@options.format_option
@options.html_option
@options.period_options
@options.with_settings()
def check(
    paths: tuple[Path, ...],
    output_format: str,
    html: Path | None,
    since: int | None,
    until: int | None,
    settings: Settings,
) -> int:
    """Find effects before their causes in trace files, and name the wrong clock.

    FILE may be a folder, or - for standard input.
    """
    if html:
        check_target(html, paths)
    findings = examine_with(load_period(paths, settings, since, until), settings)
    if html:
        write_whole(html, [_page(findings, settings)])
    if output_format == "json":
        click.echo(json.dumps(check_report(findings)))
    else:
        click.echo(terminal.render(findings))
    return 1 if terminal.status(findings) == "problem" else 0


def _page(findings: Findings, settings: Settings) -> str:
    graph = findings.judge.graph
    repairer = Repairer(graph, findings.survey, settings.max_shift)
    views = [trace_view(graph, t, repairer.preview(t)) for t in worst_traces(findings.judged)]
    return render_page(page_data(findings, views, live=False))
