"""The real Zipkin, in memory and on loopback."""

from contextlib import contextmanager

import requests
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from otel_causal.basics import US
from tests.interop import programs
from tests.interop.daemons import running
from tests.interop.tags import kind_of, resource_tags, span_tags
from tests.support.running import free_address


class Zipkin:
    def __init__(self):
        self.api = free_address()

    def send(self, *exports):
        groups = ExportTraceServiceRequest.FromString(b"".join(exports)).resource_spans
        records = [_record(g, span) for g in groups for s in g.scope_spans for span in s.spans]
        for first in range(0, len(records), 2000):
            part = records[first : first + 2000]
            requests.post(
                f"http://{self.api}/api/v2/spans", json=part, timeout=60
            ).raise_for_status()


def _record(group, span):
    """As the Collector's exporter writes one."""
    tags = resource_tags(group) | span_tags(span)
    for number, link in enumerate(span.links):
        tags[f"otlp.link.{number}"] = f"{link.trace_id.hex()}|{link.span_id.hex()}||{{}}|0"
    return {
        "traceId": span.trace_id.hex(),
        "id": span.span_id.hex(),
        "parentId": span.parent_span_id.hex() or None,
        "name": span.name,
        "kind": None if kind_of(span) == "INTERNAL" else kind_of(span),
        "timestamp": span.start_time_unix_nano // US,
        "duration": (span.end_time_unix_nano - span.start_time_unix_nano) // US,
        "localEndpoint": {"serviceName": tags.pop("service.name")},
        "tags": tags,
    }


@contextmanager
def running_zipkin(*more):
    zipkin = Zipkin()
    host, port = zipkin.api.split(":")
    flags = f"--armeria.ports[0].ip={host}", f"--armeria.ports[0].port={port}"
    command = [
        programs.java(),
        "-jar",
        programs.zipkin(),
        *flags,
        *more,
        "--armeria.ports[0].protocols=http",
    ]
    with running(command, "Serving HTTP"):
        yield zipkin
