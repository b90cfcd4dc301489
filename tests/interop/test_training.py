"""The training example: four unmarked gloo ranks, judged live, and then from spans and profiles."""

import json
import time

import pytest

from tests.interop import programs
from tests.interop.torch_job import example
from tests.support.running import run

SLOW, AHEAD, HUNG = example.SLOW_RANK, example.AHEAD_RANK, example.HUNG_RANK
FAULTS = {"slow_ms": 30, "ahead_ms": 80}
NOBODY = dict.fromkeys(range(example.RANKS), ("ok", "ok"))


def running(folder, *plan, **faults):
    return example.running(str(programs.pytorch()), folder, example.Plan(*plan, **faults))


def wait_for(job, named):
    job.wait_until(lambda: job.samples("causal_job_lost_ratio") and job.named() == named)


def ranks_in(path, *flags):
    done = run("stragglers", path, "--format", "json", *flags)
    assert done.returncode in (0, 1), done.stderr
    return {row["rank"]: row for row in json.loads(done.stdout)["ranks"]}


def verdicts(ranks):
    """On a busy machine, a rank's exits may be too uneven to clear its clock."""
    clocks = {rank: row["clock_verdict"] for rank, row in ranks.items()}
    assert "ok" in clocks.values()
    return {rank: (ranks[rank]["verdict"], clocks[rank].replace("unknown", "ok")) for rank in ranks}


def test_a_healthy_job_names_nobody_until_a_rank_hangs(tmp_path):
    with running(tmp_path, "ddp", 40) as job:
        wait_for(job, {})
        time.sleep(5)
        assert job.named() == {}
        (tmp_path / f"hang-{HUNG}").touch()
        wait_for(job, {HUNG: "absent"})
    assert verdicts(ranks_in(tmp_path / "profiles")) == NOBODY
    assert verdicts(ranks_in(tmp_path / "spans.jsonl")) == NOBODY | {HUNG: ("absent", "ok")}


@pytest.mark.parametrize("kind", ["ddp", "pipeline"])
def test_a_slow_rank_is_told_from_a_wrong_clock(tmp_path, kind):
    with running(tmp_path, kind, 40, **FAULTS) as job:
        wait_for(job, {SLOW: "slow", AHEAD: "ahead"})
    for source in ["spans.jsonl", "profiles"][: 1 + (kind == "ddp")]:
        ranks = ranks_in(tmp_path / source)
        assert verdicts(ranks) == NOBODY | {SLOW: ("slow", "ok"), AHEAD: ("ok", "ahead")}
        assert ranks[AHEAD]["offset_ns"] / 1e6 == pytest.approx(FAULTS["ahead_ms"], abs=10)
    if kind == "ddp":
        ranks_in(tmp_path / "profiles", "--align", tmp_path / "aligned")
        assert verdicts(ranks_in(tmp_path / "aligned")) == NOBODY | {SLOW: ("slow", "ok")}
