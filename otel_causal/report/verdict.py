"""What the clock report finds, and what limits that."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from math import inf

import numpy as np

from otel_causal.basics import SECOND
from otel_causal.processor.capture import Findings
from otel_causal.report import clock_words, source_words, words
from otel_causal.report.headline import Headline
from otel_causal.report.history import true_times
from otel_causal.report.words import counted
from otel_causal.rules.rules import IMPLAUSIBLE_TIME
from otel_causal.rules.tally import hop_of
from otel_causal.skew.survey import Clock, Incident

_SETTLING, _NEWS = 5 * SECOND, 360 * SECOND  # after a fix; the totals cover about as long
_PAGING_SHARE = 0.01  # of a hop's edges, as in the alert's rule
_DOUBTS = "unproven", "contradictory"
_FAULTLESS = "ok", "fixed", "quiet", "waiting", "unknown"


def headline_of(findings: Findings) -> Headline:
    found = _headline_of(findings)
    if findings.blind_spots and found.status in _FAULTLESS:
        return Headline("unknown", findings.blind_spots[0])
    return found


def _headline_of(findings: Findings) -> Headline:
    """It is a problem only if the same traffic would page."""
    survey = findings.survey
    verdict, is_unexplained = clock_words.verdict_sentence(survey), _would_page(findings)
    if verdict and findings.was_repaired and _are_all_small(findings):
        left = "No violations" if not findings.tally.violations else "No violation over --threshold"
        return Headline("ok", f"{left}, because these traces were repaired. {verdict}")
    if verdict:
        is_proven = any(clock.pages or clock.rivals for clock in survey.clocks.values())
        return Headline("problem" if is_proven or is_unexplained else "likely", verdict)
    unseen = [one for one in survey.incidents if one.state == "out-of-sight"]
    if unseen and not is_unexplained:
        unseen.sort(key=lambda one: -one.end)
        return Headline("out-of-sight", clock_words.out_of_sight(unseen))
    if findings.is_live and (fixed := _lately_fixed(findings)):
        return Headline("fixed", clock_words.fixed(fixed))
    if findings.tally.violations:
        return _unblamed(findings, is_unexplained)
    if findings.waiting and not survey.clocks:
        return Headline("waiting", findings.waiting)
    return _clear(findings, "No violations")


def _would_page(findings: Findings) -> bool:
    """Whether some hop has so many violations that matter as fire CausalViolationRateHigh."""
    survey, hops = findings.survey, findings.tally.hops
    counts = Counter(hop_of(one) for one in findings.violations if survey.matters(one))
    if findings.is_live:  # which keeps no violations, but knows the hops that are inverted now
        inverted = (key for key, gap in survey.margins.items() if gap < -survey.threshold)
        counts.update({key: hops[key].violations for key in inverted if key in hops})
    return any(count > _PAGING_SHARE * hops[key].edges for key, count in counts.items())


def _lately_fixed(findings: Findings) -> list[Incident]:
    """The last incident of each clock that is right again, unless violations have gone on since."""
    survey, rows = findings.survey, findings.sample.rows
    ended = {one.clock: one for one in survey.incidents if not one.lasts}
    if not ended or not len(rows := rows[rows["edges"] > 0]):
        return []
    times = true_times(rows, findings.sample, survey)
    latest = sorted(ended.values(), key=lambda one: -one.end)
    has_gone_on = (times[rows["violations"] > 0] > latest[0].end + _SETTLING).any()
    if has_gone_on and not _is_calm(findings):
        return []
    now = np.quantile(times, 0.98)
    return [one for one in latest if now - one.end < _NEWS]


def _is_calm(findings: Findings) -> bool:
    survey = findings.survey
    return findings.is_live and min(survey.margins.values(), default=-inf) > -survey.threshold


def _are_all_small(findings: Findings) -> bool:
    """Or are left out by --ignore."""
    survey = findings.survey
    if findings.is_live:
        return not findings.tally.violations or _is_calm(findings)
    return all(
        survey.is_small(one) or survey.is_ignored(one.cause) or survey.is_ignored(one.effect)
        for one in findings.violations
    )


def _clear(findings: Findings, nothing: str) -> Headline:
    """`nothing` begins the sentence, with what was not found."""
    tally, sensitivity = findings.tally, clock_words.sensitivity(findings.survey)
    if not tally.hops and (agreeing := _agreeing(findings)) > 1:
        told = f"No edge joins two clocks, but {agreeing:,} agree in their exchanges of times."
        return Headline("ok", told + sensitivity)
    if not tally.hops:
        return Headline("unknown", "Cannot tell: no edge joins two clocks.")
    if findings.survey.ignored and not findings.survey.clocks:
        return Headline("unknown", "Cannot tell: --ignore leaves no edge between two clocks.")
    if not tally.sees_named_clocks:
        return Headline(
            "unknown", f"Cannot tell: {_lower(nothing)}, but the clocks have no usable names."
        )
    if any(fetched.missing for fetched in findings.fetched):
        told = f"Cannot tell: {_lower(nothing)} in what was read, but some traces are missing."
        return Headline("unknown", told)
    if hidden := _on_slow_hops(findings) or _all_unbounded(findings):
        names = words.listed([clock.label for clock in hidden])
        return Headline(
            "unknown", f"{nothing}, but one-way hops could hide a wrong clock on {names}."
        )
    if doubted := [c for c in findings.survey.clocks.values() if c.basis in _DOUBTS]:
        return Headline("unknown", f"{nothing}, but {clock_words.explanation(doubted[0])}")
    where = " in this sample" * any(fetched.is_sample for fetched in findings.fetched)
    if findings.unnamed:
        return Headline(
            "ok", f"{nothing}{where}, though some clocks have no usable names.{sensitivity}"
        )
    follows = "" if tally.violations else ": every effect follows its cause"
    return Headline("ok", f"{nothing}{where}{follows}.{sensitivity}")


def _lower(words: str) -> str:
    return words[0].lower() + words[1:]


def _unblamed(findings: Findings, would_page: bool) -> Headline:
    """Of violations for which no clock is blamed."""
    survey, violations = findings.survey, findings.violations
    total = counted(findings.tally.violations, "violation")
    hops = [h for h in findings.tally.hops.values() if not h.cause.device and not h.effect.device]
    limit = f"--threshold ({words.duration(survey.threshold)})"
    if early := sorted({v.effect.origin.clock for v in violations if v.rule == IMPLAUSIBLE_TIME}):
        told = f"{total}. Times on {words.listed(early)} are before the year 2000."
    elif not (broken := sum(hop.violations > 0 for hop in hops)):
        told = f"{total}, none of them between two servers' clocks."
    elif violations and _are_all_small(findings):
        return _clear(
            findings, f"No violation over {limit}" + " outside --ignore" * bool(survey.ignored)
        )
    elif _is_calm(findings):
        told = f"{total} lately, but no hop is now inverted by over {limit}."
        return Headline("quiet", told + clock_words.sensitivity(survey))
    else:
        told = f"{total}, with times at odds on {counted(broken, 'hop')}; no clock is blamed."
    return Headline("problem" if would_page else "unknown", told)


def caveats(findings: Findings) -> Iterator[str]:
    yield from findings.blind_spots
    yield from source_words.caveats(findings.fetched)
    yield from findings.notes
    if not findings.tally.hops and not findings.survey.clocks and not findings.waiting:
        yield words.NO_CROSS_CLOCK_EDGE
    if unheard := clock_words.unheard_reference(findings.survey):
        yield unheard
    if groups := clock_words.groups(findings.survey):
        yield groups
    if findings.survey.ignored:
        yield words.left_out(findings.survey.ignored)
    if findings.unnamed:
        yield words.unnamed_clocks(findings.unnamed)
    if (suspect := _common_to_violations(findings)) and not _are_all_small(findings):
        yield (
            f"Most of the violations between clocks involve {suspect}, but no hop has enough of"
            " them in a row to name it. Ask its time service."
        )
    if late := _on_slow_hops(findings):
        yield (
            f"The hops of {words.listed([clock.id for clock in late])} take over a second, which"
            f" may be a queue or a wrong clock: {clock_words.could_be(late[0])}."
            f" {clock_words.SETTLE}"
        )
    # With no violation to account for, it would only be a false alarm.
    broken = {frozenset(key) for key, hop in findings.tally.hops.items() if hop.violations}
    if torn := [pair for pair in findings.survey.contradictions if frozenset(pair) in broken]:
        yield clock_words.contradiction(torn)
    if findings.sample.is_partial:
        yield "Some clocks were not tracked: there are more than --max-clocks."
    for (noun, note), count in findings.gaps.items():
        yield note.format(counted(count, noun))
    if findings.tally.unresolved:
        yield (
            f"Not judged: {counted(findings.tally.unresolved, 'edge')} whose cause is not among"
            " these spans."
        )


def _agreeing(findings: Findings) -> int:
    return sum(clock.verdict == "ok" for clock in findings.survey.clocks.values())


def _all_unbounded(findings: Findings) -> list[Clock]:
    clocks = [clock for clock in findings.survey.clocks.values() if clock.basis == "unbounded"]
    return [] if _agreeing(findings) else clocks


def _on_slow_hops(findings: Findings) -> list[Clock]:
    unbounded = (clock for clock in findings.survey.clocks.values() if clock.basis == "unbounded")
    return [c for c in unbounded if max(c.high or 0, -(c.low or 0)) >= SECOND]


def _common_to_violations(findings: Findings) -> str | None:
    """The one good-looking clock at an end of most violations, where no clock is named."""
    clocks, involved = findings.survey.clocks, Counter[str]()
    survey = findings.survey
    if survey.contradictions or survey.incidents or any(c.is_wrong for c in clocks.values()):
        return None
    for key, hop in findings.tally.hops.items():
        involved.update(dict.fromkeys(key, hop.violations if key[0] in clocks else 0))
    (first, most), (_, next_most), *_ = *involved.most_common(2), ("", 0), ("", 0)
    is_named = first in clocks and clocks[first].basis != "unnamed"
    return first if is_named and most > next_most and 3 * most > involved.total() else None
