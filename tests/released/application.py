"""A program with the add-on: takes headers as JSON, and prints what it sent and recorded."""

import json
import sys

from opentelemetry import propagate, trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import otel_causal

exporter, provider, headers = InMemorySpanExporter(), TracerProvider(), {}
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)
otel_causal.instrument()

incoming = propagate.extract(json.loads(sys.argv[1]))
with trace.get_tracer("application").start_as_current_span("handle", incoming):
    propagate.inject(headers)
with otel_causal.collective("broadcast", rank=0, world_size=2, step=1, root=0, dense=True):
    pass

handle, collective = (dict(span.attributes) for span in exporter.get_finished_spans())
print(json.dumps({"headers": headers, "handle": handle, "collective": collective}))
