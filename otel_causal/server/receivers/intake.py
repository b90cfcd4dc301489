"""What happens to a request between a receiver and the pipeline, whichever way it came."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from typing import NamedTuple

from otel_causal.basics import SECOND, InputError, OverLimit
from otel_causal.report.limiter import Limiter
from otel_causal.report.words import duration
from otel_causal.server.exchange import HEADER, Exchanges
from otel_causal.server.metrics import Metrics
from otel_causal.server.pipeline import Busy, Pipeline
from otel_causal.server.receivers.bodies import Body, protobuf_of
from otel_causal.server.receivers.uploads import Upload, Uploads
from otel_causal.server.relay import Confirmation
from otel_causal.server.security import NO_TOKEN, Security
from otel_causal.server.tenants import Tenants
from otel_causal.settings import Settings
from otel_causal.spans.encode import LARGEST_REQUEST
from otel_causal.spans.pieces import Limits, Pieces, Tenant
from otel_causal.spans.schema import Signal

log = logging.getLogger(__name__)

RETRY_SECONDS = 2
_BAD_IDS = "a trace id must be 16 bytes and a span id 8, and neither may be zero"
_CORRUPT = "a record is corrupt, or its values are nested too deeply"
_LARGEST_QUICK_JSON = 2**18
_SPARE_ROOM = 2**23  # for small uploads, beside the largest


class Refusal(Exception):
    """`reason` labels its count."""

    def __init__(self, status: HTTPStatus, reason: str, message: str) -> None:
        super().__init__(message)
        self.status, self.reason = status, reason


class Answer(NamedTuple):
    status: HTTPStatus = HTTPStatus.OK
    message: str = ""
    rejected: int = 0  # records left out of a request that was accepted
    exchange: str = ""


Read = Callable[[Upload], Awaitable[Body]]
Accept = Callable[[Pieces], Awaitable[Confirmation | None]]
Headers = Sequence[tuple[str, str]]  # with names in lower case


class _Accepted(NamedTuple):
    answer: Answer
    confirm: Confirmation | None


class Intake:
    def __init__(
        self,
        settings: Settings,
        security: Security,
        pipeline: Pipeline,
        accept: Accept,
        metrics: Metrics,
        exchanges: Exchanges,
    ) -> None:
        self._settings, self._security, self._pipeline = settings, security, pipeline
        self._accept, self._metrics, self._exchanges = accept, metrics, exchanges
        self._tenants = Tenants(settings)
        self._limits = Limits.of(settings.max_records)
        room = max(settings.max_memory // 4, settings.largest_request) + _SPARE_ROOM
        self.uploads = Uploads(room, pipeline.make_room)
        self._large = asyncio.Lock()  # one at a time, since each is copied on its way
        self._thread = ThreadPoolExecutor(1)  # which a sender that gives up cannot free early
        self._telling = Limiter(10, 60, time.monotonic)

    async def export(self, signal: Signal, headers: Headers, read: Read) -> Answer:
        received = time.time_ns()
        upload = Upload(asyncio.timeout(self._settings.upload_timeout / SECOND or None))
        try:
            if not self._security.allows(dict(headers).get("authorization", "")):
                raise Refusal(HTTPStatus.UNAUTHORIZED, "unauthorised", NO_TOKEN)
            if self._pipeline.has_no_place_for(signal):
                return self._unsupported(signal)
            answer, confirm = await self._receive(signal, self._tenants.of(headers), upload, read)
            self.uploads.resize(upload, 0)
            if confirm:
                await confirm()
        except Busy as busy:
            return Answer(HTTPStatus.SERVICE_UNAVAILABLE, str(busy))
        except (Refusal, InputError, TimeoutError) as error:
            return self.refuse(self._as_refusal(error, upload))
        finally:
            self.uploads.resize(upload, 0)
        question = dict(headers).get(HEADER, "")
        return answer._replace(exchange=question and self._exchanges.answer(question, received))

    def _unsupported(self, signal: Signal) -> Answer:
        """As the backends themselves would answer."""
        told = f"no exporter takes {signal}"
        if self._settings.from_:
            told = "this instance follows a backend, and takes only probes"
        if self._telling.allows(("unsupported", signal)):
            log.warning("Refused a request: %s.", told)
        return Answer(HTTPStatus.NOT_FOUND, told)

    async def _receive(
        self, signal: Signal, tenant: Tenant, upload: Upload, read: Read
    ) -> _Accepted:
        """A request that would keep the loop busy is decoded on a thread."""
        assert upload.deadline
        async with upload.deadline:
            body = await read(upload)
            quick = _LARGEST_QUICK_JSON if body.is_json else LARGEST_REQUEST
            data = body.decompressed(min(quick, self._settings.largest_request))
            if data is None:
                await self._large.acquire()
        upload.deadline = None
        if data is not None:
            return await self._hand_over(self._decoded(signal, data, body.is_json), tenant, upload)
        try:
            loop = asyncio.get_running_loop()
            request = await loop.run_in_executor(self._thread, self._decoded_large, signal, body)
            del body
            return await self._hand_over(request, tenant, upload)
        finally:
            self._large.release()

    def _decoded_large(self, signal: Signal, body: Body) -> Pieces:
        if (data := body.decompressed(self._settings.largest_request)) is None:
            raise self.too_large()
        return self._decoded(signal, data, body.is_json)

    def _decoded(self, signal: Signal, data: bytes, is_json: bool) -> Pieces:
        protobuf = protobuf_of(signal, data, self._limits.fields) if is_json and data else data
        # OTLP says to ignore unknown keys, so a misspelt one is no error. It still loses all.
        if protobuf is None and self._telling.allows(signal):
            log.warning("A JSON request to /v1/%s held nothing under OTLP's keys.", signal)
        return self._pipeline.prepare(signal, protobuf or b"", self._limits)

    async def _hand_over(self, request: Pieces, tenant: Tenant, upload: Upload) -> _Accepted:
        self.uploads.resize(upload, request.size)
        confirm = await self._accept(request._replace(tenant=tenant)) if request.pieces else None
        self._metrics.record_accepted(request)
        causes = [_BAD_IDS] * bool(request.bad_ids) + [_CORRUPT] * bool(request.corrupt)
        answer = Answer(HTTPStatus.OK, "; ".join(causes), request.bad_ids + request.corrupt)
        return _Accepted(answer, confirm)

    def too_large(self) -> OverLimit:
        return OverLimit(f"the limit is {self._settings.largest_request:,} bytes")

    def _as_refusal(self, error: Exception, upload: Upload) -> Refusal:
        later = HTTPStatus.SERVICE_UNAVAILABLE
        match error:
            case Refusal():
                return Refusal(error.status, error.reason, str(error))  # with no traceback
            case OverLimit():
                told = f"request too large: {error}"
                return Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "too_large", told)
            case InputError():
                return Refusal(HTTPStatus.BAD_REQUEST, "undecodable", str(error))
            case _ if upload.was_crowded_out:
                return Refusal(later, "crowded", "too many large or slow uploads at once")
        limit = duration(self._settings.upload_timeout)
        return Refusal(later, "stalled", f"the upload took over {limit} (--upload-timeout)")

    def refuse(self, refusal: Refusal) -> Answer:
        self._metrics.bad_requests.add((refusal.reason,))
        if self._telling.allows(refusal.reason):
            log.warning("Refused a request: %s.", refusal)
        return Answer(refusal.status, str(refusal))
