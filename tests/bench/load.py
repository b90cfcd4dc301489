"""The recorded load: 416-byte spans with 10 attributes, in 10-span traces over 5 hosts."""

import random

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from otel_causal.basics import MS, US
from otel_causal.clocks.stamp import Stamp
from otel_causal.spans.model import CLIENT, SERVER
from tests.support.spans import START, put

SPAN_BYTES, BATCH, HOSTS = 416, 512, 5
ATTRIBUTES = {
    "http.request.method": "GET",
    "http.response.status_code": 200,
    "http.route": "/api/orders/{id}",
    "url.scheme": "http",
    "url.path": "/api/orders/8412",
    "server.address": "orders.internal",
    "server.port": 8080,
    "network.protocol.version": "1.1",
    "client.address": "10.12.0.31",
}


def record(spans, violating=0.0, seed=1, batch=BATCH, extra=None):
    """Requests from one host each. Each host serves a call and makes the next.

    With `violating`, that share of the traces pass through a sixth host that is 5 ms behind.
    `extra(span, parent, caller, draw)` adds to each span, given the host before its own.
    """
    draw, requests, batches = random.Random(seed), [], {}
    template = _template()
    for number in range(spans // (2 * HOSTS)):
        trace_id, parent = draw.randbytes(16), None
        start = START + number * 500 * US
        end, skewed = start + 40 * MS, draw.random() < violating
        for depth in range(2 * HOSTS):
            behind = skewed and depth // 2 == 2
            host = "behind" if behind else f"host-{depth // 2}"
            if host not in batches:
                batches[host] = _request(host, f"service-{depth // 2}")
            waiting = batches[host].resource_spans[0].scope_spans[0].spans
            span = waiting.add()
            span.CopyFrom(template)
            span.trace_id, span.span_id = trace_id, draw.randbytes(8)
            span.parent_span_id = parent.span_id if parent else b""
            span.kind = CLIENT if depth % 2 else SERVER
            span.start_time_unix_nano = start - 5 * MS * behind
            span.end_time_unix_nano = end - 5 * MS * behind
            if extra:
                extra(span, parent, f"host-{depth // 2 - 1}", draw)
            parent = span
            start += draw.randrange(100 * US, 900 * US)
            end -= draw.randrange(100 * US, 900 * US)
            if len(waiting) == batch:
                requests.append(batches.pop(host).SerializeToString())
    return requests + [request.SerializeToString() for request in batches.values()]


def stamped(span, parent, caller, draw):
    """As the add-on leaves it."""
    start, end = span.start_time_unix_nano, span.end_time_unix_nano
    put(span.attributes, {"causal.hlc.start": f"{start:016x}", "causal.hlc.end": f"{end:016x}"})
    if parent and span.kind == SERVER:
        sent = parent.start_time_unix_nano
        stamp = str(Stamp(sent, sent, int.from_bytes(parent.span_id), caller))
        put(span.attributes, {"causal.received": [stamp], "causal.received_at": start})
        span.trace_state, span.flags = f"causal={stamp}", 0x301
    elif parent:
        span.trace_state, span.flags = parent.trace_state, 0x101


def mixed(span, parent, caller, draw):
    """One span in four has an event, an error, a link, or no kind."""
    match draw.randrange(20):
        case 0 | 1:
            event = span.events.add(name="retry", time_unix_nano=span.start_time_unix_nano)
            put(event.attributes, {"attempt": 2})
        case 2:
            span.status.code, span.status.message = 2, "timed out"
        case 3 if parent and parent.parent_span_id:
            span.links.add(trace_id=span.trace_id, span_id=parent.parent_span_id)
        case 4:
            span.kind = 0


def _request(host, service):
    request = ExportTraceServiceRequest()
    group = request.resource_spans.add()
    put(group.resource.attributes, {"service.name": service, "host.name": host})
    group.scope_spans.add().scope.name = "bench"
    return request


def _template():
    span = _request("", "").resource_spans[0].scope_spans[0].spans.add()
    span.trace_id, span.span_id, span.parent_span_id = bytes(16), bytes(8), bytes(8)
    span.name, span.kind = "GET /api/orders/{id}", SERVER
    span.start_time_unix_nano = span.end_time_unix_nano = START
    put(span.attributes, ATTRIBUTES | {"user_agent.original": ""})
    span.attributes[-1].value.string_value = "x" * (SPAN_BYTES - span.ByteSize())
    assert span.ByteSize() == SPAN_BYTES
    return span
