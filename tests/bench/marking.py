"""What marking PyTorch's collectives adds to a step of 50 ms: python -m tests.bench.marking"""

import tempfile
from statistics import median

from tests.bench.meter import Sink
from tests.interop.torch_job import on_ranks

TURNS, STEPS = 5, 150


def measured(kind, work_ms, steps, *address):
    with tempfile.TemporaryDirectory() as folder:
        return on_ranks(2, "timed", folder, kind, work_ms, steps, *address)[0]


def compare(kind):
    """A sleep, which stands for the GPU, fills the step up."""
    work_ms = 50 - 1000 * measured(kind, 0, 50)[0]
    with Sink() as sink:
        turns = [
            (*measured(kind, work_ms, STEPS), *measured(kind, work_ms, STEPS, sink.address))
            for _ in range(TURNS)
        ]
    ratios = sorted(marked / plain for plain, _, marked, _ in turns)
    print(
        f"{kind}: {sink.count / (2 * TURNS * (STEPS + 10)):.0f} spans in a step of"
        f" {1000 * median(turn[0] for turn in turns):.1f} ms, which takes {median(ratios):.3f}"
        f" times as long ({ratios[0]:.3f} to {ratios[-1]:.3f}), and"
        f" {1000 * median(turn[3] - turn[1] for turn in turns):.2f} ms more CPU time."
    )


if __name__ == "__main__":
    for kind in ("ddp", "pipeline", "fsdp"):
        compare(kind)
