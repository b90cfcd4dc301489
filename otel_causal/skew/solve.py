"""From evidence to a survey, for `check`, `repair`, `serve` and `stragglers` alike.

1. `habits` learns what the instrumentation does, and `arcs` turns edges into limits on offsets.
2. `windows` solves each stretch of time by itself, which finds the clocks that stay together.
3. `fleet` measures every other clock against those, as a `track` of straight pieces.
4. `verdicts` blames a clock that has witnesses against it, and loses the `vote` of those
   that would `notice` if the fault were the witnesses'.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from otel_causal.basics import SECOND
from otel_causal.skew import processes
from otel_causal.skew.arcs import Arcs, arcs_of, between, corrected, some
from otel_causal.skew.arrivals import Live, vouched_for
from otel_causal.skew.evidence import Sample
from otel_causal.skew.fleet import Fleet
from otel_causal.skew.habits import learn
from otel_causal.skew.survey import Clock, Incident, Pair, Survey
from otel_causal.skew.track import Track
from otel_causal.skew.verdicts import judge
from otel_causal.skew.vote import REFERENCE_VOTES
from otel_causal.spans.kernels import Column, factorize, least_in
from otel_causal.spans.model import Origin
from otel_causal.units import Reference

_RECENT_SECONDS = 20


def solve(
    sample: Sample, threshold: int, reference: Reference | None = None, live: Live | None = None
) -> Survey:
    """With `live`, verdicts and margins are of the present; otherwise of the worst moment."""
    origins, learned = sample.origins, learn(sample)
    survey = Survey(threshold, reference and reference.clock, habits=learned.habits)
    arcs = arcs_of(sample, learned)
    survey.margins = _margins(arcs, [origin.clock for origin in origins], bool(live))
    if reference and reference.offset:
        arcs = corrected(
            arcs, np.array([o.clock == reference.clock for o in origins]) * reference.offset
        )
    names, clocks = _numbered([origin.clock * origin.named for origin in origins])
    for process in processes.apart(arcs, clocks, _votes(names, origins, survey), threshold):
        survey.apart[origins[process].key] = f"{origins[process].clock}/{origins[process].service}"
    names, clocks = _numbered([survey.name_of(origin) * origin.named for origin in origins])
    named = set(names)
    for name in sorted({*survey.apart.values(), *(n for hop in survey.margins for n in hop)}):
        survey.clocks[name] = Clock(
            name, basis="too-little-evidence" if name in named else "unnamed"
        )
    if len((arcs := between(arcs, clocks)).gap):
        _decide(survey, sample, arcs, names, live)
        if reference and reference.offset and reference.clock in survey.clocks:
            _give(survey.clocks[reference.clock], reference.offset, threshold, arcs)
    found = (incident for clock in survey.clocks.values() for incident in clock.incidents)
    survey.incidents = sorted(found, key=lambda incident: incident.start)
    return survey


def _numbered(names: Sequence[str]) -> tuple[list[str], Column]:
    """The different ones, and each one's place among those; -1 for an empty one."""
    numbers = {name: number for number, name in enumerate(sorted(set(names) - {""}))}
    return list(numbers), np.array([numbers.get(name, -1) for name in names], int)


def _votes(names: list[str], origins: list[Origin], survey: Survey) -> Column:
    """One for each machine, which its processes share if they are apart. A crumb on each makes
    a tie fall the same way in every window."""
    hosts = {survey.name_of(origin): origin.clock for origin in origins}
    machine = _numbered([hosts[name] for name in names])[1]
    crumbs = np.linspace(1e-5, 0, len(names)) / max(len(names), 1)
    votes = 1 / np.bincount(machine)[machine] + crumbs
    return np.where([name == survey.reference for name in names], REFERENCE_VOTES, votes)


def _crumbs(arcs: Arcs, names: list[str], live: Live) -> Column:
    """For our own clock, and against one whose jumps would hide which edges are the latest."""
    clocks, count = np.append(arcs.first, arcs.second), len(names)
    ahead = np.append(arcs.first_time, arcs.second_time) / SECOND - np.tile(arcs.seen, 2)
    jumps = -least_in(clocks, -ahead, count) - least_in(clocks, ahead, count)
    return (np.isin(names, live.clock) - 10 * np.log2(jumps.clip(16)).astype(int)) / 1e4 / count


def _decide(
    survey: Survey, sample: Sample, arcs: Arcs, names: list[str], live: Live | None
) -> None:
    """If that leaves suspects, decide again with a vote for arrivals."""

    def vote(votes: Column) -> None:
        fleet = Fleet(arcs, votes, survey.threshold)
        survey.clocks |= {c.id: c for c in judge(fleet, names, live) if c.id in survey.clocks}
        ties = fleet.windows.ties.ends
        torn = ties[fleet.unexplained[ties].any(axis=1)].tolist()
        survey.contradictions = sorted((names[first], names[second]) for first, second in torn)

    vote(
        votes := _votes(names, sample.origins, survey) + (_crumbs(arcs, names, live) if live else 0)
    )
    suspects = [clock.id for clock in survey.clocks.values() if clock.verdict == "suspect"]
    if live and suspects and (fresh := vouched_for(survey, sample, live)):
        vote(votes + np.isin(names, fresh))
        for clock in (survey.clocks[name] for name in suspects):
            clock.basis = "arrivals" if clock.is_blamed else clock.basis


def _give(clock: Clock, offset: int, threshold: int, arcs: Arcs) -> None:
    """The reference was solved as if corrected. Say how far off it is known to be."""
    clock.offset = clock.low = clock.high = offset
    if abs(offset) > threshold:
        first, last = np.quantile(arcs.first_time, [0, 1])
        clock.verdict, clock.basis = "ahead" if offset > 0 else "behind", "given"
        clock.track = Track(*np.array([[first, last, offset, 0, 0, 0, 0]]).T)
        clock.incidents = [Incident(clock.id, int(first), int(last), offset, True)]


def _margins(arcs: Arcs, clocks: list[str], live: bool) -> dict[Pair, int]:
    """Each hop's smallest gap. A server that starts after its reply makes it negative too."""
    names, numbers = _numbered(clocks)
    arcs = between(some(arcs, arcs.is_edge | (arcs.gap < 0)), numbers)
    there, back = (arcs.first, arcs.second), (arcs.second, arcs.first)
    first, second = np.where(arcs.is_edge, there, back)
    arcs = arcs._replace(first=first, second=second)
    firsts, hop = factorize(arcs.first * len(names) + arcs.second)
    is_old = live & (arcs.seen + least_in(hop, -arcs.seen)[hop] < -_RECENT_SECONDS)
    least = least_in(hop, np.where(is_old, np.inf, arcs.gap)).tolist()
    ends = zip(arcs.first[firsts].tolist(), arcs.second[firsts].tolist(), least, strict=True)
    return {(names[first], names[second]): round(gap) for first, second, gap in ends}
