"""Find and open the files that a command is given."""

from __future__ import annotations

import gzip
import io
import re
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, cast

import cramjam

from otel_causal.basics import InputError

STANDARD_INPUT = Path("-")
GZIP_MAGIC, ZSTD_MAGIC = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
_PAGE = re.compile(r"\s*(<[!?][^>]*>\s*)*<(!doctype html|html|head|body)", re.IGNORECASE)
HEAD = 2**16  # bytes that `peek` shows

Progress = Callable[[int], object]


def files_in(paths: Iterable[Path]) -> list[Path]:
    """The files named, and those under the folders named, less hidden ones and web pages."""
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
            and not _is_beside_dockers_log(file)
        ]
        if not inside:
            raise InputError(f"{path}: the folder holds no files but hidden ones or web pages")
        files += inside
    return files


def _is_beside_dockers_log(file: Path) -> bool:
    return "-json.log" not in file.name and file.with_name("config.v2.json").exists()


def _is_a_page(file: Path) -> bool:
    with suppress(OSError), file.open("rb") as stream:  # an error is told when it is read
        return bool(_PAGE.match(stream.read(1024).decode("utf-8-sig", "replace")))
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


@contextmanager
def _unzstd(stream: io.BufferedReader) -> Iterator[io.BufferedReader]:
    """Through a temporary file, since cramjam cannot be read from bit by bit. The libraries that
    can would change what HTTP clients ask for, in any program that is installed beside them."""
    with tempfile.TemporaryDirectory() as folder:
        plain = Path(folder, "plain")
        try:
            cramjam.zstd.decompress_into(stream.read(), cramjam.File(str(plain)))
        except cramjam.DecompressionError as error:
            raise InputError(f"the zstd stream is cut short or damaged: {error}") from None
        with plain.open("rb") as file:
            yield file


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
                stream = _buffered(stack.enter_context(_unzstd(stream)).read)
            yield stream
    except (InputError, EOFError, zlib.error) as error:
        raise InputError(f"{name}: {error}") from None
    except OSError as error:
        raise InputError(f"{name}: {error.strerror or error}") from None


def _buffered(read: Callable[[int], bytes], progress: Progress | None = None) -> io.BufferedReader:
    return cast(io.BufferedReader, io.BufferedReader(_Reader(read, progress), HEAD))
