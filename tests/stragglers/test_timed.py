"""Slow and hung ranks, by their Flight Recorders: in dumps, and live through the add-on."""

import json
import pickle
import random
import shutil
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from otel_causal.basics import SECOND, InputError
from otel_causal.recorder.follower import Follower
from otel_causal.recorder.reports import PERIOD, encoded, report_in
from otel_causal.sdk.torch_recorder import Pace, Reporter
from otel_causal.stragglers.dumps import diagnose_dumps
from otel_causal.stragglers.reported import Reported
from otel_causal.stragglers.words import caveats, findings
from tests.support.dumps import Recorder
from tests.support.nccl import FOLDER, RECORDINGS, TensorParallel, played, recorded
from tests.support.running import Sidecar, eventually, run

HEALTHY, SLOW = "timed-ddp-healthy", "timed-ddp-slow-gpu"


def named(found):
    return {number: rank.verdict for number, rank in found.ranks.items() if rank.verdict != "ok"}


def judged(folder):
    return diagnose_dumps(sorted(folder.iterdir()))


def rewritten(folder, name, change):
    for rank in range(4):
        dump = recorded(name, rank)
        entries = change(rank, [dict(entry) for entry in dump["entries"]])
        (folder / f"trace_{rank}").write_bytes(pickle.dumps(dump | {"entries": entries}))
    return folder


@pytest.mark.parametrize("name", RECORDINGS)
def test_the_dumps_of_a_running_job_name_its_slow_rank_or_nobody(name):
    report, slow = (
        json.loads(run("stragglers", FOLDER / name, "--format=json").stdout),
        RECORDINGS[name][1],
    )
    found = [rank["rank"] for rank in report["ranks"] if rank["verdict"] != "ok"]
    assert (report["cause"], found) == (("none", []) if slow is None else ("rank", [slow]))


@pytest.mark.parametrize("name", RECORDINGS)
@pytest.mark.parametrize("seed", range(3))
def test_dumps_of_other_moments_with_operations_under_way_are_no_hang(tmp_path, name, seed):
    draw = random.Random(seed)

    def cut(rank, entries):
        *done, live = entries[draw.randrange(40) : -draw.randrange(1, 40)]
        live.pop("duration_ms", None)
        return [*done, live | {"state": "started", "retired": False}]

    slow = RECORDINGS[name][1]
    assert named(judged(rewritten(tmp_path, name, cut))) == ({} if slow is None else {slow: "slow"})


def test_a_timed_job_that_has_stood_still_is_a_hang(tmp_path):
    def stuck(rank, entries):
        live = entries[-1] | {"state": "started", "retired": False, "duration_ms": None}
        live["time_discovered_completed_ns"] += 10 * SECOND
        return entries[:-1] + [live] * (rank != 1)

    assert named(judged(rewritten(tmp_path, HEALTHY, stuck))) == {1: "absent"}


def test_dumps_without_timing_say_how_to_turn_it_on(tmp_path):
    folder = rewritten(tmp_path, SLOW, lambda _, own: [e | {"duration_ms": None} for e in own])
    done = run("stragglers", folder)
    assert done.stdout.startswith("Cannot tell")
    assert "TORCH_NCCL_ENABLE_TIMING=1" in done.stdout


@pytest.mark.parametrize(("lost", "expected"), [(2, {}), (0, {2: "slow"})])
def test_a_missing_dump_gives_no_all_clear_and_blames_no_fabric(tmp_path, lost, expected):
    shutil.copytree(FOLDER / SLOW, tmp_path, dirs_exist_ok=True)
    (tmp_path / f"trace_{lost}.gz").unlink()
    found = judged(tmp_path)
    assert (named(found), found.cause) == (expected, "rank" if expected else None)


def test_a_rank_that_entered_an_extra_collective_is_named_with_it():
    report = json.loads(run("stragglers", FOLDER / "hang-stray-collective", "--format=json").stdout)
    assert report["out_of_step"] | {"group": ""} == {
        "group": "",
        "sequence": 39,
        "ranks": [0],
        "operation": "all_gather",
        "expected": "all_reduce",
    }


