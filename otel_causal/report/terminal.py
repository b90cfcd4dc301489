"""`check` as text: the answer first, then each hop with one witness."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from math import inf
from typing import Literal

from otel_causal.basics import SECOND
from otel_causal.processor.capture import Findings
from otel_causal.report import clock_words, source_words, trace_words, words
from otel_causal.report.words import counted
from otel_causal.rules.rules import IMPLAUSIBLE_TIME
from otel_causal.rules.tally import label
from otel_causal.skew.survey import Clock
from otel_causal.spans.model import Span, Violation

_MOST_CLOCKS, _MOST_HOPS = 10, 12


def render(findings: Findings) -> str:
    lines = [
        *_asked(findings),
        headline(findings),
        f"Found {counted(findings.tally.violations, 'violation')} on"
        f" {counted(findings.tally.edges, 'edge')}"
        f" ({sum(findings.tally.cross_clock.values()):,} between clocks),"
        f" in {counted(findings.spans, 'span')} of {counted(findings.traces or 0, 'trace')}.",
        *map(source_words.what_was_read, findings.fetched),
        *_clocks(findings),
        *_section("Incidents:", map(clock_words.incident, findings.survey.incidents)),
        *_section("Habits, which are no skew:", clock_words.habits(findings.survey.habits)),
        *_hops(findings),
    ]
    for caveat in caveats(findings):
        lines += ["", caveat] * (caveat not in lines)
    return "\n".join(map(words.printable, lines))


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


def status(findings: Findings) -> Literal["ok", "problem", "unknown"]:
    is_wrong = any(clock.is_wrong for clock in findings.survey.clocks.values())
    if findings.tally.violations or (is_wrong and not findings.was_repaired):
        return "problem"
    return "ok" if findings.tally.sees_named_clocks and not _has_gaps(findings) else "unknown"


def _has_gaps(findings: Findings) -> bool:
    return any(fetched.missing for fetched in findings.fetched)


def headline(findings: Findings) -> str:
    tally = findings.tally
    if verdict := clock_words.verdict_sentence(findings.survey):
        is_mended = findings.was_repaired and not tally.violations
        return (
            f"No violations, because these traces were repaired. {verdict}"
            if is_mended
            else verdict
        )
    if fixed := [clock for clock in findings.survey.clocks.values() if clock.incidents]:
        return clock_words.explanation(fixed[0])
    if tally.violations:
        return _unblamed(findings)
    if not tally.hops and (agreeing := _agreeing(findings)) > 1:
        return f"No edge joins two clocks, but {agreeing:,} agree in their exchanges of times."
    if not tally.hops:
        return "Cannot tell: no edge joins two clocks."
    if not tally.sees_named_clocks:
        return "Cannot tell: no violation, but the clocks have no usable names."
    if _has_gaps(findings):
        return "Cannot tell: no violation in what was read, but some traces are missing."
    where = " in this sample" * any(fetched.is_sample for fetched in findings.fetched)
    if findings.unnamed:
        return f"No violations{where}, though some clocks have no usable names."
    return f"No violations{where}: every effect follows its cause."


def _unblamed(findings: Findings) -> str:
    """Of violations for which no clock is blamed."""
    survey, violations = findings.survey, findings.violations
    total = counted(findings.tally.violations, "violation")
    if early := sorted({v.effect.origin.clock for v in violations if v.rule == IMPLAUSIBLE_TIME}):
        return f"{total}. Times on {words.listed(early)} are before the year 2000."
    hops = [h for h in findings.tally.hops.values() if not h.cause.device and not h.effect.device]
    if not (broken := sum(hop.violations > 0 for hop in hops)):
        return f"{total}, none of them between two servers' clocks."
    limit = f"--threshold ({words.duration(survey.threshold)})"
    if violations and all(v.category == "skew" and not survey.matters(v) for v in violations):
        return f"{total}, all under {limit}, as even good clocks give; no clock is blamed."
    if not violations and min(survey.margins.values(), default=-inf) > -survey.threshold:
        return f"{total} lately, but no hop is now inverted by over {limit}; no clock is blamed."
    return f"{total}, with times at odds on {counted(broken, 'hop')}; no clock is blamed."


def caveats(findings: Findings) -> Iterator[str]:
    yield from source_words.caveats(findings.fetched)
    if not findings.tally.hops and not findings.survey.clocks:
        yield words.NO_CROSS_CLOCK_EDGE
    if unheard := clock_words.unheard_reference(findings.survey):
        yield unheard
    if findings.unnamed:
        yield words.unnamed_clocks(findings.unnamed)
    if (suspect := _common_to_violations(findings)) and "--threshold" not in headline(findings):
        yield (
            f"Most of the violations between clocks involve {suspect}, but they are too few or too"
            " brief to measure it by. Narrowing a capture with --since and --until may name it."
        )
    if late := _on_slow_hops(findings):
        yield (
            f"The hops of {words.listed([clock.id for clock in late])} take over a second, which"
            f" may be a queue or a wrong clock: {clock_words.could_be(late[0])}."
            f" {clock_words.SETTLE}"
        )
    if findings.survey.contradictions:
        yield clock_words.contradiction(findings.survey)
    if findings.sample.is_partial:
        yield "Some clocks were not tracked: there are more than --max-clocks."
    if findings.partial_traces:
        yield (
            f"Tempo marked {counted(findings.partial_traces, 'trace')} as PARTIAL. The spans that"
            " it left out were not judged."
        )
    if findings.tally.unresolved:
        yield (
            f"Not judged: {counted(findings.tally.unresolved, 'edge')} whose cause is not among"
            " these spans."
        )


def _agreeing(findings: Findings) -> int:
    return sum(clock.verdict == "ok" for clock in findings.survey.clocks.values())


def _on_slow_hops(findings: Findings) -> list[Clock]:
    unbounded = (clock for clock in findings.survey.clocks.values() if clock.basis == "unbounded")
    return [c for c in unbounded if max(c.high or 0, -(c.low or 0)) >= SECOND]


def _section(title: str, sentences: Iterable[str]) -> Iterator[str]:
    if told := list(sentences):
        yield title
        yield from (f"  {sentence}" for sentence in told[:_MOST_CLOCKS])
    if more := len(told[_MOST_CLOCKS:]):
        yield f"  ... and {more:,} more; --format json lists all."


def _common_to_violations(findings: Findings) -> str | None:
    """The one good-looking clock at an end of most violations, where no clock is named."""
    clocks, involved = findings.survey.clocks, Counter[str]()
    survey = findings.survey
    if survey.contradictions or survey.incidents or any(c.is_wrong for c in clocks.values()):
        return None
    for key, hop in findings.tally.hops.items():
        involved.update(dict.fromkeys(key, hop.violations if key[0] in clocks else 0))
    (first, most), (_, next_most), *_ = *involved.most_common(2), ("", 0), ("", 0)
    return first if first in clocks and most > next_most and 3 * most > involved.total() else None


def _clocks(findings: Findings) -> Iterator[str]:
    clocks = findings.survey.worst_first()
    if not clocks:
        return
    verdicts = Counter(clock.verdict for clock in clocks)
    yield f"Clocks: {', '.join(f'{count:,} {verdict}' for verdict, count in verdicts.items())}."
    # Without a violation to account for, a doubt about a clock would only be a false alarm.
    doubts = ("unknown",) if findings.tally.violations else ()
    quiet = ("unnamed", "unbounded")
    notable = [c for c in clocks if c.is_wrong or (c.verdict in doubts and c.basis not in quiet)]
    told = dict.fromkeys(map(clock_words.explanation, notable))
    said = headline(findings)
    yield from (f"  {sentence}" for sentence in list(told)[:_MOST_CLOCKS] if sentence not in said)


def _hops(findings: Findings) -> Iterator[str]:
    by_hop: dict[tuple[str, str], list[Violation]] = defaultdict(list)
    for violation in findings.violations:
        by_hop[label(violation.cause.origin), label(violation.effect.origin)].append(violation)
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
