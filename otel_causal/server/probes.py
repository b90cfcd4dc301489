"""The probes that measure their machines against this instance, and which of them are heard."""

from __future__ import annotations

import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from http import HTTPStatus
from typing import Literal

from aiohttp import web
from cachetools import TTLCache
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from otel_causal.basics import InputError
from otel_causal.probe import protocol
from otel_causal.probe.protocol import Answer, Exchange, OtherVersion, Question
from otel_causal.report.limiter import Limiter
from otel_causal.report.words import listed, moment
from otel_causal.server.exchange import Exchanges
from otel_causal.server.live_report import Outlook
from otel_causal.server.security import NO_TOKEN, Security
from otel_causal.server.surveyor import Surveyor
from otel_causal.settings import Settings
from otel_causal.skew.time_services import Claim

log = logging.getLogger(__name__)

State = Literal["heard", "silent", "duplicate"]

_SILENT_SECONDS, _FORGOTTEN_SECONDS = 30, 900
_CLAIM_SECONDS = 15  # between two that are kept


@dataclass(slots=True)
class _Probe:
    instance: str
    displaced: str = ""  # the instance before it, which is heard again only if both are running
    heard: float = 0  # by the monotonic clock, as are the next two
    clashed: float = -math.inf
    claimed: float = -math.inf
    last_seen_ns: int = 0
    max_error: int | None = None


class Probes(Collector):
    def __init__(
        self,
        settings: Settings,
        security: Security,
        exchanges: Exchanges,
        surveyor: Surveyor,
        now: Callable[[], float] = time.monotonic,
    ) -> None:
        self._security, self._exchanges, self._surveyor = security, exchanges, surveyor
        self._now, self._most_series = now, settings.max_series
        self._threshold = settings.threshold
        self._probes = TTLCache[str, _Probe](settings.max_clocks, _FORGOTTEN_SECONDS, now)
        self._ignored = Counter(dict.fromkeys(("unauthorised", "version", "malformed"), 0))
        self._telling = Limiter(10, 600, now)

    async def answer(self, request: web.Request) -> web.Response:
        received = time.time_ns()
        if not self._security.allows(request.headers.get("Authorization", "")):
            return self._ignore("unauthorised", HTTPStatus.UNAUTHORIZED, NO_TOKEN)
        try:
            if not 0 < (request.content_length or 0) <= protocol.LARGEST_MESSAGE:
                raise InputError("it is not a probe's question")
            self.note(protocol.question_in(await request.read()), received)
        except InputError as error:
            reason = "version" if isinstance(error, OtherVersion) else "malformed"
            return self._ignore(reason, HTTPStatus.BAD_REQUEST, str(error))
        body = protocol.encoded(Answer(self._exchanges.clock, received, time.time_ns()))
        return web.Response(body=body, content_type="application/json")

    def _ignore(self, reason: str, status: HTTPStatus, told: str) -> web.Response:
        self._ignored[reason] += 1
        if self._telling.allows(reason):
            log.warning("Ignored a probe: %s.", told)
        return web.Response(status=status, text=told)

    def note(self, question: Question, received: int) -> None:
        name, now = question.clock, self._now()
        probe = self._probes.get(name) or _Probe(question.instance)
        if question.is_leaving:
            if question.instance == probe.instance:
                self._probes.pop(name, None)
            return
        if question.instance != probe.instance:
            probe.clashed = now if question.instance == probe.displaced else probe.clashed
            probe.displaced, probe.instance = probe.instance, question.instance
        if question.last and question.last.answerer == name and self._are_apart(question.last):
            probe.clashed = now
        probe.heard, probe.last_seen_ns, probe.max_error = now, received, question.max_error
        self._probes[name] = probe
        if self._state(probe) == "duplicate":
            if self._telling.allows(name):
                log.warning("%s", _duplicates([name]))
            return
        if question.last:
            self._exchanges.add(name, question.last)
        if question.max_error is not None and now - probe.claimed >= _CLAIM_SECONDS:
            probe.claimed = now
            self._surveyor.claims.append((name, Claim(received, question.max_error)))

    def _are_apart(self, exchange: Exchange) -> bool:
        trips = exchange.received - exchange.sent, exchange.returned - exchange.answered
        return min(trips) < -self._threshold

    def _state(self, probe: _Probe) -> State:
        if self._now() - probe.heard > _SILENT_SECONDS:
            return "silent"
        return "duplicate" if self._now() - probe.clashed <= _SILENT_SECONDS else "heard"

    def _in_state(self, state: State) -> list[str]:
        return sorted(name for name, one in self._probes.items() if self._state(one) == state)

    def as_json(self) -> list[dict[str, object]]:
        return [
            {
                "clock": name,
                "state": self._state(probe),
                "last_seen_ns": probe.last_seen_ns,
                "max_error_ns": probe.max_error,
            }
            for name, probe in sorted(self._probes.items())
        ]

    def outlook(self) -> Outlook:
        told = [_duplicates(names)] if (names := self._in_state("duplicate")) else []
        if silent := self._in_state("silent"):
            since = moment(max(self._probes[name].last_seen_ns for name in silent))
            told.append(f"No probe of {listed(silent)} has been heard since {since}.")
        return Outlook(blind_spots=told)

    def collect(self) -> Iterator[Metric]:
        counts = GaugeMetricFamily("causal_probes", "Probes, by their state.", labels=["state"])
        lost = GaugeMetricFamily(
            "causal_probe_lost",
            "1 for a clock whose probe is silent, or shares its name with another.",
            labels=["clock", "state"],
        )
        for state in ("heard", "silent", "duplicate"):
            counts.add_metric([state], len(names := self._in_state(state)))
            for name in names[: self._most_series] if state != "heard" else ():
                lost.add_metric([name, state], 1)
        ignored = CounterMetricFamily(
            "causal_probes_ignored", "Questions of probes that were unusable.", labels=["reason"]
        )
        for reason, count in self._ignored.items():
            ignored.add_metric([reason], count)
        yield from (counts, lost, ignored)


def _duplicates(names: list[str]) -> str:
    return (
        f"Two machines go by the name {listed(names)}, so no probe of that name is used."
        " Give each machine its own --clock."
    )
