"""What is wrong and what was, why we think so, and what to do next."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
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
_CLEAR_MAJORITY = 4  # clocks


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
        self._lasting = {one.clock: one for one in self._survey.incidents if one.state == "open"}

    def lasting(self) -> Iterator[Concern]:
        lasting = self._lasting
        blamed = [clock for clock in self._clocks if clock.is_blamed and clock.id in lasting]
        when = "Wrong now" if self._findings.is_live else "Wrong when last seen"
        told: set[str] = set()
        for clock in (clock for clock in blamed[:_MOST_TOLD] if clock.id not in told):
            told.add(clock.id)
            alike = [clock, *(c for c in blamed if c.id not in told and self._alike(clock, c))]
            told.update(_ids(alike))
            what = _what(alike, lasting[clock.id], min(lasting[other.id].start for other in alike))
            title, tone = (when, "problem") if clock.pages else ("Likely wrong", "unknown")
            yield Concern(title, tone, _ids(alike), what, self._why(clock), *self._next(alike))

    def _alike(self, clock: Clock, other: Clock) -> bool:
        """Off by as much and for as long, as clocks with one cause are."""
        near = max(self._survey.threshold / 2, abs(latest(clock)) / 1000)
        apart = abs(self._lasting[other.id].start - self._lasting[clock.id].start)
        is_as_far = abs(latest(other) - latest(clock)) <= near
        return is_as_far and apart < _TOGETHER and other.pages == clock.pages

    def _why(self, clock: Clock) -> str:
        if clock.basis == "given":
            return "--reference says so."
        if not clock.witnesses:
            return (
                "The gaps on the hops to it rose by as much as the gaps on the hops from it fell."
            )
        told = clock_words.witness(clock.witnesses[0])
        if any(one.basis == "given" for one in self._clocks):
            told += " That is once the offset in --reference is taken off."
        return f"{told} {self._the_other_side(clock)}"

    def _the_other_side(self, clock: Clock) -> str:
        if vouched := [name for name in clock.opponents if name in self._survey.references]:
            return f"It is in conflict with {listed(vouched)}, for which --reference vouches."
        if (others := clock.synchronised_opponents) and not clock.rules_out(clock.least_error):
            told = f"It is in conflict with {listed(others)}, for which a time service vouches."
            return told + clock_words.cause(clock)
        told = f"If {clock.id} were right, all of these would be wrong: {listed(clock.opponents)}"
        if clock.basis == "likely":
            return f"{told}. This goes by when spans end, which proves nothing, so it never pages."
        if len(clock.opponents) < _CLEAR_MAJORITY and not self._survey.references:
            return f"{told}. Offsets are relative: if you know that it is right, use --reference."
        return f"{told}.{clock_words.cause(clock)}"

    def _next(self, wrong: list[Clock]) -> tuple[list[str], list[Command]]:
        process, is_apart = wrong[0].id, wrong[0].id in self._survey.apart.values()
        machine = self._survey.clocks.get(process.rpartition("/")[0])
        if is_apart and machine and machine.verdict == "ok":
            told = f"Restart the process {process}: the others on its machine keep time."
            cause = (
                "It may have been restored from a snapshot. Or it runs on another machine, and"
                " something such as a Collector overwrote its host's name."
            )
            return [told, cause], []
        steps, commands = [f"Ask the time service on {listed(_ids(wrong))}."], [*_TIME_SERVICES]
        if all(_POD.fullmatch(clock.id) for clock in wrong):
            pods = "By their names these are pods, and they may share a node."
            pod = "By its name this is a pod, which has its node's clock."
            steps = [
                pods if len(wrong) > 1 else pod,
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
        told: set[str] = set()
        suspects = [clock for clock in self._clocks if clock.rivals]
        for clock in sorted(suspects, key=lambda clock: -clock.witnesses[0].by)[:_MOST_TOLD]:
            if clock.rivals and clock.id not in told:
                clocks = [*clock.rivals.ahead, *clock.rivals.behind]
                told.update(clocks)
                what, why = (
                    clock_words.rivals(clock.rivals),
                    clock_words.witness(clock.witnesses[0]),
                )
                steps = [f"Ask the time service on {listed(clocks)}.", clock_words.SETTLE_RIVALS]
                yield Concern("In doubt", "warning", clocks, what, why, steps, _TIME_SERVICES)

    def past(self) -> Iterator[Concern]:
        by_clock = defaultdict(list)
        for incident in sorted(self._survey.incidents, key=lambda one: -one.end):
            if incident.state != "open":
                by_clock[incident.clock].append(incident)
        unseen_first = sorted(by_clock.items(), key=lambda item: not item[1][0].lasts)
        for name, incidents in unseen_first[:_MOST_TOLD]:
            yield self._past(name, incidents)

    def _past(self, name: str, incidents: list[Incident]) -> Concern:
        last = incidents[0]
        what = (
            f"{name} was up to {amount(last.peak)} from {moment(last.start)} to {moment(last.end)}."
        )
        if before := len(incidents) - 1:
            what += f" It was wrong {counted(before, 'time')} before that."
        if last.lasts:
            why = "It was wrong when last seen, and no bound has shown it right since."
            steps = [f"If {name} is still in use, ask its time service."]
            return Concern("Out of sight", "warning", [name], what, why, steps, _TIME_SERVICES)
        why = "Its edges showed it then, and later ones showed it right again."
        step = f"Look in the log of the time service on {name} for what happened then."
        commands = [("journalctl -u 'chrony*' -u systemd-timesyncd", "Linux")]
        return Concern("Wrong earlier", "unknown", [name], what, why, [step], commands)


def _ids(clocks: list[Clock]) -> list[str]:
    return [clock.id for clock in clocks]


def _are(clocks: list[Clock]) -> str:
    return f"{listed([clock.label for clock in clocks])} {'is' if len(clocks) == 1 else 'are'}"


def _what(clocks: list[Clock], incident: Incident, start: int) -> str:
    now = latest(clocks[0])
    has = "has" if len(clocks) == 1 else "have"
    told = f"{_are(clocks)} {amount(now)}, and {has} been wrong at least since {moment(start)}"
    if abs(incident.peak - now) > abs(now) / 10:
        told += f", by up to {duration(abs(incident.peak))}"
    return f"{told}."
