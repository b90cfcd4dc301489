"""Get batches to one backend, whatever it answers. Only what it rejects by itself is given up."""

from __future__ import annotations

import asyncio
import logging
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count

from otel_causal.report.limiter import Limiter
from otel_causal.server.exporters.rejects import Rejects
from otel_causal.server.exporters.sender import (
    Batch,
    Declined,
    PartlyTaken,
    Rejected,
    Retry,
    Sender,
    TooLarge,
)
from otel_causal.server.metrics import Metrics
from otel_causal.settings import Settings
from otel_causal.spans.encode import LARGEST_REQUEST, Envelope, in_runs, runs_of, whole
from otel_causal.spans.schema import Signal

log = logging.getLogger(__name__)

Part = list[tuple[Envelope, bytes]]  # some records of a batch
Refusal = Rejected | Declined
Refused = list[tuple[Part, Refusal]]

_RETRYING, _PARKED = (0.2, 5), (1, 30)  # the first and the longest pause, in seconds
_LONGEST_DELAY = 300
_SMALLEST_BATCH = 2**16
_SIFTING_AT_ONCE = 4
_MOST_STRIKES = 10  # times that a record may be declined while the backend takes others
_MOST_IN_A_ROW = 32  # refusals of one resource's records, when there is no time for more
_MOST_REASONS = 10