@pytest.mark.parametrize("ranks", [2, 8])
@pytest.mark.parametrize("ring", [100, 5])
def test_one_that_is_out_of_step_is_named_in_a_pair_and_after_its_ring_has_turned(
    tmp_path, ranks, ring
):
    job = Recorder(ranks).enter([1], name="all_gather", state="completed")
    for number in range(30):
        job.enter(range(ranks), state="completed", values=100 + number % 5)
    job.entries = {rank: entries[-ring:] for rank, entries in job.entries.items()}
    found = judged(job.write(tmp_path))
    assert named(found) == {1: "absent"}
    assert ("parted earlier" in " ".join(findings(found))) == (ring == 5)


def live(dumps, seconds, ranks=None, step=0, periods_off=None):
    """The diagnosis after each period. `dumps` has, by rank, a function of the time."""
    job = Reported("j")
    followers = {rank: Follower("j", rank, len(dumps)) for rank in ranks or range(len(dumps))}
    for period in range(1, seconds * SECOND // PERIOD + 1):
        for rank, follower in followers.items():
            number = 10**6 + period + (periods_off or {}).get(rank, 0)
            report = follower.report(dumps[rank](period * PERIOD), number)._replace(step=step)
            job.add(report_in(encoded(report).encode()), f"node-{rank // 8}", period * 5.0)
        job.trim(10**6)
        yield job.copy().diagnose(3, live=True)


def simulated(job, seconds, **options):
    rings = [job.ring(rank).at for rank in range(len(job.groups["dp0"]) * 8)]
    return list(live(rings, seconds, step=job.step_ns, **options))


@pytest.mark.parametrize("onset", [20, 21, 22, 23, 24])
def test_a_slow_rank_is_named_within_25_s_and_let_go_whatever_its_clock(onset):
    acts = (HEALTHY, onset * SECOND), (SLOW, 70 * SECOND), (HEALTHY, 100 * SECOND)
    rings = [played(rank, *acts).at for rank in range(4)]
    seen = [named(found) for found in live(rings, 100, periods_off={2: -720})]
    first = 5 * (seen.index({2: "slow"}) + 1)
    assert (onset < first <= onset + 25, seen[13], seen[-3]) == (True, {2: "slow"}, {})
    assert all(one in ({}, {2: "slow"}) for one in seen)


def test_a_job_that_overruns_its_recorder_is_judged_by_samples_and_told_so():
    job = TensorParallel(16, 25, 400, 0.8, extra=lambda rank, step: 1.25 if rank == 11 else 1)
    *_, found = simulated(job, 25)
    assert named(found) == {11: "slow"}
    assert "overran on ranks 0-15" in " ".join(caveats(found))


def test_steps_that_are_longer_than_a_period_are_taken_together():
    job = TensorParallel(16, 200, 1, 4000, extra=lambda rank, step: 1.3 if rank == 5 else 1)
    assert named(simulated(job, 200)[-1]) == {5: "slow"}


def test_a_group_that_gets_slow_is_named_and_none_of_its_ranks():
    job = TensorParallel(
        32, 80, 10, 20, fabric=lambda name, step: 4 if name == "tp2" and step > 180 else 1
    )
    seen = simulated(job, 80)
    assert [group.name for group in seen[-1].slow_groups] == ["tp2"]
    assert not any(map(named, seen))
    assert not any(found.slow_groups for found in seen[:9])


def test_a_slow_rank_that_does_not_report_gives_no_all_clear_and_blames_no_fabric():
    job = TensorParallel(
        32, 60, 10, 20, extra=lambda rank, step: 3 if rank == 3 and step > 100 else 1
    )
    *_, found = simulated(job, 60, ranks=[rank for rank in range(32) if rank != 3])
    assert (named(found), found.slow_groups) == ({}, [])
    assert findings(found)[0].startswith("Cannot tell: data is missing for rank 3")


@pytest.mark.parametrize(
    ("name", "culprit"), [("hang-stall", 2), ("hang-pipeline", 1), ("hang-stray-collective", 0)]
)
@pytest.mark.parametrize("is_silent", [False, True])
def test_a_hang_is_named_live_even_if_its_rank_falls_silent(name, culprit, is_silent):
    def dump(rank):
        ring = played(rank, (HEALTHY, 20 * SECOND))
        return lambda now: ring.at(now) if now <= 20 * SECOND else recorded(name, rank)

    ranks = [rank for rank in range(4) if rank != culprit or not is_silent]
    seen = [named(found) for found in live([*map(dump, range(4))], 40, ranks)]
    is_unseen = is_silent and "stray" in name  # the others finished, and wait for nobody
    assert (seen[:5], seen[-1]) == ([{}] * 5, {} if is_unseen else {culprit: "absent"})


def test_a_job_that_only_pauses_is_no_hang():
    rings = [played(rank, (HEALTHY, 20 * SECOND)).at for rank in range(4)]
    assert not any(found.hang or named(found) for found in live(rings, 200))


@pytest.mark.parametrize("seed", range(200))
def test_a_damaged_report_is_refused_or_harmless(seed):
    draw, follower = random.Random(seed), Follower("j", 0, 4)
    reports = [follower.report(recorded("hang-pipeline", 0), period) for period in range(2)]
    reports.append(Follower("j", 0, 4).report(recorded(SLOW, 0), 2))
    part = fields = json.loads(encoded(draw.choice(reports)))
    while (
        isinstance(inner := part[place := draw.randrange(len(part))], list)
        and inner
        and draw.random() < 0.8
    ):
        part = inner
    part[place] = draw.choice([None, -1, 0, 2**61, 2**80, "x", [], {}, 1.5, [[None]]])
    try:
        report = report_in(json.dumps(fields).encode())
    except InputError:
        return
    (job := Reported("j")).add(report._replace(stalled=1000 * SECOND), "a")
    assert findings(job.diagnose(3))


@pytest.mark.parametrize("name", RECORDINGS)
def test_recordings_played_through_the_add_on_and_a_real_serve(name, tmp_path):
    def reporter(rank):
        provider = TracerProvider(resource=Resource({"host.name": f"node-{rank}"}))
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(sidecar.grpc, True)))
        stack.callback(provider.shutdown)
        ring, world = (
            played(rank, (name, 60 * SECOND)),
            SimpleNamespace(rank=lambda: rank, size=lambda: 4),
        )
        return Reporter(
            None, world, lambda **_: pickle.dumps(ring.at(period * PERIOD)), Pace(), provider
        )

    slow, capture = RECORDINGS[name][1], tmp_path / "job.jsonl"
    with Sidecar(f"--export=file:{capture}", "--hold=0") as sidecar, ExitStack() as stack:
        reporters = [*map(reporter, range(4))]
        for period in range(1, 6 if slow is not None else 13):  # a slow rank gets 25 s
            for one in reporters:
                one.report(10**8 + period)
        eventually(lambda: sidecar.samples("causal_job_lost_ratio"))
        expected = [
            {"job_name": "default", "rank": str(slow), "host": f"node-{slow}", "kind": "slow"}
        ]
        expected *= slow is not None
        eventually(lambda: [one.labels for one in sidecar.samples("causal_straggler")] == expected)
        assert ("is slow" in sidecar.output, sidecar.samples("causal_slow_group")) == (
            bool(expected),
            [],
        )
    twice = run("stragglers", capture, capture).stdout
    assert twice.startswith(
        "No rank or group" if slow is None else f"Rank {slow} on node-{slow} is slow"
    )


