"""Pass every request to the one backend, and its answer back. Only traces are looked into."""

from __future__ import annotations

import asyncio
import logging
import signal
import ssl
from contextlib import suppress

import aiohttp
from aiohttp import web
from yarl import URL

from otel_causal.basics import SECOND, InputError
from otel_causal.compression import DECOMPRESSORS, decompressed
from otel_causal.connections import proxy_for, tls_context
from otel_causal.proxy import headers
from otel_causal.proxy.answers import Answer, Route, opened, route_of
from otel_causal.proxy.headers import Headers
from otel_causal.proxy.periods import Asker
from otel_causal.proxy.repairing import Repairing
from otel_causal.settings import Settings
from otel_causal.sources.backends.backend import Backend
from otel_causal.sources.backends.client import address_of, meaning_of

log = logging.getLogger(__name__)

_HEALTH = "/-/otel-causal/healthz"
_NOT_OURS_TO_ADD = "Accept", "Accept-Encoding", "Content-Type", "User-Agent"


async def run(settings: Settings) -> None:
    """Until SIGTERM or SIGINT."""
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    seconds = settings.timeout / SECOND
    async with aiohttp.ClientSession(
        cookie_jar=aiohttp.DummyCookieJar(),  # or one user's login would serve the next
        auto_decompress=False,
        skip_auto_headers=_NOT_OURS_TO_ADD,
        timeout=aiohttp.ClientTimeout(connect=seconds, sock_read=seconds),
    ) as session:
        proxy = Proxy(settings, session)
        runner = web.ServerRunner(
            web.Server(proxy.answer, access_log=None, auto_decompress=False), shutdown_timeout=2
        )
        await runner.setup()
        try:
            await web.TCPSite(runner, *settings.listen).start()
        except OSError as error:
            cause = str(error.strerror).rpartition(": ")[2]
            raise InputError(f"cannot listen on {settings.listen} (--listen): {cause}") from None
        log.info("Open http://%s in place of %s.", settings.listen, proxy.root)
        await stop.wait()
        await runner.cleanup()


class Proxy:
    def __init__(self, settings: Settings, session: aiohttp.ClientSession) -> None:
        self.root = address_of(Backend(settings.from_ or "").root)
        if self.root.user:
            raise InputError(
                "--from has a login, which every user would share. Each sends their own"
            )
        self._origin, self._base = str(self.root.origin()), self.root.raw_path.rstrip("/")
        self._tls = tls_context(ssl.Purpose.SERVER_AUTH, settings.ca_file, None, None)
        self._session, self._via = session, proxy_for(self.root)
        self._most, self._repairing = settings.max_answer, Repairing(settings)

    async def answer(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.path == _HEALTH:
            return web.Response(text="alive\n")
        url, sent = self._url_for(request), headers.end_to_end(request.headers)
        route = route_of(url.raw_path, request.query) if request.method == "GET" else None
        if route:  # a browser also accepts compressions that we cannot undo
            takes_gzip = "gzip" in request.headers.get("Accept-Encoding", "")
            sent = headers.replaced(sent, "Accept-Encoding", "gzip" if takes_gzip else "identity")
        try:
            async with self._session.request(
                request.method,
                url,
                headers=sent,
                data=request.content if request.body_exists else None,
                ssl=self._tls,
                proxy=self._via,
                allow_redirects=False,
            ) as reply:
                if not route or reply.status != web.HTTPOk.status_code:
                    return await self._stream(request, reply)
                body = await self._head_of(reply)
                if len(body) > self._most:
                    return await self._stream(request, reply, body)
        except TimeoutError:
            return self._failure(web.HTTPGatewayTimeout.status_code, "it timed out (--timeout)")
        except aiohttp.ClientError as error:
            return self._failure(web.HTTPBadGateway.status_code, str(meaning_of(error)))
        if repaired := await self._repaired(body, reply, route, sent):
            return web.Response(body=repaired, headers=headers.for_a_new_body(self._back(reply)))
        return web.Response(body=body, headers=self._back(reply))

    def _url_for(self, request: web.BaseRequest) -> URL:
        """A UI that is served under a path asks for its files with that path. Grafana does not."""
        target = request.rel_url.raw_path_qs
        if not target.startswith("/") or ".." in request.path.replace("\\", "/").split("/"):
            raise web.HTTPBadRequest(text="otel-causal passes on only paths under its backend\n")
        has_base = f"{request.rel_url.raw_path}/".startswith(f"{self._base}/")
        return URL(self._origin + ("" if has_base else self._base) + target, encoded=True)

    def _back(self, reply: aiohttp.ClientResponse) -> Headers:
        """A redirect within the backend must not lead the user away from the proxy."""
        back, location = headers.end_to_end(reply.headers), reply.headers.get("Location", "")
        if location.startswith(f"{self._origin}/"):
            return headers.replaced(back, "Location", location.removeprefix(self._origin))
        return back

    async def _head_of(self, reply: aiohttp.ClientResponse) -> bytes:
        """All of it, or else a little more than the limit."""
        body = bytearray()
        while len(body) <= self._most and (chunk := await reply.content.readany()):
            body += chunk
        return bytes(body)

    async def _stream(
        self, request: web.BaseRequest, reply: aiohttp.ClientResponse, head: bytes = b""
    ) -> web.StreamResponse:
        response = web.StreamResponse(
            status=reply.status, reason=reply.reason, headers=self._back(reply)
        )
        try:
            await response.prepare(request)
            await response.write(head)
            async for chunk in reply.content.iter_any():
                await response.write(chunk)
        except (aiohttp.ClientError, OSError):
            if request.transport:  # so that an answer that was cut short does not look whole
                request.transport.abort()
        return response

    async def _repaired(
        self, body: bytes, reply: aiohttp.ClientResponse, route: Route, sent: Headers
    ) -> bytes | None:
        """None if it is to pass as it came."""
        answer = await asyncio.to_thread(self._opened, body, reply, route)
        if not answer or not answer.spans:
            return None
        asker = Asker(answer.backend, self._origin + route.base, headers.identity(sent))
        is_changed = await self._repairing.edit(answer, asker)
        return await asyncio.to_thread(answer.encode) if is_changed else None

    def _opened(self, body: bytes, reply: aiohttp.ClientResponse, route: Route) -> Answer | None:
        encoding = reply.headers.get("Content-Encoding", "identity").lower()
        with suppress(InputError):
            if encoding in DECOMPRESSORS and (plain := decompressed(body, encoding, self._most)):
                return opened(plain, reply.content_type, route)
        return None

    def _failure(self, status: int, cause: str) -> web.Response:
        return web.Response(
            status=status, text=f"otel-causal has no answer from {self.root}: {cause}\n"
        )
