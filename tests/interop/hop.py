"""Either end of a pipe, traced by the stock SDK alone: hop.py sender|receiver OTLP_ADDRESS"""

import json
import sys
import time

from opentelemetry import propagate
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import SpanKind


def sender(tracer):
    for _ in range(6000):
        with tracer.start_as_current_span("send", kind=SpanKind.PRODUCER):
            propagate.inject(headers := {})
            print(json.dumps(headers), flush=True)
        time.sleep(0.03)


def receiver(tracer):
    for line in sys.stdin:
        tracer.start_span("work", propagate.extract(json.loads(line)), SpanKind.CONSUMER).end()


if __name__ == "__main__":
    name, address = sys.argv[1:]
    provider = TracerProvider(resource=Resource({"service.name": name, "host.name": name}))
    exporter = OTLPSpanExporter(address, insecure=True)
    provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=100))
    {"sender": sender, "receiver": receiver}[name](provider.get_tracer("hop"))
