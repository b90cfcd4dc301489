"""The result as JSON, for programs and for the page."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from otel_causal.latency import words
from otel_causal.latency.analysis import Latency
from otel_causal.latency.kinds import Kind, Part
from otel_causal.latency.table import Figure, Place, Row

_FIGURE_KEYS = "reported_ns", "corrected_ns", "min_ns", "max_ns", "uncertain", "distorted"
_SAMPLE = "These requests are a random sample. The latency command times them all."

Link = Callable[[str], str | None]  # from a trace's id to its page in the backend


def as_json(found: Latency) -> dict[str, Any]:
    """Keys are public: add, but never rename or remove."""
    return {
        "request": found.whole and _row(found.whole, found.share(found.whole)),
        "rows": [_row(row, found.share(row)) for row in found.rows],
        "more_rows": found.more_rows,
        "first_token": [_row(row, found.share(row)) for row in found.first_tokens],
        "apart": [_row(row, None) for row in found.apart],
        "kinds": [_kind(found, kind) for kind in found.kinds],
        "more_kinds": found.more_kinds,
        "left_out": found.left_out._asdict(),
    }


def _place(place: Place) -> dict[str, Any]:
    return {
        "name": words.name_of(place),
        "kind": place.kind,
        "service": place.service,
        "operation": place.operation,
        "from_service": place.source,
        "phase": place.phase,
    }


def _row(row: Row, share: float | None) -> dict[str, Any]:
    return _place(row.place) | {
        "count": row.spans,
        "requests": row.requests,
        "share": share,
        "median": _figure(row.median),
        "p99": _figure(row.p99),
    }


def _figure(figure: Figure) -> dict[str, Any]:
    return dict(zip(_FIGURE_KEYS, figure, strict=True))


def _kind(found: Latency, kind: Kind) -> dict[str, Any]:
    typical, slow = (found.examples[root].trace_id for root in kind.examples)
    return _row(kind.whole, found.share(kind.whole)) | {
        "name": words.entry_of(kind.whole.place),
        "parts": [_part(part) for part in kind.parts],
        "typical_trace": typical,
        "slow_trace": slow,
    }


def _part(part: Part) -> dict[str, Any]:
    return {
        "name": words.name_of(part.place),
        "count": part.spans,
        "typical_ns": round(part.typical),
        "typical_reported_ns": round(part.reported),
        "slowest_ns": round(part.slowest),
        "distorted": part.is_distorted,
    }


def for_a_page(found: Latency, link: Link, is_sample: bool = False) -> dict[str, Any] | None:
    if not found.whole:
        return None
    others, apart = [*found.first_tokens, found.whole], words.apart(found)

    def shown(row: Row, share: float | None = None) -> dict[str, Any]:
        return _row(row, share) | {"doubt": words.doubt(row)}

    return {
        "summary": words.summary(found),
        "kinds": [_drawn(found, kind, link) for kind in found.kinds],
        "more_kinds": found.more_kinds,
        "rows": [shown(row, found.share(row)) for row in found.rows],
        "more_rows": found.more_rows,
        "totals": [*map(shown, others)],
        "apart": [*map(shown, apart)],
        "notes": [_SAMPLE] * is_sample + [*words.notes(found, [*found.rows, *others, *apart])],
    }


def _drawn(found: Latency, kind: Kind, link: Link) -> dict[str, Any]:
    typical, slow = (
        example._asdict() | {"url": link(example.trace_id)}
        for example in map(found.examples.__getitem__, kind.examples)
    )
    return _kind(found, kind) | {
        "answers": [*words.answers(kind)],
        "examples": {"typical": typical, "slow": slow},
    }
