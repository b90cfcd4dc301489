"""Verdicts on many random fleets, and on a million healthy spans: python -m tests.bench.verdicts"""

import logging
import random

import otel_causal
from otel_causal.basics import US
from tests.support.clocks import clocks_of
from tests.support.fleets import Fleet, linked, random_fleet, rough_fleet, wandering, watched
from tests.support.stepped import Stepped, stream, verdicts

CAPTURED, WATCHED, SECONDS = range(1000, 1500), range(2000, 2100), 600
ROUGH = range(5000, 7000)


def captures(fleets):
    good = blamed = faults = named = cleared = 0
    for fleet in fleets:
        for name, clock in clocks_of(fleet).items():
            if name in fleet.faults:
                faults, named = faults + 1, named + clock.is_blamed
                cleared += clock.verdict == "ok"
            else:
                good, blamed = good + 1, blamed + clock.is_blamed
    print(f"check: {blamed} of {good:,} good clocks blamed;", end=" ")
    print(f"{named} of {faults} wrong ones named, and {cleared} called ok")


def live(faulty):
    blamed, held, windows = zip(*(watched(random_fleet(n, faulty)) for n in WATCHED), strict=True)
    print(f"serve: {sum(map(len, blamed))} good clocks ever blamed;", end=" ")
    print(f"{sum(held):,} of {sum(windows):,} bounds held ({sum(held) / sum(windows):.2%})")


def a_million_healthy_spans():
    options = {"count": 26_500}
    links = [
        *linked("a b c d e f a", "b g h", "c i j", **options),
        *linked("d k", "h e", kind="lingering", **options),
        *linked("e far", out=46_000, back=34_000, **options),
        *linked("f sink", "g c", kind="message", **options),
        *linked("a poller", "j b", kind="polled", **options),
        *linked("c worker", "i d", kind="queued", **options),
    ]
    draw, hosts = random.Random(1), sorted({link.target for link in links})
    fleet = Fleet(1, links, {host: wandering(draw) for host in hosts}, SECONDS)
    fleet.ticks = {"g-0": 15_625 * US, "i-0": 4000 * US, "j-0": 1000 * US}
    report = otel_causal.check(fleet.requests())
    named = sum(clock.verdict not in ("ok", "unknown") for clock in report.clocks)
    print(f"check: {report.spans:,} spans, {len(report.habits)} habits, {named} clocks named")
    unwell = unexplained = named = 0
    with Stepped() as sidecar:
        for second in stream(sidecar, fleet, every=2):
            sidecar.batches.clear()
            total = sidecar.total("causal_hop_unexplained_violations_total")
            if sidecar.metrics.health == 0 or total > unexplained:
                unwell, unexplained = second, total
            named += len(verdicts(sidecar))
    print(f"serve: {named} clocks ever named; no violation mattered after second {unwell}")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    a_million_healthy_spans()
    for faulty in (False, True):
        print("With wrong clocks" if faulty else "Healthy")
        captures(random_fleet(seed, faulty) for seed in CAPTURED)
        live(faulty)
    print("On thin or loose links")
    captures(map(rough_fleet, ROUGH))
