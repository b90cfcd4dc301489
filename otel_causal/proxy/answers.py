"""A backend's answer with traces in it, opened so that it can be changed and sent on."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Mapping
from itertools import chain
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from otel_causal.basics import InputError
from otel_causal.fields import Record
from otel_causal.proxy.records import JaegerSpan, OtlpJsonSpan, ProtobufSpan, Stored, ZipkinSpan
from otel_causal.sources.formats.detect import converted
from otel_causal.sources.formats.machines import with_machines
from otel_causal.spans.schema import WHOLE, TempoAnswer

# Searches too, since Jaeger's and Zipkin's UIs open a trace from them without asking again.
_ROUTE = re.compile(
    r"(?P<base>.*?)/api(?P<version>/v[23])?/(?:traces|traceMany|traces?/[0-9a-fA-F]{1,32})/?"
)
_RAW_KEYS = "raw", "raw_traces", "rawTraces", "query.raw_traces", "query.rawTraces"
_SCOPES = "scopeSpans", "instrumentationLibrarySpans"  # the second in older releases
_TRUE = "true", "t", "1"  # as Go reads one

_UNREADABLE = (
    InputError,
    DecodeError,
    RecursionError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
)


class Route(NamedTuple):
    base: str  # the path under which the API is served, which may name a tenant
    is_second_api: bool


class Answer(NamedTuple):
    backend: str
    spans: list[Stored]
    as_otlp: Callable[[], list[bytes]]
    encode: Callable[[], bytes]


def route_of(path: str, query: Mapping[str, str]) -> Route | None:
    """None unless it asks for traces, and not for their raw times."""
    is_raw = any(query.get(key, "").lower() in _TRUE for key in _RAW_KEYS)
    if is_raw or not (found := _ROUTE.fullmatch(path)):
        return None
    return Route(found["base"], found["version"] == "/v2")


def opened(body: bytes, content_type: str, route: Route) -> Answer | None:
    """None if it is no answer that we know, as a login page is not."""
    try:
        if "protobuf" in content_type:
            return _of_protobuf(body, route)
        return _of_json(json.loads(body.decode(errors="replace")))
    except _UNREADABLE:
        return None


def _of_protobuf(body: bytes, route: Route) -> Answer:
    """Tempo's message for a trace has the fields of an OTLP request."""
    message = (TempoAnswer if route.is_second_api else WHOLE["traces"]).FromString(body)
    trace = message.trace if route.is_second_api else message
    scopes = (scope for group in trace.resource_spans for scope in group.scope_spans)
    spans: list[Stored] = [ProtobufSpan(span) for scope in scopes for span in scope.spans]
    request = trace.SerializeToString()
    return Answer("tempo", spans, lambda: [with_machines(request)], message.SerializeToString)


def _of_json(document: Any) -> Answer:
    spans: list[Stored]
    records: Iterable[Record]
    if isinstance(document, list):
        is_search = bool(document) and isinstance(document[0], list)
        records = chain.from_iterable(document) if is_search else document
        backend, spans = "zipkin", [*map(ZipkinSpan, records)]
    elif "data" in document:
        records = (record for trace in document["data"] for record in trace["spans"])
        backend, spans = "jaeger", [*map(JaegerSpan, records)]
    else:
        request = document.get("result") or document.get("trace") or document
        groups = request.get("resourceSpans") or request["batches"]
        scopes = (scope for group in groups for key in _SCOPES for scope in group.get(key, ()))
        records = (record for scope in scopes for record in scope.get("spans", ()))
        backend, spans = (
            "jaeger" if "result" in document else "tempo",
            [*map(OtlpJsonSpan, records)],
        )
    return Answer(
        backend,
        spans,
        lambda: [request for _, request in converted("its answer", document)],
        lambda: json.dumps(document, separators=(",", ":")).encode(),
    )
