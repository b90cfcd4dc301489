"""Verdicts on many random fleets, and on a million healthy spans: python -m tests.bench.verdicts"""

import logging
import random
import sys
from collections import Counter
from functools import partial
from multiprocessing import Pool

import otel_causal
from otel_causal.basics import US
from tests.support.fleets import Fleet, linked, random_fleet, rough_fleet, wandering, watched
from tests.support.spans import examined
from tests.support.stepped import Stepped, stream, verdicts

# The rules were developed on seeds below 60,000. Give another first seed as the argument.
FIRST = int(sys.argv[1]) if sys.argv[1:] else 60_000
BUSY, THIN, WATCHED, SECONDS = 1000, 2000, 100, 600


def in_conflict(found, faults):
    """The wrong clocks with three violations, each over the threshold, with one right clock."""
    hops = Counter(v.hop for v in found.violations if not found.survey.is_small(v))
    wrong_ends = ({*hop} & faults.keys() for hop, count in hops.items() if count >= 3)
    return {name for ends in wrong_ends if len(ends) == 1 for name in ends}


def counts_for(make, seed):
    fleet = make(seed)
    found, counts = examined(*fleet.requests()), Counter()
    conflicted = in_conflict(found, fleet.faults)
    for name, clock in found.survey.clocks.items():
        fault = fleet.faults.get(name, "")
        if fault:
            counts.update({"wrong": 1, "named": clock.is_blamed, "ok": clock.verdict == "ok"})
            counts["ok in a conflict"] += clock.verdict == "ok" and name in conflicted
        else:
            counts.update({"right": 1, "paged": clock.pages, "likely": clock.basis == "likely"})
            counts["suspect"] += clock.verdict == "suspect"
        if not fault or fault.startswith("steady"):
            counts["invented a step or a drift"] += bool(clock.steps or clock.drift)
    if counts["paged"] or counts["ok in a conflict"]:
        print(f"  see seed {seed}")
    return counts


def captures(title, make, count):
    with Pool() as pool:
        counts = pool.map(partial(counts_for, make), range(FIRST, FIRST + count))
    print(f"check, {count:,} {title}:", dict(sum(counts, Counter())))


def watch(faulty, seed):
    return watched(random_fleet(seed, faulty, awkward=seed % 2))


def live(faulty):
    with Pool() as pool:
        results = pool.map(partial(watch, faulty), range(FIRST, FIRST + WATCHED))
    blamed, held, windows = zip(*results, strict=True)
    print(f"serve, {WATCHED} {'faulty' if faulty else 'healthy'}:", end=" ")
    print(f"{sum(map(len, blamed))} right clocks ever blamed,", end=" ")
    print(f"for {sum(own.total() for own in blamed)} surveys in all;", end=" ")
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
    captures("healthy, awkward", partial(random_fleet, faulty=False, awkward=True), BUSY // 2)
    captures("busy", random_fleet, BUSY)
    captures("busy, awkward", partial(random_fleet, awkward=True), BUSY)
    captures("thin", rough_fleet, THIN)
    captures("thin, awkward", partial(rough_fleet, awkward=True), THIN)
    live(faulty=False)
    live(faulty=True)
    a_million_healthy_spans()
