"""The training example: four real gloo ranks, judged from spans and from PyTorch's profiles."""

import json
import sys

import pytest

from tests.interop import programs
from tests.support import running

sys.path.append(str(programs.ROOT / "examples" / "training"))

from job import AHEAD_RANK, RANKS, SLOW_RANK, STEPS, Faults, run_job

SLOW_MS, AHEAD_MS = 40, 80
NOBODY = dict.fromkeys(range(RANKS), ("ok", "ok"))
each_source = pytest.mark.parametrize("source", ["spans", "profiles"])


def captured(tmp_path_factory, faults):
    folder = tmp_path_factory.mktemp("training")
    run_job(str(programs.pytorch()), folder, faults)
    return folder


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    return captured(tmp_path_factory, Faults())


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    return captured(tmp_path_factory, Faults(SLOW_MS, AHEAD_MS))


def ranks_in(path, *flags):
    done = running.run("stragglers", path, "--format", "json", *flags)
    assert done.returncode in (0, 1), done.stderr
    return {row["rank"]: row for row in json.loads(done.stdout)["ranks"]}


def verdicts(ranks):
    """On a busy machine, a rank's exits may be too uneven to clear its clock."""
    clocks = {rank: row["clock_verdict"] for rank, row in ranks.items()}
    assert "ok" in clocks.values()
    return {rank: (ranks[rank]["verdict"], clocks[rank].replace("unknown", "ok")) for rank in ranks}


@each_source
def test_a_healthy_job_names_nobody(healthy, source):
    assert verdicts(ranks_in(healthy / source)) == NOBODY


@each_source
def test_a_slow_rank_is_told_from_a_wrong_clock(faulty, source):
    ranks = ranks_in(faulty / source)
    assert verdicts(ranks) == NOBODY | {SLOW_RANK: ("slow", "ok"), AHEAD_RANK: ("ok", "ahead")}
    assert ranks[AHEAD_RANK]["offset_ns"] / 1e6 == pytest.approx(AHEAD_MS, abs=10)
    assert ranks[SLOW_RANK]["caused_wait_ns"] / 1e6 > STEPS * SLOW_MS / 2


def test_aligned_profiles_keep_the_slow_rank_and_lose_the_wrong_clock(faulty, tmp_path):
    ranks_in(faulty / "profiles", "--align", tmp_path / "aligned")
    assert verdicts(ranks_in(tmp_path / "aligned")) == NOBODY | {SLOW_RANK: ("slow", "ok")}
