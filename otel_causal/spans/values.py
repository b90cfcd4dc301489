"""Attribute values as Python values, and back."""

from __future__ import annotations

from typing import Any

# Names end up in labels and long-lived caches, so their length is bounded.
LONGEST_NAME = 256


def text(attributes: Any, key: str) -> str:
    """A scalar attribute of a thin message as text; empty if it is absent."""
    return as_text(attributes[key]) if key in attributes else ""


def integer(attributes: Any, key: str) -> int | None:
    return as_integer(attributes[key]) if key in attributes else None


def as_text(value: Any) -> str:
    if string := value.string_value:
        return str(string[:LONGEST_NAME], "utf-8", "replace")
    match value.WhichOneof("value"):
        case "int_value":
            return str(value.int_value)
        case "bool_value":
            return "true" if value.bool_value else "false"
        case "double_value":
            return str(value.double_value).removesuffix(".0")
        case "array_value" if value.array_value.values:
            first = value.array_value.values[0].string_value
            return str(first[:LONGEST_NAME], "utf-8", "replace")
    return ""


def as_integer(value: Any) -> int | None:
    """A 64-bit integer, which a trip through Zipkin turns into a string."""
    digits = as_text(value)
    is_number = digits.removeprefix("-").isdecimal()
    return int(digits) if is_number and -(2**63) <= int(digits) < 2**63 else None


def key_value(key: str, value: str | int) -> dict[str, Any]:
    """Arguments for a whole KeyValue."""
    if isinstance(value, int):
        return {"key": key.encode(), "value": {"int_value": min(value, 2**63 - 1)}}
    return {"key": key.encode(), "value": {"string_value": value.encode()}}
