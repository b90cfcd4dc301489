"""One process of the pipeline: stage.py NAME OTLP_ADDRESS

It prints its address, then reads the next stage's. The last stage prints the outputs.
"""

import json
import sys
import time
from collections.abc import Iterator
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from workload import REQUESTS, STAGES, WORK
from zeromq_transport import Transport

import otel_causal

END = b""  # the body that follows the last request


def start_tracing(name: str, otlp_address: str) -> TracerProvider:
    provider = TracerProvider(resource=Resource.create({"service.name": name}))
    exporter = OTLPSpanExporter(otlp_address, insecure=True)
    provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=250))
    trace.set_tracer_provider(provider)
    # The stages share a machine, so each names its clock as if it had a machine of its own.
    otel_causal.instrument(clock=name)
    return provider


def new_requests() -> Iterator[tuple[Context, Any]]:
    for number in range(REQUESTS):
        time.sleep(0.01)  # time spent in a queue would hide the skew
        yield Context(), number


def received(transport: Transport) -> Iterator[tuple[Context, Any]]:
    while (message := transport.receive())[1] != END:
        context, body = message
        yield otel_causal.context_from_bytes(context), json.loads(body)


def work(name: str, transport: Transport) -> None:
    first, last = name == STAGES[0], name == STAGES[-1]
    tracer = trace.get_tracer("inference_pipeline")
    kind = trace.SpanKind.PRODUCER if first else trace.SpanKind.CONSUMER
    for context, value in new_requests() if first else received(transport):
        with tracer.start_as_current_span(name, context, kind):
            result = WORK[name](value)
            if last:
                print(result)
            else:
                transport.send(otel_causal.context_to_bytes(), json.dumps(result).encode())
    if not last:
        transport.send(b"", END)


def main(name: str, otlp_address: str) -> None:
    provider = start_tracing(name, otlp_address)
    transport = Transport()
    print(transport.address, flush=True)
    if downstream := input():
        transport.connect(downstream)
    work(name, transport)
    transport.close()
    provider.shutdown()


if __name__ == "__main__":
    main(*sys.argv[1:])
