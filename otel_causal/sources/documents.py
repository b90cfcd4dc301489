"""The JSON documents in a stream: one, one a line, or several in a row."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Iterator
from typing import Any

from otel_causal.basics import InputError

_OPENS_JSON = re.compile(r"\s*[{\[][^\x00-\x08\x0e-\x1f]*")
_SPACE = re.compile(r"[\s\ufeff]*")
_decoder = json.JSONDecoder()


def text_of(head: bytes) -> str:
    return head.decode(json.detect_encoding(head), "replace")


def lines_of(stream: io.BufferedReader) -> io.TextIOWrapper:
    return io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)), errors="replace")


def is_json(head: bytes) -> bool:
    """Protobuf may begin with a newline and a brace too, but control bytes soon follow."""
    return bool(_OPENS_JSON.fullmatch(text_of(head[:256])))


def documents(stream: io.BufferedReader) -> Iterator[tuple[int, Any]]:
    """Each document, after the number of the line on which it starts."""
    lines, one_a_line = lines_of(stream), False
    for number, line in enumerate(lines, 1):
        try:
            found = list(_parse(line.rstrip("\n"), number))
        except InputError:
            if one_a_line:
                raise
            yield from _parse(line + lines.read(), number)
            return
        one_a_line = one_a_line or bool(found)
        yield from found


def _parse(text: str, line: int) -> Iterator[tuple[int, Any]]:
    first_line, start, end = line, 0, 0
    while (space := _SPACE.match(text, end)) and space.end() < len(text):
        line += text.count("\n", start, space.end())
        start = space.end()
        try:
            document, end = _decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            place = f"line {first_line + error.lineno - 1}, column {error.colno}"
            raise InputError(f"{place}: not valid JSON: {error.msg.removesuffix(' at')}") from None
        except (RecursionError, ValueError):
            raise InputError(f"line {line}: JSON nested too deeply, or a huge number") from None
        yield line, document
