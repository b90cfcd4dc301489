"""Count and log what becomes of one stream's batches at one backend."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager

from otel_causal.report.limiter import Limiter
from otel_causal.server.exporters.rejects import Rejects
from otel_causal.server.exporters.sender import Batch
from otel_causal.server.metrics import Metrics
from otel_causal.server.tenants import Stream

log = logging.getLogger(__name__)


class Outcomes:
    """`telling` is the exporter's, so that many tenants do not make a flood."""

    def __init__(
        self, name: str, stream: Stream, metrics: Metrics, rejects: Rejects | None, telling: Limiter
    ) -> None:
        self._name, self._stream = name, stream
        self._metrics, self._rejects, self._telling = metrics, rejects, telling
        self._has_complained = False

    def complain(self, what: str, failure: Exception) -> None:
        if self._telling.allows((what, self._stream)):
            self._has_complained = True
            log.warning("%s %s: %s", self._name, what.format(self._stream), failure)

    def taken(self, records: int) -> None:
        if self._stream.signal == "traces":
            self._metrics.exported.add((self._name,), records)
        if self._has_complained:
            self._has_complained = False
            log.info("%s is taking %s again.", self._name, self._stream)

    def dropped(self, records: int, reason: str) -> None:
        if self._stream.signal == "traces":
            self._metrics.rejected.add((self._name,), records)
        else:
            self._metrics.other_rejected.add((self._name, self._stream.signal), records)
        if self._telling.allows(("rejected", self._stream)):
            log.error("%s rejected %d %s for good: %s", self._name, records, self._stream, reason)

    async def reject(self, batch: Batch, reasons: list[str]) -> None:
        """Drop it, but for a copy beside the spool."""
        told = reasons[0]
        if self._rejects:
            lines = [f"{self._name}: {self._stream}: {why}" for why in reasons]
            keep, signal = self._rejects.keep, self._stream.signal
            path = await asyncio.to_thread(keep, signal, batch.data, lines)
            told += f". They are kept in {path}" if path else ". There is no room to keep them"
        self.dropped(batch.records, told)

    @contextmanager
    def parked(self, records: int, refusal: Exception) -> Iterator[None]:
        self.complain("declines {}; they are kept, and offered again slowly", refusal)
        gauge = self._metrics.parked.labels(self._name)
        gauge.inc(spans := records * (self._stream.signal == "traces"))
        yield
        gauge.dec(spans)
