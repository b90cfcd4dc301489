"""What joins a queue to a backend."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

from google.protobuf.message import DecodeError

from otel_causal.connections import redacted
from otel_causal.server.tenants import Stream
from otel_causal.spans.schema import Response


class Batch(NamedTuple):
    stream: Stream
    data: bytes  # an OTLP request
    records: int
    findings: Sequence[str] = ()


class Retry(Exception):
    """The backend may take the batch later, after `delay` seconds if it named a delay."""

    def __init__(self, reason: str, delay: float = 0) -> None:
        super().__init__(reason)
        self.delay = delay


class Declined(Exception):
    """OTLP says not to retry, yet the answer is about credentials or the backend, not the data."""


class Unsupported(Declined):
    """The backend has no place for this signal, or the URL is wrong."""


class Rejected(Exception):
    """The backend will never take the batch as it is. Some part of it is to blame."""


class TooLarge(Rejected):
    """The backend may take all of the batch in smaller pieces."""


class PartlyTaken(Exception):
    """The backend took all but so many records, and does not say which."""

    def __init__(self, reason: str, rejected: int) -> None:
        super().__init__(reason)
        self.rejected = rejected


class Sender(Protocol):
    at_once: int  # how many batches may be on their way together
    keeps: bool  # whether what it is sent goes anywhere

    async def send(self, batch: Batch) -> object: ...

    async def close(self) -> None: ...


def raise_for_partial_success(reply: bytes, secrets: Iterable[str]) -> None:
    try:
        partial = Response.FromString(reply).partial
    except DecodeError:  # the status said that it was taken
        return
    if partial.rejected > 0:
        reason = redacted(partial.reason.decode(errors="replace"), secrets)
        raise PartlyTaken(reason, partial.rejected)
