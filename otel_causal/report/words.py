"""Findings in plain words, shared by the terminal, the log and the page."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from otel_causal.basics import MS, SECOND, US
from otel_causal.rules import rules
from otel_causal.spans.model import Span, Violation

_SENTENCES = {
    rules.RECEIVED_BEFORE_SENT: "{effect} received a message {by} before {cause} sent it",
    rules.STARTS_BEFORE_PARENT: "{effect} starts {by} before its parent, {cause}",
    rules.ENDS_BEFORE_CAUSE: "{effect} ends {by} before its cause, {cause}, starts",
    rules.STARTS_AFTER_REPLY: "{effect} starts {by} after its caller, {cause}, had the reply",
    rules.ENDS_BEFORE_START: "{effect} ends {by} before it starts",
    rules.IMPLAUSIBLE_TIME: "{effect} has a time before the year 2000",
}
MEANINGS = {
    "skew": "The two clocks disagree.",
    "likely": "The two clocks probably disagree, unless the caller does not wait for the server.",
    "local": "One clock is involved: suspect the instrumentation, or a step of that clock.",
    "device": "A browser's or phone's clock is involved, which no server setting will fix.",
}
NO_CROSS_CLOCK_EDGE = (
    "No edge joins two clocks, so skew cannot be seen. Send the spans of both ends of a call to"
    " the same place, or run the SDK add-on in the callers so that their stamps arrive."
)


def duration(ns: float) -> str:
    size = abs(ns)
    for least, unit, name in ((3597, 3600, "h"), (120, 60, "min")):  # 59.95 min would round to 60
        if size >= least * SECOND:
            return f"{ns / (unit * SECOND):,.1f}".removesuffix(".0") + f" {name}"
    if size >= SECOND:
        return f"{ns / SECOND:.2f} s"
    if size >= 100 * US:
        return f"{ns / MS:.{1 if size >= 10 * MS else 2}f} ms"
    return f"{ns / US:.0f} us" if size >= US or not size else f"{ns:.0f} ns"


def moment(ns: int) -> str:
    return f"{datetime.fromtimestamp(ns // SECOND, UTC):%Y-%m-%dT%H:%M:%SZ}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Sequence[str], most: int = 5) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def severity(violation: Violation) -> tuple[bool, int]:
    return violation.category in ("skew", "likely"), violation.by_ns


def sentence(violation: Violation) -> str:
    told = _SENTENCES[violation.rule].format(
        effect=_span(violation.effect), cause=_span(violation.cause), by=duration(violation.by_ns)
    )
    return f"{told} (trace {violation.effect.trace_id.hex()})."


def _span(span: Span) -> str:
    name = f'"{span.name}"' if span.name else f"span {span.span_id.hex()}"
    return f"{name} on {span.origin.clock}"


def left_out(ignored: Iterable[str]) -> str:
    return f"Left out of the verdicts by --ignore: {listed(sorted(ignored))}."


def unnamed_clocks(services: Sequence[str]) -> str:
    return (
        f"Spans of {listed(services)} name no machine, so skew among their replicas cannot be seen"
        " and no clock of theirs can be blamed. Set the resource attribute k8s.node.name or"
        " host.name, or run the SDK add-on."
    )
