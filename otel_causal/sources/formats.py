"""Tell a trace file's format from its content, and read it as OTLP requests."""

from __future__ import annotations

import io
from collections.abc import Iterator
from itertools import count
from typing import Any

import zstandard

from otel_causal.basics import InputError
from otel_causal.sources.documents import documents, is_json
from otel_causal.sources.fields import at
from otel_causal.sources.files import ZSTD_MAGIC
from otel_causal.sources.jaeger import is_jaeger, jaeger_requests
from otel_causal.sources.zipkin import is_zipkin, zipkin_request
from otel_causal.spans.json_format import from_json
from otel_causal.spans.wire import varint

UNKNOWN_FORMAT = (
    "not in a known format. Known: OTLP as JSON, JSON lines or protobuf (raw or length-prefixed),"
    " Tempo's API replies, Jaeger JSON and Zipkin v2 JSON; each plain, gzip or zstd."
    " PyTorch profiles are for `stragglers`"
)
_OTLP_KEYS = {"resourceSpans", "resource_spans", "batches"}
_OTHER_SIGNALS = {"resourceMetrics", "resource_metrics", "resourceLogs", "resource_logs"}
_PIECE, _LARGEST_MESSAGE = 2**20, 2**31
_LARGEST_FRAME = 2**27  # keeps a length's first byte below any that opens text or a request


class PartialTrace(bytes):
    """A request that Tempo gave with the status PARTIAL: it left some of the trace out."""


def requests_in(stream: io.BufferedReader) -> Iterator[tuple[str, bytes]]:
    """Each request's protobuf bytes, after a phrase that says where it stands."""
    head = stream.peek(256)
    if is_json(head):
        for line, document in documents(stream):
            yield from _converted(f"line {line}", document)
    elif int.from_bytes(head[:4]) < _LARGEST_FRAME and head[4:5] in (b"\n", b"{", b"(", b"\0"):
        yield from _frames(stream)
    elif head.startswith(b"\n") and head.strip():
        yield from (("read as one protobuf message", piece) for piece in _pieces(stream))
    elif head.strip():
        opening = head.strip().splitlines()[0][:20].decode(errors="replace")
        raise InputError(f"begins with {opening!r}, so it is {UNKNOWN_FORMAT}")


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
            data = zstandard.ZstdDecompressor().stream_reader(data).read(_LARGEST_FRAME)
        if data.startswith(b"{"):
            for _, document in documents(io.BufferedReader(io.BytesIO(data))):
                yield from _converted(place, document)
        else:
            yield place, data


def _converted(place: str, document: Any) -> Iterator[tuple[str, bytes]]:
    with at(place):
        for request in _from_list(document) if isinstance(document, list) else _from_one(document):
            yield place, request


def _from_list(items: list[Any]) -> Iterator[bytes]:
    """Zipkin's spans, or a list of what could stand alone: its traces, or `jq -s` output."""
    if any(map(is_zipkin, items)):
        yield zipkin_request(items)
        return
    for number, item in enumerate(items, 1):
        with at(f"item {number}"):
            yield from _from_one(item)


def _from_one(document: Any) -> Iterator[bytes]:
    if document in ([], {}):
        return
    if isinstance(document, list) and any(map(is_zipkin, document)):
        yield zipkin_request(document)
    elif not isinstance(document, dict):
        raise InputError(UNKNOWN_FORMAT)
    elif is_zipkin(document):
        yield zipkin_request([document])
    elif is_jaeger(document):
        yield from jaeger_requests(document)
    else:
        yield from _from_otlp(document)


def _from_otlp(document: dict[str, Any]) -> Iterator[bytes]:
    # Tempo's second API and Jaeger's third wrap the request.
    inner = document.get("trace") or document.get("result")
    is_partial = document.get("status") in ("PARTIAL", 1)
    document = inner if isinstance(inner, dict) else document
    if _OTLP_KEYS & document.keys():
        request = from_json("traces", document)
        yield PartialTrace(request) if is_partial else request
    elif not _OTHER_SIGNALS & document.keys():
        raise InputError(UNKNOWN_FORMAT)
