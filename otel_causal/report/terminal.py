"""`check` as text: the answer first, then each hop with one witness."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby

from otel_causal.basics import printable
from otel_causal.processor.capture import Findings
from otel_causal.report import clock_words, source_words, trace_words, words
from otel_causal.report.concerns import concerns
from otel_causal.report.verdict import caveats, headline_of
from otel_causal.report.words import counted
from otel_causal.rules.tally import hop_of
from otel_causal.skew.survey import Clock
from otel_causal.spans.model import Span, Violation

_MOST_CLOCKS, _MOST_HOPS = 10, 12
_WIDE = 50  # thresholds between the bounds, as in another region


def render(findings: Findings) -> str:
    summary = headline_of(findings).summary
    lines = [
        *_asked(findings),
        summary,
        f"Found {counted(findings.tally.violations, 'violation')} on"
        f" {counted(findings.tally.edges, 'edge')}"
        f" ({sum(findings.tally.cross_clock.values()):,} between clocks),"
        f" in {counted(findings.spans, 'span')} of {counted(findings.traces or 0, 'trace')}.",
        *map(source_words.what_was_read, findings.fetched),
        *_clocks(findings, summary),
        *_section("Habits, which are no skew:", clock_words.habits(findings.survey.habits)),
        *_concerns(findings),
        *_hops(findings),
    ]
    for caveat in caveats(findings):
        lines += ["", caveat] * (caveat not in lines)
    return "\n".join(map(printable, lines))


def _asked(findings: Findings) -> Iterator[str]:
    if not (trace := findings.asked):
        return
    worst = sorted(trace.violations, key=words.severity, reverse=True)
    told = (f"{violation.rule}: {words.sentence(violation)}" for violation in worst)
    answer = trace_words.answer(trace, findings.survey)
    yield from _section(answer, told) if worst else [answer]
    yield from _link(findings, trace.spans[0])
    yield from ("", "In all the traces that were read:")


def _link(findings: Findings, span: Span) -> list[str]:
    return [f"  {url}"] if (url := findings.link(span.trace_id.hex())) else []


def _section(title: str, sentences: Iterable[str]) -> Iterator[str]:
    if told := list(sentences):
        yield title
        yield from (f"  {sentence}" for sentence in told[:_MOST_CLOCKS])
    yield from _more(len(told))


def _more(total: int) -> Iterator[str]:
    if (more := total - _MOST_CLOCKS) > 0:
        yield f"  ... and {more:,} more; --format json lists all."


def _clocks(findings: Findings, said: str) -> Iterator[str]:
    clocks = findings.survey.worst_first()
    if not clocks:
        return
    verdicts = Counter(clock.verdict for clock in clocks)
    yield f"Clocks: {', '.join(f'{count:,} {verdict}' for verdict, count in verdicts.items())}."
    # Without a violation to account for, a doubt about a clock would only be a false alarm.
    doubts = ("unknown",) if findings.tally.violations else ()
    quiet = ("unnamed", "unbounded")
    notable = [c for c in clocks if c.is_blamed or (c.verdict in doubts and c.basis not in quiet)]
    told = dict.fromkeys(map(clock_words.explanation, notable))
    yield from (f"  {sentence}" for sentence in list(told)[:_MOST_CLOCKS] if sentence not in said)
    if not any(clock.is_wrong for clock in clocks):
        yield from _could_hide(clocks, findings.survey.threshold)


def _could_hide(clocks: list[Clock], threshold: int) -> Iterator[str]:
    """What an answer with no wrong clock does not rule out."""
    if unknown := [c.label for c in clocks if c.verdict == "unknown" and c.basis != "unnamed"]:
        yield f"  This traffic could hide a wrong clock on {words.listed(unknown)}."
    if wide := [c for c in clocks if c.verdict == "ok" and _width(c) > _WIDE * threshold]:
        widest = max(wide, key=_width)
        yield f"  The least closely measured: {clock_words.could_be(widest)}."


def _width(clock: Clock) -> int:
    return (clock.high or 0) - (clock.low or 0)


def _concerns(findings: Findings) -> Iterator[str]:
    for title, group in groupby(concerns(findings), lambda concern: concern.when):
        yield from ("", f"{title}:")
        for concern in (found := list(group))[:_MOST_CLOCKS]:
            yield from (f"  {concern.what}", f"    Why: {concern.why}")
            yield f"    Next: {' '.join(concern.steps)}"
            yield from (f"      {command:<27}  # {use}" for command, use in concern.commands)
        yield from _more(len(found))


def _hops(findings: Findings) -> Iterator[str]:
    by_hop: dict[tuple[str, str], list[Violation]] = defaultdict(list)
    for violation in findings.violations:
        by_hop[hop_of(violation)].append(violation)
    ranked = sorted(by_hop.items(), key=lambda item: -len(item[1]))
    for key, violations in ranked[:_MOST_HOPS]:
        worst = max(violations, key=lambda violation: violation.by_ns)
        yield ""
        if hop := findings.tally.hops.get(key):
            share = f"{len(violations):,} of {counted(hop.edges, 'edge')}"
            yield f"{key[0]} -> {key[1]}: {share} ({len(violations) / max(hop.edges, 1):.1%})"
        else:
            yield f"within {key[0]}: {counted(len(violations), 'violation')}"
        yield f"  {worst.rule}: {words.sentence(worst)}"
        yield from _link(findings, worst.effect)
        if worst.blamed and worst.category != "skew":
            yield f"  The clock of {worst.blamed} explains it."
        elif worst.category != "skew":
            yield f"  {words.MEANINGS[worst.category]}"
    if len(ranked) > _MOST_HOPS:
        yield ""
        yield f"... and {counted(len(ranked) - _MOST_HOPS, 'more hop')}; --format json lists all."
