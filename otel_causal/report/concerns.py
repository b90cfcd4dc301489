"""What is wrong and what was, why we think so, and what to do next."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from otel_causal.basics import SECOND
from otel_causal.processor.capture import Findings
from otel_causal.report import clock_words
from otel_causal.report.clock_words import amount, latest
from otel_causal.report.words import counted, duration, listed, moment
from otel_causal.skew.survey import Clock, Incident

Command = tuple[str, str]  # and what it is for

_TIME_SERVICES = (
    ("chronyc tracking", "Linux with chrony"),
    ("timedatectl", "Linux with systemd"),
    ("w32tm /query /status", "Windows"),
)
_FIND_NODES = "kubectl get pods -A -o wide", "each pod's node"
# Of a Deployment's or a DaemonSet's pod. Kubernetes draws these endings from its own letters.
_POD = re.compile(r".+-[bcdfghjklmnpqrstvwxz2456789]{5}")
_MOST_TOLD, _TOGETHER = 50, 10 * SECOND
_CLEAR_MAJORITY = 4  # good clocks
_GROUNDS = {
    "likely": "No violation proves it, but its calls or collectives all end that far off",
    "margins": "The gaps on the hops to it rose by as much as the gaps on the hops from it fell",
    "given": "--reference says so",
}


class Concern(NamedTuple):
    when: str
    tone: str
    clocks: list[str]
    what: str
    why: str
    steps: list[str]
    commands: Sequence[Command]


def concerns(findings: Findings) -> list[Concern]:
    """Those that last, the worst first; then doubts; then the past, the latest first."""
    teller = _Teller(findings)
    return [*teller.lasting(), *teller.doubts(), *teller.past()]


class _Teller:
    def __init__(self, findings: Findings) -> None:
        self._findings, self._survey = findings, findings.survey
        self._clocks = findings.survey.worst_first()
        self._lasting = {one.clock: one for one in self._survey.incidents if one.lasts}
        self._good = [clock.id for clock in self._clocks if clock.verdict == "ok"]
        self._peers: dict[str, Counter[str]] = defaultdict(Counter)  # violations with each
        for hop in findings.tally.hops.values():
            cause, effect = map(self._survey.name_of, (hop.cause, hop.effect))
            if hop.violations and not hop.cause.device and not hop.effect.device:
                self._peers[cause][effect] += hop.violations
                self._peers[effect][cause] += hop.violations

    def lasting(self) -> Iterator[Concern]:
        lasting = self._lasting
        blamed = [clock for clock in self._clocks if clock.is_blamed and clock.id in lasting]
        when = "Wrong now" if self._findings.is_live else "Wrong when last seen"
        told: set[str] = set()
        for clock in (clock for clock in blamed[:_MOST_TOLD] if clock.id not in told):
            told.add(clock.id)
            alike = [
                clock,
                *(c for c in self._clocks if c.id not in told and self._alike(clock, c)),
            ]
            told.update(_ids(alike))
            ours = [other for other in alike if other.is_blamed]
            what = _what(ours, lasting[clock.id], min(lasting[other.id].start for other in ours))
            why = self._why(clock, _ids(alike))
            yield Concern(when, "problem", _ids(ours), what, why, *self._next(ours, alike))

    def _alike(self, clock: Clock, other: Clock) -> bool:
        """Off by as much and for as long, as clocks with one cause are."""
        near = max(self._survey.threshold / 2, abs(latest(clock)) / 1000)
        if abs(latest(other) - latest(clock)) > near:
            return False
        if other.is_blamed and other.id in self._lasting:
            return abs(self._lasting[other.id].start - self._lasting[clock.id].start) < _TOGETHER
        return other.basis == "unproven"

    def _why(self, clock: Clock, group: list[str]) -> str:
        if clock.basis == "given":
            return f"{_GROUNDS['given']}."
        peers = sum((self._peers[name] for name in group), Counter[str]())
        peers -= Counter({name: peers[name] for name in group})
        others = listed([name for name, _ in peers.most_common()], 3)
        seen = _GROUNDS.get(clock.basis) or (
            f"Times have run backwards on {counted(peers.total(), 'edge')} with {others}"
            if others
            else "The times of its calls cannot be explained otherwise"
        )
        told = f"{seen}, and {self._the_other_side(clock)}."
        if len(group) > 1:
            rest = listed(self._good) or "the rest"
            told += f" {listed(group)} agree with each other, against {rest}."
        is_close = len(group) > 1 or len(self._good) < _CLEAR_MAJORITY
        if is_close and not self._survey.reference:
            told += " Offsets are relative: if this side is right, it is the others that are off."
        return told

    def _the_other_side(self, clock: Clock) -> str:
        if clock.basis == "simplest":
            return "any other explanation needs more wrong clocks"
        if clock.basis == "arrivals":
            return "this sidecar's own clock agrees with the other side"
        if self._survey.reference in self._survey.clocks:
            return f"--reference vouches for {self._survey.reference}"
        return "most of the other clocks agree with one another"

    def _next(self, wrong: list[Clock], group: list[Clock]) -> tuple[list[str], list[Command]]:
        if (process := wrong[0].id) in self._survey.apart.values():
            told = f"Restart the process {process}: the others on its machine keep time."
            cause = "It may have been restored from a snapshot, or read its clock only once."
            return [told, cause], []
        steps, commands = [f"Ask the time service on {listed(_ids(wrong))}."], [*_TIME_SERVICES]
        if all(_POD.fullmatch(clock.id) for clock in wrong):
            pods = "By their names these are pods, and they may share a node."
            pod = "By its name this is a pod, which has its node's clock."
            steps = [
                pods if len(group) > 1 else pod,
                "Find the node, and ask its time service.",
                "Set the resource attribute k8s.node.name, and this report will name the node.",
            ]
            commands = [_FIND_NODES, *_TIME_SERVICES]
        if abs(latest(wrong[0])) > (cap := self._findings.max_shift):
            steps.append(
                f"Repair leaves these spans alone: this is past --max-shift, {duration(cap)}."
            )
        return steps, commands

    def doubts(self) -> Iterator[Concern]:
        pairs = {c.wrong_hop[:2]: c for c in self._clocks if c.wrong_hop and c.verdict == "suspect"}
        for ends, clock in list(pairs.items())[:_MOST_TOLD]:
            why = "Effects on one come before their causes on the other, and no reply comes back."
            yield self._doubt(list(ends), clock_words.explanation(clock), why)
        divided = defaultdict(list)
        for clock in (clock for clock in self._clocks if clock.basis == "no-majority"):
            divided[clock.group].append(clock)
        for clocks in list(divided.values())[:_MOST_TOLD]:
            why = "Traces show only how clocks differ, and neither side has a clear majority."
            what = _sides(clocks, is_over=clock_words.agree_again(clocks, self._survey))
            yield self._doubt(_ids(clocks), what, why)

    def _doubt(self, clocks: list[str], what: str, why: str) -> Concern:
        steps = [
            f"Ask the time service on {listed(clocks)}.",
            "Once you know a good one, name it with --reference NAME.",
        ]
        return Concern("In doubt", "warning", clocks, what, why, steps, _TIME_SERVICES)

    def past(self) -> Iterator[Concern]:
        by_clock = defaultdict(list)
        for incident in sorted(self._survey.incidents, key=lambda one: -one.end):
            clock = self._survey.clocks.get(incident.clock)
            if not (incident.lasts and clock and clock.is_blamed):
                by_clock[incident.clock].append(incident)
        for name, incidents in list(by_clock.items())[:_MOST_TOLD]:
            yield self._past(name, incidents)

    def _past(self, name: str, incidents: list[Incident]) -> Concern:
        last, clock = incidents[0], self._survey.clocks.get(name)
        what = (
            f"{name} was up to {amount(last.peak)} from {moment(last.start)} to {moment(last.end)}."
        )
        if before := len(incidents) - 1:
            what += f" It was wrong {counted(before, 'time')} before that."
        is_fixed = clock is not None and not last.lasts
        why = (
            "Its calls showed it then, and it agreed with the others afterwards."
            if is_fixed
            else "Its calls showed it then. Too little has come from it lately to check it now."
        )
        step = f"Look in the log of the time service on {name} for what happened then."
        commands = [("journalctl -u 'chrony*' -u systemd-timesyncd", "Linux")]
        return Concern("Wrong earlier", "unknown", [name], what, why, [step], commands)


def _ids(clocks: list[Clock]) -> list[str]:
    return [clock.id for clock in clocks]


def _sides(clocks: list[Clock], is_over: bool) -> str:
    """Parted at the widest gap."""
    ranked = sorted(clocks, key=lambda clock: clock.offset or 0)
    gaps = [(b.offset or 0) - (a.offset or 0) for a, b in pairwise(ranked)]
    if not gaps:
        return clock_words.explanation(clocks[0])
    cut = gaps.index(max(gaps)) + 1
    apart = f"{amount(max(gaps))} of {listed(_ids(ranked[:cut]))}"
    if is_over:
        return f"{listed(_ids(ranked[cut:]))} got {apart}, but they agree again."
    return f"{_are(ranked[cut:])} {apart}."


def _are(clocks: list[Clock]) -> str:
    return f"{listed(_ids(clocks))} {'is' if len(clocks) == 1 else 'are'}"


def _what(clocks: list[Clock], incident: Incident, start: int) -> str:
    now = latest(clocks[0])
    has = "has" if len(clocks) == 1 else "have"
    told = f"{_are(clocks)} {amount(now)}, and {has} been wrong at least since {moment(start)}"
    if abs(incident.peak - now) > abs(now) / 10:
        told += f", by up to {duration(abs(incident.peak))}"
    return f"{told}."
