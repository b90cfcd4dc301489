"""OTLP over HTTP, as protobuf."""

from __future__ import annotations

import time
from email.utils import mktime_tz, parsedate_tz
from http import HTTPStatus

import aiohttp
from yarl import URL

from otel_causal.otlp.schema import SIGNALS, Signal
from otel_causal.server.exporters.sender import (
    TIMEOUT_SECONDS,
    Batch,
    Rejected,
    Retry,
    TooLarge,
    raise_for_partial_success,
)
from otel_causal.server.status import status_message

_RETRYABLE = (429, 502, 503, 504)
_LONGEST_REPLY = 2**16


class HttpSender:
    def __init__(self, url: URL) -> None:
        base = url.path.rstrip("/").removesuffix("/v1/traces")
        self._urls: dict[Signal, URL] = {
            signal: url.with_path(f"{base}/v1/{signal}").with_query(url.query) for signal in SIGNALS
        }
        self._session = aiohttp.ClientSession(
            headers={"Content-Type": "application/x-protobuf"},
            timeout=aiohttp.ClientTimeout(TIMEOUT_SECONDS),
        )

    async def send(self, batch: Batch) -> None:
        url = self._urls[batch.signal]
        try:
            # A redirect followed as a GET would look like a delivery.
            async with self._session.post(url, data=batch.data, allow_redirects=False) as reply:
                body = await reply.content.read(_LONGEST_REPLY)
        except aiohttp.ClientResponseError:
            raise Retry("its answer is not HTTP/1.1; if it speaks gRPC, use grpc://") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            # Not the error's own text, which may quote the URL and its password.
            cause = error.os_error if isinstance(error, aiohttp.ClientConnectorError) else ""
            raise Retry(f"{type(error).__name__} {cause}".strip()) from None
        if 200 <= reply.status < 300:
            return raise_for_partial_success(body)
        reason = f"HTTP {reply.status} from {url.path}: {status_message(body) or reply.reason}"
        if reply.status in _RETRYABLE:
            raise Retry(reason, _seconds(reply.headers.get("Retry-After", "")))
        too_large = reply.status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE or "too large" in reason
        raise TooLarge(reason) if too_large else Rejected(reason)

    async def close(self) -> None:
        await self._session.close()


def _seconds(retry_after: str) -> float:
    if retry_after.isdecimal():
        return float(retry_after)
    date = parsedate_tz(retry_after)
    return mktime_tz(date) - time.time() if date else 0
