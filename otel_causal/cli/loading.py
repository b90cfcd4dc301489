"""Read a command's files, with progress when that takes long."""

from __future__ import annotations

import gc
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import click

from otel_causal.basics import InputError
from otel_causal.processor.capture import Findings, examine
from otel_causal.processor.period import within
from otel_causal.report.words import counted, listed, moment, printable
from otel_causal.settings import Settings
from otel_causal.sources.files import files_in
from otel_causal.sources.spans import Skipped, read_spans
from otel_causal.spans.decode import Decoder
from otel_causal.spans.model import Span


class Progress:
    """Redraws one line on a terminal; elsewhere adds a line now and then."""

    def __init__(self, files: list[Path]) -> None:
        self._total = sum(file.stat().st_size for file in files if file.is_file())
        self._read, self._shown = 0, False
        self._live = sys.stderr.isatty()
        self._interval = 0.5 if self._live else 5
        self._next = time.monotonic() + self._interval

    def advance(self, size: int) -> None:
        self._read += size
        if time.monotonic() >= self._next:
            self._next, self._shown = time.monotonic() + self._interval, True
            share = f" ({self._read / self._total:.0%})" if self._read <= self._total > 0 else ""
            line = f"Reading: {self._read / 1e6:,.0f} MB{share}"
            click.echo(f"\r{line}" if self._live else line, err=True, nl=not self._live)

    def clear(self) -> None:
        if self._live and self._shown:
            click.echo("\r\x1b[K", err=True, nl=False)


@contextmanager
def progress_of(files: list[Path]) -> Iterator[Callable[[int], None]]:
    gc.disable()  # spans form no cycles, and the collector's passes grow with their number
    progress = Progress(files)
    try:
        yield progress.advance
    finally:
        progress.clear()


def load_spans(
    paths: Sequence[Path], settings: Settings, skipped: Skipped, keep_bytes: bool = False
) -> list[Span]:
    files = files_in(paths)
    with progress_of(files) as advance:
        spans = list(read_spans(files, Decoder(settings.quirks, keep_bytes), skipped, advance))
    if skipped.bad_spans:
        click.echo(f"Not judged: {counted(len(skipped.bad_spans), 'span')} with bad ids.", err=True)
    if skipped.bad_stamps:
        click.echo(f"Ignored {counted(skipped.bad_stamps, 'malformed stamp')}.", err=True)
    if absent := settings.quirks.resolution.keys() - {span.origin.service for span in spans}:
        click.echo(
            printable(f"--resolution names no service here: {listed(sorted(absent))}."), err=True
        )
    if not spans:
        raise InputError(f"{', '.join(map(str, paths))}: no spans found")
    return spans


def load_period(
    paths: Sequence[Path],
    settings: Settings,
    since: int | None,
    until: int | None,
    keep_bytes: bool = False,
) -> list[Span]:
    if since is not None and until is not None and since > until:
        raise InputError("--since is later than --until")
    spans = load_spans(paths, settings, Skipped(), keep_bytes)
    if chosen := within(spans, since, until):
        return chosen
    starts = [span.start for span in spans if span.start] or [0]
    first, last = moment(min(starts)), moment(max(starts))
    raise InputError(f"no span lies in that period; the capture runs from {first} to {last}")


def examine_with(spans: list[Span], settings: Settings) -> Findings:
    reference = settings.reference
    if reference and reference not in (clocks := {span.origin.clock for span in spans}):
        raise InputError(
            f"--reference {reference} is not among the clocks: {listed(sorted(clocks))}"
        )
    return examine(spans, settings.threshold, reference, settings.max_clocks)
