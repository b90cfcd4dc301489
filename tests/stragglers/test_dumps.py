import json
import os
import pickle
import random

import pytest

from otel_causal.basics import SECOND, InputError
from otel_causal.stragglers.dumps import diagnose_dumps
from otel_causal.stragglers.words import findings, headline_of
from tests.support.dumps import Recorder
from tests.support.running import run
from tests.support.spans import START


@pytest.fixture
def judged(tmp_path):
    def judged(job=None, **how):
        if job:
            job.write(tmp_path, **how)
        found = diagnose_dumps(sorted(tmp_path.iterdir()))
        return (
            found,
            {rank.rank for rank in found.named("absent")},
            " ".join(findings(found) + found.notes),
        )

    return judged


def without(rank, ranks=8):
    return Recorder(ranks).enter(set(range(ranks)) - {rank})


@pytest.mark.parametrize("as_json", [False, True])
def test_the_command_names_the_rank_the_group_and_the_operation(tmp_path, as_json):
    done = run("stragglers", without(5).write(tmp_path, as_json), "--format=json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["cause"]) == (1, "hang")
    assert [rank["rank"] for rank in report["ranks"] if rank["verdict"] == "absent"] == [5]
    assert report["summary"] == (
        "Rank 5 never entered all_reduce number 4 of group world (default_pg), in which ranks"
        " 0-4, 6-7 waited."
    )


@pytest.mark.parametrize("seed", range(20))
def test_a_hang_that_spreads_through_the_groups_names_only_its_source(judged, seed):
    draw = random.Random(seed)
    groups = {f"tp{n}": range(4 * n, 4 * n + 4) for n in range(4)}
    groups |= {f"dp{n}": range(n, 16, 4) for n in range(4)}
    job, stuck = Recorder(16, **groups), set(draw.sample(range(16), draw.randint(1, 3)))
    held, runs_ahead = set(stuck), seed % 2  # a CPU may go on enqueueing behind a blocked GPU
    for name, members in 2 * draw.sample(list(groups.items()), len(groups)):
        is_blocked = held.intersection(members)
        entering = set(members) - (stuck if runs_ahead else held)
        job.enter(entering, name, state="scheduled" if is_blocked else "completed")
        held |= set(members) if is_blocked else set()
    assert judged(job)[1] == stuck


def test_a_pipeline_is_followed_back_to_the_stage_that_never_sent(judged):
    job = Recorder(8, odd=[1, 3, 5, 7])
    job.batch(7, "odd", ["recv 3<-2"], "completed")
    job.batch(1, "odd", ["recv 0<-1"], "completed")
    job.batch(7, "odd", ["recv 3<-2"], "scheduled")
    job.enter([5], "odd", "recv 2<-1")
    found, absent, told = judged(job)
    assert (absent, found.hang.waiting.keys()) == ({3}, {5, 7})
    assert told.startswith("Rank 3 never answered recv number 1 of group odd, in which rank 5")


def test_if_every_rank_entered_the_fabric_is_named(judged):
    found, absent, told = judged(Recorder(4).enter(range(4), state="started"))
    assert (absent, found.cause, found.stalled_groups) == (set(), "hang", ["world (default_pg)"])
    assert "fabric" in told


@pytest.mark.parametrize(
    ("other", "words"),
    [
        ({"name": "broadcast"}, "entered broadcast number 4 of group world"),
        ({"values": 9}, "with 9 values and not 8"),
        ({"group": "pair"}, "entered all_reduce number 4 of group pair instead"),
    ],
)
def test_in_a_deadlock_the_one_that_went_another_way_is_named(judged, other, words):
    _, absent, told = judged(Recorder(4, pair=[2, 3]).enter([0, 1, 2]).enter([3], **other))
    assert (absent, words in told) == ({3}, True)


def test_a_gpu_that_never_started_what_its_cpu_enqueued_is_named(judged):
    assert judged(Recorder(4).enter([0, 1, 3], state="started").enter([2]))[1] == {2}


def test_a_gpu_that_never_finished_what_the_others_did_is_named(judged):
    job = Recorder(4).enter([0, 1, 3], state="completed").enter([2]).enter(range(4))
    _, absent, told = judged(job)
    assert (absent, told[:21]) == ({2}, "Rank 2 never finished")


def test_dumps_with_nothing_unfinished_are_no_all_clear(judged):
    assert headline_of(judged(Recorder(4))[0]).summary.startswith("Cannot tell")


@pytest.mark.parametrize("as_json", [False, True])
def test_a_damaged_or_missing_dump_is_told_and_the_rest_are_judged(judged, tmp_path, as_json):
    without(5).write(tmp_path, as_json, ranks=range(7))
    (cut,) = tmp_path.glob("trace_2*")
    cut.write_bytes(cut.read_bytes()[:300])
    (tmp_path / "notes.txt").write_text("hung at noon")
    _, absent, told = judged()
    assert absent == {5}
    for words in (f"{cut}: cut short", "no usable dump of ranks 2, 7", "notes.txt: not a Flight"):
        assert words in told


def test_a_rank_that_left_no_dump_is_named_if_no_other_explains_the_hang(judged):
    _, absent, told = judged(without(7), ranks=range(7))
    assert (absent, told[:26]) == ({7}, "Rank 7 left no usable dump")


@pytest.mark.parametrize(
    "other", [Recorder(16), Recorder(8, START - 86400 * SECOND)], ids=["larger", "yesterday"]
)
def test_a_few_dumps_of_another_job_are_left_out_and_many_are_refused(judged, tmp_path, other):
    without(5).write(tmp_path)
    _, absent, told = judged(other, ranks=[1])
    assert (absent, f"different job: {tmp_path / 'trace_1'}" in told) == ({5}, True)
    with pytest.raises(InputError, match="the dumps are of different jobs"):
        judged(other, ranks=range(4))


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_a_pickle_that_names_a_function_is_refused_and_runs_nothing(tmp_path, protocol):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    folder = without(5).write(tmp_path / "dumps")
    (folder / "trace_3").write_bytes(pickle.dumps({"entries": [Maker()]}, protocol))
    done = run("stragglers", folder)
    assert (done.returncode, (tmp_path / "made").exists()) == (2, False)
    assert "trace_3: refused, since the pickle names posix.mkdir" in done.stderr


@pytest.mark.parametrize("seed", range(30))
def test_a_field_of_the_wrong_type_is_no_crash(judged, seed):
    draw, job = random.Random(seed), without(5)
    entry = draw.choice(job.entries[2])
    entry[key := draw.choice(list(entry))] = draw.choice(
        [None, -1, "x", [], {}, 1.5, [[None]], 2**80]
    )
    may_seem_a_stray = key in ("profiling_name", "input_sizes", "collective_seq_id")
    assert judged(job)[1] & {5, 2 if may_seem_a_stray else 5}


def as_gloo(job, *retired):
    """gloo marks nothing as completed. It retires what has ended, well or not."""
    for rank, entries in job.entries.items():
        for entry in entries:
            entry["retired"] |= rank in retired
            entry["profiling_name"] = entry["profiling_name"].replace("nccl", "gloo")
            entry["state"] = "scheduled"
    return job


def test_on_gloo_a_rank_that_gave_up_did_enter(judged):
    job = Recorder(3).enter([0, 2]).enter([1], name="barrier")
    assert judged(as_gloo(job, 2))[1] == {1}


def test_on_gloo_an_operation_that_is_not_yet_retired_everywhere_is_no_hang(judged):
    assert judged(as_gloo(Recorder(3).enter(range(3)), 1, 2))[0].hang is None


def test_a_job_of_the_same_shape_and_hour_is_known_by_its_operations(judged, tmp_path):
    other = Recorder(8)
    for entry in other.entries[1]:
        entry["input_sizes"] = [[1000]]
    without(5).write(tmp_path)
    _, absent, told = judged(other, ranks=[1])
    assert (absent, "different job" in told) == ({5}, True)
