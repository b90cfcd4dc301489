"""From a request's body, which may be compressed or JSON, to protobuf."""

from __future__ import annotations

import json
from typing import NamedTuple

from otel_causal.basics import InputError, OverLimit
from otel_causal.compression import decompressed
from otel_causal.spans.json_format import from_json
from otel_causal.spans.schema import Signal
from otel_causal.spans.usual_json import from_usual_json

_AT_ONCE = 2**23  # bytes of JSON, for which no other thread can run


class Body(NamedTuple):
    data: bytes
    encoding: str = "identity"
    is_json: bool = False

    def decompressed(self, most: int) -> bytes | None:
        """None if it comes to more than that."""
        return decompressed(self.data, self.encoding, most)


def protobuf_of(signal: Signal, text: bytes, most_fields: int) -> bytes | None:
    """None if it held something, but nothing under OTLP's keys."""
    if len(text) > most_fields and sum(map(text.count, b"{[,")) > most_fields:
        raise OverLimit(f"over {most_fields:,} brackets and commas in JSON; send protobuf")
    if signal == "traces" and len(text) < _AT_ONCE and (request := from_usual_json(text)):
        return request
    try:
        # With a hook in Python, the parser lets other threads run.
        document = json.loads(text, object_hook=lambda found: found)
    except (ValueError, RecursionError) as error:
        raise InputError(f"not valid JSON: {error}") from None
    return from_json(signal, document) or (None if document else b"")
