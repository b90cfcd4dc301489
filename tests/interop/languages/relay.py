"""Answers GET /PORT/REST by calling /REST on that port, and / by itself. Has the add-on."""

import sys
from functools import cache
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry import propagate, trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import SpanKind

import otel_causal

tracer = trace.get_tracer("relay")


class Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        port, _, rest = self.path[1:].partition("/")
        with tracer.start_as_current_span("GET", propagate.extract(self.headers), SpanKind.SERVER):
            status = call(int(port), f"/{rest}") if port else 204
        self.send_response_only(status)
        self.end_headers()


@cache
def connection_to(port):
    """Kept open, so that a hop can take less than Node's millisecond."""
    return HTTPConnection("127.0.0.1", port)


def call(port, path):
    connection = connection_to(port)
    with tracer.start_as_current_span("GET", kind=SpanKind.CLIENT):
        propagate.inject(headers := {})
        connection.request("GET", path, headers=headers)
        with connection.getresponse() as reply:
            return reply.status


if __name__ == "__main__":
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    otel_causal.instrument()
    with ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Relay) as server:
        print("Listening", flush=True)
        server.serve_forever()
