"""Prints what the runs found."""

import json
from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from workload import STAGES


class Span(NamedTuple):
    name: str
    start_ns: int
    order: int
    violation: str
    by_ns: int


def show_hops(reports: dict[str, dict[str, Any]]) -> None:
    print(f"\n{'Violations per hop':<30}" + "".join(f"{title:>24}" for title in reports))
    for cause, effect in pairwise(STAGES):
        rates = "".join(f"{_rate(report, cause, effect):>24}" for report in reports.values())
        print(f"  {cause + ' -> ' + effect:<28}{rates}")


def _rate(report: dict[str, Any], cause: str, effect: str) -> str:
    for hop in report["hops"]:
        if (hop["cause_clock"], hop["clock"]) == (cause, effect):
            return f"{hop['violations']} of {hop['edges']} {hop['violations'] / hop['edges']:5.0%}"
    return "not seen"


def show_trace(capture: Path) -> None:
    """The worst trace that left `serve` in one piece, in both orders."""
    traces = _violating_traces(capture)
    if not traces:
        return
    trace_id = max(traces, key=lambda key: _merit(traces[key]))
    by_clock = sorted(traces[trace_id], key=lambda span: span.start_ns)
    by_cause = sorted(by_clock, key=lambda span: span.order)
    print(f"\nTrace {trace_id}\n  {'Wall-clock order':<28}Causal order")
    for left, right in zip(by_clock, by_cause, strict=True):
        at_ms = (left.start_ns - by_clock[0].start_ns) / 1e6
        note = f"{right.violation} by {right.by_ns / 1e6:.1f} ms" if right.violation else ""
        print(f"  {at_ms:5.1f} ms  {left.name:<18}{right.name:<13}{note}".rstrip())


def _merit(spans: list[Span]) -> tuple[int, int]:
    return len({span.order for span in spans}), max(span.by_ns for span in spans)


def _violating_traces(capture: Path) -> dict[str, list[Span]]:
    traces = defaultdict(list)
    for line in capture.read_text().splitlines():
        for group in json.loads(line)["resourceSpans"]:
            for span in (span for scope in group["scopeSpans"] for span in scope["spans"]):
                values = {each["key"]: each["value"] for each in span.get("attributes", [])}
                if "causal.order" in values:
                    traces[span["traceId"]].append(_read_span(span, values))
    return traces


def _read_span(span: dict[str, Any], values: dict[str, Any]) -> Span:
    return Span(
        span["name"],
        int(span["startTimeUnixNano"]),
        int(values["causal.order"]["intValue"]),
        values.get("causal.violation", {}).get("stringValue", ""),
        int(values.get("causal.violation.by_ns", {}).get("intValue", 0)),
    )
