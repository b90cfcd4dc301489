"""Exchange times with each replica of a gateway, on a thread for each, until told to stop."""

from __future__ import annotations

import logging
import random
import secrets
import threading
import time
from contextlib import closing, suppress

from otel_causal.basics import MS, InputError
from otel_causal.probe import kernel
from otel_causal.probe.gateway import Connection, Gateway, Unreachable
from otel_causal.probe.protocol import Exchange, Question, answer_in, encoded

log = logging.getLogger(__name__)

_PAUSE_SECONDS, _QUICK_PAUSE_SECONDS, _LOOKUP_SECONDS = 5, 0.8, 15
_QUICK_EXCHANGES = 20  # at the start and after a jump: enough witnesses for a verdict
_JUMP = MS


class Probe:
    def __init__(self, gateway: Gateway, clock: str) -> None:
        self._gateway, self._clock, self._instance = gateway, clock, secrets.token_hex(8)
        self._replicas: dict[str, _Replica] = {}
        self._trouble = _Trouble(gateway.host)

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            try:
                self._follow(self._gateway.replicas())
                self._trouble.end()
            except Unreachable as error:
                self._trouble.note(error)
            stop.wait(_LOOKUP_SECONDS if self._replicas else _PAUSE_SECONDS)
        replicas = [*self._replicas.values()]
        self._follow(set())
        for replica in replicas:
            replica.join()

    def _follow(self, addresses: set[str]) -> None:
        for address in self._replicas.keys() - addresses:
            self._replicas.pop(address).stop.set()
        for address in addresses - self._replicas.keys():
            question = Question(self._clock, self._instance, None, None)
            self._replicas[address] = _Replica(self._gateway, address, question)
            self._replicas[address].start()


class _Replica(threading.Thread):
    def __init__(self, gateway: Gateway, address: str, question: Question) -> None:
        super().__init__(daemon=True)
        self.stop = threading.Event()
        self._connection, self._question = Connection(gateway, address), question
        self._address = f"{address}, port {gateway.port}"
        self._trouble = _Trouble(self._address)
        self._last: Exchange | None = None  # and not yet reported
        self._quick_left = 0

    def run(self) -> None:
        with closing(self._connection):
            while not self.stop.is_set():
                try:
                    self._exchange()
                except (Unreachable, InputError) as error:
                    self._last, self._quick_left = None, 0
                    self._trouble.note(error)
                pause = _QUICK_PAUSE_SECONDS if self._quick_left else _PAUSE_SECONDS
                self.stop.wait(pause * random.uniform(0.8, 1.2))  # so that probes do not bunch
            with suppress(Unreachable):  # or it would be taken for one that has fallen silent
                self._connection.ask(encoded(self._question._replace(is_leaving=True)))

    def _exchange(self) -> None:
        last = self._last
        question = encoded(self._question._replace(last=last, max_error=kernel.max_error()))
        self._connection.open()
        sent = time.time_ns()
        body = self._connection.ask(question)
        returned = time.time_ns()
        answer = answer_in(body)
        self._last = Exchange(answer.clock, sent, answer.received, answer.answered, returned)
        is_news = last is None or _has_jumped(last, self._last)
        self._quick_left = _QUICK_EXCHANGES if is_news else max(self._quick_left - 1, 0)
        if last is None:
            self._trouble.end()
            clocks = self._question.clock, answer.clock
            log.info("Measuring %s against %s, at %s.", *clocks, self._address)


def _has_jumped(before: Exchange, after: Exchange) -> bool:
    """Whether no offset fits both."""
    least = max(one.answered - one.returned for one in (before, after))
    most = min(one.received - one.sent for one in (before, after))
    return least - most > _JUMP


class _Trouble:
    """Each cause is logged once, for as long as it lasts."""

    def __init__(self, whom: str) -> None:
        self._whom, self._told = whom, ""

    def note(self, error: Exception) -> None:
        if self._told != str(error):
            self._told = str(error)
            log.warning("Cannot measure against %s, and will keep trying: %s.", self._whom, error)

    def end(self) -> None:
        self._told = ""
