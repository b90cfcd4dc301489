"""The worst traces of each hop, drawn for the page."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from heapq import nlargest
from typing import Any, NamedTuple

from otel_causal.repairs.repairer import Repairer
from otel_causal.report import words
from otel_causal.report.repair_words import why_unrepaired
from otel_causal.report.trace_words import was_off
from otel_causal.report.words import severity
from otel_causal.rules.tally import hop_of
from otel_causal.rules.trace import Comparison, Trace
from otel_causal.skew.survey import Survey
from otel_causal.spans.model import Span, Violation

Hop = tuple[str, str]

FOR_A_HOP, MOST = 3, 120
_MOST_SPANS = 300


class Witness(NamedTuple):
    """A violation, and its trace as the page draws it."""

    severity: tuple[bool, int]
    hop: Hop
    trace_id: str
    sentence: str
    drawing: dict[str, Any]


def worst_of_each_hop(violations: Iterable[Violation]) -> list[Violation]:
    """A few, from different traces. Every hop's worst comes before any hop's second worst."""
    by_hop: dict[Hop, dict[int, Violation]] = defaultdict(dict)
    for one in violations:
        by_trace = by_hop[hop_of(one)]
        by_trace[one.effect.trace] = max(by_trace.get(one.effect.trace, one), one, key=severity)
    busiest = nlargest(MOST, by_hop.values(), key=len)
    ranked = [nlargest(FOR_A_HOP, found.values(), key=severity) for found in busiest]
    placed = [(-place, severity(one), one) for found in ranked for place, one in enumerate(found)]
    return [one for *_, one in nlargest(MOST, placed, key=lambda item: item[:2])]


def witness(violation: Violation, trace: Trace, repairer: Repairer) -> Witness:
    own = next((one for one in trace.violations if _is_same(one, violation)), violation)
    drawing = _drawing(trace, own, repairer)
    drawing["wrong"] = _wrong_clocks([*trace.spans, own.cause], violation, repairer.survey)
    trace_id = violation.effect.trace_id.hex()
    return Witness(severity(own), hop_of(own), trace_id, words.sentence(own), drawing)


def _is_same(one: Violation, other: Violation) -> bool:
    """A trace that is judged again has new objects."""
    return len({(v.rule, v.cause.span_id, v.effect.serial) for v in (one, other)}) == 1


def _drawing(trace: Trace, violation: Violation, repairer: Repairer) -> dict[str, Any]:
    # An end of it may have left earlier, be in another trace, or be known only by its stamp.
    ordered = [span for span in trace.spans if _is_drawable(span)]
    ends = [span for span in (violation.cause, violation.effect) if _is_drawable(span)]
    spans = list(dict.fromkeys(ordered[: _MOST_SPANS - 2] + ends))
    zero, shifts = min((span.start for span in spans), default=0), repairer.preview(trace)
    return {
        "unrepaired": None if shifts else why_unrepaired(trace, violation, repairer),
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


def _wrong_clocks(spans: list[Span], violation: Violation, survey: Survey) -> list[str]:
    """By the names of their lanes."""
    found = ((span, survey.clock_of(span.origin)) for span in spans)
    return sorted(
        {
            span.origin.clock
            for span, clock in found
            if clock and (clock.id == violation.blamed or (clock.pages and was_off(clock, span)))
        }
    )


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