class Courier:
    def __init__(
        self,
        name: str,
        signal: Signal,
        sender: Sender,
        settings: Settings,
        metrics: Metrics,
        rejects: Rejects | None,
    ) -> None:
        # Of a merged batch. Each exporter has a few in flight, which it copies on their way.
        share = settings.max_memory // (32 * max(len(settings.export), 1))
        self.largest = min(max(share, _SMALLEST_BATCH), LARGEST_REQUEST)
        self._name, self._signal, self._sender = name, signal, sender
        self._metrics, self._rejects = metrics, rejects
        # A backend for traces alone answers metrics and logs with 404 for ever.
        self._parks = settings.parks and signal == "traces"
        self._room_to_sift = settings.max_memory // 4  # in bytes, less those being sifted
        self._sifting = asyncio.Semaphore(_SIFTING_AT_ONCE)
        self._taken, self._resume_at, self._has_complained = 0, 0.0, False
        self._refused_batches = 0
        self._welcome: Part = []  # a record that was taken since those were refused
        self.is_well = asyncio.Event()  # its last answer was no failure of its own
        self.is_well.set()
        self._telling = Limiter(3, 60, time.monotonic)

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

    async def _sort_out(
        self, batch: Batch, refusal: Refusal | None, step_aside: Callable[[Batch], None]
    ) -> Refused:
        """Returns the records that are declined by themselves."""
        pauses, rest = _pauses(*_PARKED), None
        while isinstance(refusal, Declined) and not rest:
            taken = self._taken
            self.is_well.clear()
            with self._parked(refusal, batch.records):
                await self._until_well(next(pauses))
            if isinstance(refusal := await self._send(batch), Declined):
                rest = await self._sample(batch, self._taken > taken)
        if not refusal:
            return []
        if not isinstance(refusal, TooLarge):  # which is soon dealt with, so keep the order
            step_aside(batch)
        self._room_to_sift -= len(batch.data)
        declined = await self._sift(rest or _records(batch), refusal)
        self._room_to_sift += len(batch.data)
        return declined

    async def _sample(self, batch: Batch, takes_others: bool) -> Part | None:
        """Some backends answer bad data with 500. If one record alone is taken, that is the case
        here, and this returns the rest."""
        records = _records(batch)
        if len(records) < 2:
            return records if takes_others else None
        one = records.pop(random.randrange(len(records)))
        return None if await self._send(self._batch([one])) else records

    async def _sift(self, records: Part, refusal: Refusal | None = None) -> Refused:
        """Send it by halves, in order, until each record is taken, rejected, or declined by itself.

        Returns the last.
        """
        unsent, in_a_row = [records] * bool(records), Counter[bytes]()
        refused: Refused = []
        while unsent:
            part = unsent.pop()
            resource = part[0][0][0]
            refusal = refusal or await self._send_part(part)
            is_doubted = refusal and not isinstance(refusal, TooLarge)
            in_a_row[resource] = in_a_row[resource] + 1 if is_doubted else 0
            is_hopeless = self._room_to_sift < 0 and in_a_row[resource] > _MOST_IN_A_ROW
            if refusal and (cut := _cut(part, between_resources=is_hopeless)):
                unsent += part[cut:], part[:cut]
            elif refusal:
                refused.append((part, refusal))
            refusal = None
        await self._give_up([one for one in refused if isinstance(one[1], Rejected)])
        return [one for one in refused if isinstance(one[1], Declined)]

    async def _insist(self, declined: Refused) -> None:
        strikes, pauses = 0, _pauses(*_PARKED)
        while declined and strikes < _MOST_STRIKES:
            taken = self._taken
            with self._parked(declined[0][1], sum(len(part) for part, _ in declined)):
                await asyncio.sleep(next(pauses))
            strikes += self._taken > taken or await self._takes_what_it_took()
            answers = [(part, await self._send_part(part)) for part, _ in declined]
            declined = [(part, why) for part, why in answers if isinstance(why, Declined)]
            declined += await self._sift(
                [r for part, why in answers if isinstance(why, Rejected) for r in part]
            )
        await self._give_up(declined)

    async def _takes_what_it_took(self) -> bool:
        """With no other traffic, a copy of one record tells bad data from a failing backend."""
        return bool(self._welcome) and not await self._attempt(self._batch(self._welcome))

    async def _until_well(self, seconds: float) -> None:
        """A pause, which ends early if another batch gets through."""
        await asyncio.sleep(shortest := min(seconds, _RETRYING[0]))
        with suppress(TimeoutError):
            await asyncio.wait_for(self.is_well.wait(), seconds - shortest)

    @contextmanager
    def _parked(self, refusal: Refusal, records: int) -> Iterator[None]:
        self._complain("declines spans; they are kept, and offered again slowly", refusal)
        parked = self._metrics.parked.labels(self._name)
        parked.inc(spans := records * (self._signal == "traces"))
        yield
        parked.dec(spans)

    async def _give_up(self, refused: Refused) -> None:
        if refused:
            reasons = [*dict.fromkeys(str(why) for _, why in refused)][:_MOST_REASONS]
            await self._reject(self._batch(_records_in(refused)), reasons)

    async def _reject(self, batch: Batch, reasons: list[str]) -> None:
        told = reasons[0]
        if self._rejects:
            reasons = [f"{self._name}: {why}" for why in reasons]
            path = await asyncio.to_thread(self._rejects.keep, self._signal, batch.data, reasons)
            kept = f"They are kept in {path} until newer ones need the room"
            told += f". {kept if path else 'There is no room to keep them'}"
        self._count(0, batch.records, told)

    async def _send_part(self, part: Part) -> Refusal | None:
        async with self._sifting:
            return await self._send(self._batch(part))

    def _batch(self, part: Part) -> Batch:
        return Batch(self._signal, whole(in_runs(part)), len(part))

    async def _send(self, batch: Batch) -> Refusal | None:
        """Retries what OTLP calls retryable. None means that the batch is done with."""
        pauses = _pauses(*_RETRYING)
        while isinstance(failure := await self._attempt(batch), Retry):
            self._complain("failed; will keep trying", failure)
            asked = time.monotonic() + min(failure.delay, _LONGEST_DELAY)
            self._resume_at = max(self._resume_at, asked)
            self.is_well.clear()
            await self._until_well(next(pauses))
        if isinstance(failure, TooLarge) and batch.records > 1:
            self.largest = min(self.largest, max(len(batch.data) // 2, _SMALLEST_BATCH))
        if failure is None or isinstance(failure, PartlyTaken):
            rejected = min(failure.rejected, batch.records) if failure else 0
            self._count(batch.records - rejected, rejected, str(failure))
            self._note_success(batch)
        elif isinstance(failure, Rejected) or (isinstance(failure, Declined) and self._parks):
            return failure
        elif isinstance(failure, Declined) and self._signal == "traces":
            await self._reject(batch, [str(failure)])
        elif isinstance(failure, Declined):  # not kept, or they would push the spans out
            self._count(0, batch.records, str(failure))
        else:  # unforeseen, so keep the spans; its text may hold a secret
            return Declined(type(failure).__name__)
        return None

    async def _attempt(self, batch: Batch) -> Exception | None:
        while (delay := self._resume_at - time.monotonic()) > 0:
            await asyncio.sleep(delay)
        try:
            await self._sender.send(batch)
        except Exception as failure:
            failure.__context__ = None  # with the traceback, it would keep the batch alive
            return failure.with_traceback(None)
        return None

    def _complain(self, what: str, failure: Exception) -> None:
        if self._telling.allows(what):
            self._has_complained = True
            log.warning("%s %s: %s", self._name, what, failure)

    def _note_success(self, batch: Batch) -> None:
        if self._refused_batches and not self._welcome:
            self._welcome = _records(batch)[:1]
        self._taken += 1
        self.is_well.set()
        if self._has_complained:
            self._has_complained = False
            log.info("%s is taking batches again.", self._name)

    def _count(self, exported: int, rejected: int, reason: str) -> None:
        if self._signal == "traces":
            self._metrics.exported.add((self._name,), exported)
            self._metrics.rejected.add((self._name,), rejected)
        elif rejected:
            self._metrics.other_rejected.add((self._name, self._signal), rejected)
        if rejected and self._telling.allows("rejected"):
            what = "spans" if self._signal == "traces" else self._signal
            log.error("%s rejected %d %s for good: %s", self._name, rejected, what, reason)


def _pauses(first: float, longest: float) -> Iterator[float]:
    return (min(first * 2 ** min(n, 10), longest) * random.uniform(0.5, 1) for n in count())


def _records(batch: Batch) -> Part:
    return [(envelope, record) for envelope, run in runs_of(batch.data) for record in run]


def _records_in(refused: Refused) -> Part:
    return [record for part, _ in refused for record in part]


def _cut(part: Part, between_resources: bool) -> int:
    """Near the middle, and between two senders' records if it has several; 0 for nowhere."""
    cuts = [at for at in range(1, len(part)) if part[at][0][0] != part[at - 1][0][0]]
    middle = len(part) // 2
    return min(cuts, key=lambda at: abs(at - middle), default=0 if between_resources else middle)
