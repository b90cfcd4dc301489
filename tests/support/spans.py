"""Small hand-made traces, as stock protobuf messages."""

import json
import zlib
from dataclasses import dataclass, field

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from otel_causal import units
from otel_causal.basics import MS, SECOND
from otel_causal.clocks.stamp import Stamp
from otel_causal.processor.capture import Capture
from otel_causal.settings import Settings
from otel_causal.spans.json_format import to_json
from otel_causal.spans.model import CLIENT, INTERNAL, SERVER

# Off the millisecond grid, as a precise clock would be.
START = 1_800_000_000 * SECOND + 271_828


def ns(ms):
    return START + round(ms * MS)


def span_id(name):
    return (zlib.crc32(name.encode()) | 1 << 40).to_bytes(8)


def trace_id(name):
    return span_id(name) * 2


def stamp(sender, sent_ms, clock="a"):
    return str(Stamp(ns(sent_ms) & ~0xFFFF, ns(sent_ms), int.from_bytes(span_id(sender)), clock))


@dataclass
class Sketch:
    """A span whose ids follow from its name, with times in ms. `wire` overrides its fields."""

    name: str
    start: float
    end: float
    host: str | None = "a"
    parent: str | None = None
    kind: int = INTERNAL
    trace: str = "trace"
    links: tuple = ()  # of (trace, span name)
    attributes: dict = field(default_factory=dict)
    resource: dict = field(default_factory=dict)
    wire: dict = field(default_factory=dict)


# A call whose server seems to start 7 ms before its client.
ASK = Sketch("ask", 0, 40, kind=CLIENT)
EARLY = Sketch("answer", -7, 30, "b", "ask", SERVER)


def put(attributes, values):
    for key, value in values.items():
        target = attributes.add(key=key).value
        if isinstance(value, list):
            target.array_value.SetInParent()
            for item in value:
                target.array_value.values.add(string_value=item)
        else:
            kind = {bool: "bool_value", int: "int_value", float: "double_value"}.get(
                type(value), "string_value"
            )
            setattr(target, kind, value)


def request(*sketches):
    message, scopes = ExportTraceServiceRequest(), {}
    for sketch in sketches:
        resource = {"service.name": f"on-{sketch.host}", "host.name": sketch.host} | sketch.resource
        key = repr(resource)
        if key not in scopes:
            group = message.resource_spans.add()
            put(group.resource.attributes, {k: v for k, v in resource.items() if v is not None})
            scopes[key] = group.scope_spans.add()
        fields = {
            "trace_id": trace_id(sketch.trace),
            "span_id": span_id(sketch.name),
            "parent_span_id": span_id(sketch.parent) if sketch.parent else b"",
            "name": sketch.name,
            "kind": sketch.kind,
            "start_time_unix_nano": ns(sketch.start),
            "end_time_unix_nano": ns(sketch.end),
            "links": [{"trace_id": trace_id(t), "span_id": span_id(s)} for t, s in sketch.links],
        }
        put(scopes[key].spans.add(**fields | sketch.wire).attributes, sketch.attributes)
    return message


def wire(*sketches):
    return request(*sketches).SerializeToString()


def document(*sketches):
    return json.loads(to_json("traces", wire(*sketches)))


PHONE = {"os.name": "iOS"}  # a resource whose spans `serve` repairs without waiting for a verdict


def settings_of(reference=None, **settings):
    given = (reference,) if isinstance(reference, str) else reference or ()
    return Settings(reference=tuple(map(units.reference, given)), **settings)


def captured(*requests, for_repair=False, **settings):
    capture = Capture(settings_of(**settings), keep_bytes=for_repair, raw_times=for_repair)
    for data in requests:
        capture.add(data)
    return capture.close()


def examined(*requests, **settings):
    return captured(*requests, **settings).examine()


def findings(*sketches, **settings):
    return examined(wire(*sketches), **settings)


def shifts_in(*requests):
    """What repair has added to each span, by its id."""
    spans = spans_of(*map(ExportTraceServiceRequest.FromString, requests))
    return {span.span_id: attributes_of(span).get("causal.shift_ns", 0) for span in spans}


def spans_of(*messages):
    groups = [group for message in messages for group in message.resource_spans]
    return [span for group in groups for scope in group.scope_spans for span in scope.spans]


def attributes_of(span):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in span.attributes}
