"""The context as bytes, for transports without headers: a JSON object of the headers."""

from __future__ import annotations

import json

from opentelemetry.context import Context
from opentelemetry.propagate import get_global_textmap

from otel_causal.sdk import faults
from otel_causal.sdk.propagator import stamping


def context_to_bytes(context: Context | None = None) -> bytes:
    """`context`, or the current one, with a fresh stamp. Call it just before sending."""
    try:
        headers: dict[str, str] = {}
        stamping(get_global_textmap()).inject(headers, context)
        return json.dumps(headers, separators=(",", ":")).encode() if headers else b""
    except Exception:
        faults.report("write a context as bytes")
        return b""


def context_from_bytes(data: bytes | bytearray | memoryview) -> Context:
    """The context that `context_to_bytes` wrote, or an empty one if `data` is unreadable."""
    try:
        if data:
            return stamping(get_global_textmap()).extract(json.loads(bytes(data)), Context())
    except Exception:
        faults.report("read a context from bytes")
    return Context()
