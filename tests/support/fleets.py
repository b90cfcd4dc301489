"""Random fleets: their shapes, links, instrumentation and clocks."""

import math
import random
from bisect import bisect
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

from otel_causal.basics import MS, SECOND, US
from otel_causal.spans.model import CLIENT, CONSUMER, PRODUCER, SERVER
from tests.support.stepped import Stepped, stream
from tests.support.traffic import Traffic

SECONDS = 120
_AWKWARD = "streaming", "handshaking", "starved", "mirrored", "retried"
_CALLS = "answered", "lingering", *_AWKWARD


def curve(shape):
    """From a function of seconds that gives ms."""
    return lambda true: round(shape(true / SECOND) * MS)


def wandering(draw, shape=lambda seconds: 0):
    """Within 0.3 ms of the shape, as a clock under NTP is."""
    phase, period = draw.uniform(0, math.tau), draw.uniform(60, 130)
    return curve(lambda t: 0.3 * math.sin(phase + math.tau * t / period) + shape(t))


def fault(draw):
    """Its name, and its shape."""
    ms = draw.choice([-1, 1]) * draw.choice([8, 50, 400, 5000, 3_600_000])
    at, period, rate = draw.uniform(30, 80), draw.uniform(15, 40), draw.choice([0.2, 10, 50])
    shapes = {
        "steady": lambda t: ms,
        "drifts": lambda t: math.copysign(5 + rate * t, ms),
        "steps": lambda t: ms * (t > at),
        "is fixed": lambda t: ms * (t < at),
        "is brief": lambda t: ms * (at < t < at + period),
        "oscillates": lambda t: ms + 2 * math.sin(math.tau * t / period),
        "flaps": lambda t: ms if t // period % 2 else ms / 4,
        "is set back": lambda t: abs(ms) + t % period * rate,
        "is slewed": lambda t: math.copysign(min(400, max(0, 400 - (t - at) * 83)), ms),
    }
    name = draw.choice(list(shapes))
    return f"{name} ({ms} ms, {at:.0f} s, {period:.0f} s, {rate} ms/s)", shapes[name]


@dataclass
class Link:
    """`kind` names a method of Fleet. Trips take at least `out` and `back` microseconds."""

    kind: str
    source: str
    target: str
    count: int
    out: float = 100
    back: float = 90
    work: float = 1500


class Fleet(Traffic):
    def __init__(self, seed, links, errors=None, seconds=SECONDS):
        super().__init__(seed, errors)
        self.links = links
        for link in links:
            for _ in range(link.count):
                getattr(self, link.kind)(link, self.random.randrange(seconds * SECOND))

    def _pair(self, link, at, latency, kinds=(CLIENT, SERVER)):
        first = self._begin(link.source, kinds[0], at)
        second = self._begin(link.target, kinds[1], at + latency, first)
        first.end = at + self._wait(600, 200)
        second.end = second.start + self._wait(50, link.work)
        second.name = f"{link.kind} from {link.source}"
        return first, second

    def answered(self, link, at):
        client, server = self._pair(link, at, self._wait(link.out, 700))
        client.end = server.end + self._wait(link.back, 120)
        return server

    def lingering(self, link, at):
        """The server works on after its reply."""
        self.answered(link, at).end += self._wait(0, 1000)

    def outliving(self, link, at):
        """The server works on for longer than the trips take."""
        self.answered(link, at).end += self._wait(0, 5000)

    def downloading(self, link, at):
        """The client reads on after the server is done."""
        self.answered(link, at).parent.end += self._wait(3000, 9000)

    def _coded(self, server):
        server.parent.attributes["http.response.status_code"] = 200
        return server

    def streaming(self, link, at):
        """The client's span ends with the reply's head, and the server streams on."""
        self._coded(self.answered(link, at)).end += self._wait(50_000, 500_000)

    def handshaking(self, link, at):
        """Each call opens a connection, which takes a round trip more on the way there."""
        server = self._coded(self.answered(link, at))
        longer = self._wait(link.out + link.back + 2000, 500)
        server.start, server.end = server.start + longer, server.end + longer
        server.parent.end += longer

    def starved(self, link, at):
        """The server waits for the CPU before it starts its span, and before it ends it."""
        server = self._coded(self.answered(link, at))
        waited, late = (self._wait(0, 8000) * (self.random.random() < 0.4) for _ in range(2))
        server.start, server.end = server.start + waited, server.end + waited + late
        server.parent.end += waited

    def _second_server(self, link, server, late):
        host = f"spare{link.target}"
        other = self._begin(host, SERVER, server.start + late, server.parent)
        other.end, other.name = other.start + self._wait(50, link.work), server.name

    def mirrored(self, link, at):
        """A proxy copies each request to a slower server, and ignores its reply."""
        self._second_server(link, self._coded(self.answered(link, at)), self._wait(90_000, 3000))

    def retried(self, link, at):
        """Another replica pauses for a while. It serves its requests after their retries."""
        server = self._coded(self.answered(link, at))
        if (paused := 10 * SECOND - at % (30 * SECOND)) > 0:
            self._second_server(link, server, paused)

    def message(self, link, at):
        return self._pair(link, at, self._wait(link.out, link.out), (PRODUCER, CONSUMER))[1]

    def polled(self, link, at):
        """The consumer's span starts when its poll did."""
        self.message(link, at).start -= self.random.randrange(300 * MS)

    def queued(self, link, at):
        """It looks like a call, but the client is done once it has written."""
        server = self._pair(link, at, self._wait(4000, 20_000))[1]
        server.end = server.start + self.random.randrange(50 * US, 500 * US)


