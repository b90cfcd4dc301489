"""From evidence to a survey, for `check`, `repair`, `serve` and `stragglers` alike."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from otel_causal.basics import US
from otel_causal.skew import processes
from otel_causal.skew.bounds import Bounds, between, bounds_of, corrected, some
from otel_causal.skew.conflicts import Conflict, conflicts_of, largest_side
from otel_causal.skew.defences import has_an_alibi
from otel_causal.skew.describe import Description
from otel_causal.skew.episodes import Episodes
from otel_causal.skew.evidence import ARRIVAL, Sample
from otel_causal.skew.explanations import Voters
from otel_causal.skew.habits import Habitual
from otel_causal.skew.hops import Hops
from otel_causal.skew.processes import Clocks
from otel_causal.skew.ranges import RECENT_SECONDS
from otel_causal.skew.survey import Clock, Incident, Pair, Survey
from otel_causal.skew.time_services import TimeServices
from otel_causal.skew.track import flat
from otel_causal.skew.verdicts import AHEAD, BEHIND, Culprit, Past, Verdicts, judge
from otel_causal.spans.kernels import Column, factorize, least_in, marked
from otel_causal.units import Reference

_LEAST_THRESHOLD = 100 * US  # below which an offset is the noise of reading a clock
_USUAL_PERIOD = 0.02, 0.98  # of the evidence, less what a wrong clock misdates


def solve(
    sample: Sample,
    threshold: int,
    references: Sequence[Reference] = (),
    ignored: Sequence[str] = (),
    before: Survey | None = None,
    time_services: TimeServices | None = None,
) -> Survey:
    """`serve` passes its last survey as `before`, and gets verdicts on the present.
    What is `ignored` never became evidence, and is only noted here."""
    survey = Survey(threshold, tuple(one.clock for one in references), frozenset(ignored))
    if not len(sample.rows):
        return survey
    threshold, given = max(threshold, _LEAST_THRESHOLD), dict(references)
    search = _Search(sample, threshold, given)
    survey.habits, keys = search.habitual.habits, {origin.key for origin in sample.origins}
    survey.apart = processes.set_apart(search.conflicts, sample.origins)
    survey.apart |= (
        {key: name for key, name in before.apart.items() if key in keys} if before else {}
    )
    clocks = processes.clocks_of(sample.origins, survey.apart, given)
    search.among(clocks.of_process)
    if at_odds := processes.references_at_odds(search.conflicts, clocks):
        trusted = [one for one in references if one.clock not in at_odds]
        return replace(
            solve(sample, survey.threshold, trusted, ignored, before, time_services),
            distrusted=at_odds,
        )

    survey.margins, named = _margins(sample, search.bounds, before is not None), set(clocks.names)
    for name in sorted(set().union(*survey.margins)):
        survey.clocks[name] = Clock(
            name, basis="too-little-evidence" if name in named else "unnamed"
        )
    if len(search.episodes.gaps):
        episodes, past = search.episodes, _past(before, clocks) if before else None
        conflicts, awaited = search.conflicts, set[int]()
        if time_services:
            conflicts, awaited = _settled(search, time_services, clocks, given, before is not None)
        verdicts = _judge(episodes, conflicts, clocks.voters, past)
        verdicts.uncleared |= awaited
        verdicts.uncleared |= _in_doubt(search.habitual, clocks, verdicts)
        likely = _likely(episodes, verdicts, clocks.voters, before is not None)
        description = Description(sample, clocks, episodes, verdicts, likely, before is not None)
        _fill(survey, sample, clocks, description.clocks, episodes)
    for name in given.keys() & survey.clocks.keys():
        _give(survey.clocks[name], given[name], threshold, sample.rows["sent"])
    if time_services:
        time_services.describe(survey.clocks, *np.quantile(sample.rows["received"], _USUAL_PERIOD))
    found = (incident for clock in survey.clocks.values() for incident in clock.incidents)
    survey.incidents = sorted(found, key=lambda incident: incident.start)
    return survey


class _Search:
    """For conflicts. Each process is first a clock of its own, which shows the habits that other
    operations refute, and the names that lie. `given` has the offsets that are known."""

    def __init__(self, sample: Sample, threshold: int, given: dict[str, int]) -> None:
        self._threshold, origins = threshold, sample.origins
        self._offsets = np.array(
            [given.get(one.process_name, given.get(one.clock, 0)) for one in origins]
        )
        self._clocks = np.where([origin.named for origin in origins], np.arange(len(origins)), -1)
        self.habitual = Habitual(sample, threshold)
        self.bounds = bounds_of(sample, self.habitual)
        self._run()
        refuted = some(self.episodes.hops.bounds, self.episodes.refuted)
        if self.habitual.refute(refuted.row[~refuted.is_reply], refuted.row[refuted.is_reply]):
            self.bounds = bounds_of(sample, self.habitual)
            self._run()

    def among(self, clocks: Column) -> None:
        """Search again, with each process on this clock."""
        if not np.array_equal(clocks, self._clocks):
            self._clocks = clocks
            self._run()

    def _run(self) -> None:
        bounds, offsets = self.bounds, self._offsets
        if offsets.any():
            bounds = corrected(bounds, offsets[bounds.first], offsets[bounds.second])
        hops = Hops(between(bounds, self._clocks), int(self._clocks.max()) + 1)
        self.episodes: Episodes = Episodes(hops, hops.bounds.gap, self._threshold)
        self.episodes.tear(hops.hop[(~self.habitual.trust.at_all)[hops.bounds.row]])
        self.conflicts: list[Conflict] = conflicts_of(self.episodes)


def _settled(
    search: _Search, services: TimeServices, clocks: Clocks, given: dict[str, int], is_live: bool
) -> tuple[list[Conflict], set[int]]:
    """Also returns the clocks of the conflicts that `serve` leaves open until the next claim."""
    hops, conflicts, awaited = search.episodes.hops, [], set[int]()
    names = ["" if given.get(name) else name for name in clocks.names]  # those were corrected
    for conflict in services.settle(search.conflicts, hops, names, search.episodes.threshold):
        if is_live and services.may_soon_settle(conflict, hops, names):
            awaited.update(conflict.pairs[:, 0].tolist())
        else:
            conflicts.append(conflict)
    return conflicts, awaited


def _past(before: Survey, clocks: Clocks) -> Past:
    past = Past({}, set())
    for number, name in enumerate(clocks.names):
        if (clock := before.clocks.get(name)) and clock.is_wrong:
            past.accused.add(number)
            if clock.basis == "proven" or clock.basis == "simplest":
                side = AHEAD if clock.verdict == "ahead" else BEHIND
                past.proofs[Culprit(number, side)] = clock.basis
    return past


def _judge(
    episodes: Episodes, conflicts: list[Conflict], voters: Voters, past: Past | None
) -> Verdicts:
    voters = voters._replace(has_an_alibi=has_an_alibi(episodes))
    return judge(conflicts, voters, largest_side(episodes), past)


def _in_doubt(habitual: Habitual, clocks: Clocks, verdicts: Verdicts) -> set[int]:
    """The clocks with violations that may be a habit's, and that no blamed clock explains."""
    pairs = clocks.of_process[habitual.in_doubt()]
    is_open = ((pairs >= 0) & ~np.isin(pairs, [*verdicts.blamed])).all(axis=0)
    return set(pairs[:, is_open & (pairs[0] != pairs[1])].ravel().tolist())


