"""One process of the pipeline: stage.py NAME OTLP_ADDRESS REQUESTS DELAY_MS [KAFKA_BROKER]

It prints its address, then reads the next stage's. The last stage prints the outputs.
It leaves once its work is done and its input is closed.
"""

import json
import sys
import time
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from workload import STAGES, WORK

import otel_causal


def start_tracing(name: str, otlp_address: str) -> TracerProvider:
    provider = TracerProvider(resource=Resource.create({"service.name": name}))
    exporter = OTLPSpanExporter(otlp_address, insecure=True)
    provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=250))
    trace.set_tracer_provider(provider)
    # The stages share a machine, so each names its clock as if it had a machine of its own.
    otel_causal.instrument(clock=name)
    return provider


def open_transport(delay_s: float, broker: str) -> Any:
    """Each is imported only if it is used, as is its client library."""
    if broker:
        import kafka_transport

        return kafka_transport.Transport(delay_s, broker)
    import zeromq_transport

    return zeromq_transport.Transport(delay_s)


def new_request(number: int) -> tuple[Context, bytes]:
    time.sleep(0.01)  # time spent in a queue would hide the skew
    return Context(), b"%d" % number


def work(name: str, transport: Any, requests: int) -> None:
    first, last = name == STAGES[0], name == STAGES[-1]
    tracer = trace.get_tracer("inference_pipeline")
    kind = trace.SpanKind.PRODUCER if first else trace.SpanKind.CONSUMER
    for number in range(requests):
        context, body = new_request(number) if first else transport.receive()
        with tracer.start_as_current_span(name, context, kind):
            result = WORK[name](json.loads(body))
            if last:
                print(result)
            else:
                transport.send(json.dumps(result).encode())


def main(name: str, otlp_address: str, requests: str, delay_ms: str, broker: str = "") -> None:
    provider = start_tracing(name, otlp_address)
    transport = open_transport(float(delay_ms) / 1000, broker)
    print(transport.address, flush=True)
    if downstream := input():
        transport.connect(downstream)
    work(name, transport, int(requests))
    sys.stdin.read()  # shutting down now would take the processor from requests still on their way
    transport.close()
    provider.shutdown()


if __name__ == "__main__":
    main(*sys.argv[1:])
