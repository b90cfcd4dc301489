from __future__ import annotations

import json
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import click

from otel_causal.basics import InputError
from otel_causal.cli import options
from otel_causal.cli.input import Input, with_input
from otel_causal.cli.loading import examine, load
from otel_causal.cli.output import write_whole
from otel_causal.cli.progress import Progress
from otel_causal.library import notes_on
from otel_causal.processor.capture import Capture, Findings
from otel_causal.replay.data import MOST_EVENTS
from otel_causal.replay.history import Replay
from otel_causal.report import terminal
from otel_causal.report.data import check_report
from otel_causal.report.page import render_page
from otel_causal.report.page_data import page_data, trace_view, worst_traces
from otel_causal.settings import Settings
from otel_causal.skew.repair import Repairer


@click.command()
@click.option(
    "--trace", metavar="ID", help="Say why this trace looks wrong. Its page's address will do."
)
@options.format_option
@options.html_option
@with_input("check")
def check(source: Input, output_format: str, html: Path | None, settings: Settings) -> int:
    """Find effects before their causes in a backend or in files, and name the wrong clock.

    FILE may be a folder, or - for standard input. With --from, the period is the last hour unless
    --since or --until is given.
    """
    source.check_target(html)
    progress = Progress()
    capture = load(source, Capture(settings), progress)
    findings = examine(capture, progress, source.scope)
    if html:
        write_whole(html, [_page(capture, findings)])
    if output_format == "json":
        report = check_report(findings)
        report["caveats"] += notes_on(capture)
        click.echo(json.dumps(report))
    else:
        click.echo(terminal.render(findings))
    return 1 if terminal.status(findings) == "problem" else 0


def _page(capture: Capture, findings: Findings) -> str:
    repairer = Repairer(findings.survey, capture.settings.max_shift, {})
    by_trace = defaultdict(list)
    for violation in findings.violations:
        by_trace[violation.effect.trace].append(violation)
    worst = capture.whole(worst_traces(by_trace))
    if (asked := findings.asked) and asked.violations:
        worst = [asked, *(trace for trace in worst if trace.key != asked.key)]
    views = [trace_view(trace, repairer.preview(trace)) for trace in worst if trace.violations]
    data = page_data(findings, views, live=False)
    if worst and 2 * len(worst[0].spans) <= MOST_EVENTS:
        with suppress(InputError):  # its evidence may allow no order at all
            data["replay"] = Replay(worst[:1], findings).page_view()
    return render_page(data, ["report", "replay"] if "replay" in data else ["report"])
