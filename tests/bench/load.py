"""The recorded load: 416-byte spans with 10 attributes, in 10-span traces over 5 hosts."""

import random

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from otel_causal.basics import MS, US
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


def record(spans, violating=0.0, seed=1):
    """Requests of 512 spans from one host each. Each host serves a call and makes the next.

    With `violating`, that share of the traces pass through a sixth host that is 5 ms behind.
    """
    draw, requests, batches = random.Random(seed), [], {}
    template = _template()
    for number in range(spans // (2 * HOSTS)):
        trace_id, parent = draw.randbytes(16), b""
        start = START + number * 500 * US
        end, skewed = start + 40 * MS, draw.random() < violating
        for depth in range(2 * HOSTS):
            behind = skewed and depth // 2 == 2
            host = "behind" if behind else f"host-{depth // 2}"
            if host not in batches:
                batches[host] = _request(host, f"service-{depth // 2}")
            batch = batches[host].resource_spans[0].scope_spans[0].spans
            span = batch.add()
            span.CopyFrom(template)
            span.trace_id, span.span_id, span.parent_span_id = trace_id, draw.randbytes(8), parent
            span.kind = CLIENT if depth % 2 else SERVER
            span.start_time_unix_nano = start - 5 * MS * behind
            span.end_time_unix_nano = end - 5 * MS * behind
            parent = span.span_id
            start += draw.randrange(100 * US, 900 * US)
            end -= draw.randrange(100 * US, 900 * US)
            if len(batch) == BATCH:
                requests.append(batches.pop(host).SerializeToString())
    return requests + [batch.SerializeToString() for batch in batches.values()]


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
