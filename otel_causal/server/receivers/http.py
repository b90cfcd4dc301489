"""The OTLP/HTTP receiver: protobuf or JSON, plain or compressed, from servers or browsers."""

from __future__ import annotations

from fnmatch import fnmatchcase
from functools import partial
from http import HTTPStatus

from aiohttp import web

from otel_causal.compression import DECOMPRESSORS
from otel_causal.server.exchange import HEADER
from otel_causal.server.receivers.bodies import Body
from otel_causal.server.receivers.intake import RETRY_SECONDS, Answer, Intake, Refusal
from otel_causal.server.receivers.uploads import Upload
from otel_causal.server.status import CODES, response_body, status_body
from otel_causal.settings import Settings
from otel_causal.spans.schema import SIGNALS, Signal

_JSON, _PROTOBUF = "application/json", "application/x-protobuf"
_REJECTED = {"traces": "Spans", "metrics": "DataPoints", "logs": "LogRecords"}


class HttpReceiver:
    def __init__(self, settings: Settings, intake: Intake) -> None:
        self._intake, self._limit = intake, settings.largest_request
        self._origins = settings.cors_origin
        self.application = web.Application()
        for signal in SIGNALS:
            self.application.router.add_post(f"/v1/{signal}", partial(self._export, signal))
            self.application.router.add_options(f"/v1/{signal}", self._preflight)

    async def _export(self, signal: Signal, request: web.Request) -> web.Response:
        given = [(name.lower(), value) for name, value in request.headers.items()]
        answer = await self._intake.export(signal, given, partial(self._read, request))
        headers = self._cors(request) | ({HEADER: answer.exchange} if answer.exchange else {})
        if answer.status == HTTPStatus.SERVICE_UNAVAILABLE:
            headers["Retry-After"] = str(RETRY_SECONDS)
        if request.content_type != _PROTOBUF:
            return web.json_response(
                _as_json(signal, answer), status=answer.status, headers=headers
            )
        body = _as_protobuf(answer)
        return web.Response(
            body=body, status=answer.status, headers=headers, content_type=_PROTOBUF
        )

    async def _read(self, request: web.Request, upload: Upload) -> Body:
        encoding = request.headers.get("Content-Encoding", "").lower() or "identity"
        if request.content_type not in (_JSON, _PROTOBUF):
            raise _unsupported(f"Content-Type must be {_PROTOBUF} or {_JSON}")
        if encoding not in DECOMPRESSORS:
            raise _unsupported(f"Content-Encoding must be one of {', '.join(DECOMPRESSORS)}")
        chunks: list[bytes] = []
        try:
            while max(request.content_length or 0, upload.size) <= self._limit:
                if not (chunk := await request.content.readany()):
                    return Body(b"".join(chunks), encoding, request.content_type == _JSON)
                chunks.append(chunk)
                self._intake.uploads.resize(upload, upload.size + len(chunk))
            raise self._intake.too_large()
        finally:
            chunks.clear()  # an exception would keep them until the next collection

    async def _preflight(self, request: web.Request) -> web.Response:
        if not (headers := self._cors(request)):
            return web.Response(status=403, text="this origin is not named by --cors-origin\n")
        headers["Access-Control-Allow-Methods"] = "POST"
        asked = request.headers.get("Access-Control-Request-Headers", "")
        headers |= {"Access-Control-Allow-Headers": asked, "Access-Control-Max-Age": "7200"}
        return web.Response(status=204, headers=headers)

    def _cors(self, request: web.Request) -> dict[str, str]:
        origin = request.headers.get("Origin", "")
        if not origin or not any(fnmatchcase(origin.lower(), one) for one in self._origins):
            return {}
        return {
            "Access-Control-Allow-Origin": origin,
            "Access-Control-Allow-Credentials": "true",  # sendBeacon always sends them
            "Access-Control-Expose-Headers": "Retry-After",
            "Vary": "Origin",
        }


def _unsupported(message: str) -> Refusal:
    return Refusal(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "undecodable", message)


def _as_protobuf(answer: Answer) -> bytes:
    if answer.status == HTTPStatus.OK:
        return response_body(answer.rejected, answer.message)
    return status_body(CODES[answer.status].value[0], answer.message)


def _as_json(signal: Signal, answer: Answer) -> dict[str, object]:
    if answer.status != HTTPStatus.OK:
        return {"code": CODES[answer.status].value[0], "message": answer.message}
    partial = {f"rejected{_REJECTED[signal]}": str(answer.rejected), "errorMessage": answer.message}
    return {"partialSuccess": partial} if answer.rejected else {}
