"""Narrow a capture to a period."""

from __future__ import annotations

from collections import defaultdict

from otel_causal.spans.model import Span


def within(spans: list[Span], since: int | None, until: int | None) -> list[Span]:
    """Whole traces, so that no edge is cut. A trace counts if any of its spans overlaps."""
    if since is None and until is None:
        return spans
    inside: dict[bytes, bool] = defaultdict(bool)
    for span in spans:
        if span.start and (until is None or span.start <= until):
            inside[span.trace_id] |= since is None or max(span.start, span.end) >= since
    return [span for span in spans if inside.get(span.trace_id)]
