"""OTLP over HTTP, as protobuf."""

from __future__ import annotations

import asyncio
import base64
import gzip
import io
import time
from email.utils import mktime_tz, parsedate_tz
from http import HTTPStatus

import aiohttp
from yarl import URL

from otel_causal.server.exchange import HEADER
from otel_causal.server.exporters.environment import Options
from otel_causal.server.exporters.sender import (
    Batch,
    Rejected,
    Retry,
    TooLarge,
    raise_for_partial_success,
    redacted,
)
from otel_causal.server.status import status_message

_RETRYABLE = (429, 502, 503, 504)
_LONGEST_REPLY = 2**16


class HttpSender:
    def __init__(self, url: URL, options: Options) -> None:
        self._url, self._options = url.with_user(None), options
        self._tls = options.tls if url.scheme == "https" else True
        self._headers = {"content-type": "application/x-protobuf"} | options.headers
        if url.user:
            login = base64.b64encode(f"{url.user}:{url.password or ''}".encode()).decode()
            self._headers["authorization"] = f"Basic {login}"
        self._secrets = [*options.headers.values(), url.password or "", *url.query.values()]
        self._secrets.append(self._headers.get("authorization", ""))
        self._session: aiohttp.ClientSession | None = None

    async def send(self, batch: Batch, question: str = "") -> str:
        data = (
            await asyncio.to_thread(gzip.compress, batch.data, 1)
            if self._options.gzip and batch.data
            else batch.data
        )
        self._session = self._session or aiohttp.ClientSession(
            headers=self._headers, timeout=aiohttp.ClientTimeout(self._options.timeout)
        )
        headers = {HEADER: question} if question else {}
        headers |= {"content-encoding": "gzip"} if data is not batch.data else {}
        # A redirect followed as a GET would look like a delivery.
        post = self._session.post(
            self._url, data=io.BytesIO(data), headers=headers, ssl=self._tls, allow_redirects=False
        )
        try:
            async with post as reply:
                body = await reply.content.read(_LONGEST_REPLY)
        except aiohttp.ClientResponseError:
            raise Retry("its answer is not HTTP/1.1; if it speaks gRPC, use grpc://") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            # Not the error's own text, which may quote a key in the URL.
            cause = error.os_error if isinstance(error, aiohttp.ClientConnectorError) else ""
            raise Retry(f"{type(error).__name__} {cause}".strip()) from None
        if 200 <= reply.status < 300:
            if reply.content_type == "text/html" and body:
                raise Retry("it answered with a web page, as a login proxy would")
            raise_for_partial_success(body, self._secrets)
            return reply.headers.get(HEADER, "")
        said = redacted(status_message(body) or reply.reason or "", self._secrets)
        reason = f"HTTP {reply.status} from {self._url.path}: {said}"
        if reply.status in _RETRYABLE:
            raise Retry(reason, _seconds(reply.headers.get("Retry-After", "")))
        too_large = reply.status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE or "too large" in reason
        raise TooLarge(reason) if too_large else Rejected(reason)

    async def close(self) -> None:
        if self._session:
            await self._session.close()


def _seconds(retry_after: str) -> float:
    if retry_after.isdecimal():
        return float(retry_after)
    date = parsedate_tz(retry_after)
    return mktime_tz(date) - time.time() if date else 0
