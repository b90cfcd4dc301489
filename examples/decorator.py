from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export

from otel_causal import causal_span

trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter()))


@causal_span(attributes={"model": "tiny"})
def predict(text: str) -> int:
    return len(text.split())


predict("the span is printed with causal.hlc.start and causal.hlc.end")
