"""Spans as the stores' writers make them, after the source of each."""

import json
from datetime import UTC, datetime

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from otel_causal.basics import MS, SECOND
from tests.support.spans import attributes_of


def written(writer, exports):
    groups = ExportTraceServiceRequest.FromString(b"".join(exports)).resource_spans
    return [
        writer(attributes_of(group.resource), span)
        for group in groups
        for scope in group.scope_spans
        for span in scope.spans
    ]


def _time(ns, form="%Y-%m-%dT%H:%M:%S.{:09}Z"):
    return datetime.fromtimestamp(ns // SECOND, UTC).strftime(form.format(ns % SECOND))


def _duration(span):
    return (span.end_time_unix_nano - span.start_time_unix_nano) % 2**64


def _kind(span):
    return Span.SpanKind.Name(span.kind).removeprefix("SPAN_KIND_").title()


def _texts(values):
    return {key: one if isinstance(one, str) else json.dumps(one) for key, one in values.items()}


def collector(resource, span):
    """A row of otel_traces, as `FORMAT JSONEachRow` gives it."""
    return {
        "Timestamp": _time(span.start_time_unix_nano, "%Y-%m-%d %H:%M:%S.{:09}"),
        "TraceId": span.trace_id.hex(),
        "SpanId": span.span_id.hex(),
        "ParentSpanId": span.parent_span_id.hex(),
        "SpanName": span.name,
        "SpanKind": _kind(span),
        "ServiceName": resource["service.name"],
        "ResourceAttributes": _texts(resource),
        "SpanAttributes": _texts(attributes_of(span)),
        "Duration": str(_duration(span)),
        "StatusCode": ["Unset", "Ok", "Error"][span.status.code],
        "Events.Timestamp": [_time(event.time_unix_nano) for event in span.events],
        "Events.Name": [event.name for event in span.events],
        "Links.TraceId": [link.trace_id.hex() for link in span.links],
        "Links.SpanId": [link.span_id.hex() for link in span.links],
    }


def signoz(resource, span):
    attributes, start = attributes_of(span), span.start_time_unix_nano
    causes = [(span.trace_id, span.parent_span_id, "CHILD_OF")]
    causes += [(link.trace_id, link.span_id, "FOLLOWS_FROM") for link in span.links]
    references = [{"traceId": t.hex(), "spanId": s.hex(), "refType": kind} for t, s, kind in causes]
    return {
        "ts_bucket_start": start // SECOND // 1800 * 1800,
        "timestamp": str(start),
        "trace_id": span.trace_id.hex(),
        "span_id": span.span_id.hex(),
        "parent_span_id": span.parent_span_id.hex(),
        "name": span.name,
        "kind": span.kind,
        "duration_nano": _duration(span),
        "status_code": span.status.code,
        "attributes_string": {k: v for k, v in attributes.items() if isinstance(v, str)},
        "attributes_number": {k: float(v) for k, v in attributes.items() if type(v) is int},
        "resources_string": _texts(resource),
        "events": [
            json.dumps({"name": e.name, "timeUnixNano": e.time_unix_nano}) for e in span.events
        ],
        "links": json.dumps([{key: one for key, one in r.items() if one} for r in references]),
    }


def data_prepper(resource, span):
    def under(prefix, values):
        return {f"{prefix}.{key.replace('.', '@')}": one for key, one in values.items()}

    return {
        "traceId": span.trace_id.hex(),
        "spanId": span.span_id.hex(),
        "parentSpanId": span.parent_span_id.hex(),
        "name": span.name,
        "kind": Span.SpanKind.Name(span.kind),
        "startTime": _time(span.start_time_unix_nano),
        "durationInNanos": span.end_time_unix_nano - span.start_time_unix_nano,
        "serviceName": resource["service.name"],
        "status.code": span.status.code,
        "events": [{"name": e.name, "time": _time(e.time_unix_nano)} for e in span.events],
        "links": [
            {"traceId": one.trace_id.hex(), "spanId": one.span_id.hex()} for one in span.links
        ],
        **under("resource.attributes", resource),
        **under("span.attributes", attributes_of(span)),
    }


def elastic(resource, span):
    return {
        "@timestamp": "{}.{}".format(*divmod(span.start_time_unix_nano, MS)),
        "trace_id": span.trace_id.hex(),
        "span_id": span.span_id.hex(),
        **({"parent_span_id": span.parent_span_id.hex()} if span.parent_span_id else {}),
        "name": span.name,
        "kind": _kind(span),
        "duration": _duration(span),
        "attributes": attributes_of(span),
        "links": [
            {"trace_id": one.trace_id.hex(), "span_id": one.span_id.hex()} for one in span.links
        ],
        "status": {"code": "Error"} if span.status.code == 2 else {},
        "resource": {"attributes": resource},
    }


def jaeger(resource, span):
    def undotted(values):
        return {key.replace(".", "@"): one for key, one in values.items()}

    causes = [(span.trace_id, span.parent_span_id, "CHILD_OF")] * bool(span.parent_span_id)
    causes += [(link.trace_id, link.span_id, "FOLLOWS_FROM") for link in span.links]
    tags = {"span.kind": _kind(span).lower(), **({"error": True} if span.status.code == 2 else {})}
    return {
        "traceID": span.trace_id.hex(),
        "spanID": span.span_id.hex(),
        "operationName": span.name,
        "references": [
            {"traceID": t.hex(), "spanID": s.hex(), "refType": kind} for t, s, kind in causes
        ],
        "startTime": span.start_time_unix_nano // 1000,
        "duration": _duration(span) // 1000,
        "tag": undotted(attributes_of(span) | tags),
        "process": {"serviceName": resource["service.name"], "tag": undotted(resource)},
    }
