"""The JSON documents in a stream: one, one a line, or several in a row."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Raw

from otel_causal.basics import InputError
from otel_causal.spans.usual_json import from_usual_json

_OPENS_JSON = re.compile(r"\s*[{\[][^\x00-\x08\x0e-\x1f]*")
_SPACE = re.compile(r"[\s\ufeff]*")
_PIECE = 2**20  # bytes that are read, or parsed, at once
_OPENING, _EXACT_DIGITS = 64, 15
_tolerant = json.JSONDecoder()
_one_level = msgspec.json.Decoder(list[Raw] | dict[str, Raw] | str)


class LargeList(list[Any]):
    """Its items are parsed as they are read. All at once, they would take many times their size."""

    def __iter__(self) -> Iterator[Any]:
        return map(_parsed, super().__iter__())

    def __getitem__(self, index: Any) -> Any:
        return _parsed(super().__getitem__(index))


def unparsed(items: list[Any]) -> Iterator[Any]:
    """A large list's items as text, for a reader that knows their type."""
    return list.__iter__(items)


def _number(text: str) -> float | int:
    """Nanoseconds that were written with a point would lose their last digits as a float."""
    digits = text.removesuffix(".0")
    return int(digits) if len(digits) > _EXACT_DIGITS and digits.isdecimal() else float(text)


_quick = msgspec.json.Decoder(float_hook=_number)


def text_of(head: bytes) -> str:
    return head.decode(json.detect_encoding(head), "replace")


def lines_of(stream: io.BufferedReader) -> io.TextIOWrapper:
    return io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)), errors="replace")


def is_json(head: bytes) -> bool:
    """Protobuf may begin with a newline and a brace too, but control bytes soon follow."""
    return bool(_OPENS_JSON.fullmatch(text_of(head[:256])))


def loads(data: bytes | bytearray | Raw) -> Any:
    """msgspec is quick, but refuses what real programs write: NaN, or half a surrogate pair."""
    try:
        return _quick.decode(data)
    except ValueError:
        return json.loads(str(data, errors="replace"))


def _parsed(data: bytearray | Raw) -> Any:
    if len(data) < _PIECE:
        return loads(data)
    parts = _one_level.decode(data)
    if isinstance(parts, dict):
        return {key: _parsed(value) for key, value in parts.items()}
    return LargeList(parts) if isinstance(parts, list) else parts


def documents(stream: io.BufferedReader) -> Iterator[tuple[int, Any]]:
    """Each document, after the number of the line on which it starts.

    One that is plain OTLP may come as its request's bytes, since that is much quicker.
    """
    lines, one_a_line = lines_of(stream), False
    for number, line in enumerate(iter(lambda: _line(lines), bytearray()), 1):
        try:
            found = _in_a_row(line, number)
        except InputError:
            if one_a_line:
                raise
            while piece := lines.read(_PIECE):
                line += piece.encode()
            yield from _in_a_row(line, number)
            return
        one_a_line = one_a_line or bool(found)
        yield from found


def _line(lines: io.TextIOWrapper) -> bytearray:
    """In pieces, so that a large one is not held twice."""
    line = bytearray()
    while not line.endswith(b"\n") and (piece := lines.readline(_PIECE)):
        line += piece.encode()
    return line


def _in_a_row(data: bytearray, line: int) -> list[tuple[int, Any]]:
    try:
        request = b'"resourceSpans"' in data[:_OPENING] and from_usual_json(data)
        return [(line, request or _parsed(data))]
    except (ValueError, RecursionError):  # there are none or several, or the place must be named
        return list(_parse(data.decode().rstrip("\n"), line))


def _parse(text: str, line: int) -> Iterator[tuple[int, Any]]:
    first_line, start, end = line, 0, 0
    while (space := _SPACE.match(text, end)) and space.end() < len(text):
        line += text.count("\n", start, space.end())
        start = space.end()
        try:
            document, end = _tolerant.raw_decode(text, start)
        except json.JSONDecodeError as error:
            place = f"line {first_line + error.lineno - 1}, column {error.colno}"
            raise InputError(f"{place}: not valid JSON: {error.msg.removesuffix(' at')}") from None
        except (RecursionError, ValueError):
            raise InputError(f"line {line}: JSON nested too deeply, or a huge number") from None
        yield line, document
