"""Random services, against the critical path that their simulation took."""

import random
from collections import Counter
from itertools import count

import pytest

from otel_causal.latency.words import name_of
from otel_causal.spans.model import CLIENT, CONSUMER, PRODUCER, SERVER
from tests.latency.test_latency import measured
from tests.support.spans import Sketch, wire

WAYS = "call", "parallel", "stream", "queue", "detached"


class Service:
    """A handler, with the steps that it takes for each request."""

    def __init__(self, draw, numbers, depth=0):
        self.name, self.ms = f"s{chr(97 + next(numbers))}", draw.uniform(2, 20)
        ways = draw.sample(WAYS, [5, draw.randrange(2), 0][depth])
        self.steps = [
            (way, [Service(draw, numbers, depth + 1) for _ in range(1 + (way == "parallel"))])
            for way in ways
        ]


class Run:
    """Each part returns when it ended, and the time that each row had in deciding that."""

    def __init__(self, seed, ahead_ms):
        self._draw, self._ahead, self.sketches = random.Random(seed), Counter(), []
        top, self.truth, self.detached = Service(self._draw, count()), Counter(), set()
        self._ahead[dict(top.steps)["call"][0].name] = ahead_ms
        for number in range(300):
            self._trace = f"request-{number}"
            self.truth += self._handle(top, 100.0 * number, None, SERVER)[1]

    def _about(self, ms):
        return ms * self._draw.lognormvariate(0, 0.4)

    def _span(self, name, service, start, end, parent, kind):
        times = (time + self._ahead[service.name] for time in (start, end))
        self.sketches.append(Sketch(name, *times, service.name, parent, kind, trace=self._trace))

    def _handle(self, service, start, parent, kind):
        own = f"on-{service.name}: {service.name}"
        now, path = start + self._about(service.ms), Counter()
        path[own] = now - start
        for way, others in service.steps:
            outcomes = (getattr(self, f"_{way}")(service, other, now) for other in others)
            now, taken = max(outcomes, key=lambda outcome: outcome[0])
            taken[own] += (pause := self._about(0.3))
            now, path = now + pause, path + taken
        self._span(service.name, service, start, now, parent, kind)
        return now, path

    def _request(self, caller, server, now):
        trip = self._about(0.5)
        end, path = self._handle(server, now + trip, f"call {server.name}", SERVER)
        path[f"on-{caller.name} -> on-{server.name} (request: {server.name})"] = trip
        return end, path, trip

    def _call(self, caller, server, now):
        (end, path, _), back = self._request(caller, server, now), self._about(0.5)
        path[f"on-{server.name} -> on-{caller.name} (reply: {server.name})"] = back
        self._span(f"call {server.name}", caller, now, end + back, caller.name, CLIENT)
        return end + back, path

    _parallel = _call

    def _stream(self, caller, server, now):
        """The client's span ends with the headers, and the caller reads on."""
        end, path, trip = self._request(caller, server, now)
        self._span(f"call {server.name}", caller, now, now + trip + 0.3, caller.name, CLIENT)
        return end, path

    def _queue(self, sender, worker, now):
        sent, wait = now + 0.2, self._about(5)
        self._span(f"send {worker.name}", sender, now, sent, sender.name, PRODUCER)
        end, path = self._handle(worker, sent + wait, f"send {worker.name}", CONSUMER)
        path[f"on-{sender.name}: send {worker.name}"] = sent - now
        path[f"on-{sender.name} -> on-{worker.name} (message: {worker.name})"] = wait
        return end, path

    def _detached(self, sender, worker, now):
        self._queue(sender, worker, now)
        self.detached.add(f"on-{worker.name}: {worker.name}")
        return now + 0.2, Counter({f"on-{sender.name}: send {worker.name}": 0.2})


@pytest.mark.parametrize("ahead_ms", [0, 2000])
@pytest.mark.parametrize("seed", range(12))
def test_each_share_is_within_a_point_of_the_simulators(seed, ahead_ms):
    run = Run(seed, ahead_ms * (-1) ** seed)
    found, _ = measured(wire(*run.sketches))
    shares = Counter({name_of(row.place): found.share(row) for row in found.rows})
    errors = {
        name: shares[name] - run.truth[name] / run.truth.total() for name in shares | run.truth
    }
    assert {name: error for name, error in errors.items() if abs(error) > 0.01} == {}
    assert run.detached <= {name_of(row.place) for row in found.apart}
