import gzip
import json
from decimal import Decimal

import pytest

from otel_causal.basics import InputError
from otel_causal.stragglers.pytorch import aligned_profile, is_profile, read_profiles
from tests.support.running import run

BASE = 1_790_000_000_000_000_001
SEND_RECV = "ncclDevKernel_SendRecv(ncclDevKernelArgsStorage<4096ul>)"
ALL_REDUCE = "ncclKernel_AllReduce_RING_LL_Sum_float(ncclDevComm*)"


def event(name, ts, dur=10, cat="user_annotation", args=None):
    return {"ph": "X", "cat": cat, "name": name, "tid": 1, "ts": ts, "dur": dur, "args": args or {}}


def launched(call, kernel, ts, delay=100, args=None):
    """A host call, the launch inside it, and the kernel that runs later."""
    link = {"correlation": ts}
    return [
        event(call, ts),
        event("cudaLaunchKernel", ts + 1, 2, "cuda_runtime", link),
        event(kernel, ts + delay, 50, "kernel", link | (args or {})),
        event(call, ts + delay, 50, "gpu_user_annotation"),
    ]


def gloo_step(number, collectives=2):
    start = 1000 * number
    calls = [event("gloo:all_reduce", start + 20 * index) for index in range(collectives)]
    return [event(f"ProfilerStep#{number}", start, 999), *calls]


@pytest.fixture
def write(tmp_path):
    def write(events, rank=0, world_size=2, **fields):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.json"
        info = {"rank": rank, "world_size": world_size}
        path.write_text(json.dumps({"distributedInfo": info, "traceEvents": events} | fields))
        return path

    return write


def parts(*files):
    return [part for _, part in read_profiles(list(files)).parts]


def test_a_profile_is_known_by_its_content(write, tmp_path):
    packed, other = tmp_path / "packed", tmp_path / "other.pt.trace.json"
    packed.write_bytes(gzip.compress(write([]).read_bytes()))
    other.write_text(json.dumps({"resourceSpans": [{"name": '"traceEvents":'}]}))
    assert [is_profile(path) for path in (write([]), packed, other)] == [True, True, False]


def test_times_are_exact(write):
    first = write([event("gloo:barrier", 1.5, 0.001)], baseTimeNanoseconds=BASE, host_name="h")
    second = write([event("gloo:barrier", "1694128201429795.001")], rank=1)
    read = read_profiles([first, second])
    (_, ours), (_, theirs) = read.parts
    assert (ours.start, ours.end, theirs.start) == (BASE + 1500, BASE + 1501, 1694128201429795001)
    assert [origin.clock for origin in read.origins.values()] == ["h", "rank 1"]


def test_kernels_take_their_order_and_step_from_their_launch(write):
    events = [event("ProfilerStep#4", 0, 60), event("ProfilerStep#5", 61, 900)]
    events += launched("nccl:_all_gather_base", SEND_RECV, 10, delay=500)
    events += launched("nccl:all_reduce_barrier", ALL_REDUCE, 30)
    read = parts(write(events))
    found = [(part.start, part.operation, part.sequence, part.step) for part in read]
    assert found == [(510_000, "all_gather", 0, 4), (130_000, "barrier", 1, 4)]
    assert all(part.completes for part in read)


def test_without_kernels_the_host_spans_only_enqueue(write):
    details = {"Process Group Name": "3", "Seq": 9, "Group size": 4}
    events = [event("record_param_comms", 0, 20, "cpu_op", details), event("nccl:reduce", 5)]
    profiles = read_profiles([write(events, world_size=8)])
    ((_, part),) = profiles.parts
    assert (part.group, part.sequence, part.group_size, part.completes) == ("3", 9, 4, False)
    assert "rank 0 have no NCCL kernels" in profiles.notes[1]


def test_groups_and_sequences_come_from_the_file_where_it_has_them(write):
    def named(ts, group, sequence):
        args = {"Collective name": "_reduce_scatter_base", "Process Group Name": group}
        return event("ncclDevKernel_Generic", ts, cat="kernel", args=args | {"Seq": sequence})

    found = parts(write([named(0, "1", 7), named(20, "1", 8), named(40, "2", 7)]))
    assert [(part.group, part.sequence) for part in found] == [("1", 7), ("1", 8), ("2", 7)]
    assert {part.operation for part in found} == {"reduce_scatter"}


@pytest.mark.parametrize(("splits", "dense"), [("[]", True), ("[10, 20]", True), ("[4, 0]", False)])
def test_one_ranks_empty_split_makes_an_all_to_all_sparse_for_all(write, splits, dense):
    first = write(launched("nccl:all_to_all", SEND_RECV, 10, args={"In split size": splits}))
    second = write([event(SEND_RECV, 10, cat="kernel")], rank=1)
    found = [(part.operation, part.dense) for part in parts(first, second)]
    assert found == [("all_to_all", dense)] * 2


def test_a_batch_of_messages_takes_the_times_of_its_one_kernel(write):
    calls = [event("nccl:send 1->2", 0, 4), event("nccl:recv 1<-0", 5, 4)]
    events = [*calls, *launched("nccl:coalesced", SEND_RECV, 10)]
    found = [(p.operation, p.peer, p.start, p.end) for p in parts(write(events, 1, 3))]
    assert found == [("send", 2, 110_000, 160_000), ("recv", 0, 110_000, 160_000)]


def test_a_gloo_send_begins_with_the_call_that_made_it(write):
    events = [event("c10d::send", 0, 3000, "cpu_op"), event("gloo:send", 2900, 500)]
    (part,) = parts(write(events))
    assert (part.start, part.end, part.peer) == (0, 3_400_000, 1)


