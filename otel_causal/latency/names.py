"""Span names that differ only in an id are one operation."""

from __future__ import annotations

import re
from collections import defaultdict

_ID = "{id}"
_WORD = re.compile(r"([^\W_]+)")
_SURE_ID = re.compile(
    r"(?<![^\W_])(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{8,}|\d{5,})(?![^\W_])",
    re.IGNORECASE,
)
_DIGIT = re.compile(r"\d")
# A service may have so many versions or stages, and so many routes.
_MOST_NUMBERED, _MOST_NAMED = 10, 100
_MOST_WORDS = 8  # that are tried as ids, which bounds the work on a long name


def without_ids(names: list[str]) -> list[str]:
    """A shorter word is an id only if it takes many values among names that are otherwise alike."""
    names = [_SURE_ID.sub(_ID, name).strip() for name in names]
    words = {name: _WORD.split(name) for name in names}  # which are at the odd places
    _blank_numbered(list(words.values()))
    _blank_named(list(words.values()))
    plain = {name: "".join(parts) for name, parts in words.items()}
    return [plain[name] for name in names]


def _blank_numbered(names: list[list[str]]) -> None:
    alike = defaultdict(list)
    for parts in names:
        alike[tuple("0" if _DIGIT.search(part) else part for part in parts)].append(parts)
    for group in (group for group in alike.values() if len(group) > _MOST_NUMBERED):
        for place in range(1, len(group[0]), 2):
            are_numbers = all(parts[place].isdecimal() for parts in group)
            _blank_if_many(group, place, _MOST_NUMBERED if are_numbers else _MOST_NAMED)


def _blank_named(names: list[list[str]]) -> None:
    """Never the first word, which may be the whole name."""
    alike = defaultdict(list)
    for parts in names:
        for place in range(3, min(len(parts), 2 * _MOST_WORDS), 2):
            alike[place, "".join(parts[:place]), "".join(parts[place + 1 :])].append(parts)
    for (place, _, _), group in alike.items():
        _blank_if_many(group, place, _MOST_NAMED)


def _blank_if_many(group: list[list[str]], place: int, most: int) -> None:
    if len(group) > most and len({parts[place] for parts in group}) > most:
        for parts in group:
            parts[place] = _ID
