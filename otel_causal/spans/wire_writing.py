"""Write protobuf's wire format. Joining bytes is several times quicker than filling messages."""

from __future__ import annotations

from functools import lru_cache

_LONG_KEY = 256  # is not kept, so that the cache stays small


@lru_cache(maxsize=2**13)
def varint(number: int) -> bytes:
    """A negative one is written as its 64-bit complement."""
    number &= 2**64 - 1
    found = bytearray()
    while number > 0x7F:
        found.append(number & 0x7F | 0x80)
        number >>= 7
    found.append(number)
    return bytes(found)


def sized(content: bytes) -> bytes:
    """After its length, as it follows the tag of a string or a message."""
    return varint(len(content)) + content


def utf8(text: str) -> bytes:
    # JavaScript cuts long values in the middle of a surrogate pair.
    return text.encode(errors="replace")


def string_attribute(key: str, text: str) -> bytes:
    """A KeyValue, after its length."""
    value = text.encode(errors="replace")
    head = _up_to_the_string if len(key) < _LONG_KEY else _up_to_the_string.__wrapped__
    return head(key, len(value)) + value


@lru_cache(maxsize=2**12)
def _up_to_the_string(key: str, length: int) -> bytes:
    value = b"\x0a" + varint(length)
    pair = b"\x0a" + sized(utf8(key)) + b"\x12" + varint(len(value) + length) + value
    return varint(len(pair) + length) + pair
