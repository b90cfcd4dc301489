"""Show how far a long command has come."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import click

from otel_causal.basics import printable

Advance = Callable[[int], None]


class Progress:
    """Redraws one line on a terminal; elsewhere adds a line now and then. Quick runs show none."""

    def __init__(self) -> None:
        self._live = sys.stderr.isatty()
        self._interval = 0.5 if self._live else 5
        self._next = time.monotonic() + self._interval

    def reading(self, files: list[Path]) -> AbstractContextManager[Advance]:
        total = sum(file.stat().st_size for file in files if file.is_file())
        return self._stage(lambda size: f"Reading: {size / 1e6:,.0f} MB", total)

    def fetching(self) -> AbstractContextManager[Advance]:
        return self._stage(lambda traces: f"Fetching: {traces:,} traces", 0)

    def tell(self, text: str) -> None:
        click.echo("\r\x1b[K" * self._live + printable(text), err=True)

    def over_spans(self, verb: str, total: int) -> AbstractContextManager[Advance]:
        return self._stage(lambda spans: f"{verb}: {spans:,} spans", total)

    @contextmanager
    def _stage(self, describe: Callable[[int], str], total: int) -> Iterator[Advance]:
        done, shown = 0, False

        def advance(amount: int) -> None:
            nonlocal done, shown
            done += amount
            if time.monotonic() >= self._next:
                self._next, shown = time.monotonic() + self._interval, True
                line = describe(done) + (f" ({done / total:.0%})" if done <= total > 0 else "")
                click.echo(f"\r{line}" if self._live else line, err=True, nl=not self._live)

        try:
            yield advance
        finally:
            if self._live and shown:
                click.echo("\r\x1b[K", err=True, nl=False)