def test_a_dump_that_is_left_from_an_earlier_run_hides_no_hang(tmp_path):
    def ten_minutes_before(rank, entries):
        return [one | {"time_created_ns": now - 600 * SECOND} for one in entries]

    now = recorded("hang-stall", 1)["entries"][0]["time_created_ns"]
    stale = (rewritten(tmp_path, HEALTHY, ten_minutes_before) / "trace_0").read_bytes()
    (rewritten(tmp_path, "hang-stall", lambda _, entries: entries) / "trace_0").write_bytes(stale)
    assert named(judged(tmp_path)) == {2: "absent"}


def test_one_ranks_dump_under_anothers_name_gives_no_all_clear(tmp_path):
    rewritten(tmp_path, SLOW, lambda _, entries: entries)
    shutil.copy(tmp_path / "trace_0", tmp_path / "trace_2")
    report = json.loads(run("stragglers", tmp_path, "--format=json", "--price=2").stdout)
    assert report["summary"] == "Cannot tell: the dumps of ranks 0 and 2 are copies of one file."
    assert [report[key] for key in ("cause", "lost_ratio", "waste")] == [None] * 3


def test_an_operation_with_no_duration_is_not_a_quick_one(tmp_path):
    def with_gaps(rank, entries):
        for entry in entries[::3] * (rank == 1):
            entry.pop("duration_ms", None)
        return entries

    assert named(judged(rewritten(tmp_path, HEALTHY, with_gaps))) == {}
