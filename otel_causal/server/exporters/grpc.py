"""OTLP over gRPC."""

from __future__ import annotations

import re

import grpc

from otel_causal.otlp.schema import GRPC_SERVICES
from otel_causal.server.exporters.sender import (
    TIMEOUT_SECONDS,
    Batch,
    Rejected,
    Retry,
    TooLarge,
    raise_for_partial_success,
)
from otel_causal.server.status import retry_delay

_RETRYABLE = {
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.ABORTED,
    grpc.StatusCode.OUT_OF_RANGE,
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.DATA_LOSS,
}
_TOO_LARGE = re.compile(r"larger than|too large|exceeds max", re.IGNORECASE)
# gRPC's own backoff grows to two minutes, long after a backend is back.
_OPTIONS = [("grpc.initial_reconnect_backoff_ms", 200), ("grpc.max_reconnect_backoff_ms", 5000)]


class GrpcSender:
    def __init__(self, target: str, secure: bool) -> None:
        self._channel = (
            grpc.aio.secure_channel(target, grpc.ssl_channel_credentials(), _OPTIONS)
            if secure
            else grpc.aio.insecure_channel(target, _OPTIONS)
        )

    async def send(self, batch: Batch) -> None:
        export: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes]
        export = self._channel.unary_unary(f"/{GRPC_SERVICES[batch.signal]}/Export")
        try:
            reply = await export(batch.data, timeout=TIMEOUT_SECONDS)
        except grpc.aio.AioRpcError as error:
            raise _meaning_of(error) from None
        raise_for_partial_success(reply)

    async def close(self) -> None:
        await self._channel.close(None)


def _meaning_of(error: grpc.aio.AioRpcError) -> Exception:
    code, reason = error.code(), f"{error.code().name}: {error.details()}"
    delay = retry_delay(dict(tuple(error.trailing_metadata() or ())))
    exhausted = code == grpc.StatusCode.RESOURCE_EXHAUSTED
    if code in _RETRYABLE or (exhausted and delay is not None):
        return Retry(reason, delay or 0)
    return TooLarge(reason) if exhausted and _TOO_LARGE.search(reason) else Rejected(reason)
