"""Three processes that call one another over pipes, traced by the stock SDK alone.

chain.py ADDRESS NAME... runs the first, which starts the next with its variables from CHAIN.
The address is that of an OTLP/gRPC listener, or the URL to which Zipkin takes spans.
"""

import json
import os
import subprocess
import sys
import time

from opentelemetry import propagate
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.exporter.zipkin.json import ZipkinExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import SpanKind

address, name, *onward = sys.argv[1:]
provider = TracerProvider(resource=Resource({"service.name": name, "host.name": name}))
exporter = (
    ZipkinExporter(endpoint=address)
    if address.startswith("http")
    else OTLPSpanExporter(address, insecure=True)
)
provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=500))
tracer = provider.get_tracer("chain")

if onward:
    own = {key: value for key, value in os.environ.items() if key != "LD_PRELOAD"}
    callee = subprocess.Popen(
        [sys.executable, __file__, address, *onward],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=own | json.loads(own["CHAIN"]).get(onward[0], {}) | {"IS_CALLED": "1"},
    )


def call():
    with tracer.start_as_current_span("call", kind=SpanKind.CLIENT):
        propagate.inject(headers := {})
        print(json.dumps(headers), file=callee.stdin, flush=True)
        callee.stdout.readline()


if "IS_CALLED" in os.environ:
    for line in sys.stdin:
        context = propagate.extract(json.loads(line))
        with tracer.start_as_current_span("serve", context, SpanKind.SERVER):
            if onward:
                call()
        print(flush=True)
else:
    for _ in range(50_000):
        call()
        time.sleep(0.02)
