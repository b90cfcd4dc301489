"""Find and open the files that a command is given."""

from __future__ import annotations

import gzip
import io
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, cast

import zstandard

from otel_causal.basics import InputError

STANDARD_INPUT = Path("-")
GZIP_MAGIC, ZSTD_MAGIC = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
_PAGE = b"<!doctype html>"
HEAD = 2**16  # bytes that `peek` shows

Progress = Callable[[int], object]


def files_in(paths: Iterable[Path]) -> list[Path]:
    """The files named, and those under the folders named, less hidden ones and our own pages."""
    files = []
    for path in paths:
        if not path.is_dir():
            files.append(path)
            continue
        inside = [
            file
            for file in sorted(path.rglob("*"))
            if file.is_file()
            and not any(p.startswith(".") for p in file.relative_to(path).parts)
            and not _is_a_page(file)
        ]
        if not inside:
            raise InputError(f"{path}: the folder holds no files")
        files += inside
    return files


def _is_a_page(file: Path) -> bool:
    with suppress(OSError), file.open("rb") as stream:  # an error is told when it is read
        return stream.read(len(_PAGE)) == _PAGE
    return False


class _Reader(io.RawIOBase):
    """A stream from a `read` function that fills each request, so that `peek` sees enough."""

    def __init__(self, read: Callable[[int], bytes], progress: Progress | None = None) -> None:
        self._read, self._progress = read, progress

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._read(len(buffer))
        buffer[: len(data)] = data
        if self._progress:
            self._progress(len(data))
        return len(data)


def _unzstd(stream: io.BufferedReader) -> Callable[[int], bytes]:
    """zstandard's own stream reader takes a file that is cut short for a whole one."""
    frame, ready = zstandard.ZstdDecompressor().decompressobj(), bytearray()

    def read(size: int) -> bytes:
        nonlocal frame
        while len(ready) < size:
            data = frame.unused_data or stream.read(2**12)
            if not data:
                if not frame.eof:
                    raise EOFError("the zstd stream is cut short")
                break
            if frame.eof:
                frame = zstandard.ZstdDecompressor().decompressobj()
            ready.extend(frame.decompress(data))
        taken = bytes(ready[:size])
        del ready[:size]
        return taken

    return read


@contextmanager
def opened(path: Path, progress: Progress | None = None) -> Iterator[io.BufferedReader]:
    """The file's bytes, decompressed. Any error raised while it is open comes to name it."""
    name = "standard input" if path == STANDARD_INPUT else str(path)
    try:
        with ExitStack() as stack:
            is_input = path == STANDARD_INPUT
            file = sys.stdin.buffer if is_input else stack.enter_context(path.open("rb"))
            stream = _buffered(file.read, progress)
            if stream.peek(4).startswith(GZIP_MAGIC):
                stream = _buffered(gzip.GzipFile(fileobj=stream).read)
            elif stream.peek(4).startswith(ZSTD_MAGIC):
                stream = _buffered(_unzstd(stream))
            yield stream
    except (InputError, EOFError, zlib.error, zstandard.ZstdError) as error:
        raise InputError(f"{name}: {error}") from None
    except OSError as error:
        raise InputError(f"{name}: {error.strerror or error}") from None


def _buffered(read: Callable[[int], bytes], progress: Progress | None = None) -> io.BufferedReader:
    return cast(io.BufferedReader, io.BufferedReader(_Reader(read, progress), HEAD))
