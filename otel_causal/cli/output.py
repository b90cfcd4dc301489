"""Write a command's result whole or not at all, and never over its input."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from otel_causal.basics import InputError
from otel_causal.sources.files import files_in

STANDARD_OUTPUT = Path("-")


def check_target(target: Path, inputs: Iterable[Path]) -> None:
    """Before the work, so that a long run does not end in a refusal."""
    if target == STANDARD_OUTPUT:
        return
    if target.is_dir() or not target.parent.is_dir():
        cause = "it is a folder" if target.is_dir() else "its folder does not exist"
        raise InputError(f"cannot write {target}: {cause}")
    if target.exists() and any(f.exists() and f.samefile(target) for f in files_in(inputs)):
        raise InputError(f"{target} is an input; name another file to write")


def write_whole(target: Path, chunks: Iterable[str]) -> None:
    with writing(target) as file:
        file.writelines(chunks)


@contextmanager
def writing(target: Path) -> Iterator[TextIO]:
    if target == STANDARD_OUTPUT:
        yield sys.stdout
        return
    is_stream = target.exists() and not target.is_file()  # a pipe cannot be replaced
    real = target if is_stream else target.resolve()
    partial = real if is_stream else real.with_name(f".{real.name}.{os.getpid()}.partial")
    try:
        with partial.open("w", encoding="utf-8") as file:
            yield file
        if not is_stream:
            partial.replace(real)
    except OSError as error:
        raise InputError(f"cannot write {target}: {error.strerror}") from None
    finally:
        if not is_stream:
            partial.unlink(missing_ok=True)
