"""What the default budget holds and remembers at 30,000 spans a second.

python -m tests.bench.window
"""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc

from otel_causal.spans.model import CLIENT, SERVER
from tests.bench.load import BATCH, record
from tests.bench.meter import Sink, memory_mib, push
from tests.support.running import Sidecar
from tests.support.spans import Sketch, wire

RATE, SECONDS = 30_000, 130
# A probe's cause is sent this long before its effect. All the effects come at the end, and each
# is flagged only if its cause is still held or remembered when the effect is judged.
DELAYS = (50, 60, 70, 80)


def probe(sidecar):
    began = time.monotonic()
    for delay in (*sorted(DELAYS, reverse=True), 0):
        time.sleep(began + SECONDS - 15 - delay - time.monotonic())
        sidecar.send(wire(Sketch("ask", 0, 40, kind=CLIENT, trace=str(delay))))
    for delay in DELAYS:
        sidecar.send(wire(Sketch("answer", -7, 30, f"after-{delay}", "ask", SERVER, str(delay))))
    time.sleep(12)
    found = sidecar.samples("causal_hop_violations_total")
    return [int(s.labels["clock"].removeprefix("after-")) for s in found if s.value]


def outage(sidecar, sink, requests):
    sink.answer = lambda data, context: context.abort(grpc.StatusCode.UNAVAILABLE, "down")
    for data in requests[: 30 * RATE // BATCH]:
        time.sleep(BATCH / RATE)
        with suppress(grpc.RpcError):
            sidecar.send(data)
    assert sidecar.total("causal_spans_refused_total")


def main():
    requests = record(RATE * SECONDS)
    with (
        Sink() as sink,
        Sidecar("--export", sink.url, "--no-spool") as sidecar,
        ThreadPoolExecutor() as pool,
    ):
        flagged = pool.submit(probe, sidecar)
        began = time.monotonic()
        push(sidecar.grpc, requests, RATE)
        rate = RATE * SECONDS / (time.monotonic() - began)
        waiting = sidecar.total("causal_spans_received_total") - sink.count
        print(f"{rate:,.0f} spans a second, of which {waiting / rate:.1f} seconds' worth are held")
        for name in ("causal_hold_seconds", "causal_remember_seconds"):
            print(f"{name} {sidecar.total(name):.1f}")
        print(f"effects that came up to {max(flagged.result())} s after their cause were flagged")
        print(f"peak {memory_mib(sidecar.process.pid):.0f} MiB")
        outage(sidecar, sink, requests)
        print(f"and {memory_mib(sidecar.process.pid):.0f} MiB once an outage has filled the budget")


if __name__ == "__main__":
    main()
