"""The real Jaeger, in memory and on loopback."""

import json
import tempfile
from contextlib import contextmanager

import grpc
import requests

from otel_causal.spans.schema import GRPC_SERVICES
from tests.interop import programs
from tests.interop.daemons import running
from tests.support.running import free_address


class Jaeger:
    def __init__(self):
        self.otlp, self.api = free_address(), free_address()

    def send(self, *exports):
        """With no batching or queue, spans are stored by the time this returns."""
        with grpc.insecure_channel(self.otlp) as channel:
            export = channel.unary_unary(f"/{GRPC_SERVICES['traces']}/Export")
            for data in exports:
                export(data, timeout=60)

    def get(self, path, **query):
        reply = requests.get(f"http://{self.api}{path}", query, timeout=60)
        assert reply.ok, reply.text
        return reply.json()

    def traces(self, trace_ids, **query):
        """One reply for them all, from the API that Jaeger's UI reads."""
        ids = sorted({trace_id.hex() for trace_id in trace_ids})
        parts = [ids[first : first + 100] for first in range(0, len(ids), 100)]
        replies = [self.get("/api/traces", traceID=part, **query) for part in parts]
        return {"data": [trace for reply in replies for trace in reply["data"]]}


def spans_in(reply):
    spans = [span for trace in reply["data"] or [] for span in trace["spans"]]
    return {bytes.fromhex(span["spanID"]): span for span in spans}


def _config(jaeger, max_adjustment):
    query = {
        "storage": {"traces": "memory"},
        "http": {"endpoint": jaeger.api},
        "grpc": {"endpoint": free_address()},
        "max_clock_skew_adjust": max_adjustment,
    }
    storage = {"backends": {"memory": {"memory": {"max_traces": 100_000}}}}
    pipeline = {"receivers": ["otlp"], "exporters": ["jaeger_storage_exporter"]}
    return {
        "receivers": {"otlp": {"protocols": {"grpc": {"endpoint": jaeger.otlp}}}},
        "exporters": {"jaeger_storage_exporter": {"trace_storage": "memory"}},
        "extensions": {"jaeger_storage": storage, "jaeger_query": query},
        "service": {
            "extensions": ["jaeger_storage", "jaeger_query"],
            "pipelines": {"traces": pipeline},
            "telemetry": {"metrics": {"level": "none"}},
        },
    }


@contextmanager
def running_jaeger(max_adjustment="0s"):
    """Its clock skew adjuster is off at 0s, which is Jaeger's default."""
    jaeger = Jaeger()
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        json.dump(_config(jaeger, max_adjustment), file)
        file.flush()
        with running([programs.jaeger(), "--config", file.name], "Everything is ready"):
            yield jaeger


if __name__ == "__main__":  # ahead of the tests, whose time limit the build would pass
    print(programs.jaeger())
