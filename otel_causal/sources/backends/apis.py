"""Each backend's query API. None of them pages, and each gives a trace in a format of its own."""

from __future__ import annotations

import json
import re
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import chain
from typing import Any, NamedTuple

from otel_causal.basics import MS, SECOND, US
from otel_causal.sources.backends.client import Client, Unexpected
from otel_causal.sources.formats.jaeger import was_adjusted

_JAEGER_ITSELF = {"jaeger", "jaeger-all-in-one", "jaeger-query"}  # which traces our searches
_ZIPKINS_MOST_SPANS = 10_000  # that it reads from Elasticsearch for one answer, without a word
_TEMPOS_NEWEST = 120 * SECOND  # it searches none of the last 30 s, by a clock of its own


class Search(NamedTuple):
    service: str  # empty for any
    start: int
    end: int
    limit: int


class Found(NamedTuple):
    traces: dict[str, Any]  # by id; None for one that must be asked for by itself
    has_more: bool = False  # though it has fewer than the limit
    warning: str = ""
    is_cut: bool = False  # for having too many spans, so that shorter periods must be asked for


class Api(ABC):
    """Its methods raise what Python does if an answer has the wrong shape."""

    kind: str
    grain = MS  # of the times in a search
    longest = 2**63  # period of one search
    needs_service = False
    trace_page: str | None = None

    def __init__(self, client: Client) -> None:
        self._get, self.root = client.get, client.root
        self.warnings: set[str] = set()

    @property
    def trace_url(self) -> str | None:
        page = self.trace_page
        return page and self.root.removesuffix("/zipkin") + page + "{trace_id}"

    @abstractmethod
    async def services(self, start: int, end: int) -> list[str]: ...

    @abstractmethod
    async def search(self, search: Search) -> Found: ...

    @abstractmethod
    async def trace(self, trace_id: str) -> Any:
        """Its document, or None if the backend has no such trace."""

    async def _unless_absent(self, path: str, query: dict[str, Any] | None = None) -> Any:
        try:
            return await self._get(path, query)
        except Unexpected as answer:
            if answer.status != 404:
                raise
        return None


