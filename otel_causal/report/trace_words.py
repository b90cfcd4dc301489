"""Why one trace looks wrong, given what all the others show of its clocks."""

from __future__ import annotations

from otel_causal.report import clock_words, words
from otel_causal.report.words import counted, duration, listed
from otel_causal.rules.trace import Trace
from otel_causal.skew.survey import Clock, Survey
from otel_causal.spans.model import Span


def answer(trace: Trace, survey: Survey) -> str:
    name = f"Trace {trace.spans[0].trace_id.hex()}"
    wrong = _wrong_at_the_time(trace, survey)
    told = " ".join(dict.fromkeys(map(clock_words.explanation, wrong[:3])))
    if not trace.violations:
        return f"{name} has no effect before its cause{_reservation(trace, survey, wrong, told)}"
    blamed = {violation.blamed for violation in trace.violations}
    if guilty := [clock for clock in wrong if clock.id in blamed]:
        told = " ".join(map(clock_words.explanation, guilty[:3]))
        which = "a wrong clock" if len(guilty) == 1 else "wrong clocks"
        return f"{name} looks wrong because of {which}. {told}"
    worst = max(trace.violations, key=words.severity)
    found = f"{name} has {counted(len(trace.violations), 'violation')}"
    if worst.category in ("local", "device"):
        return f"{found}. {words.MEANINGS[worst.category]}"
    ends = [survey.clock_of(span.origin) for span in (worst.cause, worst.effect)]
    if doubted := next((clock for clock in ends if clock and clock.verdict == "suspect"), None):
        return f"{found}. {clock_words.explanation(doubted)}"
    return (
        f"{found}, by up to {duration(worst.by_ns)} between {' and '.join(worst.hop)}, but the"
        " other traffic blames neither clock."
    )


def _reservation(trace: Trace, survey: Survey, wrong: list[Clock], told: str) -> str:
    if wrong:
        return f", but some of its spans are drawn at the wrong time. {told}"
    clocks = {span.origin.clock: survey.clock_of(span.origin) for span in trace.spans}
    if len(clocks) == 1 and trace.spans[0].origin.named:
        return f", and all its spans are on one clock, {next(iter(clocks))}."
    if unsure := sorted(
        name
        for name, clock in clocks.items()
        if not clock or clock.verdict in ("suspect", "unknown")
    ):
        return f", but the other traffic does not vouch for {listed(unsure)}."
    return ", and its clocks agree."


def _wrong_at_the_time(trace: Trace, survey: Survey) -> list[Clock]:
    """A repaired span is no longer where its clock put it."""
    names = {violation.blamed for violation in trace.violations}
    for span in trace.spans:
        if (clock := survey.clock_of(span.origin)) and not span.shift and was_off(clock, span):
            names.add(clock.id)
    return [clock for clock in survey.worst_first() if clock.id in names]


def was_off(clock: Clock, span: Span) -> bool:
    return clock.is_blamed and (
        clock.is_steady
        or any(
            one.start <= span.start - one.peak and (one.lasts or span.start - one.peak <= one.end)
            for one in clock.incidents
        )
    )
