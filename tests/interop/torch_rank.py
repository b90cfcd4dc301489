"""One real gloo rank: python torch_rank.py FUNCTION FOLDER ARGUMENT...

What the function returns is written to FOLDER/RANK.json.
"""

import datetime
import json
import logging
import os
import pickle
import sys
import time
from logging.handlers import BufferingHandler
from pathlib import Path

import torch
import torch.distributed as dist
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.profiler import profile, record_function, schedule

import otel_causal

RANK, RANKS, FOLDER = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), Path(sys.argv[2])
WIDTH, LAYERS, MICROBATCHES = 64, 4, 4


def instrument(processor):
    trace.set_tracer_provider(provider := TracerProvider())
    provider.add_span_processor(processor)
    otel_causal.instrument()


def trainer(kind):
    """A function that makes one step, in which DDP has a bucket and FSDP a unit for each layer."""
    torch.manual_seed(1)
    model = nn.Sequential(*(nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS)))
    batch, loss = torch.randn(8, WIDTH) + RANK, nn.functional.mse_loss
    if kind == "fsdp":
        for module in [*model, model]:
            fully_shard(module)
    elif kind == "pipeline":
        stage = PipelineStage(model, RANK, RANKS, torch.device("cpu"))
        plan = Schedule1F1B(stage, MICROBATCHES, loss)
    else:
        buckets = {"bucket_cap_mb": 0.015} if kind == "ddp" else {}
        model = nn.parallel.DistributedDataParallel(model, **buckets)
        model = torch.compile(model, backend="aot_eager") if kind == "compiled" else model
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def step():
        optimizer.zero_grad()
        if kind == "pipeline":
            plan.step(target=batch) if RANK else plan.step(batch)
        else:
            loss(model(batch), batch).backward()
        optimizer.step()
        with torch.no_grad():
            return float(getattr(last := [*model.parameters()][-1], "_local_tensor", last).sum())

    return step