class JaegerV1(Api):
    kind, needs_service, trace_page = "jaeger", True, "/trace/"

    async def services(self, start: int, end: int) -> list[str]:
        return [
            name
            for name in _names((await self._get("/api/services"))["data"])
            if name not in _JAEGER_ITSELF
        ]

    async def search(self, search: Search) -> Found:
        first, last = _widened(search)
        query = {"service": search.service, "start": first // US, "end": last // US}
        reply = await self._get("/api/traces", query | {"limit": search.limit, "raw": "true"})
        traces = reply["data"] or []
        starts = [
            span["startTime"] * US
            for trace in traces
            for span in trace["spans"]
            if trace["processes"].get(span["processID"], {}).get("serviceName") == search.service
        ]
        # Before 1.65 a search is adjusted whatever we ask, but one trace is not.
        found = {trace["traceID"]: None if was_adjusted(trace) else trace for trace in traces}
        warning = f"it reported: {errors[0]['msg']}" if (errors := reply.get("errors")) else ""
        return Found(found, _is_crowded(search, starts), warning)

    async def trace(self, trace_id: str) -> Any:
        reply = await self._unless_absent(f"/api/traces/{trace_id}", {"raw": "true"})
        return reply["data"][0] if reply and reply["data"] else None


class JaegerV3(Api):
    kind, needs_service, trace_page = "jaeger", True, "/trace/"

    async def services(self, start: int, end: int) -> list[str]:
        reply = await self._get("/api/v3/services")
        names = _names(reply["services"] if reply != {} else [])
        return [name for name in names if name not in _JAEGER_ITSELF]

    async def gives_raw_times(self) -> bool:
        """Before 1.65 and 2.2 it passes over this parameter, and so finds no fault with it."""
        try:
            await self._get("/api/v3/traces/1", _in_both_spellings(rawTraces="maybe"))
        except Unexpected as answer:
            return answer.status == 400 and "raw" in str(answer)
        return False

    async def search(self, search: Search) -> Found:
        first, last = map(_rfc_3339, _widened(search))
        asked = _in_both_spellings(
            serviceName=search.service,
            startTimeMin=first,
            startTimeMax=last,
            searchDepth=search.limit,
            rawTraces="true",
        )
        query = {f"query.{key}": one for key, one in (asked | {"num_traces": search.limit}).items()}
        reply = await self._unless_absent("/api/v3/traces", query)  # as when it finds none
        traces, starts = dict[str, Any](), list[int]()
        for trace_id, group in _by_trace(reply["result"] if reply else {}):
            trace = traces.setdefault(trace_id, {"result": {"resourceSpans": []}})
            trace["result"]["resourceSpans"].append(group)
            if _service_of(group) == search.service:
                spans = group["scopeSpans"][0]["spans"]
                starts += [int(span.get("startTimeUnixNano", 0)) for span in spans]
        return Found(traces, _is_crowded(search, starts))

    async def trace(self, trace_id: str) -> Any:
        return await self._unless_absent(
            f"/api/v3/traces/{trace_id}", _in_both_spellings(rawTraces="true")
        )


class Zipkin(Api):
    kind, trace_page = "zipkin", "/zipkin/traces/"

    async def services(self, start: int, end: int) -> list[str]:
        return _names(await self._get("/api/v2/services"))

    async def search(self, search: Search) -> Found:
        query: dict[str, Any] = {"serviceName": search.service} if search.service else {}
        query |= {"endTs": search.end // MS, "lookback": (search.end - search.start) // MS}
        traces = _list(await self._get("/api/v2/traces", query | {"limit": search.limit}))
        # Some of a trace's spans may have only the low half of its id.
        ids = [max((span["traceId"] for span in trace), key=len) for trace in traces]
        starts = defaultdict(list)
        for span in chain.from_iterable(traces):
            service = span.get("localEndpoint", {}).get("serviceName")
            starts[service].append(span.get("timestamp", 0) * US)
        asked = [starts[search.service.lower()]] if search.service else starts.values()
        has_more = any(_is_crowded(search, own) for own in asked)
        if sum(map(len, traces)) >= _ZIPKINS_MOST_SPANS // 2:  # it may have dropped the rest
            return Found(dict.fromkeys(ids), has_more, is_cut=len(ids) > 1)
        return Found(dict(zip(ids, traces, strict=True)), has_more)

    async def trace(self, trace_id: str) -> Any:
        spans = await self._unless_absent(f"/api/v2/trace/{trace_id}")
        if spans and len(spans) == _ZIPKINS_MOST_SPANS:
            self.warnings.add(f"it cuts a trace off at {_ZIPKINS_MOST_SPANS:,} spans")
        return spans


class Tempo(Api):
    kind, grain, longest = "tempo", SECOND, 168 * 3600 * SECOND

    async def services(self, start: int, end: int) -> list[str]:
        period = _seconds(max(start, end - self.longest + SECOND), end)
        reply = await self._of_a_period("/api/search/tag/service.name/values", period)
        return _names(_tempo_list(reply, "tagValues"))

    async def search(self, search: Search) -> Found:
        # TraceQL's strings are Go's, which take JSON's escapes but for surrogates.
        service = json.dumps(search.service, ensure_ascii=False)
        query: dict[str, Any] = {
            "q": f"{{resource.service.name={service}}}" if search.service else "{}"
        }
        period = _seconds(search.start, search.end)
        query |= period | {"limit": search.limit, "spss": 1}
        reply = await self._of_a_period("/api/search", query)
        traces = dict.fromkeys(found["traceID"] for found in _tempo_list(reply, "traces"))
        done, jobs = (
            reply.get("metrics", {}).get(key, 0) for key in ("completedJobs", "totalJobs")
        )
        is_cut_off = done < jobs and len(traces) < search.limit
        return Found(traces, warning="it did not finish the search" * is_cut_off)

    async def _of_a_period(self, path: str, query: dict[str, Any]) -> Any:
        """Tempo 3 refuses one that is too new to be searched."""
        try:
            return await self._get(path, query)
        except Unexpected as answer:
            if answer.status != 400 or query["start"] * SECOND < time.time_ns() - _TEMPOS_NEWEST:
                raise
        return {}

    async def trace(self, trace_id: str) -> Any:
        """With no period, which would leave out the spans of a clock that is far off."""
        reply = await self._unless_absent(f"/api/v2/traces/{trace_id}", {"span_pruning": "false"})
        if reply is None:  # older releases have only the first API
            return await self._unless_absent(f"/api/traces/{trace_id}") or None
        return reply if reply.get("trace") else None


def whole_id(digits: str) -> str:
    """It goes into a path, so it must be nothing but an id."""
    return f"{int(digits, 16):032x}"


def _in_both_spellings(**query: Any) -> dict[str, Any]:
    """Jaeger is moving from snake_case to camelCase, and passes over what it does not know."""
    return query | {re.sub("([A-Z])", r"_\1", key).lower(): one for key, one in query.items()}


def _list(value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise TypeError("not a list")
    return value


def _tempo_list(reply: dict[str, Any], key: str) -> Any:
    """It leaves out an empty one."""
    return [] if reply.keys() <= {"metrics"} else reply[key] or []


def _names(value: Any) -> list[str]:
    return sorted({*filter(str.strip, [] if value is None else _list(value))})


def _widened(search: Search) -> tuple[int, int]:
    """On Cassandra, Jaeger leaves out both ends."""
    return search.start - US, search.end + US


def _is_crowded(search: Search, starts: list[int]) -> bool:
    """On Cassandra, Jaeger and Zipkin read three of a service's spans for each trace asked for."""
    first, last = _widened(search)
    return sum(first <= start <= last for start in starts) >= 3 * search.limit


def _rfc_3339(ns: int) -> str:
    return f"{datetime.fromtimestamp(ns // SECOND, UTC):%Y-%m-%dT%H:%M:%S}.{ns % SECOND:09}Z"


def _seconds(start: int, end: int) -> dict[str, Any]:
    return {"start": start // SECOND, "end": -(-end // SECOND)}


def _by_trace(request: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """An OTLP request's resources, cut so that each has one scope of one trace."""
    for group in request.get("resourceSpans", []):
        for scope in group.get("scopeSpans", []):
            spans: dict[str, list[Any]] = {}
            for span in scope.get("spans", []):
                spans.setdefault(span["traceId"], []).append(span)
            for trace_id, own in spans.items():
                yield trace_id, group | {"scopeSpans": [scope | {"spans": own}]}


def _service_of(group: dict[str, Any]) -> Any:
    pairs = group.get("resource", {}).get("attributes", [])
    values = (pair.get("value", {}) for pair in pairs if pair.get("key") == "service.name")
    return next((value.get("stringValue") for value in values), None)
