"""One span in each backend's own format, and how to move it and write on it there."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

from otel_causal import attributes as names
from otel_causal.basics import US
from otel_causal.fields import Record, hex_id, whole
from otel_causal.sources.formats.jaeger import adjustment
from otel_causal.spans.json_format import read_id
from otel_causal.spans.shift import move_times, put_attribute


class Stored(ABC):
    """Where times are in microseconds, shifts are rounded down, which keeps their order."""

    trace_id: bytes
    span_id: bytes
    start: int  # as its clock read it; 0 for a record that has only some of a span
    service = ""  # which tells apart such records under one id

    @abstractmethod
    def move(self, by: int) -> None:
        """From `start`, with its end and its events."""

    @abstractmethod
    def set(self, key: str, value: str | int) -> None: ...

    def note(self, text: str) -> None:
        self.set(names.NOTE, text)


class JaegerSpan(Stored):
    def __init__(self, record: Record) -> None:
        self._record, self._adjusted = record, adjustment(record.get("warnings") or [])
        self.trace_id, self.span_id = hex_id(record, "traceID", 16), hex_id(record, "spanID", 8)
        self.start = (whole(record, "startTime") - self._adjusted) * US

    def move(self, by: int) -> None:
        """This takes back what Jaeger's adjuster did."""
        record, microseconds = self._record, by // US - self._adjusted
        _add(record, "startTime", microseconds)
        for log in record.get("logs") or ():
            _add(log, "timestamp", microseconds)
        if self._adjusted:
            record["warnings"] = [one for one in record["warnings"] if not adjustment([one])]

    def set(self, key: str, value: str | int) -> None:
        tag = {"key": key, "type": "string" if isinstance(value, str) else "int64", "value": value}
        self._record["tags"] = [*_others(self._record.get("tags"), key), tag]

    def note(self, text: str) -> None:
        self._record["warnings"] = [text, *(self._record.get("warnings") or ())]


class ZipkinSpan(Stored):
    def __init__(self, record: Record) -> None:
        self._record = record
        self.trace_id, self.span_id = hex_id(record, "traceId", 16), hex_id(record, "id", 8)
        self.start = whole(record, "timestamp") * US
        self.service = (record.get("localEndpoint") or {}).get("serviceName", "")

    def move(self, by: int) -> None:
        for timed in (self._record, *(self._record.get("annotations") or ())):
            _add(timed, "timestamp", by // US)

    def set(self, key: str, value: str | int) -> None:
        self._record["tags"] = (self._record.get("tags") or {}) | {key: str(value)}


class OtlpJsonSpan(Stored):
    def __init__(self, record: Record) -> None:
        self._record = record
        self.trace_id, self.span_id = read_id(record["traceId"]), read_id(record["spanId"])
        self.start = whole(record, "startTimeUnixNano")

    def move(self, by: int) -> None:
        _add(self._record, "startTimeUnixNano", by)
        _add(self._record, "endTimeUnixNano", by)
        for event in self._record.get("events") or ():
            _add(event, "timeUnixNano", by)

    def set(self, key: str, value: str | int) -> None:
        typed = {"stringValue" if isinstance(value, str) else "intValue": str(value)}
        others = _others(self._record.get("attributes"), key)
        self._record["attributes"] = [*others, {"key": key, "value": typed}]


class ProtobufSpan(Stored):
    def __init__(self, span: Any) -> None:
        self._span = span
        self.trace_id, self.span_id = span.trace_id, span.span_id
        self.start = span.start_time_unix_nano

    def move(self, by: int) -> None:
        move_times(self._span, by)

    def set(self, key: str, value: str | int) -> None:
        put_attribute(self._span.attributes, key, value)


def _add(record: Record, key: str, by: int) -> None:
    """Zero means unknown. A time that was quoted stays so."""
    if (time := whole(record, key)) > 0:
        record[key] = str(time + by) if isinstance(record[key], str) else time + by


def _others(pairs: list[Record] | None, key: str) -> list[Record]:
    return [pair for pair in pairs or () if pair.get("key") != key]
