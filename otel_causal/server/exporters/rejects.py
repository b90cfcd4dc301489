"""A bounded folder for what backends have rejected: each request, and its reasons beside it."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from otel_causal.report.words import printable
from otel_causal.spans.schema import Signal

_BLOCK = 2**13  # the least that a request and its reasons take on a disk


class Rejects:
    def __init__(self, folder: Path, budget: int) -> None:
        self._folder, self._budget, self._lock = folder, budget, threading.Lock()

    def keep(self, signal: Signal, data: bytes, reasons: Iterable[str]) -> Path | None:
        """The oldest make room. It blocks, and returns None if the request could not be kept."""
        path = self._folder / f"{time.time_ns()}-{signal}.pb"
        with self._lock, suppress(OSError):
            try:
                if self._make_room(len(data) + _BLOCK):
                    path.write_bytes(data)
                    path.with_suffix(".txt").write_text(
                        "".join(f"{printable(r)}\n" for r in reasons)
                    )
                    return path
            except OSError:
                _remove(path)
        return None

    def _make_room(self, size: int) -> bool:
        self._folder.mkdir(exist_ok=True)
        room = self._budget - size
        for path in sorted(self._folder.glob("*.pb"), reverse=True) if room >= 0 else ():
            if (room := room - path.stat().st_size - _BLOCK) < 0:
                _remove(path)
        return size <= self._budget


def _remove(path: Path) -> None:
    path.unlink(missing_ok=True)
    path.with_suffix(".txt").unlink(missing_ok=True)
