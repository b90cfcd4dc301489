from __future__ import annotations

import json
from pathlib import Path

import click

from otel_causal.analysis.capture import examine
from otel_causal.cli.loading import load_spans
from otel_causal.cli.options import format_option, paths_argument, with_settings
from otel_causal.report import terminal
from otel_causal.report.data import check_report
from otel_causal.server.config import Settings


@click.command()
@paths_argument
@format_option
@with_settings()
def check(paths: tuple[Path, ...], output_format: str, settings: Settings) -> int:
    """Look for effects before their causes in trace files.

    FILE may be a folder, or - for standard input.
    """
    findings = examine(load_spans(paths, settings))
    if output_format == "json":
        click.echo(json.dumps(check_report(findings)))
    else:
        click.echo(terminal.render(findings))
    return 1 if findings.violations else 0
