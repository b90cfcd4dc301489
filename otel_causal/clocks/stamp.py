"""The stamp: what a sender knew of the time, as a W3C tracestate value."""

from __future__ import annotations

import hashlib
import re
import struct
from typing import NamedTuple

_LONGEST_NAME = 63
_UNSAFE = re.compile(r"[^A-Za-z0-9._:-]")
_STAMP = re.compile(
    r"1-([0-9a-fA-F]{16})-([0-9a-fA-F]{16})-([0-9a-fA-F]{16})-([A-Za-z0-9._:-]{1,63})"
)
_pack = struct.Struct(">QQQ").pack
_LOOPBACK = re.compile(r"(ip6-)?localhost(\..*)?|127(\.\d+){3}|::1?|0\.0\.0\.0", re.IGNORECASE)


class Stamp(NamedTuple):
    hlc: int
    sent_ns: int
    span_id: int
    clock: str

    def __str__(self) -> str:
        return stamp_text(*self)


def stamp_text(hlc: int, sent_ns: int, span_id: int, clock: str) -> str:
    return f"1-{_pack(hlc, sent_ns, span_id).hex('-', 8)}-{clock}"


def hlc_in(text: str) -> int | None:
    """As `parse_stamp`, for a receiver that needs no more and is in a hurry."""
    match = _STAMP.fullmatch(text)
    return int(match[1], 16) if match else None


def parse_stamp(text: str) -> Stamp | None:
    """The stamp in `text`, or None if it is malformed or of an unknown version."""
    match = _STAMP.fullmatch(text)
    if match is None:
        return None
    hlc, sent, span_id, clock = match.groups()
    return Stamp(int(hlc, 16), int(sent, 16), int(span_id, 16), clock)


def stamp_name(clock: str) -> str:
    """A clock's name as tracestate can carry it."""
    safe = _UNSAFE.sub("_", clock)
    if len(safe) <= _LONGEST_NAME:
        return safe
    digest = hashlib.sha256(clock.encode(errors="replace")).hexdigest()
    return f"{safe[:54]}-{digest[:8]}"


def names_a_machine(name: str) -> bool:
    """False for the names that every machine gives itself."""
    return bool(name) and not _LOOPBACK.fullmatch(name)
