import os
import subprocess
import sys
import textwrap
import time

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from otel_causal.clocks.stamp import Stamp, parse_stamp

SECOND = 10**9


class Recorder:
    """A stock provider that keeps its finished spans."""

    def __init__(self, resource=None, **options):
        resource = Resource(resource or {})
        self.provider = TracerProvider(resource=resource, shutdown_on_exit=False, **options)
        self.exporter = InMemorySpanExporter()
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.tracer = self.provider.get_tracer("test")

    @property
    def spans(self):
        return self.exporter.get_finished_spans()

    def one(self, **options):
        self.tracer.start_span("one", **options).end()
        return self.spans[-1]


def hlc(span):
    return tuple(int(span.attributes[f"causal.hlc.{edge}"], 16) for edge in ("start", "end"))


def stamped(span):
    return {"causal.hlc.start", "causal.hlc.end"} <= span.attributes.keys()


def stamp_from(clock="peer", ahead_ns=0, span_id=7):
    then = time.time_ns() + ahead_ns
    return Stamp(then, then, span_id, clock)


def headers_with(stamp, others=""):
    return {"traceparent": f"00-{1:032x}-{7:016x}-01", "tracestate": f"causal={stamp}{others}"}


def stamp_in(headers):
    members = dict(member.split("=") for member in headers["tracestate"].split(","))
    return parse_stamp(members["causal"])


def run_python(program, *launcher, **variables):
    """The output of a program that must succeed in silence on standard error."""
    command = [*launcher, sys.executable, "-c", textwrap.dedent(program)]
    done = subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, timeout=60
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()
