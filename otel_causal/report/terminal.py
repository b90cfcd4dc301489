"""`check` as text: the answer first, then each hop with one witness."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from otel_causal.analysis.capture import Findings
from otel_causal.analysis.tally import label
from otel_causal.model import Violation
from otel_causal.report import words
from otel_causal.report.words import counted

_MOST_HOPS = 20


def render(findings: Findings) -> str:
    lines = [
        headline(findings),
        f"Judged {counted(findings.tally.edges, 'edge')},"
        f" {sum(findings.tally.cross_clock.values()):,} of them between clocks,"
        f" in {counted(findings.spans, 'span')} of {counted(findings.traces, 'trace')}.",
        *_hops(findings),
    ]
    for caveat in caveats(findings):
        lines += ["", caveat]
    return "\n".join(map(words.printable, lines))


def headline(findings: Findings) -> str:
    violations = findings.violations
    if not violations:
        if not findings.tally.hops:
            return "Cannot tell: no edge joins two clocks."
        if not findings.tally.sees_named_clocks:
            return "Cannot tell: no violation, but the clocks have no usable names."
        if findings.unnamed:
            return "No violations, though some clocks have no usable names."
        return "No violations: every effect follows its cause."
    skewed = {v.hop for v in violations if v.category in ("skew", "likely")}
    total = counted(len(violations), "violation")
    if skewed:
        return f"Clocks disagree on {counted(len(skewed), 'hop')}: {total}."
    return f"{total}, none of them between two servers' clocks."


def caveats(findings: Findings) -> Iterator[str]:
    if not findings.tally.hops:
        yield words.NO_CROSS_CLOCK_EDGE
    if findings.unnamed:
        yield words.unnamed_clocks(findings.unnamed)
    if findings.tally.unresolved:
        yield (
            f"Not judged: {counted(findings.tally.unresolved, 'edge')} whose cause is not among"
            " these spans."
        )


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
        if worst.category != "skew":
            yield f"  {words.MEANINGS[worst.category]}"
    if len(ranked) > _MOST_HOPS:
        yield ""
        yield f"... and {counted(len(ranked) - _MOST_HOPS, 'more hop')}; --format json lists all."
