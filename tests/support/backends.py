"""Stand-ins for query APIs, for a Tempo and for what real backends do only on a bad day."""

import json
import random
import re
import threading
import time
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, urlsplit

from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from otel_causal.basics import SECOND, US
from tests.support.encodings import DELIMITED, VARINT, Encoder
from tests.support.running import HttpServing

PROTOBUF = "application/protobuf"
_field = Encoder(random.Random(0), 0).field
INSPECTED_BYTES = _field(2, DELIMITED, _field(1, VARINT, 4096))  # a TraceByIDResponse's metrics


class Server(HttpServing):
    """`fault(request)` may answer in place of `answer`, with a status, a body and headers."""

    def __init__(self, fault=lambda request: None, tls=None):
        self.fault, self.requests, self.flying, self.most_flying = fault, [], 0, 0
        owner, lock = self, threading.Lock()

        class Handler(BaseHTTPRequestHandler):
            protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

            def do_GET(self):
                url = urlsplit(self.path)
                self.route, self.query = url.path, dict(parse_qsl(url.query))
                with lock:
                    owner.requests.append((self.route, self.query, self.headers))
                    owner.flying += 1
                    owner.most_flying = max(owner.most_flying, owner.flying)
                status, body, *headers = owner.fault(self) or owner.answer_to(self)
                with lock:
                    owner.flying -= 1
                body = body if isinstance(body, bytes) else json.dumps(body).encode()
                self.send_response(status)
                for header in {"Content-Length": len(body), **dict(*headers)}.items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self.listen(0, Handler, tls)
        self._server.handle_error = lambda *_: None  # clients hang up on answers that they refuse
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"

    def answer_to(self, request):
        return self.answer(request.route, request.query)

    def answer(self, route, query):
        return 404, b"404 page not found"


class Stored:
    """One trace."""

    def __init__(self):
        self.message, self.services = ExportTraceServiceRequest(), set()
        self.start, self.end = 2**64, 0

    def add(self, group, span):
        self.message.resource_spans.add(resource=group.resource).scope_spans.add(spans=[span])
        self.services.add(service_of(group))
        self.start = min(self.start, span.start_time_unix_nano)
        self.end = max(self.end, span.end_time_unix_nano)


def service_of(group):
    return next(a.value.string_value for a in group.resource.attributes if a.key == "service.name")


def stored(requests):
    traces = {}
    for group in ExportTraceServiceRequest.FromString(b"".join(requests)).resource_spans:
        for span in (span for scope in group.scope_spans for span in scope.spans):
            traces.setdefault(span.trace_id.hex(), Stored()).add(group, span)
    return traces


class Tempo(Server):
    """After Tempo's API documentation, pkg/api/http.go, tempo.proto and its query frontend.

    Its JSON is protobuf's: ids in base64, enums by name, and nothing for what is empty. A search
    gives ids with no leading zeros, of traces that overlap the period, in no order. Grafana's
    pkg/tsdb/tempo asks for a trace as protobuf, which is a TraceByIDResponse in the second API.
    """

    def __init__(self, requests, has_v2=True, **options):
        super().__init__(**options)
        self.traces, self.has_v2, self.partial = stored(requests), has_v2, set()

    def answer_to(self, request):
        match = re.fullmatch(r"/api(/v2)?/traces/([0-9a-f]{1,32})", request.route)
        trace = match and self.traces.get(match[2].zfill(32))
        if not trace or request.headers["Accept"] != PROTOBUF:
            return super().answer_to(request)
        body = trace.message.SerializeToString()
        if match[1]:
            body = _field(1, DELIMITED, body) + INSPECTED_BYTES
        return 200, body, {"Content-Type": PROTOBUF}

    def answer(self, route, query):
        if route == "/api/search/tag/service.name/values":
            names = sorted({name for trace in self.traces.values() for name in trace.services})
            return self._bad_period(query) or (200, _stated(tagValues=names) | {"metrics": {}})
        if route == "/api/search":
            return self._bad_period(query) or self._search(query)
        if match := re.fullmatch(r"/api(/v2)?/traces/([0-9a-f]{1,32})", route):
            return (self._second if match[1] else self._first)(match[2].zfill(32), query)
        return super().answer(route, query)

    def _bad_period(self, query):
        """Since version 3, it searches none of the last 30 s."""
        start, end, cutoff = int(query["start"]), int(query["end"]), time.time() - 30
        length = (min(end, cutoff) if start < time.time() else end) - start
        if length <= 0:
            return 400, b"http parameter start must be before end"
        return length > 168 * 3600 and (400, b"range specified by start and end exceeds 168h0m0s")

    def _search(self, query):
        if not (
            match := re.fullmatch(
                r"""\{(?:resource\.service\.name=("(?:[^"\\]|\\.)*"))?\}""", query["q"]
            )
        ):
            return 400, b"invalid TraceQL query"
        wanted = {json.loads(match[1])} if match[1] else set()
        start, end = (int(query[key]) * SECOND for key in ("start", "end"))
        found = [
            {"traceID": key.lstrip("0"), "startTimeUnixNano": str(trace.start)}
            for key, trace in sorted(self.traces.items())
            if trace.start <= end and trace.end >= start and wanted <= trace.services
        ][: int(query.get("limit", 20))]
        return 200, _stated(traces=found) | {"metrics": {"completedJobs": 3, "totalJobs": 3}}

    def _first(self, key, query):
        if key not in self.traces:
            return 404, b""
        return 200, {"batches": MessageToDict(self.traces[key].message)["resourceSpans"]}

    def _second(self, key, query):
        if not self.has_v2:
            return 404, b"404 page not found"
        trace = MessageToDict(self.traces[key].message) if key in self.traces else {}
        if trace and query.get("span_pruning") != "false":  # as where it is on by default
            del trace["resourceSpans"][1:]
        status = "PARTIAL" * (key in self.partial)
        return 200, {"trace": trace, "metrics": {}} | _stated(status=status)


class JaegerOnCassandra(Server):
    """Its first API. A search reads three rows of an index of spans for each trace asked for."""

    def __init__(self, requests, **options):
        super().__init__(**options)
        self.traces = stored(requests)
        self.index = sorted(
            (span.start_time_unix_nano // US, service_of(group), key)
            for key, trace in self.traces.items()
            for group in trace.message.resource_spans
            for span in group.scope_spans[0].spans
        )

    def answer(self, route, query):
        if route == "/api/services":
            return 200, {"data": [*{service for _, service, _ in self.index}], "errors": None}
        if route != "/api/traces":
            return super().answer(route, query)
        start, end, limit = (int(query[key]) for key in ("start", "end", "limit"))
        rows = [k for at, name, k in self.index if name == query["service"] and start < at < end]
        keys = [*dict.fromkeys(rows[::-1][: 3 * limit])][:limit]
        return 200, {"data": list(map(self._trace, keys)), "errors": None}

    def _trace(self, key):
        groups = self.traces[key].message.resource_spans
        spans = [
            {
                "traceID": key,
                "spanID": span.span_id.hex(),
                "startTime": span.start_time_unix_nano // US,
                "duration": 1,
                "processID": service_of(group),
            }
            for group in groups
            for span in group.scope_spans[0].spans
        ]
        processes = {name: {"serviceName": name} for name in self.traces[key].services}
        return {"traceID": key, "spans": spans, "processes": processes}


def _stated(**fields):
    return {key: value for key, value in fields.items() if value}
