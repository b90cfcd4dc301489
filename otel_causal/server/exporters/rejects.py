"""A bounded folder for what backends have rejected: each request, and its reasons beside it."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from otel_causal.basics import printable
from otel_causal.spans.schema import Signal

_BLOCK = 2**13  # the least that a request and its reasons take on a disk


class Rejects:
    def __init__(self, folder: Path, budget: int) -> None:
        self._folder, self._budget, self._lock = folder, budget, threading.Lock()

    def keep(self, signal: Signal, data: bytes, reasons: Iterable[str]) -> Path | None:
        """It blocks, and returns None if there is no room. Only the user deletes these files."""
        path = self._folder / f"{time.time_ns()}-{signal}.pb"
        text = "".join(f"{printable(reason)}\n" for reason in reasons)
        with self._lock, suppress(OSError):
            try:
                self._folder.mkdir(exist_ok=True)
                used = sum(one.stat().st_size + _BLOCK for one in self._folder.glob("*.pb"))
                if used + len(data) + _BLOCK <= self._budget:
                    path.write_bytes(data)
                    path.with_suffix(".txt").write_text(text)
                    return path
            except OSError:
                path.unlink(missing_ok=True)
        return None
