"""Tell a trace file's format from its content, and read it as OTLP requests."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from itertools import count
from typing import Any

from otel_causal.basics import InputError
from otel_causal.compression import decompressed
from otel_causal.fields import at
from otel_causal.sources import saved
from otel_causal.sources.console import MARK, PART, console_span, is_console
from otel_causal.sources.documents import documents, is_json, lines_of, text_of
from otel_causal.sources.files import HEAD, ZSTD_MAGIC
from otel_causal.sources.jaeger import is_jaeger, jaeger_requests
from otel_causal.sources.logs import Broken, objects_in
from otel_causal.sources.machines import with_machines
from otel_causal.sources.tagged import request_of
from otel_causal.sources.zipkin import is_zipkin, zipkin_request
from otel_causal.spans.json_format import from_json
from otel_causal.spans.schema import Signal
from otel_causal.spans.wire import varint

UNKNOWN_FORMAT = (
    "not in a known format. Known: OTLP as JSON, JSON lines or protobuf (raw or length-prefixed),"
    " Tempo's API replies, Jaeger JSON, Zipkin v2 JSON, and a log of the Python SDK's console"
    " exporter; each plain, gzip or zstd. PyTorch profiles are for `stragglers`"
)
_OTLP_KEYS = {"resourceSpans", "resource_spans", "batches"}
_OTHER_SIGNALS: dict[str, Signal] = {
    "resourceMetrics": "metrics",
    "resource_metrics": "metrics",
    "resourceLogs": "logs",
    "resource_logs": "logs",
}
_KNOWN_KEY = re.compile(r'"(resource(Spans|Metrics|Logs|_[a-z]+)|batches|processes|traceI[dD])"')
_CONTROL = re.compile(r"[\x00-\x06\x0e-\x1a]")  # which protobuf has, and text seldom
_SPANS_AT_ONCE = 500
_PIECE, _LARGEST_MESSAGE = 2**20, 2**31
_FRAME_OPENINGS = b"\n", b"{", b"(", b"\0"
_LARGEST_FRAME = 2**27  # keeps a length's first byte below any that opens text or a request


class PartialTrace(bytes):
    """A request that Tempo gave with the status PARTIAL: it left some of the trace out."""


class BrokenSpan(bytes):
    """An empty request, in place of a span of which a log has only a part."""


class OtherSignal(bytes):
    """An empty request, in place of one with metrics or logs, which only repair reads."""

    signal: Signal
    document: dict[str, Any]


def requests_in(stream: io.BufferedReader) -> Iterator[tuple[str, bytes]]:
    """Each request's protobuf bytes, after a phrase that says where it stands."""
    head = stream.peek(256)
    is_framed = int.from_bytes(head[:4]) < _LARGEST_FRAME and head[4:5] in _FRAME_OPENINGS
    if not is_framed and _is_log(head):
        yield from _from_log(stream)
    elif is_json(head):
        for line, document in documents(stream):
            yield from converted(f"line {line}", document)
    elif is_framed:
        yield from _frames(stream)
    elif head.startswith(b"\n") and head.strip():
        yield from (("read as one protobuf message", piece) for piece in _pieces(stream))
    elif head.strip():
        raise _unknown(head)


def _unknown(head: bytes) -> InputError:
    opening = head.strip().splitlines()[0][:20].decode(errors="replace")
    return InputError(f"begins with {opening!r}, so it is {UNKNOWN_FORMAT}")


def _is_log(head: bytes) -> bool:
    """A log's other lines may look like JSON, or be JSON, and its spans may come far down."""
    text = text_of(head)
    is_protobuf = text.startswith("\n") and _CONTROL.search(text)
    if is_protobuf or not text.strip() or re.match(r"\s*\[\s*[{\[]", text):
        return False
    is_other_json = text.lstrip("\ufeff \t\r\n").startswith("{") and _KNOWN_KEY.search(text)
    may_be_one = len(head) >= HEAD and not is_other_json and not _CONTROL.search(text[:256])
    return may_be_one or bool(MARK.search(text))


def _from_log(stream: io.BufferedReader) -> Iterator[tuple[str, bytes]]:
    head, spans, found = stream.peek(256), [], 0
    for line, document in objects_in(lines_of(stream)):
        place = f"line {line}"
        if is_console(document):
            with at(place):
                spans.append(console_span(document))
            if not (found := found + 1) % _SPANS_AT_ONCE:
                yield place, request_of(spans)
                spans = []
        elif isinstance(document, Broken) and PART.search(document.text):
            yield place, BrokenSpan()
        elif isinstance(document, dict) and "resourceSpans" in document:
            yield from converted(place, document)
    if not found:
        raise _unknown(head)
    yield "the last spans", request_of(spans)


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
    with at(place):
        for request in _from_list(document) if isinstance(document, list) else _from_one(document):
            yield place, request


def _from_list(items: list[Any]) -> Iterator[bytes]:
    """Zipkin's spans, or a list of what could stand alone: its traces, or `jq -s` output."""
    if any(map(is_zipkin, items)):
        yield from _from_one(items)
        return
    for number, item in enumerate(items, 1):
        with at(f"item {number}"):
            yield from _from_one(item)


def _from_one(document: Any) -> Iterator[bytes]:
    if document in ([], {}):
        return
    if isinstance(document, list) and any(map(is_zipkin, document)):
        yield with_machines(zipkin_request(document))
    elif not isinstance(document, dict):
        raise InputError(UNKNOWN_FORMAT)
    elif is_zipkin(document):
        yield with_machines(zipkin_request([document]))
    elif is_jaeger(document):
        yield from map(with_machines, jaeger_requests(document))
    elif is_console(document):
        yield request_of([console_span(document)])
    elif saved.KEY in document:
        yield saved.coverage_in(document[saved.KEY])
    else:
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
        yield PartialTrace(request) if is_partial else request
    elif _OTHER_SIGNALS.keys().isdisjoint(document):
        raise InputError(UNKNOWN_FORMAT)
    for key in filter(document.get, _OTHER_SIGNALS):
        other = OtherSignal()
        other.signal, other.document = _OTHER_SIGNALS[key], document
        yield other
