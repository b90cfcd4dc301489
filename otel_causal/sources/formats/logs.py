"""The JSON objects in a log, among lines of any other kind."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

# What Compose, `kubectl logs --prefix`, `--timestamps`, a node's log files and journalctl put
# before a line.
_LINE = re.compile(
    r"(?P<writer>[\w.-]+ +\| |\[pod/\S+\] )?"
    r"(?:\w{3} [ \d]\d \d\d:\d\d:\d\d \S+ \S+\[\d+\]: )?"
    r"(?:\d{4}-\d\d-\d\dT\S+ (?:std(?:out|err) F )?)?(?P<text>.*)",
    re.DOTALL,
)
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]|\ufeff")
_INSIDE = re.compile(r"""\s+(["{}\[\]]|(-?[\d.e+-]+|true|false|null|NaN|-?Infinity),?$)""")
DOCKERS_OPENING = '{"log":'
_decoder = json.JSONDecoder()


class Broken(NamedTuple):
    """Part of an object, as when a log is cut or two writers' lines are mixed."""

    text: str


def objects_in(lines: Iterable[str]) -> Iterator[tuple[int, Any]]:
    """Each object, on one line or indented over many, after the number of its first line."""
    unfinished: dict[str | None, tuple[int, list[str]]] = {}  # by writer
    for number, line in _as_printed(lines):
        parts = _LINE.fullmatch(_COLOUR.sub("", line))
        assert parts
        writer, text = parts["writer"], parts["text"].rstrip()
        if _INSIDE.match(text):
            unfinished.setdefault(writer, (number, []))[1].append(text)
            continue
        if (closes := text.startswith("}")) or text.endswith("{"):
            first, gathered = unfinished.pop(writer, (number, []))
            yield first, _parsed("".join(gathered) + "}" * closes)
        if text.endswith("{"):
            unfinished[writer] = number, ["{"]
        elif '{"' in text:
            yield number, _parsed(text[text.index('{"') :])
    for first, gathered in unfinished.values():
        yield first, Broken("".join(gathered))


def _as_printed(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Docker's own log files hold each line in an object, and a long one in several."""
    begun = defaultdict[str, str](str)  # by stream
    for number, line in enumerate(lines, 1):
        match _parsed(line) if line.startswith(DOCKERS_OPENING) else None:
            case {"log": str(text), "stream": str(stream)}:
                begun[stream] += text
                if text.endswith("\n"):
                    yield number, begun.pop(stream)
            case _:
                yield number, line
    yield from ((number, text) for text in begun.values())


def _parsed(text: str) -> Any:
    try:
        return _decoder.raw_decode(text)[0] if text.startswith("{") else Broken(text)
    except (ValueError, RecursionError):
        return Broken(text)
