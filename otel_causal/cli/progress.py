"""Show on a terminal how far a long command has come."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from tqdm import tqdm

from otel_causal.basics import printable

Advance = Callable[[int], object]

_QUIET_SECONDS = 0.5  # a quick run shows nothing


def reading(files: list[Path]) -> AbstractContextManager[Advance]:
    return _bar("Reading", "B", sum(file.stat().st_size for file in files if file.is_file()))


def fetching() -> AbstractContextManager[Advance]:
    return _bar("Fetching", " traces", 0)


def over_spans(verb: str, total: int) -> AbstractContextManager[Advance]:
    return _bar(verb, " spans", total)


def tell(text: str) -> None:
    tqdm.write(printable(text), sys.stderr)


@contextmanager
def _bar(title: str, unit: str, total: int) -> Iterator[Advance]:
    with tqdm(
        desc=title,
        unit=unit,
        total=total or None,
        unit_scale=True,
        delay=_QUIET_SECONDS,
        leave=False,
        disable=not sys.stderr.isatty(),
    ) as bar:
        yield bar.update
