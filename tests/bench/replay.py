"""How `replay` grows, from reading the file to printing an order: python -m tests.bench.replay"""

import tempfile
from pathlib import Path

from tests.bench.meter import timed_run
from tests.support.histories import stamped_spans
from tests.support.spans import wire
from tests.support.traffic import Traffic, steady


def ordinary(events):
    traffic = Traffic(1, {"price-1": steady(5)}).run(Traffic.shop, events // 28, events // 1400)
    return b"".join(traffic.requests())


def stamped(events):
    """64 processes, each receiving 2,000 messages a second."""
    return wire(*stamped_spans(1, 64, events // 2, gap_us=3.9)[0])


def cpu_seconds(data):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "capture").write_bytes(data)
        output, seconds = timed_run("replay", folder, "--seed=1")
    return seconds, output.partition("\n")[0].split()[-2]


if __name__ == "__main__":
    for kind in (ordinary, stamped):
        (small, _), (large, events) = (cpu_seconds(kind(size)) for size in (10_000, 100_000))
        growth = f"{large / small:.1f} times as long as a tenth of them"
        print(f"{kind.__name__}: {events} events in {large:.1f} CPU-s, {growth}")
