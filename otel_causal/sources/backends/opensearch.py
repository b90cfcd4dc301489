"""OpenSearch and Elasticsearch. It only searches, which needs only the right to read."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote

from otel_causal.basics import MS, InputError
from otel_causal.sources.backends.client import Unexpected
from otel_causal.sources.backends.store import Listed, Period, Store, the_one

_PAGE, _MOST_SERVICES = 5000, 10_000
_ANY_INDEX = {"ignore_unavailable": "true", "allow_no_indices": "true"}
_FORBIDDEN = 403


class _Layout(NamedTuple):
    indices: str
    trace_id: str
    span_id: str
    service: str
    time: str
    events: str

    @property
    def fields(self) -> tuple[str, ...]:
        return self.trace_id, self.span_id, self.service, self.time


_LAYOUTS = (
    _Layout(
        "*jaeger-span-*", "traceID", "spanID", "process.serviceName", "startTimeMillis", "logs"
    ),
    _Layout("otel-v1-apm-span*", "traceId", "spanId", "serviceName", "startTime", "events"),
    _Layout(
        "traces-*.otel-*",
        *("trace_id", "span_id", "resource.attributes.service.name", "@timestamp", "events"),
    ),
)


class OpenSearch(Store):
    kind, most_listed = "opensearch", 10_000  # which is the most that a search gives by default

    async def find_table(self) -> None:
        """A user may well have the right to read only one of the patterns."""
        found, refusal = {}, None
        for layout in _LAYOUTS:
            indices = self._wanted_table or layout.indices
            query = {"fields": ",".join(layout.fields), **_ANY_INDEX}
            try:
                fields = (await self._get(_path(indices, "_field_caps"), query))["fields"]
            except Unexpected as answer:
                if answer.status != _FORBIDDEN:
                    raise
                fields, refusal = {}, answer
            if fields.keys() >= {*layout.fields}:
                found[indices] = layout
        if refusal and not found:
            raise refusal
        known = "the fields of Jaeger's, Data Prepper's or Elastic's OpenTelemetry spans"
        self._indices = the_one([*found], "index", self._wanted_table, known)
        self._layout = found[self._indices]

    async def _search(self, filters: list[Any], **body: Any) -> Any:
        body = {"query": {"bool": {"filter": filters}}, "track_total_hits": False} | body
        query = {"allow_partial_search_results": "false"}
        reply = await self._client.post(_path(self._indices, "_search"), query, body)
        if reply["timed_out"] or reply["_shards"]["failed"]:
            raise InputError("it did not finish a search, or some of its shards did not answer")
        return reply

    def _within(self, period: Period) -> Any:
        first, last = (max(time, 0) // MS for time in period)
        return {"range": {self._layout.time: {"gte": first, "lte": last, "format": "epoch_millis"}}}

    async def _span_counts(self, period: Period) -> dict[str, int]:
        terms = {"field": self._layout.service, "size": _MOST_SERVICES, "missing": ""}
        reply = await self._search([self._within(period)], size=0, aggs={"all": {"terms": terms}})
        buckets = reply.get("aggregations", {}).get("all", {}).get("buckets", [])
        return {bucket["key"]: bucket["doc_count"] for bucket in buckets}

    async def _first_ids(
        self, counts: Mapping[str, int], period: Period, most: int
    ) -> list[Listed]:
        # Each waits its turn in the client, so none may be left behind if another fails.
        jobs = (self._of_service(name, period, most) for name in counts)
        answers = await asyncio.gather(*jobs, return_exceptions=True)
        for failure in (one for one in answers if isinstance(one, BaseException)):
            raise failure
        return [one for one in answers if isinstance(one, Listed)]

    async def _of_service(self, name: str, period: Period, most: int) -> Listed:
        field, key = self._layout.service, self._layout.trace_id
        nameless = {"bool": {"must_not": {"wildcard": {field: "?*"}}}}
        own = [self._within(period), {"term": {field: name}} if name else nameless]
        by_hash = {"random_score": {"seed": 0, "field": key}, "boost_mode": "replace"}
        query = {"function_score": {"query": {"bool": {"filter": own}}, **by_hash}}
        reply = await self._search(
            [], query=query, collapse={"field": key}, size=most, _source=False
        )
        ids = [hit["fields"][key][0] for hit in reply["hits"]["hits"] if "fields" in hit]
        return Listed(ids, len(reply["hits"]["hits"]) < most)

    async def _traces(self, ids: Sequence[str], since: int) -> dict[str, list[Any]]:
        """Its index finds an id at once, whatever the time."""
        layout, found = self._layout, defaultdict(list)
        body: dict[str, Any] = {
            "size": _PAGE,
            "sort": [layout.trace_id, layout.span_id, layout.service, layout.time],
            "_source": {"excludes": [] if self._with_events else [layout.events]},
        }
        while True:
            hits = (await self._search([{"terms": {layout.trace_id: ids}}], **body))["hits"]["hits"]
            for hit in hits:
                found[hit["sort"][0]].append(hit["_source"])
            if len(hits) < _PAGE:
                return found
            body["search_after"] = hits[-1]["sort"]


def _path(indices: str, action: str) -> str:
    if "/" in indices or not indices.strip("."):
        raise InputError("--table is not the name of an index")
    return f"/{quote(indices, safe='*,:')}/{action}"
