"""Checked reads from parsed JSON, with errors that say where."""

from __future__ import annotations

import json
import re
from binascii import unhexlify
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any, TypeVar

from otel_causal.basics import US, InputError

T = TypeVar("T")
Record = dict[str, Any]

_KINDS: dict[type, str] = {dict: "an object", list: "a list", str: "a string"}
_FRACTION = re.compile(r"(?<=:\d\d)[.,](\d+)")
_UNIX_EPOCH = datetime.fromtimestamp(0, UTC)


@contextmanager
def at(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def unexpected(key: str, wanted: str, value: object) -> InputError:
    is_nested = type(value) in (dict, list, tuple)
    found = _KINDS.get(type(value), "a list") if is_nested else json.dumps(value, default=_plainly)
    return InputError(f"{key}: expected {wanted}, not {'nothing' if value is None else found:.50}")


def _plainly(value: object) -> object:
    return float(value) if isinstance(value, Decimal) else type(value).__name__


def optional(record: Record, key: str, kind: type[T]) -> T:
    """The value, or an empty one if it is absent or null."""
    value = record.get(key)
    if isinstance(value, kind):
        return value
    if value is None:
        return kind()
    raise unexpected(key, _KINDS[kind], value)


def each(noun: str, items: list[Any], read: Callable[[Record], T]) -> list[T]:
    """Read a list of objects. An error counts its way to the item, from 1."""
    found = []
    for number, item in enumerate(items, 1):
        if not isinstance(item, dict):
            raise unexpected(f"{noun} {number}", "an object", item)
        try:  # `at` costs too much to enter for every tag
            found.append(read(item))
        except InputError as error:
            raise InputError(f"{noun} {number}: {error}") from None
    return found


def hex_id(record: Record, key: str, size: int) -> bytes:
    """An id of `size` bytes. Writers drop leading zeros, and older trace ids have 64 bits."""
    return from_hex(key, record.get(key), size)


def from_hex(key: str, digits: Any, size: int) -> bytes:
    try:
        if digits and len(found := unhexlify(digits.zfill(2 * size))) == size:
            return found
    except (AttributeError, TypeError, ValueError):
        pass
    raise unexpected(key, f"a string of up to {2 * size} hex digits", digits)


def whole(record: Record, key: str) -> int:
    """A whole number, quoted or not; 0 if it is absent."""
    value = record.get(key)
    if value is None or type(value) is int:
        return value or 0
    if isinstance(value, str) and value.isdecimal() and len(value) < 20:
        return int(value)
    if isinstance(value, str | float):
        with suppress(ArithmeticError):
            number = Decimal(str(value))
            if abs(number) < 2**65 and number == int(number):
                return int(number)
    raise unexpected(key, "a whole number", value)


def nanoseconds(key: str, microseconds: int) -> int:
    if not 0 <= microseconds * 1000 < 2**63:
        raise InputError(f"{key}: gives a time outside 1970 to 2262; it must be in microseconds")
    return microseconds * 1000


def signed(record: Record, key: str) -> int:
    """A number that was written unsigned, so that negative ones wrapped around."""
    number = whole(record, key)
    return number - 2**64 if number >= 2**63 else number


def within_years(key: str, ns: int) -> int:
    if not 0 <= ns < 2**63:
        raise InputError(f"{key}: gives a time outside 1970 to 2262")
    return ns


def instant(record: Record, key: str) -> int:
    """In ns, from those or from ISO 8601; 0 if it is absent."""
    value = record.get(key)
    if not isinstance(value, str) or value.isdecimal():
        return within_years(key, whole(record, key))
    try:
        return within_years(key, iso_time(value) if value else 0)
    except ValueError:
        raise unexpected(key, "a time from 1970 to 2262, in ISO 8601", value) from None


def iso_time(text: str) -> int:
    """To the nanosecond, which datetime does not keep. With no offset it is in UTC."""
    parsed, fraction = datetime.fromisoformat(text), _FRACTION.search(text)
    since_1970 = parsed.replace(tzinfo=parsed.tzinfo or UTC) - _UNIX_EPOCH
    rest = int(fraction[1][6:9].ljust(3, "0")) if fraction else 0
    return since_1970 // timedelta(microseconds=1) * US + rest
