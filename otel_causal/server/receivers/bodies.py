"""From a request's body, which may be compressed or JSON, to protobuf."""

from __future__ import annotations

import gzip
import io
import json
import mmap
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import cramjam
import zstandard

from otel_causal.basics import InputError, OverLimit
from otel_causal.spans.json_format import from_json
from otel_causal.spans.schema import Signal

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
    "zstd": lambda body, most: (
        zstandard.ZstdDecompressor().stream_reader(body, read_across_frames=True).read(most)
    ),
    "snappy": _snappy,
    "x-snappy-framed": _snappy,
    "lz4": lambda body, most: _into(cramjam.lz4.decompress_into, body, most),
}
_DAMAGE = OSError, EOFError, zlib.error, zstandard.ZstdError, cramjam.DecompressionError


class Body(NamedTuple):
    data: bytes
    encoding: str = "identity"
    is_json: bool = False

    def decompressed(self, most: int) -> bytes | None:
        """None if it comes to more than that."""
        try:
            data = self.data and DECOMPRESSORS[self.encoding](self.data, most + 1)
        except _DAMAGE as error:
            raise InputError(f"the body is not valid {self.encoding}: {error}") from None
        return data if len(data) <= most else None


def protobuf_of(signal: Signal, text: bytes, most_fields: int) -> bytes | None:
    """None if it held something, but nothing under OTLP's keys."""
    if len(text) > most_fields and sum(map(text.count, b"{[,")) > most_fields:
        raise OverLimit(f"over {most_fields:,} brackets and commas in JSON; send protobuf")
    try:
        # With a hook in Python, the parser lets other threads run.
        document = json.loads(text, object_hook=lambda found: found)
    except (ValueError, RecursionError) as error:
        raise InputError(f"not valid JSON: {error}") from None
    return from_json(signal, document) or (None if document else b"")
