"""The spans in a set of files."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from otel_causal.basics import InputError
from otel_causal.sources.files import Progress, opened
from otel_causal.sources.formats import requests_in
from otel_causal.spans.decode import Decoder
from otel_causal.spans.encode import Run
from otel_causal.spans.model import Span


@dataclass
class Skipped:
    bad_spans: list[Run] = field(default_factory=list)
    bad_stamps: int = 0


def read_spans(
    files: list[Path], decoder: Decoder, skipped: Skipped, progress: Progress | None = None
) -> Iterator[Span]:
    for path in files:
        with opened(path, progress) as stream:
            for place, request in requests_in(stream):
                try:
                    decoded = decoder.decode(request)
                except InputError as error:
                    raise InputError(f"{place}: {error}") from None
                skipped.bad_spans += decoded.bad_spans
                skipped.bad_stamps += decoded.bad_stamps
                yield from decoded.spans
