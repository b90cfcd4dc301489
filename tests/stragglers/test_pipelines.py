import json

import pytest

from otel_causal.basics import MS
from tests.support.jobs import Job, request
from tests.support.pipelines import Pipeline
from tests.support.running import run
from tests.support.spans import examined


@pytest.fixture
def report(tmp_path):
    def report(job, *flags):
        done = run("stragglers", job.write(tmp_path / "job"), "--format=json", *flags)
        found = json.loads(done.stdout)
        slow = {rank["rank"] for rank in found["ranks"] if rank["verdict"] == "slow"}
        return found | {"slow": slow, "status": done.returncode}

    return report


def saved(job, fixed):
    return pytest.approx(1 - fixed.length / job.length, abs=0.015)


@pytest.mark.parametrize("shape", [{}, {"copies": 1}, {"stages": 2, "copies": 2}], ids=str)
def test_a_healthy_pipeline_names_nobody_for_all_its_waiting(report, shape):
    found = report(Pipeline(**shape))
    assert (found["cause"], found["slow"], found["status"]) == ("none", set(), 0)
    assert found["summary"] == "No rank or group is slow, over 20 steps."
    assert found["lost_ratio"] < 0.02 < found["wait_ratio"]
    assert {rank["clock_verdict"] for rank in found["ranks"]} == {"ok"}


@pytest.mark.parametrize("slow", [4, 6, 15])
@pytest.mark.parametrize("has_work_spans", [True, False])
def test_a_slow_rank_is_named_and_not_those_up_or_down_its_pipeline(report, slow, has_work_spans):
    def factor(rank, step, kind):
        return 2 if (rank, kind) == (slow, "backward") else 1

    job = Pipeline(skew_ms=300, factor=factor, has_work_spans=has_work_spans)
    found = report(job)
    assert (found["cause"], found["slow"]) == ("rank", {slow})
    assert [rank["stage"] for rank in found["ranks"]] == [0, 1, 2, 3] * 4
    named = max(found["ranks"], key=lambda rank: rank["caused_wait_ns"])
    assert named["rank"] == slow
    assert found["lost_ratio"] == saved(job, Pipeline())
    assert named["saving_ratio"] == saved(job, Pipeline())
    assert [kind["name"] for kind in named["longer"]] == ["backward"] * has_work_spans
    assert all(kind["time_ns"] == pytest.approx(160 * MS, rel=0.02) for kind in named["longer"])


def test_a_heavy_stage_is_told_from_a_slow_rank_and_priced_by_rebalancing(report):
    job = Pipeline(skew_ms=300, factor=lambda rank, step, kind: 1.6 if rank % 4 == 3 else 0.8)
    found = report(job, "--price", "3")
    assert (found["cause"], found["slow"], found["status"]) == ("stage", {3, 7, 11, 15}, 1)
    assert found["summary"].startswith("Pipeline stage 3 (ranks 3, 7, 11, 15) is heavy")
    assert found["heavy_stages"][0]["saving_ratio"] == saved(job, Pipeline())
    hours = 16 * (job.length - Pipeline().length) / 3600e9
    assert found["waste"]["cost"] == pytest.approx(3 * hours, rel=0.05)


@pytest.mark.parametrize(("onset", "cause"), [(0, "stage"), (10, "rank")])
def test_a_rank_with_no_peer_is_slow_in_itself_only_if_it_was_not_always(report, onset, cause):
    job = Pipeline(copies=1, factor=lambda rank, step, kind: 1 + (rank == 2 and step >= onset))
    found = report(job)
    assert (found["cause"], found["slow"]) == (cause, {2})


@pytest.mark.parametrize("seed", range(3))
def test_work_that_moves_between_ranks_blames_none_of_them(report, seed):
    found = report(Pipeline(seed, stages=2, copies=16, uneven=0.4, skew_ms=300))
    assert (found["cause"], found["slow"], found["status"]) == ("uneven-work", set(), 1)
    assert 0.25 < found["lost_ratio"] < 0.5


def test_a_slow_link_is_the_fabrics_fault(report):
    job = Pipeline(
        transfer_ms=lambda sender, receiver, step: 15 if (sender, receiver) == (5, 6) else 0.5
    )
    found = report(job)
    assert (found["cause"], found["slow"]) == ("fabric", set())
    assert [group["group"] for group in found["slow_groups"]] == ["forward 5->6"]
    assert found["lost_ratio"] == saved(job, Pipeline())
    assert {rank["clock_verdict"] for rank in found["ranks"]} == {"ok"}


def test_a_wait_that_nobody_marked_is_not_taken_for_work(report):
    job = Pipeline(unmarked_barrier=True, factor=lambda rank, step, kind: 1 + 2 * (rank == 3))
    found = report(job)
    assert (found["cause"], found["slow"]) == ("rank", {3})
    assert found["lost_ratio"] == saved(job, Pipeline())


def test_time_in_no_span_is_work_if_the_job_waits_for_it(report):
    job = Pipeline(factor=lambda rank, step, kind: 3 if (rank, kind) == (4, "forward") else 1)
    job.spans = [span for span in job.spans if span.name != "forward"]
    found = report(job)
    assert (found["slow"], found["ranks"][4]["longer"]) == ({4}, [])


def test_messages_alone_give_check_the_wrong_clock():
    job = Pipeline(copies=1, stages=5)
    assert examined(request(job.spans)).violations == []
    for span in (span for span in job.spans if span.origin.clock == "node-2"):
        span.start, span.end = span.start - 50 * MS, span.end - 50 * MS
    found = examined(request(job.spans))
    assert {(v.cause.name, v.effect.name, v.blamed) for v in found.violations} == {
        ("send", "recv", "node-2")
    }
    assert found.survey.clocks["node-2"].offset == pytest.approx(-50 * MS, abs=MS)


def test_the_pauses_of_a_thousand_ranks_hide_no_slow_one(report):
    assert report(Job(1, 1024, 20, slow_ms={700: 10}))["slow"] == {700}
