"""Requests under the limits that are as costly as one sender can make them, by kind of cost."""

import gzip
import json
import random

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from otel_causal.basics import MS
from otel_causal.spans.encode import framed, with_resource
from otel_causal.spans.model import CLIENT, CONSUMER, SERVER
from tests.support.spans import START, Sketch, put, request, spans_of

MIB = 2**20
BARE = spans_of(request(Sketch("bare", 0, 1)))[0].SerializeToString()


class Builder:
    def __init__(self):
        self.message, self.draw = ExportTraceServiceRequest(), random.Random(1)
        self.trace = self.draw.randbytes(16)

    def host(self, name, **resource):
        group = self.message.resource_spans.add()
        put(group.resource.attributes, {"service.name": "work", "host.name": name, **resource})
        return group.scope_spans.add().spans

    def span(self, spans, ms, length=10, parent=None, **fields):
        fields = {"trace_id": self.trace, "span_id": self.draw.randbytes(8), "name": "op"} | fields
        start = START + round(ms * MS)
        times = {"start_time_unix_nano": start, "end_time_unix_nano": start + length * MS}
        return spans.add(parent_span_id=parent.span_id if parent else b"", **times, **fields)

    @property
    def data(self):
        return self.message.SerializeToString()


def star(hosts, wrong=1):
    """One trace that calls every host. The first few are 50 ms behind."""
    built = Builder()
    root = built.span(center := built.host("center"), 0, 900)
    for number in range(hosts):
        call = built.span(center, 1, parent=root, kind=CLIENT)
        built.span(built.host(f"n{number}"), 2 - 50 * (number < wrong), 8, call, kind=SERVER)
    return built.data


def relay(hosts):
    """Each host seems to start 2 ms before the one that it heard from."""
    built, last = Builder(), None
    for number in range(hosts):
        last = built.span(built.host(f"n{number}"), -2 * number, parent=last, kind=CONSUMER)
    return built.data


def volley(spans, padding=0):
    """A chain between two hosts, one of which is behind. Their resources may be large."""
    built, last = Builder(), None
    hosts = [built.host(name, padding="x" * padding) for name in "ab"]
    for number in range(spans):
        ms = number / 1000 - 5 * (number % 2)
        last = built.span(hosts[number % 2], ms, parent=last, kind=CONSUMER)
    return built.data


def twins(spans):
    """They all have one of two ids, and each other for parents."""
    built = Builder()
    hosts, ids = [built.host(name) for name in "abc"], [b"one id..", b"other id"]
    for number in range(spans):
        span = built.span(hosts[number % 3], -number, span_id=ids[number % 2], kind=2 + number % 2)
        span.parent_span_id = ids[1 - number % 2]
    return built.data


def linked(spans, links):
    built = Builder()
    host, draw = built.host("a"), built.draw
    for _ in range(spans):
        targets = [
            {"trace_id": draw.randbytes(16), "span_id": draw.randbytes(8)} for _ in range(links)
        ]
        built.span(host, 0, trace_id=draw.randbytes(16), links=targets)
    return built.data


def named_by_spans(spans, attributes):
    """One resource with many attributes, under which each span names its own host."""
    built = Builder()
    host = built.host("", **{f"key{number}": "value" for number in range(attributes)})
    for number in range(spans):
        put(built.span(host, 0).attributes, {"host.name": f"n{number}"})
    return built.data


def of_records(*records):
    return with_resource(b"", [framed(b"".join(map(framed, records)))])


def hollow(spans, fields):
    """Spans that are nearly all empty attributes."""
    return of_records(*[BARE + b"\x4a\0" * fields] * spans)


def nested(depth):
    """A span with arrays this deep in an attribute."""
    value = b""
    for _ in range(depth):
        value = b"\x2a" + framed(b"\x0a" + framed(value)[1:])[1:]
    return BARE + b"\x4a" + framed(b"\x0a\x01k" + framed(value))[1:]


def json_spans(spans):
    pairs = [{"key": f"k{number}", "value": {"intValue": "1"}} for number in range(10)]
    ids = ({"traceId": f"{n + 1:032x}", "spanId": f"{n + 1:016x}"} for n in range(spans))
    records = [one | {"name": "\N{ROCKET}", "attributes": pairs} for one in ids]
    document = {"resourceSpans": [{"scopeSpans": [{"spans": records}]}]}
    return json.dumps(document, ensure_ascii=False).encode()


JSON, GZIP = {"content_type": "application/json"}, {"Content_Encoding": "gzip"}
# Each gives a body and its headers.
AT_FULL_SIZE = {
    "a trace across 4,000 hosts": lambda: (star(4000), {}),
    "the same, all of them wrong": lambda: (star(4000, wrong=4000), {}),
    "a relay through 4,000 wrong hosts": lambda: (relay(4000), {}),
    "a trace across 40,000 hosts": lambda: (star(40_000), {}),
    "a violating chain of 400,000 spans": lambda: (volley(400_000), {}),
    "a chain between two 500 KB resources": lambda: (volley(8000, 500_000), {}),
    "100,000 spans with two ids": lambda: (twins(100_000), {}),
    "2 million links": lambda: (linked(200, 10_000), {}),
    "20,000 hosts under one large resource": lambda: (named_by_spans(20_000, 20_000), {}),
    "30 million empty attributes": lambda: (hollow(30, 10**6), {}),
    "the same in one span": lambda: (hollow(1, 30 * 10**6), {}),
    "490,000 spans with no ids": lambda: (of_records(*[b""] * 490_000), {}),
    "15 million empty scopes, as gzip": lambda: (gzip.compress(b"\n\2\x12\0" * 15 * MIB), GZIP),
    "one attribute of 60 MiB": lambda: (
        request(Sketch("a", 0, 1, attributes={"x": "x" * 60 * MIB})).SerializeToString(),
        {},
    ),
    "40,000 spans as JSON": lambda: (json_spans(40_000), JSON),
    "120,000 spans as JSON": lambda: (json_spans(120_000), JSON),
}
