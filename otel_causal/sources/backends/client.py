"""Ask a backend for JSON, gently. No message here may quote a header or a login."""

from __future__ import annotations

import asyncio
import os
import re
import ssl
import time
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, TypeVar

import aiohttp
from yarl import URL

from otel_causal.basics import SECOND, InputError, OverLimit
from otel_causal.connections import (
    backoff,
    login_in,
    proxy_for,
    redacted,
    seconds_to_wait,
    tls_context,
)
from otel_causal.sources.backends.backend import Backend
from otel_causal.sources.formats.documents import loads

_Result = TypeVar("_Result")

AT_ONCE = 4
_ATTEMPTS, _LONGEST_WAIT, _MOST_REDIRECTS = 4, 300, 5
_RETRYING = 0.7, 10  # the first and the longest pause, in seconds
_BUSY, _REDIRECTS = (429, 502, 503, 504), (301, 302, 303, 307, 308)
_TO_HTTPS = ("http", 80), ("https", 443)
_HEADER_NAME, _HEADER_VALUE = re.compile(r"[A-Za-z0-9._-]+"), re.compile(r"[ -~]+")
_SAID, _CLICKHOUSE_ERROR = 4096, re.compile(r"Code: \d+\. DB::Exception: .*")
_NO_LOGIN = "Give a token with --header, or a login in the address"


class Unexpected(InputError):
    """An answer that is not what was asked for, though another question might get one."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class _Again(Exception):
    def __init__(self, reason: str, delay: float = 0) -> None:
        super().__init__(reason)
        self.delay = delay


class Client:
    def __init__(self, backend: Backend, tell: Callable[[str], object]) -> None:
        url = address_of(backend.root)
        self.root, self._backend, self._tell = str(url.with_user(None)).rstrip("/"), backend, tell
        self._headers = _headers(backend.headers, url)
        self._secrets = [*self._headers.values(), *login_in(url), *login_in(proxy_for(url))]
        authority = Path(backend.ca_file) if backend.ca_file else None
        self._tls = tls_context(ssl.Purpose.SERVER_AUTH, authority, None, None)
        self._places, self._resume_at = asyncio.Semaphore(AT_ONCE), 0.0

    async def __aenter__(self) -> Client:
        timeout = aiohttp.ClientTimeout(self._backend.timeout_ns / SECOND)
        self._session = aiohttp.ClientSession(timeout=timeout)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    def without_secrets(self, text: str) -> str:
        return redacted(text, self._secrets)

    async def get(self, path: str, query: Mapping[str, Any] | None = None) -> Any:
        return await self.post(path, query, None)

    async def post(self, path: str, query: Mapping[str, Any] | None, sent: object) -> Any:
        """It may be repeated, so it must only read. With nothing to send, it is a GET."""
        url, waited, attempt = URL(self.root + path).with_query(query), 0.0, 0
        pauses = backoff(*_RETRYING)
        async with self._places:
            while True:
                while (delay := self._resume_at - time.monotonic()) > 0:
                    await asyncio.sleep(delay)
                try:
                    return await self._follow(url, sent)
                except _Again as again:
                    waited += (delay := max(again.delay, next(pauses)))
                    self._pause(again, delay, attempt := attempt + 1, waited)

    def _pause(self, again: _Again, delay: float, attempts: int, waited: float) -> None:
        """For all requests, since a backend that is busy for one is busy for the rest."""
        if again.delay > _LONGEST_WAIT:
            raise InputError(f"{again}, and it asks to wait {again.delay:,.0f} s") from None
        if waited > _LONGEST_WAIT or (attempts >= _ATTEMPTS and not again.delay):
            raise InputError(f"{again}, {attempts} times in a row") from None
        if delay >= 5 and self._resume_at < time.monotonic():
            self._tell(f"{again}; waiting {delay:.0f} s.")
        self._resume_at = max(self._resume_at, time.monotonic() + delay)

    async def _follow(self, url: URL, sent: object) -> Any:
        for _ in range(_MOST_REDIRECTS):
            reply, body = await self._ask(url, sent)
            if reply.status not in _REDIRECTS:
                return self._content(reply, body)
            url = self._redirected(url, reply)
        raise Unexpected("it redirects again and again, as a login page would", reply.status)

    def _redirected(self, url: URL, reply: aiohttp.ClientResponse) -> URL:
        """Headers go to no other host or port, but they may follow from HTTP to HTTPS."""
        where = "an address that is not valid"
        with suppress(ValueError):
            target = url.join(URL(reply.headers.get("Location", "")))
            ends = (url.scheme, url.port), (target.scheme, target.port)
            if target.host == url.host and (ends[0] == ends[1] or ends == _TO_HTTPS):
                return target.with_user(None)
            where = self.without_secrets(str(target.origin()))
        told = f"it redirects to {where}, perhaps to log in, which was not followed. {_NO_LOGIN}"
        raise Unexpected(told, reply.status)

    async def _ask(self, url: URL, sent: object) -> tuple[aiohttp.ClientResponse, bytearray]:
        body, most = bytearray(), self._backend.max_answer
        try:
            async with self._session.request(
                "GET" if sent is None else "POST",
                url,
                json=sent,
                headers={"accept": "application/json"} | self._headers,
                ssl=self._tls,
                proxy=proxy_for(url),
                allow_redirects=False,
            ) as reply:
                async for chunk in reply.content.iter_any():
                    body += chunk
                    if len(body) > most:
                        raise OverLimit(f"an answer is over --max-answer, {most:,} bytes")
                return reply, body
        except TimeoutError:
            seconds = self._backend.timeout_ns / SECOND
            raise InputError(f"timed out: no whole answer in {seconds:g} s (--timeout)") from None
        except aiohttp.ClientError as error:
            if late := self._late_error(body):
                raise InputError(f"its answer broke off{late}") from None
            raise meaning_of(error) from None

    def _content(self, reply: aiohttp.ClientResponse, body: bytearray) -> Any:
        status, path = reply.status, self.without_secrets(reply.url.path)
        is_page = body.lstrip()[:1] == b"<"
        if 200 <= status < 300:
            with suppress(ValueError, RecursionError):
                return loads(body)
            what = "a web page, as a login page is" if is_page else "not JSON, or is cut short"
            raise Unexpected(f"the answer from {path} is {what}{self._late_error(body)}", status)
        said = "" if is_page else " ".join(body[:_SAID].decode(errors="replace").split())
        told = self.without_secrets(f"HTTP {status} from {path}: {said or reply.reason}")
        if status in _BUSY:
            raise _Again(told, max(seconds_to_wait(reply.headers.get("Retry-After", "")), 0))
        if status in (401, 403):
            told += ". It refused the credentials" if self._headers else f". {_NO_LOGIN}"
        raise Unexpected(told, status)

    def _late_error(self, body: bytearray) -> str:
        """ClickHouse writes one after as much of its answer as it has already sent."""
        error = _CLICKHOUSE_ERROR.search(body[-_SAID:].decode(errors="replace"))
        return f": {self.without_secrets(error[0])}" if error else ""


def run_to_its_end(job: Coroutine[Any, Any, _Result]) -> _Result:
    """On a thread, since a notebook's own thread already runs a loop."""
    with closing(asyncio.new_event_loop()) as loop, ThreadPoolExecutor(1) as thread:
        task = loop.create_task(job)
        try:
            return thread.submit(loop.run_until_complete, task).result()
        finally:
            loop.call_soon_threadsafe(task.cancel)


