"""A seeded inference service whose every stage and hop is known: a router, and two prefill and two
decode workers. The router calls prefill, and then decode, which pulls the KV cache from prefill.

With `messages`, the stages instead hand the request on through queues, and decode's answer comes
back to the router through one.
"""

import random
from collections import defaultdict
from dataclasses import dataclass, field

from otel_causal.spans.model import CLIENT, CONSUMER, INTERNAL, PRODUCER, SERVER
from tests.support.spans import Sketch, wire

USUAL_MS = {"route": 2, "queue": 4, "prefill": 40, "transfer": 8, "decode": 150, "hop": 0.4}


@dataclass
class Service:
    seed: int = 1
    requests: int = 400
    ms: dict = field(default_factory=dict)  # in place of the usual
    ahead_ms: dict = field(default_factory=dict)  # by host
    messages: bool = False
    as_vllm: bool = False  # one span for a worker's request, with its parts in attributes
    answers: bool = True  # with `messages`, whether the router hears back

    def __post_init__(self):
        self._draw, self.sketches, self.truth = random.Random(self.seed), [], defaultdict(list)
        for number in range(self.requests):
            self._trace, self._now = f"request-{number}", 100.0 * number
            prefill, decode = (
                f"{kind}-{self._draw.randrange(2)}" for kind in ("prefill", "decode")
            )
            (self._handed_on if self.messages else self._called)(prefill, decode)

    def _spend(self, what, name=None):
        ms = (USUAL_MS | self.ms)[what] * self._draw.lognormvariate(0, 0.15)
        self._now += ms
        self.truth[name or what].append(ms)
        return ms

    def _span(self, name, host, start, parent, kind=INTERNAL, **attributes):
        times = (time + self.ahead_ms.get(host, 0) for time in (start, self._now))
        more = {"trace": self._trace, "resource": {"service.name": host.partition("-")[0]}}
        self.sketches.append(
            Sketch(name, *times, host, parent, kind, attributes=attributes, **more)
        )

    def _work(self, what, host, parent):
        start, ms = self._now, self._spend(what)
        if not self.as_vllm or what == "route":
            self._span(f"run {what}", host, start, parent)
        return ms

    def _call(self, name, host, server, parent, body):
        sent = self._now
        self._spend("hop", f"to {name}")
        start, attributes = self._now, body() or {}
        self._span(name, server, start, f"call {name}", SERVER, **attributes)
        self._spend("hop", f"from {name}")
        self._span(f"call {name}", host, sent, parent, CLIENT)

    def _called(self, prefill, decode):
        began = self._now

        def run_prefill():
            queue, work = (self._work(what, prefill, "prefill") for what in ("queue", "prefill"))
            parts = {"time_in_queue": queue, "time_in_model_prefill": work}
            return {f"gen_ai.latency.{k}": ms / 1e3 for k, ms in parts.items() if self.as_vllm}

        def run_decode():
            start = self._now
            self._call("kv", decode, prefill, "decode", lambda: self._spend("transfer") and None)
            first = self._now + 5
            self.truth["first token"].append(first - began)
            work = self._work("decode", decode, "decode")
            parts = {"time_to_first_token": first - start}
            parts |= {"time_in_model_decode": work} if self.as_vllm else {}
            return {f"gen_ai.latency.{key}": ms / 1e3 for key, ms in parts.items()}

        self._work("route", "router", "request")
        self._call("prefill", "router", prefill, "request", run_prefill)
        self._call("decode", "router", decode, "request", run_decode)
        self._span("request", "router", began, None, SERVER)

    def _handed_on(self, prefill, decode):
        began, sender, parent = self._now, "router", "request"
        self._work("route", "router", "request")
        if not self.answers:
            self._span("request", "router", began, None, CONSUMER)
        way = [
            ("queue", "prefill", prefill),
            ("transfer", "decode", decode),
            ("hop", "route", "router"),
        ]
        for hop, work, host in way[: 2 + self.answers]:
            self._span(f"send to {host[:6]}", sender, self._now, parent, PRODUCER)
            self._spend(hop)
            start, parent = self._now, work
            self._spend(work, f"{work} again" if work == "route" else None)
            self._span(work, host, start, f"send to {host[:6]}", CONSUMER)
            sender = host
        if self.answers:
            self._span("request", "router", began, None, SERVER)

    def wire(self):
        return wire(*self.sketches)
