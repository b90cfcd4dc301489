from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path

import click

from otel_causal.basics import InputError
from otel_causal.cli import options
from otel_causal.cli.input import Input, with_input
from otel_causal.cli.loading import examine, load
from otel_causal.cli.output import write_whole
from otel_causal.latency.analysis import latency_of
from otel_causal.latency.data import for_a_page
from otel_causal.library import notes_on
from otel_causal.processor.capture import Capture, Findings
from otel_causal.repairs.repairer import Repairer
from otel_causal.replay.data import MOST_EVENTS
from otel_causal.replay.history import Replay
from otel_causal.report import terminal
from otel_causal.report.data import check_report
from otel_causal.report.history import History
from otel_causal.report.page import render_page
from otel_causal.report.page_data import page_data
from otel_causal.report.verdict import headline_of
from otel_causal.report.witnesses import witness, worst_of_each_hop
from otel_causal.report.words import severity
from otel_causal.settings import Settings

_SPANS_TIMED = 100_000  # so that the page adds little to a large check


@click.command()
@click.option(
    "--trace", metavar="ID", help="Say why this trace looks wrong. Its page's address will do."
)
@options.format_option
@options.html_option
@with_input("check", "repair")
def check(source: Input, output_format: str, html: Path | None, settings: Settings) -> int:
    """Find effects before their causes in a backend or in files, and name the wrong clock.

    FILE may be a folder, or - for standard input. With --from, the period is the last hour unless
    --since or --until is given.
    """
    source.check_target(html)
    capture = load(source, Capture(settings))
    findings = examine(capture, source.scope)
    if html:
        write_whole(html, [_page(capture, findings)])
    if output_format == "json":
        report = check_report(findings)
        report["caveats"] += notes_on(capture)
        click.echo(json.dumps(report))
    else:
        click.echo(terminal.render(findings))
    return headline_of(findings).exit_status


def _page(capture: Capture, findings: Findings) -> str:
    worst = worst_of_each_hop(findings.violations)
    if findings.asked and findings.asked.violations:
        worst.insert(0, max(findings.asked.violations, key=severity))
    traces = {trace.key: trace for trace in capture.whole([*{one.effect.trace for one in worst}])}
    repairer = Repairer(findings.survey, capture.settings.max_shift, {})
    witnesses = [witness(one, traces[one.effect.trace], repairer) for one in worst]
    history = History().add(findings.sample, findings.survey)
    data = page_data(findings, witnesses, history.bars(), history.tracks)
    if worst and 2 * len((first := traces[worst[0].effect.trace]).spans) <= MOST_EVENTS:
        with suppress(InputError):  # its evidence may allow no order at all
            data["replay"] = Replay(capture.processor.revisit([first.key]), findings).page_view()
    sample = capture.processor.memory.sample(capture.traces, _SPANS_TIMED)
    timed = latency_of(sample, findings.survey)
    data["latency"] = for_a_page(timed, findings.link, is_sample=capture.spans > _SPANS_TIMED)
    views = ["report", "latency", *["replay"] * ("replay" in data)]
    return render_page(headline_of(findings), data, views)
