"""The pages for operators: the report, the clocks, metrics and probes."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

from aiohttp import web
from prometheus_client.exposition import choose_encoder

from otel_causal.report import data
from otel_causal.report.verdict import caveats, headline_of
from otel_causal.server.live_report import LiveReport
from otel_causal.server.metrics import Metrics
from otel_causal.server.probes import Probes
from otel_causal.server.security import NO_TOKEN, Security


class Admin:
    def __init__(
        self,
        security: Security,
        report: LiveReport,
        probes: Probes,
        metrics: Metrics,
        is_ready: Callable[[], bool],
    ) -> None:
        self._security, self._live, self._metrics = security, report, metrics
        self._probes, self._is_ready = probes, is_ready
        self._making_a_page = asyncio.Lock()  # one at a time, to bound their memory
        self.application = web.Application()
        self.application.add_routes(
            [
                web.get("/", self._report),
                web.get("/clocks", self._clocks),
                web.get("/metrics", self._scrape),
                web.get("/healthz", self._alive),
                web.get("/readyz", self._ready),
            ]
        )

    def _require_token(self, request: web.Request) -> None:
        if not self._security.allows(request.headers.get("Authorization", "")):
            challenge = {"WWW-Authenticate": 'Basic realm="otel-causal: the token is the password"'}
            raise web.HTTPUnauthorized(headers=challenge, text=NO_TOKEN)

    async def _report(self, request: web.Request) -> web.Response:
        self._require_token(request)
        async with self._making_a_page:
            page = await asyncio.to_thread(self._live.page_maker())
        return web.Response(text=page, content_type="text/html")

    async def _clocks(self, request: web.Request) -> web.Response:
        self._require_token(request)
        findings = self._live.findings()
        report: dict[str, object] = {
            "summary": headline_of(findings).summary,
            "caveats": list(caveats(findings)),
        }
        report |= {"hops": data.hops(findings), **data.clocks_report(findings.survey)}
        return web.json_response(report | {"probes": self._probes.as_json()})

    async def _scrape(self, request: web.Request) -> web.Response:
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        body = encode(self._metrics.registry)
        return web.Response(body=body, headers={"Content-Type": content_type})

    async def _alive(self, request: web.Request) -> web.Response:
        return web.Response(text="alive\n")

    async def _ready(self, request: web.Request) -> web.Response:
        # A full sidecar stays ready: its 503s say when to retry, which a lost endpoint cannot.
        if self._is_ready():
            return web.Response(text="ready\n")
        return web.Response(status=503, text="not accepting spans\n")
