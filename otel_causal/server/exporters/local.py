"""Exporters that need no network: a JSON lines file, and the console."""

from __future__ import annotations

import asyncio
import json
import math
import mmap
import os
import threading
from contextlib import suppress
from pathlib import Path

from otel_causal.basics import InputError, printable
from otel_causal.server.exporters.sender import Batch, Retry, TooLarge
from otel_causal.spans.usual_json import to_usual_json


class FileSender:
    """Appends to PATH. With a cap, at half of it that becomes PATH.1, in place of the last."""

    at_once, keeps = 1, True

    def __init__(self, path: Path, cap: int | None) -> None:
        self._path, self._half = path, cap // 2 if cap else math.inf
        self._lock = threading.Lock()  # each signal has a queue of its own
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.open("ab").close()
            if path.is_file() and path.stat().st_size:
                _end_last_line(path)
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from None

    async def send(self, batch: Batch) -> None:
        try:
            await asyncio.to_thread(self._write, batch)
        except OSError as error:
            raise Retry(error.strerror or str(error)) from None

    def _write(self, batch: Batch) -> None:
        line = f"{to_usual_json(batch.stream.signal, batch.data)}\n".encode()
        if len(line) > self._half and batch.records > 1:
            raise TooLarge("larger than half of the file's cap")
        with self._lock:
            size = self._path.stat().st_size if self._path.is_file() else 0
            if size and size + len(line) > self._half:
                self._path.replace(f"{self._path}.1")
                size = 0
            try:
                with self._path.open("ab") as file:
                    file.write(line)
            except OSError:
                with suppress(OSError):
                    os.truncate(self._path, size)
                raise

    async def close(self) -> None:
        """The file is open only while a batch is written."""


def _end_last_line(path: Path) -> None:
    """A kill in mid-write leaves part of a line, which was never counted as delivered."""
    with path.open("r+b") as file:
        with mmap.mmap(file.fileno(), 0) as content:
            start = content.rfind(b"\n") + 1
            last = content[start:]
        if not last:
            return
        try:
            json.loads(last)
        except ValueError:
            if last.startswith(b'{"resource'):
                file.truncate(start)
                return
        file.seek(0, os.SEEK_END)
        file.write(b"\n")


class ConsoleSender:
    """Prints the findings, not the spans."""

    at_once, keeps = 1, False

    async def send(self, batch: Batch) -> None:
        if batch.findings:
            text = "\n".join(map(printable, batch.findings))
            with suppress(OSError):  # a closed pipe must not stall the other exporters
                await asyncio.to_thread(print, text, flush=True)

    async def close(self) -> None:
        """Standard output is not ours to close."""
