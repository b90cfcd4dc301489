"""The spans in a set of files."""

from __future__ import annotations

from pathlib import Path

from otel_causal.processor.capture import Capture
from otel_causal.sources.fields import at
from otel_causal.sources.files import Progress, opened
from otel_causal.sources.formats import BrokenSpan, PartialTrace, requests_in


def read_files(files: list[Path], into: Capture, progress: Progress | None = None) -> None:
    for path in files:
        with opened(path, progress) as stream:
            for place, request in requests_in(stream):
                add_request(place, request, into)


def add_request(place: str, request: bytes, into: Capture) -> None:
    with at(place):
        into.add(request)
    into.partial_traces += isinstance(request, PartialTrace)
    into.broken_spans += isinstance(request, BrokenSpan)
