"""Tell a trace file's format from its content, and read it as OTLP requests."""

from __future__ import annotations

import io
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, count, islice
from typing import Any, NamedTuple

from otel_causal.basics import InputError
from otel_causal.compression import decompressed
from otel_causal.fields import Record, at
from otel_causal.sources.files import HEAD, ZSTD_MAGIC
from otel_causal.sources.formats import console, gaps, jaeger, saved, stored, xray, zipkin
from otel_causal.sources.formats.documents import documents, is_json, lines_of, text_of
from otel_causal.sources.formats.gaps import Gap
from otel_causal.sources.formats.logs import DOCKERS_OPENING, Broken, objects_in
from otel_causal.sources.formats.machines import request_with_machines, with_machines
from otel_causal.sources.formats.records import SpanRecord
from otel_causal.spans.json_format import from_json
from otel_causal.spans.schema import Signal
from otel_causal.spans.wire import varint

UNKNOWN_FORMAT = (
    "not in a known format. Known: OTLP as JSON, JSON lines or protobuf (raw or length-prefixed),"
    " the JSON of Tempo, Jaeger, Zipkin v2 and X-Ray, spans from ClickHouse, OpenSearch or"
    " Elasticsearch as JSON, and a log of the Python SDK's console exporter; each plain, gzip or"
    " zstd. PyTorch profiles are for `stragglers`"
)


class Format(NamedTuple):
    """One that has an object for each span."""

    key: str  # one that every such object has, which tells a file of them from a log
    has: Callable[[Record], bool]
    spans: Callable[[Record], list[SpanRecord]]


_SCHEMAS = stored.COLLECTOR, stored.SIGNOZ, stored.DATA_PREPPER, stored.ELASTIC
# The first that knows an object reads it.
_FORMATS = [
    *(Format(schema.trace_id, schema.has, schema.spans) for schema in _SCHEMAS),
    Format("traceID", jaeger.is_jaeger_span, jaeger.stored_spans),
    Format("trace_id", console.is_console, console.console_spans),
    Format("trace_id", xray.is_segment, xray.segment_spans),
]
_OTLP_KEYS = {"resourceSpans", "resource_spans", "batches"}
_OTHER_SIGNALS: dict[str, Signal] = {
    "resourceMetrics": "metrics",
    "resource_metrics": "metrics",
    "resourceLogs": "logs",
    "resource_logs": "logs",
}
_KNOWN_KEYS = {
    *(one.key for one in _FORMATS),
    *_OTLP_KEYS,
    *_OTHER_SIGNALS,
    *("traceId", "processes", "Segments"),  # of Zipkin's spans, and Jaeger's and X-Ray's traces
}
_CONTROL = re.compile(r"[\x00-\x06\x0e-\x1a]")  # which protobuf has, and text seldom
_SPANS_AT_ONCE = 1000
_DEEPEST, _ITEMS_TRIED = 3, 3  # of lists within lists; and to know a list of Zipkin's spans
_WRAPPERS = frozenset(
    ["hits", "_source", "index", "create", "meta", "Traces", "Segments", "Document", "format"]
)
_PIECE, _LARGEST_MESSAGE = 2**20, 2**31
_FRAME_OPENINGS = b"\n", b"{", b"(", b"\0"
_LARGEST_FRAME = 2**27  # keeps a length's first byte below any that opens text or a request


class OtherSignal(bytes):
    """An empty request, in place of one with metrics or logs, which only repair reads."""

    signal: Signal
    document: dict[str, Any]


Part = bytes | list[SpanRecord]  # a request, or spans that are yet to go into one
Parts = Iterator[tuple[str, Part]]  # each after a phrase that says where it stands


