import json
import random
from collections import defaultdict

import pytest

from otel_causal.basics import MS, SECOND, US
from otel_causal.spans.model import Origin
from otel_causal.stragglers.diagnose import diagnose
from otel_causal.stragglers.locate import Topology
from otel_causal.stragglers.words import caveats, findings, headline_of
from otel_causal.units import Reference
from tests.support.jobs import Collective, Job, Span, job_of
from tests.support.running import free_address, run
from tests.support.spans import START


def diagnosis(spans):
    return diagnose(job_of(spans), MS, 3)


def named(found):
    ranks = {rank.rank: rank.verdict for rank in found.ranks.values() if rank.verdict != "ok"}
    return ranks, {group.name for group in found.slow_groups}


@pytest.mark.parametrize("seed", range(5))
def test_a_healthy_job_names_nobody_whatever_its_clocks(seed):
    job = Job(seed, 128, skew_ms=50, drift_ppm={1: 200})
    found = diagnosis(job.spans)
    assert named(found) == ({}, set())
    assert findings(found)[0] == "No rank or group is slow, over 30 steps."
    errors = [
        r.clock.offset - job.offsets[r.rank // 8] for r in found.ranks.values() if r.rank // 8 != 1
    ]
    assert max(errors) - min(errors) < 700 * US


@pytest.mark.parametrize("seed", range(5))
def test_the_slow_rank_is_named_and_not_those_that_it_holds_up(seed):
    slow = random.Random(seed).randrange(128)
    found = diagnosis(Job(seed, 128, skew_ms=50, slow_ms={slow: 10}).spans)
    assert named(found) == ({slow: "slow"}, set())
    assert found.ranks[slow].lateness.persistent
    assert found.ranks[slow].lateness.typical == pytest.approx(10 * MS, rel=0.1)
    assert max(found.ranks.values(), key=lambda rank: rank.caused_wait).rank == slow


def test_a_wrong_clock_is_told_from_a_slow_rank():
    found = diagnosis(Job(ahead_ms={2: 25}, slow_ms={3: 25}).spans)
    assert named(found) == ({3: "slow"}, set())
    assert {rank.rank for rank in found.wrong_clocks} == set(range(16, 24))
    assert found.ranks[16].clock.offset == pytest.approx(25 * MS, abs=50 * US)


def test_a_slow_host_and_a_rank_that_is_slow_now_and_then():
    job = Job(slow_ms=dict.fromkeys(range(8, 16), 15))
    found = diagnosis(job.spans)
    assert named(found) == (dict.fromkeys(range(8, 16), "slow"), set())
    assert str(Topology(job.topology(), found).shared_by_ranks(set(range(8, 16)))) == "host node-1"
    found = diagnosis(Job(steps=60, slow_ms={9: 15}, faulty=range(0, 60, 4)).spans)
    assert (named(found)[0], found.ranks[9].lateness.persistent) == ({9: "slow"}, False)


@pytest.mark.parametrize("faulty", [range(100), range(15, 100)], ids=["always", "from midway"])
def test_a_slow_switch_is_located_and_no_rank_blamed(faulty):
    job = Job(ranks=512, skew_ms=50, slow_switch=5, faulty=faulty)
    found = diagnosis(job.spans)
    ranks, groups = named(found)
    assert ranks == {}
    assert str(Topology(job.topology(), found).shared_by_groups(groups)) == "switch leaf-5"
    assert found.step_time > 1.1 * found.baseline or faulty[0] == 0


def test_a_rank_that_never_arrives_is_told_from_one_whose_spans_are_missing():
    spans = Job().spans
    lost = [s for s in spans if not (s.collective.rank == 3 and s.collective.step in (9, 29))]
    assert named(diagnosis(lost)) == ({}, set())
    assert "2 events missing, of rank 3." in caveats(diagnosis(lost))
    for span in lost:  # its host's ranks time out, and so do those that wait for them
        if span.collective.step == 29 and span.collective.group[:4] != "tp-1":
            span.collective = span.collective._replace(failed=True)
    assert named(diagnosis(lost))[0] == {3: "absent"}


def two_ranks(seed, steps, noise_ms, ahead_ms=0, stall=lambda step: 0):
    draw, now, spans = random.Random(seed), START, []
    for step in range(steps):
        entries = [now + round(draw.gauss(100, noise_ms) * MS) + stall(step) * r for r in (0, 1)]
        now = max(entries) + round(draw.lognormvariate(1.5, 0.6) * MS)
        for rank, entry in enumerate(entries):
            times = (time + rank * ahead_ms * MS for time in (entry, now))
            own = (len(spans) + 1).to_bytes(8)
            spans.append(Span(2 * own, own, b"", b"", 1, *times, Origin("t", f"node-{rank}")))
            spans[-1].collective = Collective("j", "g", "barrier", step, rank, 2, True)
    return spans


@pytest.mark.parametrize("seed", range(10))
def test_two_noisy_ranks_are_healthy(seed):
    assert named(diagnosis(two_ranks(seed, 500, 5 + seed))) == ({}, set())


def test_a_few_long_stalls_are_named():
    found = diagnosis(two_ranks(1, 100, 2, stall=lambda step: 5 * SECOND * (step % 10 == 9)))
    assert (named(found)[0], found.ranks[1].lateness.persistent) == ({1: "slow"}, False)


def test_of_two_clocks_neither_is_blamed_without_a_reference():
    def judged(*given):
        return diagnose(job_of(two_ranks(1, 30, 1, ahead_ms=-80)), MS, 3, *given)

    assert {rank.clock.verdict for rank in judged().ranks.values()} == {"suspect"}
    wrong = judged([Reference("node-0")]).wrong_clocks
    assert [(rank.rank, rank.clock.verdict) for rank in wrong] == [(1, "behind")]
    assert judged([Reference("node-0")], ["node-1"]).wrong_clocks == []


def test_a_collective_that_fails_with_everyone_present_is_no_all_clear():
    spans = two_ranks(1, 30, 1)
    for span in spans[-2:]:
        span.collective = span.collective._replace(failed=True)
    assert findings(diagnosis(spans))[0].startswith(
        "Every rank entered barrier number 29 of group g"
    )


def test_too_many_slow_groups_to_be_sure_are_still_mentioned():
    assert "over twice as long" in "".join(caveats(diagnosis(Job(ranks=256, slow_switch=3).spans)))


def test_collectives_matched_wrongly_blame_nobody():
    spans, counts, draw = [], defaultdict(int), random.Random(1)
    for span in Job(ranks=8, slow_ms={3: 20}).spans:
        if span.collective.group == "tp-0" and draw.random() < 0.7:
            counts[span.collective.rank] += 1
            span.collective = span.collective._replace(sequence=counts[span.collective.rank])
            spans.append(span)
    found = diagnosis(spans)
    assert (named(found), found.wrong_clocks) == (({}, set()), [])
    assert findings(found)[0].startswith("The collectives could not be matched")


def test_enqueues_alone_cannot_tell():
    assert findings(diagnosis(Job(slow_ms={3: 20}, completes=False).spans))[0].startswith(
        "Cannot tell"
    )


def test_the_command_localises_prices_and_outlives_prometheus(tmp_path):
    job = Job(slow_ms={11: 20})
    capture, topology = job.write(tmp_path / "job"), job.write_topology(tmp_path / "racks.csv")
    flags = "--topology", topology, "--price", "2", "--prometheus", f"http://{free_address()}"
    done = run("stragglers", capture, *flags)
    assert (done.returncode, done.stdout[:26]) == (1, "Rank 11 on node-1 is slow:")
    assert "share is host node-1" in done.stdout
    assert "No counters for host node-1" in done.stdout
    waste = json.loads(run("stragglers", capture, *flags, "--format=json").stdout)["waste"]
    assert (
        waste["cost"]
        == 2 * waste["gpu_hours"]
        == pytest.approx(2 * 64 * 30 * 0.02 / 3600, rel=0.15)
    )
    assert run("stragglers", Job().write(tmp_path / "well")).returncode == 0
    assert "--job: llm" in run("stragglers", capture, "--job", "other").stderr


def everyone(
    ranks=8,
    steps=60,
    stall=lambda rank, step: 0,
    clock=lambda rank, time: 0,
    groups=1,
    transfer=lambda step: 0,
):
    """One all_reduce a step, in groups that share no rank."""
    draw, spans = random.Random(1), []
    for group in range(groups):
        now, members = START, range(group, ranks, groups)
        for step in range(steps):
            entries = {r: now + round(draw.gauss(100, 0.5) * MS) + stall(r, step) for r in members}
            now = max(entries.values()) + 3 * MS + transfer(step)
            for rank, entry in entries.items():
                times = (t + clock(rank, t - START) for t in (entry, now + draw.randrange(20 * US)))
                number = (len(spans) + 1).to_bytes(8)
                spans.append(
                    Span(2 * number, number, b"", b"", 1, *times, Origin("t", f"node-{rank}"))
                )
                part = "j", f"g{group}", "all_reduce", step, rank, len(members), True
                spans[-1].collective = Collective(*part, step=step)
    return spans


@pytest.mark.parametrize("ranks", [2, 4, 16])
def test_two_stalls_that_wreck_the_job_are_named_with_their_steps(ranks):
    found = diagnosis(
        everyone(ranks, stall=lambda r, step: 5 * SECOND * (r == 1 and step in (20, 41)))
    )
    assert named(found) == ({1: "slow"}, set())
    assert "works 5.00 s longer than its peers in steps 20, 41." in headline_of(found).summary
    assert found.lost == pytest.approx(0.62, abs=0.01)


def test_stalls_that_strike_any_rank_or_the_fabric_are_no_all_clear():
    found = diagnosis(everyone(stall=lambda rank, step: SECOND * (step == 7 * rank + 3)))
    assert (found.cause, named(found), headline_of(found).status) == (
        "uneven-work",
        ({}, set()),
        "problem",
    )
    found = diagnosis(everyone(transfer=lambda step: 5 * SECOND * (step in (20, 41))))
    assert (found.cause, named(found), round(found.lost, 1)) == ("fabric", ({}, set()), 0.6)


@pytest.mark.parametrize("by", [2 * SECOND, -2 * SECOND, -40 * MS])
@pytest.mark.parametrize("when", [3.04, 3.093, 5.5], ids=["at work", "in a collective", "late"])
def test_a_clock_that_jumps_is_named_and_slows_nothing(by, when):
    def clock(rank, time):
        return by * (rank == 5 and time > when * SECOND)

    found = diagnosis(everyone(clock=clock))
    assert (named(found), found.cause) == (({}, set()), "none")
    assert headline_of(found).summary.startswith("Rank 5 on node-5 has a wrong clock")
    assert found.ranks[5].clock.offset == pytest.approx(by, abs=MS)
    slowed = diagnosis(everyone(clock=clock, stall=lambda rank, step: 20 * MS * (rank == 2)))
    assert named(slowed) == ({2: "slow"}, set())


@pytest.mark.parametrize("kept", [0, 2, 30])
def test_without_the_slow_ranks_data_there_is_no_all_clear(kept):
    spans = everyone(stall=lambda rank, step: 50 * MS * (rank == 7 and step >= kept))
    found = diagnosis([s for s in spans if s.collective.rank != 7 or s.collective.step < kept])
    assert headline_of(found) == (
        "unknown",
        "Cannot tell: data is missing for rank 7. No other rank is slow, over 60 steps.",
    )


@pytest.mark.parametrize("groups", [2, 4])
def test_in_groups_that_share_no_rank_one_wrong_clock_casts_no_doubt_on_the_rest(groups):
    spans = everyone(16, groups=groups, clock=lambda rank, time: 80 * MS * (rank == 1))
    wrong = [(rank.rank, rank.clock.verdict) for rank in diagnosis(spans).wrong_clocks]
    assert wrong == [(1, "ahead")]


@pytest.mark.parametrize("ranks", [16, 24, 64])
def test_among_sub_groups_a_wrong_host_is_named_alone(ranks):
    found = diagnosis(Job(ranks=ranks, ahead_ms={1: 80}).spans)
    verdicts = {rank.rank // 8: rank.clock.verdict for rank in found.wrong_clocks}
    assert verdicts == ({1: "ahead"} if ranks > 16 else {0: "suspect", 1: "suspect"})


def test_marking_only_some_steps_is_enough():
    spans = everyone(steps=200, stall=lambda rank, step: 20 * MS * (rank == 2))
    assert named(diagnosis([s for s in spans if s.collective.step % 10 == 0])) == (
        {2: "slow"},
        set(),
    )