def meaning_of(error: aiohttp.ClientError) -> Exception:
    """Not the error's own text, which may quote a proxy's login."""
    match error:
        case aiohttp.ClientConnectorCertificateError():
            cause = getattr(error.certificate_error, "verify_message", "")
            return InputError(f"its certificate is not trusted: {cause}. See --ca-file")
        case aiohttp.ClientSSLError():
            return InputError("TLS failed; if it speaks plain HTTP, use http://")
        case aiohttp.ClientConnectorError():
            whom = " to the proxy" * isinstance(error, aiohttp.ClientProxyConnectionError)
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            return InputError(f"cannot connect{whom}: {cause}")
        case aiohttp.ClientHttpProxyError():
            return InputError(f"the proxy answered HTTP {error.status}")
        case aiohttp.ClientResponseError():
            return InputError("its answer is not HTTP/1.1; give the query API's port, not gRPC's")
        case aiohttp.ClientPayloadError():
            return _Again("its answer was cut short")
    return _Again("it closed the connection with no answer")


def address_of(text: str) -> URL:
    with suppress(ValueError):
        if (url := URL(text)).scheme in ("http", "https") and url.host:
            return url
    raise InputError(
        "expected a backend's address with http:// or https://, such as http://jaeger:16686"
        + ". Percent-encode a password" * ("@" in text)
    )


def _headers(given: Mapping[str, str], url: URL) -> dict[str, str]:
    headers = {"authorization": login_in(url)[0]} if url.user else {}
    for number, (name, value) in enumerate(given.items(), 1):
        value = str(value).strip()
        if not (_HEADER_NAME.fullmatch(str(name)) and _HEADER_VALUE.fullmatch(value)):
            raise InputError(f"header {number} is not 'NAME: VALUE', in printable ASCII")
        headers[name.lower()] = value
    return headers