def requests_in(stream: io.BufferedReader) -> Iterator[tuple[str, bytes]]:
    """Each request's protobuf bytes, after a phrase that says where it stands."""
    head = stream.peek(256)
    is_framed = int.from_bytes(head[:4]) < _LARGEST_FRAME and head[4:5] in _FRAME_OPENINGS
    if not is_framed and _is_log(head):
        yield from _in_requests(_from_log(stream))
    elif is_json(head):
        yield from _in_requests(_parts_at(f"line {n}", one) for n, one in documents(stream))
    elif is_framed:
        yield from _frames(stream)
    elif head.startswith(b"\n") and head.strip():
        yield from (("read as one protobuf message", piece) for piece in _pieces(stream))
    elif head.strip():
        raise _unknown(head)


def _unknown(head: bytes) -> InputError:
    opening = " ".join(text_of(head).strip().partition("\n")[0][:20].split())
    is_text = opening.isprintable() and "\ufffd" not in opening
    what = f"begins with {opening!r}" if is_text else "is binary data"
    return InputError(f"{what}, so it is {UNKNOWN_FORMAT}")


def _is_log(head: bytes) -> bool:
    """A log's other lines may look like JSON, or be JSON, and its spans may come far down."""
    text = text_of(head)
    is_protobuf = text.startswith("\n") and _CONTROL.search(text)
    if is_protobuf or not text.strip() or re.match(r"\s*\[\s*[{\[]", text):
        return False
    has_known_key = any(f'"{key}"' in text for key in _KNOWN_KEYS)
    is_other_json = has_known_key and text.lstrip("\ufeff \t\r\n").startswith("{")
    may_be_one = len(head) >= HEAD and not is_other_json and not _CONTROL.search(text[:256])
    return may_be_one or text.startswith(DOCKERS_OPENING) or bool(console.MARK.search(text))


def _from_log(stream: io.BufferedReader) -> Iterator[Parts]:
    head, has_spans = stream.peek(256), False
    for line, document in objects_in(lines_of(stream)):
        if console.is_console(document) or (
            isinstance(document, dict) and "resourceSpans" in document
        ):
            has_spans = True
            yield _parts_at(f"line {line}", document)
        elif isinstance(document, Broken) and console.PART.search(document.text):
            yield iter([(f"line {line}", Gap.of(gaps.BROKEN))])
    if not has_spans and not text_of(head).startswith(DOCKERS_OPENING):  # a quiet container's
        raise _unknown(head)


def _pieces(stream: io.BufferedReader) -> Iterator[bytes]:
    """One request, cut between its resources, so that a large file need not fit in memory."""
    data, end = stream.read(_PIECE), 0
    while data[end : end + 1] == b"\n" and min(data[end + 1 : end + 6], default=0xFF) < 0x80:
        length, start = varint(data, end + 1)
        end = start + min(length, _LARGEST_MESSAGE)
        if end + 6 > len(data):
            data += stream.read(max(end - len(data), 0) + _PIECE)
            yield data[:end]
            data, end = data[end:], 0
    yield data + stream.read()


def _frames(stream: io.BufferedReader) -> Iterator[tuple[str, bytes]]:
    """The Collector's file exporter: each message follows its length, and may be zstd."""
    for number in count(1):
        if not (prefix := stream.read(4)):
            return
        place, length = f"message {number}", int.from_bytes(prefix)
        data = stream.read(min(length, _LARGEST_FRAME))
        if len(prefix) < 4 or len(data) < length:
            raise InputError(f"{place}: cut short, at {len(data):,} of {length:,} bytes")
        if data.startswith(ZSTD_MAGIC):
            with at(place):
                data = _unzipped(data)
        if data.startswith(b"{"):
            for _, document in documents(io.BufferedReader(io.BytesIO(data))):
                yield from converted(place, document)
        else:
            yield place, data


def _unzipped(frame: bytes) -> bytes:
    if (data := decompressed(frame, "zstd", _LARGEST_FRAME)) is None:
        raise InputError(f"it comes to over {_LARGEST_FRAME:,} bytes")
    return data


def converted(place: str, document: Any) -> Iterator[tuple[str, bytes]]:
    return _in_requests([_parts_at(place, document)])


