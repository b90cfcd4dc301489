"""Two instances measure their clocks against each other, with the four times of an export.

The exporter puts `1` in a header that other backends ignore. One of ours answers `1 NAME T2 T3`.
From then on the exporter sends empty requests, which travel evenly, and in each header it reports
the last exchange, as `1 ITS-NAME NAME T1 T2 T3 T4`, so that both ends have the evidence.
"""

from __future__ import annotations

import asyncio
import re
import time
from collections import deque
from contextlib import suppress
from itertools import count
from typing import Protocol
from urllib.parse import quote, unquote

import numpy as np

from otel_causal.probe.protocol import Exchange
from otel_causal.server.exporters.sender import Batch
from otel_causal.server.tenants import Stream
from otel_causal.skew.evidence import EXCHANGE, ROW, Evidence, own_origin

HEADER = "causal-clock"

_TIME = r" ([1-3]\d{18}|\d{1,18})"
_ANSWER = re.compile(r"1 (\S{1,768})" + 2 * _TIME, re.ASCII)
_REPORT = re.compile(r"1 (\S{1,768}) (\S{1,768})" + 4 * _TIME, re.ASCII)
_ASK_AGAIN_SECONDS, _PROBE_SECONDS, _QUICK_PROBES = 10, 3, 20
_MOST_WAITING = 100_000


class Exchanges:
    """Those of one instance, with probes or other instances, until they join the evidence."""

    def __init__(self, clock: str) -> None:
        self.clock = clock
        self._waiting: deque[tuple[str, Exchange]] = deque(maxlen=_MOST_WAITING)

    def note(self, report: str) -> None:
        if found := _REPORT.fullmatch(report):
            asker, answerer, *times = found.groups()
            self.add(unquote(asker), Exchange(unquote(answerer), *map(int, times)))

    def add(self, asker: str, exchange: Exchange) -> None:
        self._waiting.append((asker, exchange))

    def answer(self, question: str, received: int) -> str:
        self.note(question)
        return f"1 {quote(self.clock)} {received} {time.time_ns()}"

    def add_to(self, evidence: Evidence) -> None:
        if not self._waiting:
            return
        askers, exchanges = zip(*self._waiting, strict=True)
        answerers, *times = zip(*exchanges, strict=True)
        self._waiting.clear()
        origins = {name: own_origin(name) for name in {*askers, *answerers}}
        rows = np.zeros(len(askers), ROW)
        rows["cause"], rows["effect"] = ([origins[n].key for n in e] for e in (askers, answerers))
        for field, column in zip(
            ("sent", "received", "effect_end", "cause_end"), times, strict=True
        ):
            rows[field] = column
        rows["kind"], rows["seen"] = EXCHANGE, evidence.now
        evidence.add(rows, origins.values())


class Asking(Protocol):
    async def send(self, batch: Batch, question: str = "") -> str:
        """Returns the backend's answer to the question, if it gave one."""

    async def close(self) -> None: ...


class Exchanging:
    """A sender that finds out whether its backend is one of ours, and if so keeps measuring it."""

    def __init__(self, sender: Asking, exchanges: Exchanges) -> None:
        self._sender, self._exchanges = sender, exchanges
        self._asked = -float("inf")
        self._probing: asyncio.Task[None] | None = None

    async def send(self, batch: Batch) -> None:
        if self._is_probing or time.monotonic() - self._asked < _ASK_AGAIN_SECONDS:
            await self._sender.send(batch)
            return
        answer = await self._sender.send(batch, "1")
        self._asked = time.monotonic()
        if _ANSWER.fullmatch(answer) and not self._is_probing:
            self._probing = asyncio.create_task(self._probe())

    @property
    def _is_probing(self) -> bool:
        return self._probing is not None and not self._probing.done()

    async def _probe(self) -> None:
        report = "1"
        for number in count():
            with suppress(Exception):  # the real exports report any trouble
                sent = time.time_ns()
                answer = await self._sender.send(Batch(Stream("traces"), b"", 0), report)
                returned = time.time_ns()
                if not (found := _ANSWER.fullmatch(answer)):
                    return
                names = f"{quote(self._exchanges.clock)} {found[1]}"
                report = f"1 {names} {sent} {found[2]} {found[3]} {returned}"
                self._exchanges.note(report)
            await asyncio.sleep(_PROBE_SECONDS / (10 if number < _QUICK_PROBES else 1))

    async def close(self) -> None:
        if self._probing:
            self._probing.cancel()
        await self._sender.close()
