"""From evidence to a survey, for `check`, `repair`, `serve` and `stragglers` alike."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from otel_causal.basics import SECOND
from otel_causal.skew import processes
from otel_causal.skew.arcs import LOOSE, REPLY, Arcs, arcs_of, between, some
from otel_causal.skew.evidence import ARRIVAL, Sample
from otel_causal.skew.fleet import Fleet
from otel_causal.skew.habits import learn
from otel_causal.skew.survey import Clock, Incident, Pair, Survey
from otel_causal.skew.track import Track
from otel_causal.skew.verdicts import judge
from otel_causal.skew.vote import fresh_side
from otel_causal.spans.kernels import Column, factorize, least_in
from otel_causal.units import Reference

_REFERENCE_VOTES, _RECENT_SECONDS = 1e9, 20


class Live(NamedTuple):
    """The clock of the `serve` that took the evidence."""

    clock: str
    epoch: float  # what it read, in ns, when the evidence's own time was zero


def solve(
    sample: Sample, threshold: int, reference: Reference | None = None, live: Live | None = None
) -> Survey:
    origins, learned = sample.origins, learn(sample)
    survey = Survey(threshold, reference and reference.clock, habits=learned.habits)
    arcs = arcs_of(sample, learned)
    survey.margins = _margins(arcs, [origin.clock for origin in origins], bool(live))
    names, clocks = _numbered([origin.clock if origin.named else None for origin in origins])
    if reference and reference.clock in names:
        arcs = _corrected(arcs, (clocks == names.index(reference.clock)) * reference.offset)
    for process in processes.apart(arcs, clocks, _votes(names, survey), threshold):
        origin = origins[process]
        survey.apart[origin.key] = f"{origin.clock}/{origin.service}"
    names, clocks = _numbered([survey.name_of(o) if o.named else None for o in origins])
    survey.clocks = {
        name: Clock(name, basis="too-little-evidence" if name in names else "unnamed")
        for name in sorted({*survey.apart.values(), *(n for hop in survey.margins for n in hop)})
    }
    if len((arcs := between(arcs, clocks)).gap):
        votes = _votes(names, survey) + (_crumbs(arcs, names, live) if live else 0)
        _judge(survey, Fleet(arcs, votes, threshold), names, bool(live))
        if live and (fresh := _fresh_clocks(survey, sample, live)):
            doubted = {clock.id for clock in survey.clocks.values() if clock.verdict == "suspect"}
            _judge(survey, Fleet(arcs, votes + np.isin(names, fresh), threshold), names, True)
            for clock in (survey.clocks[name] for name in doubted):
                clock.basis = "arrivals" if clock.is_blamed else clock.basis
    if reference and reference.offset and (given := survey.clocks.get(reference.clock)):
        _give(given, reference.offset, threshold, arcs)
    found = (incident for clock in survey.clocks.values() for incident in clock.incidents)
    survey.incidents = sorted(found, key=lambda incident: incident.start)
    return survey


def _numbered(names: list[str | None]) -> tuple[list[str], Column]:
    numbers = {name: number for number, name in enumerate(sorted(set(filter(None, names))))}
    return list(numbers), np.array([numbers[name] if name else -1 for name in names], int)


def _votes(names: list[str], survey: Survey) -> Column:
    """One each. The crumb makes a tie fall the same way in every window."""
    crumbs = np.linspace(1e-5, 0, len(names)) / max(len(names), 1)
    return np.where([name == survey.reference for name in names], _REFERENCE_VOTES, 1 + crumbs)


def _crumbs(arcs: Arcs, names: list[str], live: Live) -> Column:
    """Larger ones: for our own clock, and against one whose jumps would hide which is the present."""
    count = len(names)
    clocks = np.append(arcs.first, arcs.second)
    ahead = np.append(arcs.first_time, arcs.second_time) / SECOND - np.tile(arcs.seen, 2)
    jumps = -least_in(clocks, -ahead, count) - least_in(clocks, ahead, count)
    found: Column = (
        (np.isin(names, live.clock) - 10 * np.log2(jumps.clip(16)).astype(int)) / 1e4 / count
    )
    return found


def _judge(survey: Survey, fleet: Fleet, names: list[str], live: bool) -> None:
    clocks = judge(fleet, names, live)
    survey.clocks |= {clock.id: clock for clock in clocks if clock.id in survey.clocks}
    ties = np.column_stack(fleet.windows.ties[:2])
    torn = ties[fleet.unexplained[ties].any(axis=1)].tolist()
    survey.contradictions = sorted((names[first], names[second]) for first, second in torn)


def _corrected(arcs: Arcs, offsets: Column) -> Arcs:
    first, second = offsets[arcs.first], offsets[arcs.second]
    limits = {
        name: getattr(arcs, name) + first - second for name in ("gap", "bound", "near", "exit")
    }
    times = {"first_time": arcs.first_time - first, "second_time": arcs.second_time - second}
    return arcs._replace(**limits, **times)


def _give(clock: Clock, offset: int, threshold: int, arcs: Arcs) -> None:
    """The reference was solved as if corrected. Say how far off it is known to be."""
    clock.offset = clock.low = clock.high = offset
    if abs(offset) > threshold and len(arcs.gap):
        times = np.sort(arcs.first_time)[[0, -1]]
        clock.verdict, clock.basis = "ahead" if offset > 0 else "behind", "given"
        clock.track = Track(*np.array([[*times, offset, 0, 0, 0, 0]]).T)
        clock.incidents = [Incident(clock.id, int(times[0]), int(times[1]), offset, True)]


def _margins(arcs: Arcs, names: list[str], live: bool) -> dict[Pair, int]:
    """Each hop's smallest gap; with `live`, of late."""
    unique, clocks = _numbered(list(names))
    arcs = between(some(arcs, ~np.isin(arcs.kind, (REPLY, LOOSE))), clocks)
    firsts, hop = factorize(arcs.first * len(unique) + arcs.second)
    is_old = live & (arcs.seen + least_in(hop, -arcs.seen)[hop] < -_RECENT_SECONDS)
    least = least_in(hop, np.where(is_old, np.inf, arcs.gap)).tolist()
    ends = zip(arcs.first[firsts].tolist(), arcs.second[firsts].tolist(), least, strict=True)
    return {(unique[first], unique[second]): round(gap) for first, second, gap in ends}


def _fresh_clocks(survey: Survey, sample: Sample, live: Live) -> list[str]:
    """From each set of suspects, the one that the arrival of its spans speaks for."""
    sides: dict[object, dict[str, int]] = defaultdict(dict)
    for clock in survey.clocks.values():
        if hop := clock.wrong_hop:
            sides[hop[:2]] = {hop.cause: hop.least, hop.effect: 0}
        elif clock.verdict == "suspect":
            sides[clock.group][clock.id] = clock.offset or 0
    rows = sample.rows[sample.rows["kind"] == ARRIVAL]
    names = np.array([survey.name_of(origin) for origin in sample.origins])[rows["cause"]]
    lags = rows["received"] + live.epoch - rows["sent"]
    age, found = (rows["seen"].max(initial=0) - rows["seen"]) * SECOND, []
    for offsets in (side for side in sides.values() if live.clock not in side):
        held_for = min(survey.clocks[name].held_for for name in offsets)
        is_recent = age < min(held_for - SECOND, 60 * SECOND)
        least = [lags[is_recent & (names == name)].min(initial=np.inf) for name in offsets]
        side = fresh_side(np.array(list(offsets.values())), np.array(least))
        found += [] if side is None else [list(offsets)[side]]
    return found
