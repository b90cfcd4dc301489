from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import click

from otel_causal.basics import InputError, printable
from otel_causal.cli import options, progress
from otel_causal.cli.input import Input
from otel_causal.cli.loading import load
from otel_causal.cli.output import check_target, write_whole
from otel_causal.processor.capture import Capture
from otel_causal.report import words
from otel_causal.report.page import render_page
from otel_causal.report.words import listed
from otel_causal.settings import Settings
from otel_causal.sources.files import STANDARD_INPUT, files_in
from otel_causal.stragglers import data as straggler_data
from otel_causal.stragglers import words as straggler_words
from otel_causal.stragglers.attribution import Attribution, attribute, counters_from, waste
from otel_causal.stragglers.captured import chosen_job
from otel_causal.stragglers.diagnose import diagnose
from otel_causal.stragglers.diagnosis import Diagnosis
from otel_causal.stragglers.dump_files import is_dump
from otel_causal.stragglers.dumps import diagnose_dumps
from otel_causal.stragglers.pytorch import aligned_profile, is_profile, read_profiles
from otel_causal.stragglers.reported import Reported
from otel_causal.stragglers.topology import read_topology

_PATH = click.Path(path_type=Path)


@click.command()
@options.paths_argument
@click.option("--job", metavar="NAME", help="The job to look at, if there are several.")
@options.period_options
@click.option(
    "--topology",
    metavar="FILE",
    type=_PATH,
    help="CSV or YAML: rank or host, nic, switch, port, rail.",
)
@click.option(
    "--prometheus", metavar="URL", help="Show which counters moved on the element at fault."
)
@click.option(
    "--counter", metavar="TITLE=METRIC", multiple=True, help="In place of the default counters."
)
@click.option(
    "--counter-label",
    metavar="COLUMN=LABEL",
    multiple=True,
    help="Prometheus's label for a column.",
)
@click.option(
    "--price",
    type=click.FloatRange(0, 1e9),
    metavar="AMOUNT",
    help="Of a GPU-hour, to cost the time that fixes would save.",
)
@click.option(
    "--align", metavar="DIR", type=_PATH, help="Write the profiles here, with their clocks aligned."
)
@options.format_option
@options.html_option
@options.with_settings("stragglers")
def stragglers(paths: tuple[Path, ...], html: Path | None, settings: Settings, **given: Any) -> int:
    """Name what slows or hangs a training job: a rank, a stage, the fabric, or only a clock.

    FILE is an OTLP capture with collectives in it, a folder of PyTorch profiler traces, or a folder
    of PyTorch Flight Recorder dumps.
    """
    counters = counters_from(given["prometheus"], given["counter"], given["counter_label"])
    if counters.url and not given["topology"]:
        raise InputError("--prometheus needs --topology, to know whose counters to read")
    rows = read_topology(given["topology"]) if given["topology"] else None
    if html:
        check_target(html, paths)
    files = files_in(paths)
    profiles = [file for file in files if file != STANDARD_INPUT and is_profile(file)]
    others = [file for file in files if file not in profiles]
    if any(map(is_dump, others)):
        if given["since"] or given["until"]:
            raise InputError("--since and --until do not apply to Flight Recorder dumps")
        with progress.reading(files) as advance:
            found = diagnose_dumps(files, advance, settings.slow_percent)
    else:
        found = _diagnose(others, profiles, settings, given)
    notes = found.notes if profiles and found.notes else [*straggler_words.caveats(found)]
    notes += [words.left_out(settings.ignore)] if settings.ignore else []
    if given["align"]:
        _write_aligned(found, profiles, given["align"])

    place = attribute(found, rows, counters) if rows else Attribution()
    headline = straggler_words.headline_of(found)
    sentences = [told for told in straggler_words.findings(found) if told not in headline.summary]
    sentences += [*place.sentences, *straggler_words.pace(found)]
    report = straggler_data.job_report(found) | {"shared": place.places, "waste": None}
    is_costed = found.hang.lasted if found.hang else report["lost_ratio"] is not None
    if given["price"] is not None and (is_costed or found.savings):
        report["waste"], told = waste(found, given["price"])
        sentences.append(told)
    caveats = [*notes, *place.caveats]
    if html:
        data = {"caveats": caveats, "stragglers": straggler_data.heat_map(found, sentences)}
        write_whole(html, [render_page(headline, data, ["stragglers"])])
    if given["output_format"] == "json":
        click.echo(json.dumps({"summary": headline.summary, "caveats": caveats, **report}))
    else:
        click.echo("\n".join(map(printable, [headline.summary, *sentences, *caveats])))
    return headline.exit_status


def _diagnose(
    others: list[Path], profiles: list[Path], settings: Settings, given: dict[str, Any]
) -> Diagnosis:
    period = given["since"], given["until"]
    with progress.reading(profiles) as advance:
        read = read_profiles(profiles, advance)
    capture = Capture(settings, raw_times=True)
    if others:
        load(Input(others), capture).narrow(*period)
    job, notes = chosen_job(capture, read, given["job"], period)
    del capture
    if {one.clock for one in settings.reference} - (hosts := set(job.hosts.values())):
        raise InputError(f"--reference is not among the hosts: {listed(sorted(hosts))}")
    if isinstance(job, Reported):
        found = job.diagnose(settings.slow_percent)
    else:
        judging = settings.threshold, settings.slow_percent, settings.reference, settings.ignore
        found = diagnose(job, *judging)
    found.notes += [*read.notes, *notes]
    if read.blind_spot:
        found.blind_spot = read.blind_spot
        found.notes += [f"Some waits are not seen, since {read.blind_spot}."] * bool(found.cause)
    return found


def _write_aligned(found: Diagnosis, profiles: list[Path], folder: Path) -> None:
    offsets = {n: r.clock.offset for n, r in found.ranks.items() if r.clock.offset is not None}
    if not profiles or not offsets:
        cause = "their clocks could not be aligned" if profiles else "no PyTorch profile was given"
        raise InputError(f"--align has nothing to write: {cause}")
    targets = [
        folder / profile.name.removesuffix(".gz").removesuffix(".zst") for profile in profiles
    ]
    if len(set(targets)) < len(targets):
        raise InputError("--align needs the profiles to have different names")
    folder.mkdir(parents=True, exist_ok=True)
    for target in targets:
        check_target(target, profiles)
    for profile, target in zip(profiles, targets, strict=True):
        write_whole(target, [aligned_profile(profile, offsets)])
