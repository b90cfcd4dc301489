"""Undo the compressions that the Collector writes, within a limit."""

from __future__ import annotations

import gzip
import io
import mmap
import zlib
from collections.abc import Callable
from typing import Any

import cramjam

from otel_causal.basics import InputError

_FRAMED_SNAPPY = b"\xff\x06\0\0sNaPpY"


def _into(decompress: Callable[[Any, Any], int], body: bytes, most: int) -> bytes:
    """cramjam stops only at the end of a buffer. A mapping takes no memory until it is written."""
    with mmap.mmap(-1, most) as buffer:
        try:
            return buffer[: decompress(body, buffer)]
        except cramjam.DecompressionError as error:
            if "write whole buffer" not in str(error) and "smaller than required" not in str(error):
                raise
            return bytes(most)


def _snappy(body: bytes, most: int) -> bytes:
    """Older Collectors send the framed format under the block format's name."""
    snappy, is_framed = cramjam.snappy, body.startswith(_FRAMED_SNAPPY)
    return _into(snappy.decompress_into if is_framed else snappy.decompress_raw_into, body, most)


def _zlib(body: bytes, most: int) -> bytes:
    stream = zlib.decompressobj()
    if len(data := stream.decompress(body, most)) < most and not stream.eof:
        raise EOFError("it is cut short")
    return data


# By the Collector's names. Each stops at a size, so that a small body cannot fill memory.
DECOMPRESSORS: dict[str, Callable[[bytes, int], bytes]] = {
    "identity": lambda body, most: body,
    "gzip": lambda body, most: gzip.GzipFile(fileobj=io.BytesIO(body)).read(most),
    "deflate": _zlib,
    "zlib": _zlib,
    "zstd": lambda body, most: _into(cramjam.zstd.decompress_into, body, most),
    "snappy": _snappy,
    "x-snappy-framed": _snappy,
    "lz4": lambda body, most: _into(cramjam.lz4.decompress_into, body, most),
}
_DAMAGE = OSError, EOFError, zlib.error, cramjam.DecompressionError


def decompressed(data: bytes, encoding: str, most: int) -> bytes | None:
    """None if it comes to more than that."""
    try:
        plain = data and DECOMPRESSORS[encoding](data, most + 1)
    except _DAMAGE as error:
        raise InputError(f"the body is not valid {encoding}: {error}") from None
    return plain if len(plain) <= most else None
