"""The pages for operators: metrics and probes."""

from __future__ import annotations

from aiohttp import web
from prometheus_client.exposition import choose_encoder

from otel_causal.server.metrics import Metrics
from otel_causal.server.pipeline import Pipeline


class Admin:
    def __init__(self, pipeline: Pipeline, metrics: Metrics) -> None:
        self.listening = False
        self._pipeline, self._metrics = pipeline, metrics
        self.application = web.Application()
        self.application.add_routes(
            [
                web.get("/metrics", self._scrape),
                web.get("/healthz", self._alive),
                web.get("/readyz", self._ready),
            ]
        )

    async def _scrape(self, request: web.Request) -> web.Response:
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        body = encode(self._metrics.registry)
        return web.Response(body=body, headers={"Content-Type": content_type})

    async def _alive(self, request: web.Request) -> web.Response:
        return web.Response(text="alive\n")

    async def _ready(self, request: web.Request) -> web.Response:
        # A full sidecar stays ready: its 503s say when to retry, which a lost endpoint cannot.
        if self.listening and self._pipeline.accepting:
            return web.Response(text="ready\n")
        return web.Response(status=503, text="not accepting spans\n")
