"""OTLP over gRPC."""

from __future__ import annotations

import re
from collections.abc import Iterable

import grpc

from otel_causal.connections import redacted
from otel_causal.server.exchange import HEADER
from otel_causal.server.exporters.options import Options
from otel_causal.server.exporters.sender import (
    Batch,
    Declined,
    Rejected,
    Retry,
    TooLarge,
    Unsupported,
    raise_for_partial_success,
)
from otel_causal.server.status import retry_delay
from otel_causal.server.tenants import secrets_of
from otel_causal.spans.schema import GRPC_SERVICES

_RETRYABLE = {
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.ABORTED,
    grpc.StatusCode.OUT_OF_RANGE,
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.DATA_LOSS,
}
_TOO_LARGE = re.compile(r"larger than|too large|exceeds max", re.IGNORECASE)
_ABOUT_THE_DATA = {
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.FAILED_PRECONDITION,
    grpc.StatusCode.ALREADY_EXISTS,
}
# gRPC's servers answer INTERNAL when their own parser fails, in Go's, Python's and Java's words.
_UNPARSED = re.compile(r"unmarshal|deseriali[sz]|invalid protobuf|invalid utf-8", re.IGNORECASE)
# gRPC's own backoff grows to two minutes, long after a backend is back.
_OPTIONS: list[tuple[str, object]] = [
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 5000),
]


class GrpcSender:
    def __init__(self, target: str, secure: bool, options: Options) -> None:
        self._options = options
        compression = grpc.Compression.Gzip if options.gzip else None
        tuning = _OPTIONS + [("grpc.lb_policy_name", "round_robin")] * target.startswith("dns:///")
        self._channel = (
            grpc.aio.secure_channel(target, _credentials(options), tuning, compression)
            if secure
            else grpc.aio.insecure_channel(target, tuning, compression)
        )
        self._export: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = self._channel.unary_unary(
            f"/{GRPC_SERVICES[options.signal]}/Export"
        )

    async def send(self, batch: Batch, question: str = "") -> str:
        headers = self._options.headers | dict(batch.stream.tenant)
        metadata = (*headers.items(), *[(HEADER, question)] * bool(question))
        secrets = [*self._options.headers.values(), *secrets_of(batch.stream.tenant)]
        call = self._export(batch.data, timeout=self._options.timeout, metadata=metadata)
        try:
            reply = await call
        except grpc.aio.AioRpcError as error:
            raise _meaning_of(error, secrets) from None
        raise_for_partial_success(reply, secrets)
        return str((await call.trailing_metadata()).get(HEADER) or "") if question else ""

    async def close(self) -> None:
        await self._channel.close(None)


def _credentials(options: Options) -> grpc.ChannelCredentials:
    _ = options.tls  # checks the files
    paths = options.authority, options.key, options.cert
    return grpc.ssl_channel_credentials(*(path.read_bytes() if path else None for path in paths))


def _meaning_of(error: grpc.aio.AioRpcError, secrets: Iterable[str]) -> Exception:
    code, reason = error.code(), redacted(f"{error.code().name}: {error.details()}", secrets)
    delay = retry_delay(dict(tuple(error.trailing_metadata() or ())))
    exhausted = code == grpc.StatusCode.RESOURCE_EXHAUSTED
    if code in _RETRYABLE or (exhausted and delay is not None):
        return Retry(reason, delay or 0)
    if exhausted and _TOO_LARGE.search(reason):
        return TooLarge(reason)
    if code in _ABOUT_THE_DATA or _UNPARSED.search(reason):
        return Rejected(reason)
    return Unsupported(reason) if code == grpc.StatusCode.UNIMPLEMENTED else Declined(reason)
