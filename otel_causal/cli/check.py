from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path

import click

from otel_causal.basics import InputError
from otel_causal.cli import options
from otel_causal.cli.loading import examine_with, load_period
from otel_causal.cli.output import check_target, write_whole
from otel_causal.processor.capture import Findings
from otel_causal.replay.data import MOST_EVENTS
from otel_causal.replay.history import Replay
from otel_causal.report import terminal
from otel_causal.report.data import check_report
from otel_causal.report.page import render_page
from otel_causal.report.page_data import page_data, trace_view, worst_traces
from otel_causal.settings import Settings
from otel_causal.skew.repair import Repairer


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
    worst = worst_traces(findings.judged)
    views = [trace_view(graph, judged, repairer.preview(judged)) for judged in worst]
    data = page_data(findings, views, live=False)
    if worst and 2 * len(worst[0].spans) <= MOST_EVENTS:
        with suppress(InputError):  # its evidence may allow no order at all
            data["replay"] = Replay(findings, worst[0].trace.trace_id.hex()).page_view()
    return render_page(data, ["report", "replay"] if "replay" in data else ["report"])
