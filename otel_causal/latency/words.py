"""The table in words, for a terminal and for a page."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from otel_causal.basics import printable
from otel_causal.latency.table import Figure, Latency, Row
from otel_causal.report.words import counted, duration

_MOST_PRINTED, _WIDEST_NAME = 30, 60
_DOUBT = (
    "A figure marked ? rests on two clocks that the traffic does not tie closely enough. A quick"
    " call between the two machines, now and then, would settle it."
)
_SAMPLE = "These requests are a random sample. The latency command times them all."


def name_of(row: Row) -> str:
    if row.kind == "whole":
        return "Whole request"
    if row.kind == "first-token":
        return f"First token, at {row.service}"
    if row.source is not None:
        return f"{row.source} -> {row.service} ({row.kind}: {row.operation})"
    return f"{row.service}: {row.operation}" + f" ({row.phase})" * bool(row.phase)


def summary(found: Latency) -> str:
    if not found.whole or not found.rows:
        return "Cannot tell: no span has both a start and an end."
    whole, most = found.whole, max(found.rows, key=lambda row: row.total)
    place = f"{'the stage' if most.source is None else 'the hop'} {name_of(most)}"
    if most.median.high is None or (most.median.is_uncertain and not most.median.low):
        return (
            f"Cannot tell where the time goes: {place} seems to take"
            f" {duration(most.median.reported)}, but nothing shows that the clocks around it agree."
        )
    doubt = f", though the clocks allow it {_range(most.median)}" * most.median.is_uncertain
    return (
        f"Over {counted(whole.count, 'request')}, the median is {_shown(whole.median)} and the p99"
        f" {_shown(whole.p99)}. The most time, {most.share:.0%}, goes to {place}{doubt}."
    )


def _shown(figure: Figure) -> str:
    text = "unknown" if figure.corrected is None else duration(figure.corrected)
    return text + "?" * figure.is_uncertain


def _range(figure: Figure) -> str:
    if figure.high is None:
        return f"{duration(figure.low)} or more" if figure.low else "unbounded"
    return f"from {duration(figure.low)} to {duration(figure.high)}"


def _in_order(found: Latency, most: int) -> list[Row]:
    largest = {id(row) for row in sorted(found.rows, key=lambda row: -row.total)[:most]}
    rows = [row for row in found.rows if id(row) in largest]
    return [*rows, *found.first_tokens[:most], *filter(None, [found.whole])]


def _doubt(row: Row) -> str:
    doubted = (("median", row.median), ("p99", row.p99))
    return next((f"{name} {_range(one)}" for name, one in doubted if one.is_uncertain), "")


def notes(found: Latency) -> Iterator[str]:
    if found.left_out:
        yield f"Left out: {counted(found.left_out, 'trace')} of kinds that never leave one process."
    if any(map(_doubt, _in_order(found, len(found.rows)))):
        yield _DOUBT
    if any(row.median.is_uncertain and row.share > 0.5 for row in found.rows):
        yield "The shares are no surer than those figures."


def table(found: Latency) -> Iterator[str]:
    rows = _in_order(found, _MOST_PRINTED)
    names = [printable(name_of(row))[:_WIDEST_NAME] for row in rows]
    width = max(map(len, names), default=0)
    yield f"{'':{width}}  {'As reported':>21}  {'On corrected clocks':>23}"
    yield f"{'':{width}}  {'median':>10} {'p99':>10}  {'median':>11} {'p99':>11}  share"
    for name, row in zip(names, rows, strict=True):
        reported = " ".join(f"{duration(one.reported):>10}" for one in (row.median, row.p99))
        corrected = " ".join(f"{_shown(one):>11}" for one in (row.median, row.p99))
        yield f"{name:{width}}  {reported}  {corrected}  {row.share:5.0%}  {_doubt(row)}".rstrip()
    if more := found.more_rows + len(found.rows[_MOST_PRINTED:]):
        yield f"... and {counted(more, 'smaller row')}; --format json lists more."


def as_json(found: Latency) -> dict[str, Any]:
    """Keys are public: add, but never rename or remove."""
    return {
        "request": found.whole and _row(found.whole),
        "rows": [*map(_row, found.rows)],
        "first_token": [*map(_row, found.first_tokens)],
        "more_rows": found.more_rows,
    }


def _row(row: Row) -> dict[str, Any]:
    return {
        "name": name_of(row),
        "kind": row.kind,
        "service": row.service,
        "operation": row.operation,
        "from_service": row.source,
        "phase": row.phase,
        "count": row.count,
        "share": row.share,
        "median": _figure(row.median),
        "p99": _figure(row.p99),
    }


def _figure(figure: Figure) -> dict[str, Any]:
    keys = "reported_ns", "corrected_ns", "min_ns", "max_ns", "uncertain"
    return dict(zip(keys, figure, strict=True))


def for_a_page(found: Latency, is_sample: bool = False) -> dict[str, Any] | None:
    """Without a hop, no clock has a part in it."""
    if all(row.source is None for row in found.rows):
        return None
    rows = [_row(row) | {"doubt": _doubt(row)} for row in _in_order(found, len(found.rows))]
    return {
        "summary": summary(found),
        "rows": rows,
        "more": found.more_rows,
        "notes": [_SAMPLE] * is_sample + [*notes(found)],
    }