def test_a_message_with_an_unknown_peer_is_kept_and_told(write):
    profiles = read_profiles([write([event("gloo:recv", 900)], world_size=3)])
    assert [(part.operation, part.peer) for _, part in profiles.parts] == [("recv", None)]
    assert "do not say with whom they send and receive" in profiles.notes[-1]


def test_a_collective_blocks_only_while_no_other_kernel_runs(write):
    events = [*launched("nccl:all_reduce", ALL_REDUCE, 10), event("gemm<f>", 100, 40, "kernel")]
    profiles = read_profiles([write(events)])
    assert (profiles.parts[0].part.blocked, profiles.names) == (20_000, ["gemm"])


def test_cycles_join_in_time_order_and_a_copy_is_left_out(write):
    later, earlier, copy = write(gloo_step(7)), write(gloo_step(2)), write(gloo_step(2))
    profiles = read_profiles([later, earlier, copy])
    found = [(part.sequence, part.step) for _, part in profiles.parts]
    assert found == [(0, 2), (1, 2), (2, 7), (3, 7)]
    assert profiles.notes[0] == f"{copy} repeats {earlier}, and was left out."


def test_a_lost_event_displaces_no_later_step(write):
    whole = write(gloo_step(1) + gloo_step(2), world_size=6)
    short = write(gloo_step(1, collectives=1) + gloo_step(2), rank=2, world_size=6)
    profiles = read_profiles([whole, short])
    assert [part.sequence for _, part in profiles.parts] == [0, 1, 2, 3, 0, 2, 3]
    missing, unequal = profiles.notes
    assert missing == "There is no profile of ranks 1, 3-5, in a job of 6 ranks."
    assert "3 on rank 2; 4 on rank 0" in unequal


def test_unnamed_groups_are_doubted_when_the_job_has_several(write):
    path = write(gloo_step(1), distributedInfo={"rank": 0, "world_size": 1, "pg_count": 2})
    (note,) = read_profiles([path]).notes
    assert "several process groups" in note


def test_two_jobs_are_refused(write):
    with pytest.raises(InputError, match=r"different jobs: .* has 2 ranks and .* has 4 ranks"):
        read_profiles([write([]), write([], world_size=4)])


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"distributedInfo": None}, "distributedInfo.rank is missing"),
        ({"distributedInfo": {"rank": 1.5}}, "rank: expected a whole number"),
        ({"distributedInfo": {"rank": 2, "world_size": 2}}, "rank 2 of 2 is not possible"),
        ({"traceEvents": 1.5}, "traceEvents: expected a list, not 1.5"),
        ({"traceEvents": [3]}, "event 1: expected an object"),
        ({"traceEvents": [event("gloo:barrier", "soon")]}, "event 1: ts: expected a number"),
        ({"traceEvents": [event("gloo:barrier", 1e300)]}, "event 1: ts: too large"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(write, fields, cause):
    path = write([], **fields)
    with pytest.raises(InputError) as raised:
        read_profiles([path])
    assert str(raised.value).startswith(f"{path}: ")
    assert cause in str(raised.value)


def test_a_file_that_is_cut_short_says_where(write):
    path = write(gloo_step(1))
    path.write_text(path.read_text()[:-9])
    with pytest.raises(InputError, match=r"line 1, column \d+: not valid JSON"):
        read_profiles([path])


def test_aligning_moves_every_time_exactly_and_nothing_else(write):
    events = [event("gloo:barrier", 7.001, 2.5, args={"ts": 1}), {"ts": 8}, {"ph": "M"}]
    path = write(events, rank=1, baseTimeNanoseconds=BASE, host_name="h")
    text = aligned_profile(path, {0: 99, 1: 5_000_003})
    first, second, untimed = json.loads(text, parse_float=Decimal)["traceEvents"]
    assert (first["ts"] * 1000, second["ts"] * 1000) == (BASE - 4_993_002, BASE - 4_992_003)
    assert (first | {"ts": 7.001}, untimed) == (events[0], events[2])
    (before,) = parts(path)[:1]
    path.write_text(text)
    (after,) = parts(path)[:1]
    assert (before.start - after.start, json.loads(text)["host_name"]) == (5_000_003, "h")


def ddp_on_gpus(write, kernel, extra_kernel=0, idle=0):
    """Rank 1 has the extra time, in each of 20 steps of 10 ms."""
    for rank in range(4):
        events, step_us = [], 10_000 + extra_kernel + idle
        for step in range(20):
            start = step * step_us + idle * (rank == 1)
            length = 8000 + extra_kernel * (rank == 1)
            end = (step + 1) * step_us - 10
            events += [event(kernel, start, length, "kernel")]
            events += [event(ALL_REDUCE, start + length, end - start - length, "kernel")]
        path = write(events, rank, 4)
    return json.loads(run("stragglers", path.parent, "--format=json").stdout)


@pytest.mark.parametrize(
    ("fault", "part"), [({"extra_kernel": 3000}, "gpu"), ({"idle": 3000}, "host")]
)
def test_the_slow_part_is_the_gpu_only_if_its_kernels_take_longer(write, fault, part):
    report = ddp_on_gpus(write, "gemm", **fault)
    assert [rank["slow_part"] for rank in report["ranks"]] == [None, part, None, None]
    assert ("gemm" in report["summary"]) == (part == "gpu")


def test_communication_that_we_do_not_know_gives_no_all_clear(write):
    report = ddp_on_gpus(write, "void deep_ep::intranode::dispatch<8, 768>(int4*)")
    assert (report["cause"], "through DeepEP" in report["summary"]) == (None, True)
