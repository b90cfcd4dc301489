"""One rank of an ordinary PyTorch job. It knows nothing of OpenTelemetry or otel-causal."""

import argparse
import itertools
import json
import os
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.profiler import ProfilerActivity, profile, schedule

FEATURES, BATCH, MICROBATCHES, PROFILED_STEPS = 16, 32, 2, 60


class Layer(nn.Linear):
    """A sleep stands for the GPU's work, and needs no core."""

    def __init__(self, work_ms: float) -> None:
        super().__init__(FEATURES, FEATURES)
        self.work_ms = work_ms

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        time.sleep(self.work_ms / 1000)
        return super().forward(inputs)


def data_parallel(layer: Layer) -> Callable[[torch.Tensor], None]:
    model = nn.parallel.DistributedDataParallel(layer)
    return lambda batch: nn.functional.mse_loss(model(batch), batch).backward()


def pipeline(layer: Layer) -> Callable[[torch.Tensor], None]:
    """Two stages, of which ranks 0 and 1 are one copy, and ranks 2 and 3 another."""
    ranks, stage = range(dist.get_world_size()), dist.get_rank() % 2
    along, _ = dist.new_subgroups_by_enumeration([[first, first + 1] for first in ranks[::2]])
    across, _ = dist.new_subgroups_by_enumeration([list(ranks[::2]), list(ranks[1::2])])
    layer.work_ms /= MICROBATCHES
    own = PipelineStage(layer, stage, 2, layer.weight.device, group=along)
    plan = Schedule1F1B(own, MICROBATCHES, nn.functional.mse_loss)

    def step(batch: torch.Tensor) -> None:
        plan.step(target=batch) if stage else plan.step(batch)
        for parameter in layer.parameters():
            dist.all_reduce(parameter.grad, group=across)

    return step


def profiler_for(folder: Path, rank: int) -> profile:
    def save(done: profile) -> None:
        """Each process stands for a host with a clock of its own, so the file has to say so."""
        done.export_chrome_trace(str(path := folder / f"rank-{rank}.json"))
        path.write_text(json.dumps(json.loads(path.read_text()) | {"host_name": f"node-{rank}"}))

    plan = schedule(wait=0, warmup=10, active=PROFILED_STEPS, repeat=1)
    return profile(activities=[ProfilerActivity.CPU], schedule=plan, on_trace_ready=save)


def main(kind: str, folder: Path, work_ms: float, backend: str) -> None:
    """Trains until it is stopped. A file named hang-RANK makes that rank hang."""
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    # The ranks meet in a file, since a TCP store would listen on every interface.
    store = dist.FileStore(str(folder / "rendezvous"), ranks)
    dist.init_process_group(backend, store=store, rank=rank, world_size=ranks)
    device = torch.device("cuda:0" if backend == "nccl" else "cpu")
    layer = Layer(work_ms).to(device)
    step = {"ddp": data_parallel, "pipeline": pipeline}[kind](layer)
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.05)
    profiler = (
        profiler_for(folder / "profiles", rank) if (kind, backend) == ("ddp", "gloo") else None
    )
    for number in itertools.count():
        if profiler:
            profiler.step() if number else profiler.start()
        while (folder / f"hang-{rank}").exists():
            time.sleep(0.1)
        optimizer.zero_grad()
        step(torch.randn(BATCH, FEATURES, device=device))
        optimizer.step()
        layer.bias.sum().item()  # as logging a loss does, this keeps the host in step with its GPU


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["ddp", "pipeline"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--work-ms", type=float, required=True)
    parser.add_argument("--backend", choices=["gloo", "nccl"], default="gloo")
    main(**vars(parser.parse_args()))