def _in_requests(documents: Iterable[Parts]) -> Iterator[tuple[str, bytes]]:
    """A request has a fixed cost, so spans are gathered from one document after another."""
    place, spans = "", list[SpanRecord]()
    for place, part in xray.assembled(chain.from_iterable(documents)):
        if isinstance(part, list):
            spans += part
        if spans and (len(spans) >= _SPANS_AT_ONCE or isinstance(part, bytes)):
            yield place, request_with_machines(spans)
            spans = []
        if isinstance(part, bytes):
            yield place, part
    if spans:
        yield place, request_with_machines(spans)


def _parts_at(place: str, document: Any) -> Parts:
    with at(place):
        for part in _parts(document, _DEEPEST):
            yield place, part


def _parts(document: Any, depth: int) -> Iterator[Part]:
    if isinstance(document, dict) and not _WRAPPERS.isdisjoint(document):
        yield from map(Gap.of, _lacks(document))
        document = _unwrapped(document)
    if isinstance(document, bytes):
        yield document
    elif isinstance(document, dict):
        yield from _from_object(document)
    elif not isinstance(document, list) or not depth:
        raise InputError(UNKNOWN_FORMAT)
    elif any(map(zipkin.is_zipkin, islice(document, _ITEMS_TRIED))):
        yield from zipkin.zipkin_traces(document)
    else:
        for number, item in enumerate(document, 1):
            with at(f"item {number}"):
                yield from _parts(item, depth - 1)


def _lacks(reply: Record) -> list[gaps.Lack]:
    match reply:
        case {"hits": {"hits": list(hits), "total": {"value": int(total)} | int(total)}}:
            return [gaps.UNPAGED] * (total > len(hits) > 0)
        case {"UnprocessedTraceIds": list(ids)}:
            return [gaps.UNPROCESSED] * len(ids)
        case {"LimitExceeded": True}:
            return [gaps.UNPROCESSED]
    return []


def _unwrapped(document: Record) -> Any:
    """What a store's or an API's reply holds."""
    match document:
        case {"hits": {"hits": list(inner)}} | {"meta": list(), "data": list(inner)}:
            if document.get("timed_out") or document.get("exception"):
                raise InputError("the store did not finish this answer")
            return inner
        case {"Traces": list(inner)} | {"Segments": list(inner)} | {"_source": dict(inner)}:
            return inner
        case {"Document": _}:
            return xray.segment_in(document)
        case {"index": dict(), **rest} | {"create": dict(), **rest} if not rest:
            return {}  # the line before each document, in a bulk request
        case {"format": "json", "version": 1, **rest} if not rest:
            return {}  # the line before each segment, for X-Ray's daemon
    return document


def _from_object(document: Record) -> Iterator[Part]:
    for known in _FORMATS:
        if known.has(document):
            yield known.spans(document)
            return
    if zipkin.is_zipkin(document):
        yield from zipkin.zipkin_traces([document])
    elif jaeger.is_jaeger(document):
        yield from jaeger.jaeger_traces(document)
    elif saved.KEY in document:
        yield saved.coverage_in(document[saved.KEY])
    elif document:
        yield from _from_otlp(document)


def _from_otlp(document: dict[str, Any]) -> Iterator[bytes]:
    # Tempo's second API and Jaeger's third wrap the request.
    inner = document.get("trace") or document.get("result")
    is_partial = document.get("status") in ("PARTIAL", 1)
    document = inner if isinstance(inner, dict) else document
    if _OTLP_KEYS & document.keys():
        request = from_json("traces", document)
        if inner or "batches" in document:  # plain OTLP reads as it does in `serve`
            request = with_machines(request)
        yield request
        if is_partial:
            yield Gap.of(gaps.PARTIAL)
    elif _OTHER_SIGNALS.keys().isdisjoint(document):
        raise InputError(UNKNOWN_FORMAT)
    for key in filter(document.get, _OTHER_SIGNALS):
        other = OtherSignal()
        other.signal, other.document = _OTHER_SIGNALS[key], document
        yield other
