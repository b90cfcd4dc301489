"""OTLP over HTTP, as protobuf or JSON."""

from __future__ import annotations

import asyncio
import gzip
import io
from http import HTTPStatus

import aiohttp
from yarl import URL

from otel_causal.connections import login_in, proxy_for, redacted, seconds_to_wait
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
from otel_causal.server.status import response_of_json, status_message
from otel_causal.server.tenants import secrets_of
from otel_causal.spans.usual_json import to_usual_json

_RETRYABLE, _ABOUT_THE_DATA = (429, 502, 503, 504), (400, 409, 422)
_LONGEST_REPLY = 2**16


class HttpSender:
    def __init__(self, url: URL, options: Options, as_json: bool = False) -> None:
        self._url, self._options, self._as_json = url.with_user(None), options, as_json
        self._tls = options.tls if url.scheme == "https" else True
        self._proxy = proxy_for(url)
        kind = "application/json" if as_json else "application/x-protobuf"
        self._headers = {"content-type": kind} | options.headers
        if url.user:
            self._headers["authorization"] = login_in(url)[0]
        self._secrets = [*options.headers.values(), *url.query.values()]
        self._secrets += *login_in(url), *login_in(self._proxy)
        self._session: aiohttp.ClientSession | None = None

    async def send(self, batch: Batch, question: str = "") -> str:
        data, (signal, tenant) = batch.data, batch.stream
        headers = self._headers | dict(tenant) | ({HEADER: question} if question else {})
        secrets = [*self._secrets, *secrets_of(tenant)]
        if self._as_json:
            data = (
                (await asyncio.to_thread(to_usual_json, signal, data)).encode() if data else b"{}"
            )
        if self._options.gzip and batch.data:
            data = await asyncio.to_thread(gzip.compress, data, 1)
            headers["content-encoding"] = "gzip"
        reply, body = await self._post(data, headers)
        if not 200 <= reply.status < 300:
            raise self._meaning_of(reply, body, secrets)
        if reply.content_type == "text/html" and body:
            raise Retry("it answered with a web page, as a login proxy would")
        is_json = reply.content_type == "application/json"
        raise_for_partial_success(response_of_json(body) if is_json else body, secrets)
        return reply.headers.get(HEADER, "")

    async def _post(
        self, data: bytes, headers: dict[str, str]
    ) -> tuple[aiohttp.ClientResponse, bytes]:
        # Not the session's own headers, which aiohttp would also show to a proxy.
        timeout = aiohttp.ClientTimeout(self._options.timeout)
        self._session = self._session or aiohttp.ClientSession(timeout=timeout)
        try:
            async with self._session.post(
                self._url,
                data=io.BytesIO(data),
                headers=headers,
                ssl=self._tls,
                proxy=self._proxy,
                allow_redirects=False,  # one that was followed as a GET would look like a delivery
            ) as reply:
                return reply, await reply.content.read(_LONGEST_REPLY)
        except aiohttp.ClientHttpProxyError as error:
            raise Retry(f"the proxy answered HTTP {error.status}") from None
        except aiohttp.ClientResponseError:
            raise Retry("its answer is not HTTP/1.1; if it speaks gRPC, use grpc://") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            # Not the error's own text, which may quote a key in the URL.
            cause = error.os_error if isinstance(error, aiohttp.ClientConnectorError) else ""
            raise Retry(f"{type(error).__name__} {cause}".strip()) from None

    def _meaning_of(
        self, reply: aiohttp.ClientResponse, body: bytes, secrets: list[str]
    ) -> Exception:
        said = redacted(status_message(body) or reply.reason or "", secrets)
        reason = f"HTTP {reply.status} from {self._url.path}: {said}"
        if reply.status in _RETRYABLE:
            return Retry(reason, seconds_to_wait(reply.headers.get("Retry-After", "")))
        if reply.status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE or "body too large" in said:
            return TooLarge(reason)
        if reply.status == HTTPStatus.NOT_FOUND:
            return Unsupported(reason)
        return Rejected(reason) if reply.status in _ABOUT_THE_DATA else Declined(reason)

    async def close(self) -> None:
        if self._session:
            await self._session.close()
