"""The cost of a large job's reports, to a rank and to `serve`: python -m tests.bench.recorders"""

import pickle
import time
from statistics import median

import grpc

from otel_causal.basics import SECOND
from otel_causal.recorder.follower import Follower
from otel_causal.recorder.reports import PERIOD, encoded
from otel_causal.spans.schema import GRPC_SERVICES
from tests.support.nccl import TensorParallel
from tests.support.running import Sidecar, eventually
from tests.support.spans import Sketch, wire

RANKS, SIMULATED, SLOW, PERIODS, ONSET = 1024, 16, 11, 24, 12
LAYERS, WORK_MS = 400, 0.37  # which makes 2,000 operations a second


def reports_of(job):
    """By simulated rank and period; and the CPU seconds that each took to make."""
    reports, costs = [], []
    for rank in range(SIMULATED):
        ring, follower = job.ring(rank), Follower("large", rank, RANKS)
        reports.append([])
        for period in range(1, 4):
            data, began = pickle.dumps(ring.at(period * PERIOD), 2), time.process_time()
            reports[-1].append(follower.report(pickle.loads(data), period))
            costs.append(time.process_time() - began)
    return reports, median(costs)


def request_of(report, rank, period):
    """Each of 64 replicas is a copy of the simulated ranks."""
    replica = rank // SIMULATED
    inside = tuple(one._replace(group=f"{one.group}-{replica}") for one in report.inside)
    own = report._replace(rank=rank, period=period, inside=inside)
    name, attributes = f"{rank} {period}", {"causal.recorder": encoded(own)}
    return wire(Sketch(name, 0, 1, f"node-{rank // 8}", trace=name, attributes=attributes))


if __name__ == "__main__":
    job = TensorParallel(SIMULATED, 16, LAYERS, WORK_MS)
    healthy, cost = reports_of(job)
    slow = TensorParallel(SIMULATED, 16, LAYERS, WORK_MS, lambda rank, _: 1 + (rank == SLOW) / 4)
    faulty = reports_of(slow)[0]
    print(f"A rank makes {LAYERS * SECOND / job.step_ns:,.0f} operations a second.")
    print(f"Reading a full recorder takes it {cost * 1000:.0f} ms, besides PyTorch's own dump.")
    with Sidecar() as sidecar:
        channels = [grpc.insecure_channel(sidecar.grpc, [("rank", n)]) for n in range(RANKS)]
        exports = [one.unary_unary(f"/{GRPC_SERVICES['traces']}/Export") for one in channels]
        began, used, named_at = time.monotonic(), sidecar.total("process_cpu_seconds_total"), None
        for period in range(PERIODS):
            due = began + (period + 1) * PERIOD / SECOND
            sources = [
                faulty if period >= ONSET and n < SIMULATED else healthy for n in range(RANKS)
            ]
            requests = [
                request_of(source[rank % SIMULATED][1 + period % 2], rank, period)
                for rank, source in enumerate(sources)
            ]
            while time.monotonic() < due:
                time.sleep(0.5)
                if not named_at and sidecar.samples("causal_straggler"):
                    named_at = time.monotonic() - began - ONSET * PERIOD / SECOND
            for call in [
                export.future(data) for export, data in zip(exports, requests, strict=True)
            ]:
                call.result()
        cores = (sidecar.total("process_cpu_seconds_total") - used) / (time.monotonic() - began)
        named = eventually(
            lambda: [one.labels["rank"] for one in sidecar.samples("causal_straggler")]
        )
        mib = sidecar.total("process_resident_memory_bytes") / 2**20
    print(f"{RANKS:,} ranks take {cores:.2f} cores and {mib:.0f} MiB of `serve`.")
    print(f"Named {named}, {named_at:.0f} s after the onset.")
