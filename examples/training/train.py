"""One rank of a data-parallel job. It leaves its spans and PyTorch's profile in a folder."""

import argparse
import json
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from recipe import Collectives
from torch.profiler import ProfilerActivity, profile, schedule

WARM_UP_STEPS = 3
FEATURES = 16


def record_spans(host: str) -> InMemorySpanExporter:
    exporter = InMemorySpanExporter()
    provider = TracerProvider(resource=Resource({"service.name": "trainer", "host.name": host}))
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    return exporter


def train_step(weights: torch.Tensor, world: Collectives, work_ms: float) -> None:
    """Fits y = sum(x) by gradient descent, each rank on its own batch."""
    inputs = torch.randn(64, FEATURES)
    errors = inputs @ weights - inputs.sum(dim=1)
    gradient = inputs.T @ errors / len(inputs)
    time.sleep(work_ms / 1000)  # stands for the GPU's work, and needs no core
    world.all_reduce(gradient)
    weights -= 0.3 * gradient / dist.get_world_size()


def train(steps: int, work_ms: float) -> profile:
    weights, world = torch.randn(FEATURES), Collectives("example")
    dist.broadcast(weights, 0)
    plan = schedule(wait=0, warmup=WARM_UP_STEPS, active=steps, repeat=1)
    with profile(activities=[ProfilerActivity.CPU], schedule=plan) as profiler:
        for _ in range(WARM_UP_STEPS):  # the ranks' profilers take unequal times to start
            dist.barrier()
            profiler.step()
        for world.step in range(WARM_UP_STEPS, WARM_UP_STEPS + steps):
            train_step(weights, world, work_ms)
            profiler.step()
    if not torch.allclose(weights, torch.ones(FEATURES), atol=0.05):
        raise SystemExit(f"the model did not converge: {weights}")
    return profiler


def save_profile(profiler: profile, path: Path, host: str) -> None:
    """Each process stands for a host with a clock of its own, so the file has to say so."""
    profiler.export_chrome_trace(str(path))
    path.write_text(json.dumps(json.loads(path.read_text()) | {"host_name": host}))


def main(folder: Path, rank: int, ranks: int, steps: int, work_ms: float) -> None:
    host = f"node-{rank}"
    exporter = record_spans(host)
    torch.set_num_threads(1)
    # The ranks meet in a file, since a TCP store would listen on every interface.
    store = dist.FileStore(str(folder / "rendezvous"), ranks)
    patience = timedelta(minutes=2)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=ranks, timeout=patience)
    profiler = train(steps, work_ms)
    save_profile(profiler, folder / "profiles" / f"rank-{rank}.json", host)
    spans = encode_spans(exporter.get_finished_spans())
    (folder / "spans" / f"rank-{rank}.pb").write_bytes(spans.SerializeToString())
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    for flag in ("--rank", "--ranks", "--steps", "--work-ms"):
        parser.add_argument(flag, type=int, required=True)
    main(**vars(parser.parse_args()))
