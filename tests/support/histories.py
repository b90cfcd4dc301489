"""Processes that exchange messages, as spans with replay-clock readings."""

import random

from otel_causal.basics import MS, US
from otel_causal.clocks.replay import Reading, ReplayStamp
from tests.support.spans import START, Sketch

SKEW, EPOCH = MS, 100 * US


def stamped_spans(seed, processes, spans, gap_us):
    """Sketches whose only ties are their readings, and each event's stamp by (name, kind)."""
    draw, now = random.Random(seed), START
    ahead = [draw.randrange(SKEW) for _ in range(processes)]
    latest = [ReplayStamp(0, {}, SKEW // EPOCH)] * processes
    sketches, stamps = [], {}
    for number in range(spans):
        process, name, attributes = draw.randrange(processes), f"s{number}", {}
        for kind in ("start", "end"):
            now += round(draw.expovariate(1 / gap_us) * US)
            message = latest[draw.randrange(processes)] if kind == "start" else None
            stamp = latest[process].advance(process, (now + ahead[process]) // EPOCH, message)
            latest[process] = stamps[name, kind] = stamp
            attributes[f"causal.replay.{kind}"] = str(Reading(SKEW, EPOCH, process, 1, stamp))
        sketches.append(Sketch(name, 0, 1, f"host-{process}", trace=name, attributes=attributes))
    return sketches, stamps