def _made_awkward(seed, links, errors):
    """Half of the plain calls become those of a real network. Their spare servers are right."""
    draw = random.Random(f"awkward {seed}")
    for link in links:
        if link.kind == "answered" and draw.random() < 0.5:
            link.kind = draw.choice(_AWKWARD)
            errors[f"spare{link.target}"] = wandering(draw)


def random_fleet(seed, faulty=True, scale=1, awkward=False):
    """A fleet that calls join, with a few one-way hops. Under a third of its clocks are wrong."""
    draw = random.Random(seed)
    hosts = [f"core{n}-0" for n in range(draw.randint(4, 12))]
    caller = draw.choice([lambda n: 0, lambda n: n - 1, draw.randrange])
    pairs = [(hosts[caller(n)], hosts[n]) for n in range(1, len(hosts))]
    pairs += [draw.sample(hosts, 2) for _ in range(draw.choice([0, 2, len(hosts)]))]
    busy = draw.choice([40, 150, 300]) * scale

    def count():
        return round(busy * draw.uniform(0.5, 1.5))

    links = [Link(draw.choice(["answered"] * 5 + ["lingering"]), *pair, count()) for pair in pairs]
    for link in links:
        link.work = draw.choice([300, 1500, 20_000])
    links.append(Link("answered", draw.choice(hosts), "far-0", count(), 46_000, 34_000))
    for kind in ("message", "polled", "queued"):
        target = draw.choice([f"{kind}-0", draw.choice(hosts)])
        source = draw.choice([host for host in hosts if host != target])
        links.append(Link(kind, source, target, count(), draw.choice([100, 3000, 200_000])))
    wrong = draw.sample(hosts, draw.randint(1, (len(hosts) - 1) // 3)) if faulty else []
    faults = {host: fault(draw) for host in wrong}
    everyone = sorted({*hosts, *(link.target for link in links)})
    errors = {h: wandering(draw, *faults.get(h, (None,))[1:]) for h in everyone}
    if awkward:
        _made_awkward(seed, links, errors)
    fleet = Fleet(seed, links, errors)
    fleet.faults = {host: name for host, (name, _) in faults.items()}
    fleet.ticks = {draw.choice(hosts): draw.choice([0, 0, MS, 4 * MS, 10 * MS, 15_625 * US])}
    return fleet


def rough_fleet(seed, awkward=False):
    """Few clocks, in regions, on links that are thin or loose. One of them is wrong."""
    draw = random.Random(seed)
    hosts = [f"core{n}-0" for n in range(draw.randint(3, 8))]
    region = {host: draw.random() < 0.35 for host in hosts}
    pairs = [draw.sample([draw.choice(hosts[:n]), hosts[n]], 2) for n in range(1, len(hosts))]
    pairs += [draw.sample(hosts, 2) for _ in range(draw.choice([0, 1, 3]))]
    far = draw.choice([(100, 90), (5000, 4000), (46_000, 34_000)])
    kinds = ["answered"] * 4 + ["lingering", "outliving", "downloading", "message"]
    links = [
        Link(
            draw.choice(kinds),
            source,
            target,
            draw.choice([6, 15, 40, 150]),
            *(far if region[source] != region[target] else (100, 90)),
            work=draw.choice([300, 1500, 20_000]),
        )
        for source, target in pairs
    ]
    wrong, ms = draw.choice(hosts), draw.choice([-1, 1]) * draw.choice([4, 8, 30, 60, 500])
    errors = {h: wandering(draw, lambda _, h=h: ms * (h == wrong)) for h in hosts}
    if awkward:
        _made_awkward(seed, links, errors)
    fleet = Fleet(seed, links, errors)
    fleet.faults = {wrong: f"steady ({ms} ms)"}
    return fleet


def linked(*routes, kind="answered", count=200, **options):
    """Links along routes such as "a b c", between the hosts a-0, b-0 and c-0."""
    pairs = (pair for route in routes for pair in pairwise(route.split()))
    return [Link(kind, f"{a}-0", f"{b}-0", count, **options) for a, b in pairs]


def watched(fleet):
    """Under `serve`: how often each good clock was blamed, and how many bounds held of how many.

    A good clock's bounds must hold now. A wrong one may move at any time, so its bounds are held
    to the moment of its latest call.
    """
    moments = {host: [0] for host in fleet.faults}
    for work in sorted(fleet.work, key=lambda work: work.start):
        for host in (work.host, work.parent.host) if work.name.startswith(_CALLS) else ():
            moments.get(host, []).append(work.start)
    blamed, held = Counter(), []
    with Stepped(hold=0) as sidecar:
        for second in stream(sidecar, fleet, every=4):
            for name, clock in sidecar.pipeline.window.survey.clocks.items():
                if clock.is_blamed and name not in fleet.faults:
                    blamed[name] += 1
                now = (second + 1) * SECOND
                now = moments[name][bisect(moments[name], now) - 1] if name in moments else now
                if clock.reference not in (name, None) and (clock.low, clock.high) != (None, None):
                    true = fleet.errors[name](now) - fleet.errors[clock.reference](now)
                    low, high = (
                        true if limit is None else limit for limit in (clock.low, clock.high)
                    )
                    held.append(low <= true <= high)
    return blamed, sum(held), len(held)
