"""What to do with a batch that OTLP says not to retry. Only guilty records are given up.

A backend *rejects* a whole batch for one bad record, so the batch is sent again by halves. It
*declines* a batch for a wrong key or a fault of its own, so the batch is parked until that is
mended. But some backends decline because of one record too. That shows when they take others.
"""

from __future__ import annotations

import asyncio
import random
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from otel_causal.connections import backoff
from otel_causal.server.exporters.outcomes import Outcomes
from otel_causal.server.exporters.retry import Refusal, Retrier
from otel_causal.server.exporters.sender import Batch, Declined, Rejected, TooLarge, Unsupported
from otel_causal.server.tenants import Stream
from otel_causal.settings import Settings
from otel_causal.spans.encode import Envelope, in_runs, runs_of, whole

_PARKED = 1, 30  # the first and the longest pause, in seconds
_SIFTING_AT_ONCE = 4
_MOST_STRIKES = 10  # times that a record may be declined while the backend takes others
_MOST_IN_A_ROW = 32  # refusals of one resource's records, when there is no time for more
_MOST_REASONS = 10


class Record(NamedTuple):
    envelope: Envelope
    data: bytes

    @property
    def resource(self) -> bytes:
        return self.envelope[0]


class Refused(NamedTuple):
    records: list[Record]
    why: Refusal


class RefusalHandler:
    """`is_for_others` says whether the backend lacks this signal, which another one takes."""

    def __init__(
        self,
        stream: Stream,
        retrier: Retrier,
        outcomes: Outcomes,
        settings: Settings,
        is_for_others: Callable[[], bool],
    ) -> None:
        self._stream, self._retrier, self._outcomes = stream, retrier, outcomes
        self._parks, self._is_for_others = settings.parks, is_for_others
        self._room_to_sift = settings.max_memory // 4  # in bytes, less those being sifted
        self._sifting = asyncio.Semaphore(_SIFTING_AT_ONCE)
        self._refused_batches = 0
        self._welcome: list[Record] = []  # one that was taken since those were refused

    async def deliver(self, batch: Batch, step_aside: Callable[[Batch], None]) -> None:
        """If the trouble lies in this batch, `step_aside` is called with what is left of it, so
        that others can pass it and have its room."""
        if not (refusal := await self._send(batch)):
            return
        self._refused_batches += 1
        if declined := await self._sort_out(batch, refusal, step_aside):
            step_aside(batch := self._batch(_records_in(declined)))
            await self._insist(declined)
        self._refused_batches -= 1
        self._welcome = self._welcome if self._refused_batches else []

    async def _send(self, batch: Batch) -> Refusal | None:
        """None means that the batch is done with."""
        refusal = await self._retrier.send(batch)
        if refusal is None:
            if self._refused_batches and not self._welcome:
                self._welcome = _records(batch)[:1]
        elif isinstance(refusal, Unsupported) and self._is_for_others():
            self._outcomes.dropped(batch.records, str(refusal))
        elif isinstance(refusal, Declined) and not self._parks:
            await self._outcomes.reject(batch, [str(refusal)])
        else:
            return refusal
        return None

    async def _sort_out(
        self, batch: Batch, refusal: Refusal | None, step_aside: Callable[[Batch], None]
    ) -> list[Refused]:
        """Returns the records that are declined by themselves."""
        pauses, rest = backoff(*_PARKED), None
        while isinstance(refusal, Declined) and not rest:
            taken = self._retrier.taken
            with self._outcomes.parked(batch.records, refusal):
                await self._retrier.pause(next(pauses))
            refusal = await self._send(batch)
            if isinstance(refusal, Declined) and not isinstance(refusal, Unsupported):
                rest = await self._sample(batch, self._retrier.taken > taken)
        if not refusal:
            return []
        if not isinstance(refusal, TooLarge):  # which is soon dealt with, so keep the order
            step_aside(batch)
        self._room_to_sift -= len(batch.data)
        declined = await self._sift(rest or _records(batch), refusal)
        self._room_to_sift += len(batch.data)
        return declined

    async def _sample(self, batch: Batch, takes_others: bool) -> list[Record] | None:
        """If one record alone is taken, the trouble lies in the rest, which this returns."""
        records = _records(batch)
        if len(records) < 2:
            return records if takes_others else None
        one = records.pop(random.randrange(len(records)))
        return None if await self._send(self._batch([one])) else records

    async def _sift(self, records: list[Record], refusal: Refusal | None = None) -> list[Refused]:
        """Send them by halves, in order, until each is taken, rejected, or declined by itself.

        Returns the last.
        """
        unsent, in_a_row = [records] * bool(records), Counter[bytes]()
        refused: list[Refused] = []
        while unsent:
            part = unsent.pop()
            resource = part[0].resource
            refusal = refusal or await self._send_part(part)
            is_doubted = refusal and not isinstance(refusal, TooLarge)
            in_a_row[resource] = in_a_row[resource] + 1 if is_doubted else 0
            is_hopeless = self._room_to_sift < 0 and in_a_row[resource] > _MOST_IN_A_ROW
            if refusal and (cut := _cut(part, between_resources=is_hopeless)):
                unsent += part[cut:], part[:cut]
            elif refusal:
                refused.append(Refused(part, refusal))
            refusal = None
        await self._give_up([one for one in refused if isinstance(one.why, Rejected)])
        return [one for one in refused if isinstance(one.why, Declined)]

    async def _insist(self, declined: list[Refused]) -> None:
        strikes, pauses = 0, backoff(*_PARKED)
        while declined and strikes < _MOST_STRIKES:
            taken = self._retrier.taken
            with self._outcomes.parked(len(_records_in(declined)), declined[0].why):
                await asyncio.sleep(next(pauses))
            strikes += self._retrier.taken > taken or await self._takes_what_it_took()
            declined = await self._offer_again(declined)
        await self._give_up(declined)

    async def _offer_again(self, declined: list[Refused]) -> list[Refused]:
        refused = [
            Refused(one.records, why)
            for one in declined
            if (why := await self._send_part(one.records))
        ]
        rejected = _records_in([one for one in refused if isinstance(one.why, Rejected)])
        still = [one for one in refused if isinstance(one.why, Declined)]
        return still + await self._sift(rejected)

    async def _takes_what_it_took(self) -> bool:
        """With no other traffic, a copy of one record tells bad data from a failing backend."""
        return bool(self._welcome) and not await self._retrier.attempt(self._batch(self._welcome))

    async def _give_up(self, refused: list[Refused]) -> None:
        if refused:
            reasons = [*dict.fromkeys(str(one.why) for one in refused)][:_MOST_REASONS]
            await self._outcomes.reject(self._batch(_records_in(refused)), reasons)

    async def _send_part(self, records: list[Record]) -> Refusal | None:
        async with self._sifting:
            return await self._send(self._batch(records))

    def _batch(self, records: list[Record]) -> Batch:
        return Batch(self._stream, whole(in_runs(records)), len(records))


def _records(batch: Batch) -> list[Record]:
    return [Record(envelope, data) for envelope, run in runs_of(batch.data) for data in run]


def _records_in(refused: list[Refused]) -> list[Record]:
    return [record for one in refused for record in one.records]


def _cut(part: list[Record], between_resources: bool) -> int:
    """Near the middle, and between two senders' records if it has several; 0 for nowhere."""
    cuts = [at for at in range(1, len(part)) if part[at].resource != part[at - 1].resource]
    middle = len(part) // 2
    return min(cuts, key=lambda at: abs(at - middle), default=0 if between_resources else middle)
