"""What marking PyTorch's collectives adds to a step of 50 ms: python -m tests.bench.marking"""

import tempfile
from statistics import median, quantiles

from tests.bench.meter import Sink
from tests.interop.torch_job import on_ranks


def compare(kind):
    with Sink() as sink, tempfile.TemporaryDirectory() as folder:
        pairs = on_ranks(2, "timed", folder, kind, sink.address)[0]
    low, ratio, high = quantiles(marked / plain for plain, _, marked, _ in pairs)
    step, cpu = median(pair[0] for pair in pairs), median(pair[3] - pair[1] for pair in pairs)
    print(
        f"{kind}: a step of {1000 * step:.1f} ms takes {ratio:.3f} times as long (quartiles"
        f" {low:.3f} and {high:.3f}), and {1000 * cpu:.2f} ms more CPU time."
    )


if __name__ == "__main__":
    for kind in ("one bucket", "ddp", "pipeline", "fsdp"):
        compare(kind)
