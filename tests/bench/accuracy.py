"""Offsets and repairs against simulated truth: python -m tests.bench.accuracy"""

from statistics import quantiles

import otel_causal
from otel_causal.basics import US
from tests.support.spans import shifts_in
from tests.support.traffic import Traffic, drifting, steady, stepping

FLEETS = {
    "One clock 5 ms ahead": {"price-1": steady(5)},
    "A root 40 ms ahead": {"web-0": steady(40)},
    "Three off, by 3 ms to 90 s": {
        "cart-0": steady(-250),
        "stock-1": steady(3),
        "price-2": steady(90_000),
    },
    "Drifting 100 ppm": {"cart-2": drifting(2, 100)},
    "A step of 40 ms": {"price-0": stepping(0, 60, -40)},
}


def hop_errors_us(traffic, shifts):
    """How far each hop between unequal clocks is from its true length. `shifts` is by span id."""

    def error(work):
        return traffic.error(work) + shifts[work.span_id]

    hops = [(work.parent, work) for work in traffic.work if work.parent]
    return [abs(error(b) - error(a)) / US for a, b in hops if traffic.error(a) != traffic.error(b)]


def score(errors, seed):
    traffic = Traffic(seed, errors).run(Traffic.shop, 1000)
    clocks = {clock.id: clock for clock in otel_causal.check(traffic.requests()).clocks}
    repaired = [request.SerializeToString() for request in otel_causal.repair(traffic.requests())]
    shifts = shifts_in(*repaired)
    named = {name for name, clock in clocks.items() if clock.verdict not in ("ok", "unknown")}
    last = {work.host: traffic.error(work) for work in traffic.work}
    return (
        len(named ^ errors.keys()),
        max(abs(clocks[host].offset_ns - last[host]) for host in errors) / US,
        quantiles(hop_errors_us(traffic, shifts), n=100)[98],
        sum(bool(shifts[work.span_id]) for work in traffic.work if not traffic.error(work)),
        len(otel_causal.check(repaired).violations),
    )


if __name__ == "__main__":
    columns = "Misnamed | Offset error | Hop error after repair, p99 | Good spans moved"
    print(f"| Fault | {columns} | Violations left |\n|---|---|---|---|---|---|")
    for name, errors in FLEETS.items():
        scores = [score(errors, seed) for seed in range(5)]
        misnamed, offset, hop, moved, left = map(max, zip(*scores, strict=True))
        print(f"| {name} | {misnamed} | {offset:.0f} µs | {hop:.0f} µs | {moved} | {left} |")
