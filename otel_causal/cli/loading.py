"""Read a command's files into a capture, and examine it."""

from __future__ import annotations

import gc
from collections.abc import Sequence
from pathlib import Path

import click

from otel_causal.basics import InputError
from otel_causal.cli.progress import Progress
from otel_causal.library import narrow_for_examining, notes_on
from otel_causal.processor.capture import Capture, Findings
from otel_causal.report.words import printable
from otel_causal.sources.files import files_in
from otel_causal.sources.spans import read_files


def load(paths: Sequence[Path], capture: Capture, progress: Progress) -> Capture:
    gc.disable()  # spans form no cycles, and the collector's passes grow with their number
    files = files_in(paths)
    with progress.reading(files) as advance:
        read_files(files, capture, advance)
    capture.close()
    for note in notes_on(capture):
        click.echo(printable(note), err=True)
    if not capture.spans:
        raise InputError(f"{', '.join(map(str, paths))}: no spans found")
    return capture


def examine(
    capture: Capture, progress: Progress, since: int | None = None, until: int | None = None
) -> Findings:
    narrow_for_examining(capture, since, until)
    with progress.over_spans("Judging", capture.spans) as advance:
        return capture.examine(advance)
