"""Read a command's input into a capture, and examine it."""

from __future__ import annotations

import gc
import json
from contextlib import nullcontext
from typing import Any

from otel_causal import library
from otel_causal.basics import InputError
from otel_causal.cli import progress, surviving_closed_pipes
from otel_causal.cli.input import Input
from otel_causal.cli.output import writing
from otel_causal.processor.capture import Capture, Findings
from otel_causal.sources.backends.backend import Backend
from otel_causal.sources.files import files_in
from otel_causal.sources.formats.saved import coverage_lines
from otel_causal.sources.spans import Scope, read_backend, read_files


def load(source: Input, capture: Capture) -> Capture:
    if source.backend:
        _fetch(source, source.backend, capture)
    gc.disable()  # spans form no cycles, and the collector's passes grow with their number
    files = files_in(source.paths)
    with progress.reading(files) as advance:
        read_files(files, capture, advance)
    capture.close()
    for note in library.notes_on(capture):
        progress.tell(note)
    if not capture.spans and not capture.other_signals:
        names = [*map(str, source.paths), *(fetched.url for fetched in capture.fetched)]
        raise InputError(f"{', '.join(names)}: no spans found")
    return capture


def _fetch(source: Input, backend: Backend, capture: Capture) -> None:
    def on_trace(document: Any) -> None:
        if saved:
            saved.write(json.dumps(document, separators=(",", ":")) + "\n")
        advance(1)

    with (
        writing(source.save) if source.save else nullcontext() as saved,
        progress.fetching() as advance,
        surviving_closed_pipes(),
    ):
        read_backend(backend, capture, source.scope, on_trace, progress.tell, bool(saved))
        library.refuse_an_empty_period(capture)  # before it replaces an earlier --save
        if saved:
            saved.writelines(coverage_lines(capture.fetched))


def examine(capture: Capture, scope: Scope) -> Findings:
    with progress.over_spans("Judging", capture.spans) as advance:
        return library.examine(capture, scope, advance)
