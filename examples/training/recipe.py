"""Marks torch.distributed's collectives. Copy this file, and call it in place of `dist`.

On gloo, a blocking call on CPU tensors returns when the operation is done. Under NCCL it
returns once the operation is enqueued on a CUDA stream, so the span shows when this rank
arrived and nothing more, and is marked `completes=False`.
"""

from contextlib import AbstractContextManager

import torch
import torch.distributed as dist

import otel_causal


class Collectives:
    """The blocking collectives of one process group. Set `step` as each step begins."""

    def __init__(self, job: str, name: str = "world", group: dist.ProcessGroup | None = None):
        self.job, self.name, self.group = job, name, group
        self.step: int | None = None

    def all_reduce(self, tensor: torch.Tensor, op=dist.ReduceOp.SUM) -> None:
        with self.marked("all_reduce", tensor):
            dist.all_reduce(tensor, op, self.group)

    def all_gather(self, outputs: list[torch.Tensor], tensor: torch.Tensor) -> None:
        with self.marked("all_gather", tensor):
            dist.all_gather(outputs, tensor, self.group)

    def broadcast(self, tensor: torch.Tensor, root: int) -> None:
        with self.marked("broadcast", tensor, root=root):
            dist.broadcast(tensor, root, self.group)

    def marked(self, operation: str, tensor: torch.Tensor, **details) -> AbstractContextManager:
        """The span for any blocking collective on this tensor."""
        return otel_causal.collective(
            operation,
            job=self.job,
            group=self.name,
            rank=dist.get_rank(),  # in the job, whatever the group
            world_size=dist.get_world_size(self.group),
            completes=tensor.device.type == "cpu",
            step=self.step,
            **details,
        )
