"""The OTLP/HTTP receiver: protobuf or JSON, plain or compressed."""

from __future__ import annotations

import gzip
import io
import json
import logging
import time
import zlib
from collections.abc import Callable
from functools import partial

import zstandard
from aiohttp import web
from google.rpc import code_pb2

from otel_causal.basics import InputError
from otel_causal.report.limiter import Limiter
from otel_causal.server.exchange import HEADER, Exchanges
from otel_causal.server.metrics import Metrics
from otel_causal.server.pipeline import Accept, Accepted, Busy
from otel_causal.server.security import NO_TOKEN, Security
from otel_causal.server.status import status_body
from otel_causal.settings import Settings
from otel_causal.spans.json_format import from_json
from otel_causal.spans.schema import SIGNALS, Signal

log = logging.getLogger(__name__)

_JSON, _PROTOBUF = "application/json", "application/x-protobuf"
_RPC_CODES = {
    400: code_pb2.INVALID_ARGUMENT,
    401: code_pb2.UNAUTHENTICATED,
    413: code_pb2.RESOURCE_EXHAUSTED,
    415: code_pb2.INVALID_ARGUMENT,
    503: code_pb2.UNAVAILABLE,
}
# Each stops at a given size, so that a small body cannot inflate to fill memory.
_DECOMPRESSORS: dict[str, Callable[[bytes, int], bytes]] = {
    "identity": lambda body, most: body,
    "gzip": lambda body, most: gzip.GzipFile(fileobj=io.BytesIO(body)).read(most),
    "deflate": lambda body, most: zlib.decompressobj().decompress(body, most),
    "zstd": lambda body, most: (
        zstandard.ZstdDecompressor().stream_reader(body, read_across_frames=True).read(most)
    ),
}


class _Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class HttpReceiver:
    def __init__(
        self,
        settings: Settings,
        security: Security,
        accept: Accept,
        metrics: Metrics,
        exchanges: Exchanges,
    ) -> None:
        self._limit, self._security = settings.largest_request, security
        self._accept, self._metrics, self._exchanges = accept, metrics, exchanges
        self._warnings = Limiter(len(SIGNALS), 3600, time.monotonic)
        self.application = web.Application(client_max_size=self._limit + 1)
        for signal in SIGNALS:
            self.application.router.add_post(f"/v1/{signal}", partial(self._export, signal))

    async def _export(self, signal: Signal, request: web.Request) -> web.Response:
        received, question = time.time_ns(), request.headers.get(HEADER, "")
        try:
            data = await self._protobuf(signal, request)
            accepted = await self._accept(signal, data) if data or not question else Accepted()
        except InputError as error:
            self._metrics.bad_requests.add(("undecodable",))
            return _error(request, 400, str(error))
        except _Refusal as refusal:
            reason = {401: "unauthorised", 413: "too_large"}.get(refusal.status, "undecodable")
            self._metrics.bad_requests.add((reason,))
            return _error(request, refusal.status, str(refusal))
        except Busy as busy:
            response = _error(request, 503, str(busy))
            response.headers["Retry-After"] = str(busy.retry_after)
            return response
        headers = {HEADER: self._exchanges.answer(question, received)} if question else None
        if request.content_type == _JSON:
            return web.json_response(accepted.as_json(), headers=headers)
        return web.Response(body=accepted.as_protobuf(), content_type=_PROTOBUF, headers=headers)

    async def _protobuf(self, signal: Signal, request: web.Request) -> bytes:
        if not self._security.allows(request.headers.get("Authorization", "")):
            raise _Refusal(401, NO_TOKEN)
        if request.content_type not in (_JSON, _PROTOBUF):
            raise _Refusal(415, f"Content-Type must be {_PROTOBUF} or {_JSON}")
        body = await self._body(request)
        if request.content_type == _PROTOBUF or not body:
            return body
        try:
            document = json.loads(body)
        except (ValueError, RecursionError) as error:
            raise InputError(f"not valid JSON: {error}") from None
        data = from_json(signal, document)
        # OTLP says to ignore unknown keys, so a misspelt one is no error. It still loses all.
        if document and not data and self._warnings.allows(signal):
            log.warning("A JSON request to /v1/%s held nothing under OTLP's keys.", signal)
        return data

    async def _body(self, request: web.Request) -> bytes:
        too_large = f"request too large: the limit is {self._limit:,} bytes"
        encoding = request.headers.get("Content-Encoding", "").lower() or "identity"
        if encoding not in _DECOMPRESSORS:
            raise _Refusal(415, "Content-Encoding must be gzip, deflate or zstd")
        if (request.content_length or 0) > self._limit:
            raise _Refusal(413, too_large)
        try:
            body = _DECOMPRESSORS[encoding](await request.read(), self._limit + 1)
        except web.HTTPRequestEntityTooLarge:
            raise _Refusal(413, too_large) from None
        except (OSError, EOFError, zlib.error, zstandard.ZstdError) as error:
            raise InputError(f"the body is not valid {encoding}: {error}") from None
        if len(body) > self._limit:
            raise _Refusal(413, too_large)
        return body


def _error(request: web.Request, status: int, message: str) -> web.Response:
    code = _RPC_CODES[status]
    if request.content_type == _PROTOBUF:
        return web.Response(status=status, body=status_body(code, message), content_type=_PROTOBUF)
    return web.json_response({"code": code, "message": message}, status=status)
