"""What the page shows. Every list is capped, so that its size does not follow the capture's."""

from __future__ import annotations

from collections.abc import Mapping
from heapq import nlargest
from typing import Any

import numpy as np

from otel_causal.basics import MS
from otel_causal.processor.capture import Findings
from otel_causal.report import clock_words, data, source_words, terminal, trace_words, words
from otel_causal.report.words import severity
from otel_causal.rules.trace import Comparison, Trace
from otel_causal.skew.survey import Clock
from otel_causal.spans.model import Span, Violation

MOST_TRACES = 20
_MOST_ROWS, _MOST_BUCKETS, _MOST_SPANS, _MOST_TOLD = 200, 300, 300, 20
_SHORTEST_BUCKET = 13  # in bits: 8 s


def page_data(findings: Findings, traces: list[dict[str, Any]], live: bool) -> dict[str, Any]:
    clocks = findings.survey.worst_first()
    hops = sorted(data.hops(findings), key=lambda h: (-h["violations"], h["margin_ns"] or 0))
    timeline = _timeline(findings)
    return {
        "summary": terminal.headline(findings),
        "status": terminal.status(findings),
        "caveats": list(terminal.caveats(findings)),
        "answer": findings.asked and trace_words.answer(findings.asked, findings.survey),
        "read": [source_words.what_was_read(one) for one in findings.fetched if not one.is_sample],
        "live": live,
        "totals": {
            "spans": findings.spans,
            "traces": findings.traces,
            "edges": findings.tally.edges,
            "cross_clock_edges": sum(findings.tally.cross_clock.values()),
            "violations": findings.tally.violations,
        },
        "clocks": [data.clock(c) | {"track": _track(c, timeline)} for c in clocks[:_MOST_ROWS]],
        "more_clocks": len(clocks[_MOST_ROWS:]),
        "incidents": list(map(clock_words.incident, findings.survey.incidents[-_MOST_TOLD:])),
        "habits": list(clock_words.habits(findings.survey.habits))[:_MOST_TOLD],
        "timeline": timeline,
        "hops": hops[:_MOST_ROWS],
        "more_hops": len(hops[_MOST_ROWS:]),
        "traces": [trace | {"url": findings.link(trace["trace_id"])} for trace in traces],
    }


def _track(clock: Clock, timeline: list[list[int]]) -> list[list[list[int]]]:
    if not (track := clock.track) or not timeline:
        return []
    firsts = track.at(track.start, np.arange(len(track.start)))
    corners = np.column_stack([track.start // MS, firsts, track.end // MS, track.offset])
    pieces: list[list[list[int]]] = corners[-_MOST_BUCKETS:].astype(int).reshape(-1, 2, 2).tolist()
    return pieces


def _timeline(findings: Findings) -> list[list[int]]:
    """Edges and violations by time, each dated by a clock that is not blamed if it has one."""
    rows, origins = findings.sample.rows, findings.sample.origins
    if not len(rows := rows[rows["edges"] > 0]):
        return []
    clocks = [findings.survey.clock_of(origin) for origin in origins]
    is_off = np.array([bool(clock and clock.incidents) for clock in clocks])
    times = np.where(is_off[rows["cause"]], rows["received"], rows["sent"]) // MS
    # A few spans an hour off must not squeeze the rest into a corner of the chart.
    first, last = np.quantile(times, [0.05, 0.95])
    is_near = np.abs(times - (first + last) / 2) <= 1.5 * (last - first) + 60_000
    rows, times = rows[is_near], times[is_near]
    bits = max(_SHORTEST_BUCKET, int(np.ptp(times) // _MOST_BUCKETS * 2).bit_length())
    buckets, bucket = np.unique(times >> bits, return_inverse=True)
    counts = (np.bincount(bucket, rows[count]) for count in ("edges", "violations"))
    found: list[list[int]] = (
        np.column_stack([2 * buckets + 1 << bits - 1, *counts]).astype(int).tolist()
    )
    return found


def worst_traces(violating: Mapping[int, list[Violation]]) -> list[int]:
    """The keys of the worst of each hop, so that one bad hop does not crowd out the others."""
    by_hop: dict[tuple[str, str], tuple[tuple[bool, int], int]] = {}
    for key, violations in violating.items():
        worst = max(violations, key=severity)
        if worst.hop not in by_hop or severity(worst) > by_hop[worst.hop][0]:
            by_hop[worst.hop] = severity(worst), key
    return [key for _, key in nlargest(MOST_TRACES, by_hop.values(), key=lambda item: item[0])]


def trace_view(trace: Trace, shifts: dict[Span, int] | None) -> dict[str, Any]:
    worst = max(trace.violations, key=severity)
    # The witness may have left earlier, be in another trace, or be known only by its stamp.
    ordered = [s for s in trace.spans if _is_drawable(s)]
    witnesses = [s for s in (worst.cause, worst.effect) if _is_drawable(s)]
    spans = list(dict.fromkeys(ordered[: _MOST_SPANS - 2] + witnesses))
    zero = min((span.start for span in spans), default=0)
    return {
        "trace_id": worst.effect.trace_id.hex(),
        "sentence": words.sentence(worst),
        "repairable": bool(shifts),
        "more_spans": len(set(ordered) - set(spans)),
        "spans": [
            {
                "name": span.name or span.span_id.hex(),
                "service": span.origin.service,
                "clock": span.origin.clock,
                "start_ns": span.start - zero,
                "end_ns": (span.end or span.start) - zero,
                "shift_ns": (shifts or {}).get(span, 0),
            }
            for span in spans
        ],
        "arrows": _arrows(trace, spans, zero),
    }


def _is_drawable(span: Span) -> bool:
    return bool(span.start) and not span.implausible


def _arrows(trace: Trace, spans: list[Span], zero: int) -> list[dict[str, int]]:
    index = {span: number for number, span in enumerate(spans)}
    by_id = {span.span_id: number for number, span in enumerate(spans)}
    arrows: dict[tuple[int, int], Comparison] = {}
    for found in trace.comparisons:
        first, second = (index.get(span, by_id.get(span.span_id)) for span in found.spans)
        crosses = found.cause.origin.clock != found.effect.origin.clock
        is_shown = found.slack < 0 or (crosses and found.spans[0] is found.cause)
        if first is not None and second is not None and is_shown:
            # A stamp and its parent give one arrow: the tighter.
            arrows[first, second] = min(
                found, arrows.get((first, second), found), key=lambda c: c.slack
            )
    return [
        {
            "from": first,
            "to": second,
            "from_ns": found.first - zero,
            "to_ns": found.second - zero,
            "allowance_ns": found.allowance,
        }
        for (first, second), found in arrows.items()
    ]
