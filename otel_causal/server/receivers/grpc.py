"""The OTLP/gRPC receiver. Requests stay bytes: the pipeline chooses how to parse them."""

from __future__ import annotations

import time
from functools import partial
from typing import Any

import grpc

from otel_causal.basics import InputError
from otel_causal.server.exchange import HEADER, Exchanges
from otel_causal.server.metrics import Metrics
from otel_causal.server.pipeline import Accept, Busy
from otel_causal.server.security import NO_TOKEN, Security
from otel_causal.server.status import retry_trailers
from otel_causal.settings import Settings
from otel_causal.spans.schema import GRPC_SERVICES, Signal


class GrpcReceiver:
    def __init__(
        self,
        settings: Settings,
        security: Security,
        accept: Accept,
        metrics: Metrics,
        exchanges: Exchanges,
    ) -> None:
        self._address, self._exchanges = str(settings.grpc), exchanges
        self._security, self._accept, self._metrics = security, accept, metrics
        options = [
            ("grpc.max_receive_message_length", min(settings.largest_request, 2**31 - 1)),
            ("grpc.so_reuseport", 0),  # or a second instance would silently share the port
        ]
        handlers = [self._handler(signal, service) for signal, service in GRPC_SERVICES.items()]
        self._server = grpc.aio.server(handlers=handlers, options=options)

    def _handler(self, signal: Signal, service: str) -> grpc.GenericRpcHandler:
        export: Any = grpc.unary_unary_rpc_method_handler(partial(self._export, signal))
        return grpc.method_handlers_generic_handler(service, {"Export": export})

    async def start(self) -> None:
        if self._security.grpc_tls:
            self._server.add_secure_port(self._address, self._security.grpc_tls)
        else:
            self._server.add_insecure_port(self._address)
        await self._server.start()

    async def stop(self) -> None:
        await self._server.stop(grace=2)

    async def _export(
        self, signal: Signal, data: bytes, context: grpc.aio.ServicerContext[bytes, bytes]
    ) -> bytes:
        received, metadata = time.time_ns(), dict(context.invocation_metadata() or ())
        if not self._security.allows(str(metadata.get("authorization", ""))):
            self._metrics.bad_requests.add(("unauthorised",))
            return _fail(context, grpc.StatusCode.UNAUTHENTICATED, NO_TOKEN)
        question = str(metadata.get(HEADER, ""))
        try:
            reply = (
                (await self._accept(signal, data)).as_protobuf() if data or not question else b""
            )
        except InputError as error:
            self._metrics.bad_requests.add(("undecodable",))
            return _fail(context, grpc.StatusCode.INVALID_ARGUMENT, str(error))
        except Busy as busy:
            code = grpc.StatusCode.UNAVAILABLE
            context.set_trailing_metadata(
                retry_trailers(code.value[0], str(busy), busy.retry_after)
            )
            return _fail(context, code, str(busy))
        if question:
            context.set_trailing_metadata(((HEADER, self._exchanges.answer(question, received)),))
        return reply


def _fail(
    context: grpc.aio.ServicerContext[bytes, bytes], code: grpc.StatusCode, message: str
) -> bytes:
    """Not `abort`, whose exception keeps the request's bytes alive in a reference cycle."""
    context.set_code(code)
    context.set_details(message)
    return b""
