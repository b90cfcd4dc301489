"""The stock SDK with the add-on, writing one process's spans to a file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import otel_causal

tracer = trace.get_tracer("lease")


@contextmanager
def traced(name: str, folder: str) -> Iterator[None]:
    exporter = InMemorySpanExporter()
    provider = TracerProvider(resource=Resource.create({"service.name": name}))
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    # The processes share a machine, so each names its clock as if it had a machine of its own.
    otel_causal.instrument(clock=name)
    yield
    request = encode_spans(exporter.get_finished_spans())
    Path(folder, f"{name}.pb").write_bytes(request.SerializeToString())
