"""What real PyTorch gives: spans of its collectives, dumps of a hang, and a pipeline's profiles."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from otel_causal.basics import MS
from tests.interop.torch_job import on_ranks
from tests.support.running import Sidecar, eventually, run

USES = "ddp", "fsdp", "pipeline", "compiled", "overlapped", "from anyone"


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    return on_ranks(2, "calls", tmp_path_factory.mktemp("calls"))


def marks(rank, use, *keys):
    return [tuple(span.get(f"causal.collective.{k}") for k in keys) for span in rank[use]["spans"]]


@pytest.mark.parametrize("use", USES)
def test_marking_changes_no_result_and_every_part_has_its_counterpart(ranks, use):
    assert all(rank[use]["marked"] == rank[use]["unmarked"] for rank in ranks)
    ours, theirs = (marks(rank, use, "operation", "group", "sequence") for rank in ranks)
    opposite = {"send": "recv", "recv": "send"}
    assert ours
    assert sorted(ours) == sorted((opposite.get(name, name), *rest) for name, *rest in theirs)


@pytest.mark.parametrize(
    ("use", "in_a_step"),
    [
        ("ddp", {"all_reduce": 4}),
        ("compiled", {"all_reduce": 1}),
        ("fsdp", {"all_gather": 8, "reduce_scatter": 4}),
        ("pipeline", {"send": 4, "recv": 4}),
    ],
)
def test_the_optimizer_counts_the_steps(ranks, use, in_a_step):
    found = marks(ranks[0], use, "step", "operation")
    last = max(step or 0 for step, _ in found)
    assert Counter(operation for step, operation in found if step == last) == in_a_step


def test_an_asynchronous_call_stays_so_and_only_its_wait_counts_as_blocked(ranks):
    assert ranks[0]["overlapped"]["marked"] == [True, [2, 2]]
    early, late = (dict(marks(rank, "overlapped", "operation", "blocked_ns")) for rank in ranks)
    assert (early["all_reduce"] > 50 * MS, late["all_reduce"]) == (True, 0)


def test_a_receive_from_anyone_learns_its_peer(ranks):
    assert marks(ranks[0], "from anyone", "group", "peer") == [("pg-0 tag 7", 1)]


def test_uninstrument_ends_the_marking(ranks):
    assert [rank["afterwards"] for rank in ranks] == [0, 0]


def judged(path):
    done = run("stragglers", path, "--format=json")
    assert done.returncode == 1, done.stdout + done.stderr
    report = json.loads(done.stdout)
    return report, {rank["rank"]: rank for rank in report["ranks"] if rank["verdict"] != "ok"}


def test_real_dumps_name_the_rank_that_never_came_and_not_the_one_that_it_held(tmp_path):
    on_ranks(4, "hang", tmp_path, TORCH_FR_BUFFER_SIZE="100")
    for kind in ("pickled", "json"):
        report, named = judged(tmp_path / kind)
        assert (report["cause"], list(named)) == ("hang", [2])


def test_a_real_pipelines_profiles_name_the_stage_and_its_work(tmp_path):
    on_ranks(2, "profiled", tmp_path)
    report, named = judged(tmp_path / "profiles")
    assert (report["cause"], list(named), named[1]["stage"]) == ("stage", [1], 1)
    assert report["heavy_stages"][0]["longer"][0]["name"] == "load a batch"


def test_on_nccl_the_add_ons_thread_gets_a_slow_rank_named_within_30_s(tmp_path):
    with Sidecar() as sidecar, ThreadPoolExecutor() as thread:
        ranks = thread.submit(on_ranks, 4, "as_if_on_nccl", tmp_path, sidecar.grpc, 10)
        try:
            named = eventually(lambda: ranks.done() or sidecar.samples("causal_straggler"), 180)
        finally:
            (tmp_path / "stop").touch()
        seconds, is_hooked = ranks.result()[0]
        assert [(one.labels["rank"], one.labels["kind"]) for one in named] == [("2", "slow")]
        assert (0 < seconds < 30, is_hooked) == (True, False), seconds
        assert 0.2 < sidecar.total("causal_job_step_seconds") < 2


def test_other_private_names_cost_a_warning_and_not_the_job(tmp_path):
    warnings = on_ranks(2, "with_other_private_names", tmp_path)[0]
    assert warnings == ["otel-causal could not mark PyTorch's collectives"]
