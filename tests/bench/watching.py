"""Following real backends with default settings and the shipped rules, in real time.

python -m tests.bench.watching [HEALTHY_MINUTES]
"""

import sys
import tempfile
import time
from pathlib import Path

from tests.bench.meter import cpu_seconds
from tests.interop.watching import ever_paged, pages, traffic, watched_backends


def seconds_until(watched, holds):
    began, taken = time.monotonic(), {}
    while len(taken) < len(watched) and time.monotonic() < began + 600:
        for name, one in zip(("Jaeger", "Zipkin"), watched, strict=True):
            if name not in taken and holds(one):
                taken[name] = round(time.monotonic() - began)
        time.sleep(1)
    return taken


def main(folder, minutes="10"):
    with watched_backends(folder, is_hastened=False) as watched:
        with traffic(watched):
            time.sleep(60 * float(minutes))
        print("Healthy, pages:", [ever_paged(one.ask) for one in watched])
        cores = [cpu_seconds(one.sidecar.process.pid) / 60 / float(minutes) for one in watched]
        print("Cores:", [round(used, 3) for used in cores])
        with traffic(watched, middle=30):
            at_fault = seconds_until(
                watched, lambda one: one.sidecar.total("causal_clock_at_fault")
            )
            print("Seconds until at fault:", at_fault)
            print("More until paged:", seconds_until(watched, lambda one: pages(one.ask)))
        with traffic(watched):
            print("Seconds until cleared:", seconds_until(watched, lambda one: not pages(one.ask)))
        print("All pages:", [ever_paged(one.ask) for one in watched])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name), *sys.argv[1:])
