"""Read a command's files, with progress when that takes long."""

from __future__ import annotations

import gc
import sys
import time
from collections.abc import Iterable
from pathlib import Path

import click

from otel_causal.model import InputError, Span
from otel_causal.otlp.decode import Decoder
from otel_causal.readers.sources import files_in
from otel_causal.readers.spans import Skipped, read_spans
from otel_causal.report.words import counted
from otel_causal.server.config import Settings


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


def load_spans(paths: Iterable[Path], settings: Settings, keep_bytes: bool = False) -> list[Span]:
    gc.disable()  # spans form no cycles, and the collector's passes grow with their number
    files = files_in(paths)
    skipped, progress = Skipped(), Progress(files)
    try:
        decoder = Decoder(settings.quirks, keep_bytes)
        spans = list(read_spans(files, decoder, skipped, progress.advance))
    finally:
        progress.clear()
    if skipped.bad_ids:
        click.echo(f"Skipped {counted(skipped.bad_ids, 'span')} with bad ids.", err=True)
    if skipped.bad_stamps:
        click.echo(f"Ignored {counted(skipped.bad_stamps, 'malformed stamp')}.", err=True)
    if not spans:
        raise InputError(f"{', '.join(map(str, paths))}: no spans found")
    return spans
