"""What the page shows. Every list is capped, so that its size does not follow the capture's."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from otel_causal.basics import MS
from otel_causal.processor.capture import Findings
from otel_causal.report import clock_words, data, source_words, trace_words
from otel_causal.report.concerns import concerns
from otel_causal.report.history import Bar, Piece
from otel_causal.report.verdict import caveats
from otel_causal.report.witnesses import Witness

_MOST_ROWS, _MOST_INCIDENTS, _MOST_TOLD, _MOST_SERVICES, _MOST_SPANS = 2000, 1000, 20, 20, 12_000


def page_data(
    findings: Findings, witnesses: list[Witness], bars: list[Bar], tracks: dict[str, list[Piece]]
) -> dict[str, Any]:
    clocks, services = findings.survey.worst_first(), _services(findings)
    hops = sorted(data.hops(findings), key=lambda h: (-h["violations"], h["margin_ns"] or 0))
    return {
        "caveats": list(caveats(findings)),
        "answer": findings.asked and trace_words.answer(findings.asked, findings.survey),
        "read": [source_words.what_was_read(one) for one in findings.fetched if not one.is_sample],
        "live": findings.is_live,
        "concerns": [concern._asdict() for concern in concerns(findings)],
        "totals": {
            "spans": findings.spans,
            "traces": findings.traces,
            "edges": findings.tally.edges,
            "cross_clock_edges": sum(findings.tally.cross_clock.values()),
            "violations": findings.tally.violations,
        },
        "clocks": [
            data.clock(clock) | {"services": sorted(services[clock.id])[:_MOST_SERVICES]}
            for clock in clocks[:_MOST_ROWS]
        ],
        "more_clocks": len(clocks[_MOST_ROWS:]),
        "incidents": [
            {
                "clock": i.clock,
                "from": i.start // MS,
                "to": i.end // MS,
                "peak_ns": i.peak,
                "lasts": i.lasts,
                "state": i.state,
            }
            for i in findings.survey.incidents[-_MOST_INCIDENTS:]
        ],
        "habits": list(clock_words.habits(findings.survey.habits))[:_MOST_TOLD],
        "bars": bars,
        "tracks": list(tracks.items()),
        "hops": hops[:_MOST_ROWS],
        "more_hops": len(hops[_MOST_ROWS:]),
        "witnesses": list(_witnesses(findings, witnesses)),
    }


def _services(findings: Findings) -> dict[str, set[str]]:
    found = defaultdict(set)
    for origin in findings.sample.origins:
        found[findings.survey.name_of(origin)].add(origin.service)
    return found


def _witnesses(findings: Findings, witnesses: list[Witness]) -> Iterator[dict[str, Any]]:
    room = _MOST_SPANS
    for one in witnesses:
        if (room := room - len(one.drawing["spans"])) < 0:
            return
        yield {
            "hop": one.hop,
            "by_ns": one.severity[1],
            "trace_id": one.trace_id,
            "url": findings.link(one.trace_id),
            "sentence": one.sentence,
            **one.drawing,
        }
