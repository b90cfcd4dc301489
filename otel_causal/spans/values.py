"""Attribute values as Python values, and back."""

from __future__ import annotations

from typing import Any

from otel_causal.spans.schema import ResourceHeader, WholeSpan

# Names end up in labels and long-lived caches, so their length is bounded.
LONGEST_NAME = 256

# By key. Protobuf's own maps would be quicker, but they lose a pair that has an unknown field.
Attributes = dict[bytes, Any]


def by_key(message: Any) -> Attributes:
    return {pair.key: pair.value for pair in message.attributes}


def of_span(record: bytes) -> Attributes:
    return by_key(WholeSpan.FromString(record))


def of_resource(header: bytes) -> Attributes:
    return by_key(ResourceHeader.FromString(header).resource)


def text(attributes: Attributes, key: str) -> str:
    """A scalar attribute as text; empty if it is absent."""
    value = attributes.get(key.encode())
    return "" if value is None else as_text(value)


def integer(attributes: Attributes, key: str) -> int | None:
    value = attributes.get(key.encode())
    return None if value is None else as_integer(value)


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
