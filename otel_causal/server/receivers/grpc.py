"""The OTLP/gRPC receiver. It takes requests as bytes, so the stock parser never runs."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from typing import Any

import grpc

from otel_causal.server.exchange import HEADER
from otel_causal.server.receivers.bodies import Body
from otel_causal.server.receivers.intake import RETRY_SECONDS, Intake, Refusal
from otel_causal.server.receivers.uploads import PREFETCH, Turns, Upload
from otel_causal.server.status import CODES, response_body, retry_trailers
from otel_causal.settings import Settings
from otel_causal.spans.schema import GRPC_SERVICES, Signal

Context = grpc.aio.ServicerContext[bytes, bytes]

# grpcio ends such a call before we can see its message or its encoding.
_UNREAD = (
    "a gRPC call ended before its message was read. If its sender compresses with zstd or snappy,"
    " it is dropping its spans: set gzip there, or use OTLP/HTTP. Otherwise the message was over"
    " --max-request, or the sender gave up"
)
# grpcio hides whether a message is compressed. No OTLP request begins with either byte.
_ENCODINGS = {b"\x1f": "gzip", b"\x78": "deflate"}
_SERVING, _NOT_SERVING = b"\x08\x01", b"\x08\x02"  # as a grpc.health.v1.HealthCheckResponse


class GrpcReceiver:
    """Its methods are declared as streams, for which grpcio reads nothing until it is asked."""

    def __init__(self, settings: Settings, intake: Intake, is_ready: Callable[[], bool]) -> None:
        self._intake, self._is_ready = intake, is_ready
        self._address = str(settings.grpc._replace(host=settings.grpc.host or "::"))
        half = settings.max_memory // 2
        self._turns = Turns(max(half // settings.largest_request, 2), max(half // PREFETCH, 16))
        options = [
            ("grpc.max_receive_message_length", min(settings.largest_request, 2**31 - 1)),
            ("grpc.so_reuseport", 0),  # or a second instance would silently share the port
            ("grpc.per_message_decompression", 0),  # we do it, within the budget
            ("grpc.http2.bdp_probe", 0),  # which would let the next one grow without bound
            ("grpc.http2.lookahead_bytes", PREFETCH),
        ]
        handlers = [
            _handler(service, "Export", partial(self._export, signal))
            for signal, service in GRPC_SERVICES.items()
        ]
        handlers.append(_handler("grpc.health.v1.Health", "Check", self._check))
        self._server = grpc.aio.server(handlers=handlers, options=options)

    async def start(self, tls: grpc.ServerCredentials | None) -> None:
        if tls:
            self._server.add_secure_port(self._address, tls)
        else:
            self._server.add_insecure_port(self._address)
        self._keeping_turns = asyncio.create_task(self._turns.run())
        await self._server.start()

    async def stop(self) -> None:
        await self._server.stop(grace=2)
        self._keeping_turns.cancel()

    async def _check(self, _: object, context: Context) -> bytes:
        return _SERVING if self._is_ready() else _NOT_SERVING

    async def _export(self, signal: Signal, _: object, context: Context) -> bytes:
        headers = [(name, str(value)) for name, value in context.invocation_metadata() or ()]
        answer = await self._intake.export(signal, headers, partial(self._read, context))
        if answer.status == HTTPStatus.OK:
            if answer.exchange:
                context.set_trailing_metadata(((HEADER, answer.exchange),))
            return response_body(answer.rejected, answer.message)
        # Not `abort`, whose exception keeps the request's bytes alive in a reference cycle.
        context.set_code(code := CODES[answer.status])
        context.set_details(answer.message)
        if code == grpc.StatusCode.UNAVAILABLE:
            trailers = retry_trailers(code.value[0], answer.message, RETRY_SECONDS)
            context.set_trailing_metadata(trailers)
        return b""

    async def _read(self, context: Context, upload: Upload) -> Body:
        try:
            data = await self._turns.take(upload, context.read)
        except asyncio.CancelledError:
            if upload.deadline and not upload.deadline.expired():
                self._intake.refuse(Refusal(HTTPStatus.BAD_REQUEST, "unread", _UNREAD))
            raise
        if not isinstance(data, bytes):
            raise Refusal(HTTPStatus.BAD_REQUEST, "unread", _UNREAD)
        self._intake.uploads.resize(upload, len(data))
        return Body(data, _ENCODINGS.get(data[:1], "identity"))


def _handler(service: str, method: str, function: Any) -> grpc.GenericRpcHandler:
    handler: Any = grpc.stream_unary_rpc_method_handler(function)
    return grpc.method_handlers_generic_handler(service, {method: handler})