def calls():
    """For each way to use PyTorch, its result and the attributes of its spans."""

    def trained(kind):
        step = trainer(kind)
        return [step() for _ in range(4)]

    def overlapped():
        dist.barrier()
        time.sleep(0.5 * RANK)
        work = dist.all_reduce(values := torch.ones(2), async_op=True)
        went_on = not work.is_completed()
        time.sleep(0.3)
        work.wait()
        return went_on or bool(RANK), values.tolist()

    def from_anyone():
        values = torch.full([2], RANK)
        return dist.send(values, 0, tag=7) if RANK else dist.recv(values, tag=7)

    uses = {kind: lambda k=kind: trained(k) for kind in ("ddp", "fsdp", "pipeline", "compiled")}
    uses |= {"overlapped": overlapped, "from anyone": from_anyone}
    found = {name: {"unmarked": use()} for name, use in uses.items()}
    instrument(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
    for name, use in uses.items():
        found[name]["marked"] = use()
        time.sleep(0.2)  # gloo's own thread notes the end
        trace.get_tracer_provider().force_flush()
        found[name]["spans"] = [dict(span.attributes) for span in exporter.get_finished_spans()]
        exporter.clear()
    otel_causal.uninstrument()
    dist.barrier()
    trace.get_tracer_provider().force_flush()
    return found | {"afterwards": len(exporter.get_finished_spans())}


def hang():
    """Rank 2 skips an all_reduce of a pair, and so keeps rank 3 from the next one of all."""
    pair = dist.new_group([2, 3], timeout=datetime.timedelta(seconds=60))
    for _ in range(3):
        dist.all_reduce(torch.ones(2))
        if RANK > 1:
            dist.all_reduce(torch.ones(2), group=pair)
    if RANK != 2:
        dist.all_reduce(torch.ones(2), group=pair if RANK == 3 else None, async_op=True)
    time.sleep(1)  # gloo retires an operation a moment after its end
    for kind, suffix in (("pickled", ""), ("json", "_json")):
        (FOLDER / kind).mkdir(exist_ok=True)
        dump = getattr(torch._C._distributed_c10d, f"_dump_fr_trace{suffix}")
        (FOLDER / kind / f"trace_{RANK}").write_bytes(dump())


def profiled():
    """A pipeline in which rank 1 dawdles."""
    step, plan = trainer("pipeline"), schedule(wait=0, warmup=3, active=30, repeat=1)
    with profile(schedule=plan) as profiler:
        for _ in range(33):
            with record_function("load a batch"):
                time.sleep(0.06 if RANK else 0.002)
            step()
            profiler.step()
    (FOLDER / "profiles").mkdir(exist_ok=True)
    profiler.export_chrome_trace(str(FOLDER / "profiles" / f"{RANK}.json"))


def timed(kind, address):
    """Pairs of rounds without and with marking: of each, the time and the CPU time of a step."""

    def round_(steps=40):
        began, cpu = time.perf_counter(), time.process_time()
        for _ in range(steps):
            time.sleep(work_s)
            step()
        seconds = time.perf_counter() - began
        trace.get_tracer_provider().force_flush()
        return seconds / steps, (time.process_time() - cpu) / steps

    def pair():
        otel_causal.uninstrument()
        dist.barrier()
        plain = round_()
        dist.barrier()
        otel_causal.instrument()
        return *plain, *round_()

    instrument(BatchSpanProcessor(OTLPSpanExporter(address, insecure=True)))
    step, work_s = trainer(kind), 0.04  # a sleep, which stands for the GPU, fills the step up
    pair()
    dist.broadcast(length := torch.tensor(pair()[0]), 0)
    work_s += 0.05 - float(length)
    return [pair() for _ in range(15)]


def as_if_on_nccl(address, onset):
    """A real DDP job, whose recorder is that of real NCCL ranks: healthy, and then with one slow.

    Returns the seconds from the onset until it was told to stop, and whether any of our Python
    lies on an operation's path.
    """
    sys.path.append(str(Path(__file__).parents[1] / "support"))
    from nccl import SECOND, played

    dist.barrier()
    acts = ("timed-ddp-healthy", int(onset) * SECOND), ("timed-ddp-slow-gpu", 120 * SECOND)
    ring, began = played(RANK, *acts), time.monotonic_ns()
    dist.distributed_c10d._world.pg_backend_config[dist.group.WORLD] = "cuda:nccl"
    torch._C._distributed_c10d._dump_nccl_trace = lambda includeStackTraces: pickle.dumps(
        ring.at(time.monotonic_ns() - began)
    )
    instrument(BatchSpanProcessor(OTLPSpanExporter(address, insecure=True)))
    step, is_told = trainer("ddp"), torch.zeros(1)
    while not is_told:
        time.sleep(0.2)
        step()
        dist.all_reduce(is_told := torch.tensor([float((FOLDER / "stop").exists())]))
    is_hooked = torch._C._dispatch_has_kernel_for_dispatch_key("c10d::allreduce_", "BackendSelect")
    return (time.monotonic_ns() - began) / SECOND - int(onset), is_hooked


def with_other_private_names():
    """This PyTorch has no NCCL, and so no way to dump its recorder. Returns the warnings."""
    logging.getLogger("otel_causal").addHandler(warnings := BufferingHandler(100))
    dist.distributed_c10d._world.pg_backend_config[dist.group.WORLD] = "cuda:nccl"
    instrument(SimpleSpanProcessor(InMemorySpanExporter()))
    trainer("ddp")()
    otel_causal.uninstrument()
    del dist.distributed_c10d._world.pg_backend_config[dist.group.WORLD]
    del dist.distributed_c10d._update_default_pg
    otel_causal.instrument()
    dist.barrier()
    return [record.getMessage() for record in warnings.buffer]


def meet():
    """Without a collective, since one may be hung."""
    (FOLDER / f"done-{RANK}").touch()
    while len([*FOLDER.glob("done-*")]) < RANKS:
        time.sleep(0.05)


if __name__ == "__main__":
    store = dist.FileStore(str(FOLDER / "rendezvous"), RANKS)
    dist.init_process_group("gloo", store=store, rank=RANK, world_size=RANKS)
    result = globals()[sys.argv[1]](*sys.argv[3:])
    (FOLDER / f"{RANK}.json").write_text(json.dumps(result))
    meet()
    os._exit(0)
