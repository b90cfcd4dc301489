"""The operations of torch.distributed, by the names that PyTorch and NCCL give them."""

from __future__ import annotations

# By how a name begins, in lower case and without underscores. The first that fits wins.
_OPERATIONS = {
    "allreducebarrier": "barrier",
    "allreduce": "all_reduce",
    "sparseallreduce": "all_reduce",
    "allgather": "all_gather",
    "reducescatter": "reduce_scatter",
    "alltoall": "all_to_all",
    "barrier": "barrier",
    "broadcast": "broadcast",
    "reduce": "reduce",
    "gather": "gather",
    "scatter": "scatter",
}


def operation_named(name: str) -> str | None:
    """None for a send, a receive, and whatever else binds no group."""
    plain = name.lower().replace("_", "")
    return next((found for start, found in _OPERATIONS.items() if plain.startswith(start)), None)
