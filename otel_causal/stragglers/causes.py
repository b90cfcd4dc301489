"""Why a job's steps take as long as they do, and what fixing each cause would save."""

from __future__ import annotations

import numpy as np

from otel_causal.basics import SECOND
from otel_causal.spans.kernels import Column, joined, marked, rows_by_group
from otel_causal.stragglers import savings
from otel_causal.stragglers.diagnosis import Cause, Diagnosis, Longer, Stage
from otel_causal.stragglers.job import Job
from otel_causal.stragglers.slowness import (
    LEAST_STEPS,
    SERIOUS,
    WINDOW,
    Lateness,
    Yardstick,
    slow_groups,
    standing_out,
)
from otel_causal.stragglers.timeline import Timeline, lower_medians
from otel_causal.stragglers.work import Work

_MOST_PRICED = 5  # of the ranks and of the stages, since each takes a replay
_UNEXPLAINED = 0.02  # of the job's time
_FELT = 1 / 8  # of a rank's extra work. What fits in its idle time holds nobody up


class Causes:
    """Fills in a diagnosis. Ranks are places in the timeline, and a rank's peers are its stage."""

    def __init__(self, job: Job, timeline: Timeline, is_whole: Column, found: Diagnosis) -> None:
        self._job, self._timeline, self._found = job, timeline, found
        self._player, self._recorded = savings.Player(timeline), Work(joined(job.work), timeline)
        self._ranks = [found.ranks[number] for number in timeline.ranks.tolist()]
        self._stages = np.unique(timeline.stages(), return_inverse=True)[1]
        self._peers = rows_by_group(self._stages)
        work = self._real_work()
        self._caused = timeline.caused_wait(work)
        self._totals = np.where(is_whole, timeline.table(timeline.cell, work), np.nan)
        self._by_stage = np.column_stack(
            [lower_medians(self._totals[:, p], 1) for p in self._peers]
        )
        self._usual = self._by_stage[:, self._stages]
        self._work = timeline.scaled(work, self._usual, ~is_whole)
        self._length = self._player.length(self._work, timeline.transfer)

    def _real_work(self) -> Column:
        """Time in no span is taken for waiting, if the job takes as long without it."""
        timeline, length = self._timeline, self._player.length
        if not self._recorded.is_recorded:
            return timeline.work
        less, transfer = self._recorded.without_idling(), timeline.transfer
        is_enough = length(less, transfer) > (1 - _UNEXPLAINED) * length(timeline.work, transfer)
        return less if is_enough else timeline.work

    def _saving(self, work: Column, transfer: Column | None = None) -> float:
        if work is self._work and transfer is None:
            return 0
        length = self._player.length(
            work, self._timeline.transfer if transfer is None else transfer
        )
        return max(0, 1 - length / self._length) if self._length else 0

    def name(self, slow_percent: float, live: bool) -> None:
        found, timeline = self._found, self._timeline
        self._describe()
        step = found.baseline or found.step_time or found.duration
        # A host's scheduler can hold up short steps for a while, which should page nobody.
        seconds = 3 if live and WINDOW * step < SECOND else 1
        window = max(WINDOW, round(seconds * SECOND / max(step, 1)))
        self._by = Yardstick(step * slow_percent / 100, step, window, live)
        without_slow_ranks = self._name_ranks()
        self._name_stages()
        transfer = self._name_groups()
        even = savings.evened(timeline, without_slow_ranks, self._stages)
        ideal = savings.balanced(timeline, even, self._stages)
        found.lost = max(self._saving(ideal, transfer), *found.savings.values(), 0)
        if found.lost - sum(found.savings.values()) >= SERIOUS and len(found.steps) >= LEAST_STEPS:
            # No pattern explains this much. Whichever fix does the most says where to look.
            of_work = self._saving(even if found.heavy_stages else ideal)
            rest: dict[Cause, float] = {
                "uneven-work": of_work - found.savings.get("rank", 0),
                "fabric": self._saving(self._work, transfer),
            }
            if rest[cause := max(rest, key=rest.__getitem__)] >= SERIOUS / 2:
                found.savings[cause] = rest[cause]

    def _describe(self) -> None:
        found, timeline = self._found, self._timeline
        found.steps, found.duration = timeline.steps.tolist(), round(self._length)
        found.waited = round(timeline.waited.sum())
        found.longest_wait = round(timeline.waited[2:].max(initial=0))
        for place, rank in enumerate(self._ranks):
            rank.stage, rank.caused_wait = int(self._stages[place]), round(self._caused[place])
            rank.late = (self._totals[:, place] - self._usual[:, place]).clip(0)

    def _name_ranks(self) -> Column:
        """Returns the work as it would be without them."""
        named = {
            int(peers[column]): lateness
            for peers in self._peers
            for column, lateness in standing_out(self._totals[:, peers], self._by).items()
        }
        if not named:
            return self._work
        is_slow = marked(len(self._ranks), np.array([*named]))
        like_peers = savings.evened(self._timeline, self._work, self._stages, ~is_slow)
        scaled = self._timeline.scaled(self._work, self._usual, is_slow)
        calm = np.where(like_peers >= 0, like_peers, scaled)
        fixed = np.where(is_slow[self._timeline.rank], calm, self._work)
        saving, felt = self._saving(fixed), _FELT * max(late.total for late in named.values())
        if saving * self._length < felt and self._delay_among(calm, is_slow) < felt:
            return self._work
        self._found.savings["rank"] = saving
        for turn, place in enumerate(sorted(named, key=lambda place: -self._caused[place])):
            self._ranks[place].verdict, self._ranks[place].lateness = "slow", named[place]
            if turn < _MOST_PRICED and not self._by.live:
                peers = self._peers[self._stages[place]]
                alone = np.where(self._timeline.rank == place, fixed, self._work)
                own = saving if len(named) == 1 else self._saving(alone)
                self._explain(place, own, peers[~is_slow[peers]], named[place])
        return fixed

    def _delay_among(self, calm: Column, is_slow: Column) -> float:
        """What the slow ranks cost among calm peers, whose own pauses hide that in a large job."""
        timeline, length = self._timeline, self._player.length
        only_theirs = np.where(is_slow[timeline.rank], self._work, calm)
        return length(only_theirs, timeline.transfer) - length(calm, timeline.transfer)

    def _explain(self, place: int, saving: float, peers: Column, late: Lateness) -> None:
        rank = self._ranks[place]
        rank.saving, rank.longer = saving, self._longer(np.array([place]), peers, late)

    def _longer(self, own: Column, peers: Column, late: Lateness) -> list[Longer]:
        """Also notes their slow part. If that is the host, no kernel is to blame."""
        extra = late.total / len(self._found.steps)
        part = self._recorded.slow_part(own, peers, extra)
        for place in own.tolist():
            self._ranks[place].slow_part = self._ranks[place].slow_part or part
        names = list(self._job.names)
        return [] if part == "host" else self._recorded.longer(own, peers, extra, names)

    def _name_stages(self) -> None:
        found, timeline, work = self._found, self._timeline, self._work
        named = {
            stage: late
            for stage, late in standing_out(self._by_stage, self._by).items()
            # Several ranks that are late together only now and then share no design.
            if len(self._peers[stage]) == 1 or 2 * len(late.steps) > late.steps[-1] - late.steps[0]
        }
        saving = self._saving(savings.balanced(timeline, work, self._stages)) if named else 0
        if not named or saving * self._by.step < self._by.least / 2:
            return
        usual = lower_medians(self._by_stage, axis=1)[:, None]
        lighter = (~np.isin(self._stages, [*named])).nonzero()[0]
        for stage, late in sorted(named.items(), key=lambda one: -one[1].total)[:_MOST_PRICED]:
            own = self._peers[stage]
            for place, rank in ((place, self._ranks[place]) for place in own.tolist()):
                rank.verdict, rank.lateness = "slow", rank.lateness or late
                rank.late = (self._totals[:, place] - usual[:, 0]).clip(0)
            if len(own) == 1 and np.nanquantile(self._ranks[own[0]].late, 0.2) < late.typical / 4:
                # It has no peer, but what comes and goes is no matter of design.
                fixed = timeline.scaled(work, usual, self._stages == stage)
                self._explain(int(own[0]), alone := self._saving(fixed), lighter, late)
                found.savings["rank"] = max(found.savings.get("rank", 0), alone)
            else:
                alone = self._saving(
                    savings.balanced(timeline, work, self._stages, self._stages == stage)
                )
                ranks, longer = timeline.ranks[own].tolist(), self._longer(own, lighter, late)
                found.heavy_stages.append(Stage(stage, ranks, late, alone, longer))
                found.savings["stage"] = saving

    def _name_groups(self) -> Column:
        """Returns the transfers as they would be on a sound fabric."""
        found, job = self._found, self._job
        found.slow_groups, found.uneven_groups = slow_groups(self._timeline, job, self._by)
        needed = {job.names[name]: usual / slow for name, slow, usual in found.slow_groups}
        transfer = savings.usual_transfers(self._timeline, needed, self._by.step / 4)
        saving = self._saving(self._work, transfer) if needed else 0
        if saving * self._by.step >= self._by.least / 2:
            found.savings["fabric"] = saving
        else:  # they run behind the ranks' work, or within their waits
            found.slow_groups = []
        return transfer
