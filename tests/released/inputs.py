"""Inputs and peers that bring out every name, optional ones included."""

import json
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from tests.support.jobs import Job
from tests.support.spans import PHONE, Sketch, stamp, wire
from tests.support.traffic import Traffic, drifting, stepping

METRICS = ExportMetricsServiceRequest(
    resource_metrics=[{"scope_metrics": [{"metrics": [{"gauge": {"data_points": [{}]}}]}]}]
).SerializeToString()
LOGS = ExportLogsServiceRequest(
    resource_logs=[{"scope_logs": [{"log_records": [{"severity_text": "INFO"}]}]}]
).SerializeToString()


def call(trace, behind_ms=0):
    ask, answer = f"{trace}-ask", f"{trace}-answer"
    return [
        Sketch(ask, 0, 10, "a", None, Span.SPAN_KIND_CLIENT, trace),
        Sketch(answer, 2 - behind_ms, 8 - behind_ms, "b", ask, Span.SPAN_KIND_SERVER, trace),
    ]


def fleet():
    errors = {"price-1": drifting(5, 100), "cart-0": stepping(0, 60, -40)}
    return b"".join(Traffic(1, errors).run(Traffic.shop, 400).requests())


def odd_spans():
    """One whose clock the HLC leads, one that names no machine, and a phone's that is repaired."""
    sent = stamp("put", 4, "c")
    hlc, sent_ns = sent.split("-")[1:3]
    received = {
        "causal.received": [sent],
        "causal.received_at": int(sent_ns, 16) - 4_000_000,
        "causal.hlc.start": hlc,
    }
    return wire(
        Sketch("take", 0, 1, "d", "put", trace="stamped", attributes=received),
        Sketch("nowhere", 0, 1, None, trace="unnamed"),
        Sketch("tap", 50, 60, "phone", trace="phone", resource=PHONE),
        Sketch("tapped", 0, 1, "d", "tap", trace="phone"),
    )


def faulty_job():
    return Job(ranks=16, steps=30, slow_ms={3: 30}, slow_switch=0, faulty=range(15, 30))


def write_all(folder):
    (folder / "clean.pb").write_bytes(wire(*call("one")))
    (folder / "skewed.pb").write_bytes(wire(*call("one", behind_ms=7)))
    in_turn = Sketch("one-ask", 0, 1), Sketch("two-ask", 5, 6)
    (folder / "in-turn.pb").write_bytes(wire(*in_turn))
    (folder / "backwards.pb").write_bytes(wire(Sketch("backwards", 9, 1)))
    (folder / "fleet.pb").write_bytes(fleet())
    Job(ranks=8, steps=12).write(folder / "healthy-job.pb")
    faulty_job().write(folder / "faulty-job.pb")
    hosts = (f"{rank},node-{rank // 8},leaf-0" for rank in range(16))
    (folder / "topology.csv").write_text("\n".join(["rank,host,switch", *hosts]))


def application(headers=None, **variables):
    command = [
        sys.executable,
        Path(__file__).with_name("application.py"),
        json.dumps(headers or {}),
    ]
    env = os.environ | {f"OTEL_CAUSAL_{name.upper()}": text for name, text in variables.items()}
    return json.loads(subprocess.check_output(command, env=env))


class _NoSeries(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"status": "success", "data": {"resultType": "matrix", "result": []}}')

    def log_message(self, *_):
        pass


@contextmanager
def empty_prometheus():
    with HTTPServer(("127.0.0.1", 0), _NoSeries) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