def _likely(proven: Episodes, verdicts: Verdicts, voters: Voters, is_live: bool) -> Verdicts:
    """Ask again, trusting that servers end as they reply and that ranks leave together."""
    hops, threshold = proven.hops, proven.threshold
    is_blamed = marked(hops.clocks, np.array([*verdicts.blamed], int))
    is_open = np.isfinite(proven.gaps) & ~(is_blamed[hops.first] | is_blamed[hops.second])[hops.hop]
    gaps = np.where(is_open, hops.bounds.likely_gap, np.inf)
    if not (gaps < np.minimum(proven.gaps, -threshold)).any():
        return Verdicts()
    episodes = Episodes(hops, gaps, threshold)
    return _judge(episodes, conflicts_of(episodes), voters, Past({}, set()) if is_live else None)


def _fill(
    survey: Survey, sample: Sample, clocks: Clocks, described: list[Clock], episodes: Episodes
) -> None:
    """A clock is listed if it has an edge to another, or is wrong without."""
    for origin, number in zip(sample.origins, clocks.of_process.tolist(), strict=True):
        if number >= 0 and origin.is_an_id and origin.key not in survey.apart:
            described[number].service = origin.service
    listed = survey.clocks.keys() | survey.apart.values()
    listed |= {name.rpartition("/")[0] for name in survey.apart.values()}
    for clock, is_stranger in zip(described, clocks.voters.is_stranger.tolist(), strict=True):
        clock.is_stranger = is_stranger
        if clock.id in listed or clock.is_wrong or clock.incidents:
            survey.clocks[clock.id] = clock
    survey.clocks = dict(sorted(survey.clocks.items()))
    hops = episodes.hops
    torn = zip(hops.first[episodes.is_torn], hops.second[episodes.is_torn], strict=True)
    survey.contradictions = sorted({(clocks.names[min(p)], clocks.names[max(p)]) for p in torn})


def _give(clock: Clock, offset: int, threshold: int, times: Column) -> None:
    """The reference was solved as if corrected. Say how far off it is known to be."""
    clock.offset = offset
    if clock.reference in (None, clock.id):
        clock.low = clock.high = offset
    if abs(offset) > threshold:
        clock.verdict, clock.basis = "ahead" if offset > 0 else "behind", "given"
        clock.reference, clock.low, clock.high = clock.id, offset, offset
        clock.track = flat(times.min(), times.max(), offset)
        clock.incidents = [Incident(clock.id, int(times.min()), int(times.max()), offset, True)]
    elif clock.basis in ("unbounded", "too-little-evidence"):
        clock.verdict, clock.basis = "ok", "agrees"


def _margins(sample: Sample, bounds: Bounds, is_live: bool) -> dict[Pair, int]:
    """Each hop's smallest gap. A server that starts after its reply makes it negative too."""
    names, machine = np.unique([origin.clock for origin in sample.origins], return_inverse=True)
    rows = sample.rows
    is_wanted = (~bounds.is_reply | (bounds.gap < 0)) & (rows["kind"] != ARRIVAL)[bounds.row]
    row, gaps = bounds.row[is_wanted], bounds.gap[is_wanted]
    ways = (machine[rows["cause"]] * len(names) + machine[rows["effect"]])[row]
    firsts, hop = factorize(ways)
    if is_live:
        seen = rows["seen"][row]
        gaps = np.where(seen + least_in(hop, -seen)[hop] < -RECENT_SECONDS, np.inf, gaps)
    causes, effects = (names[end].tolist() for end in np.divmod(ways[firsts], len(names)))
    margins = zip(causes, effects, least_in(hop, gaps).tolist(), strict=True)
    return {(cause, effect): round(gap) for cause, effect, gap in margins if cause != effect}
