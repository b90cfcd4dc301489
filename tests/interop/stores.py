"""Real stores on loopback, each loaded by its real writer where that can be had."""

import json
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import requests

from tests.interop import programs
from tests.interop.collector import running_collector
from tests.interop.daemons import running
from tests.interop.jaeger import running_jaeger
from tests.support import documents
from tests.support.running import eventually, free_address

SIGNOZ_TABLE = """
CREATE TABLE signoz_traces.signoz_index_v3 (
    ts_bucket_start UInt64, resource_fingerprint String, timestamp DateTime64(9),
    trace_id FixedString(32), span_id String, trace_state String, parent_span_id String,
    name LowCardinality(String), kind Int8, duration_nano UInt64, status_code Int16,
    status_message String, has_error Bool, events Array(String), links String,
    attributes_string Map(LowCardinality(String), String),
    attributes_number Map(LowCardinality(String), Float64),
    attributes_bool Map(LowCardinality(String), Bool),
    resources_string Map(LowCardinality(String), String),
    `resource_string_service$$name` LowCardinality(String) DEFAULT resources_string['service.name']
) ENGINE = MergeTree ORDER BY (ts_bucket_start, resource_fingerprint, has_error, name, timestamp)
"""
KEYWORDS = [{"text": {"match_mapping_type": "string", "mapping": {"type": "keyword"}}}]


class ClickHouse:
    def __init__(self):
        self.url = f"http://{free_address()}"

    def run(self, query):
        reply = requests.post(self.url, query.encode(), timeout=600)
        assert reply.ok, reply.text

    def export(self, exports, **options):
        """Through the Collector's exporter, which makes its table."""
        address = free_address()
        exporter = {"endpoint": self.url, "compress": "none", "timeout": "60s", **options}
        config = {
            "receivers": {"otlp": {"protocols": {"http": {"endpoint": address}}}},
            "exporters": {"clickhouse": exporter | {"sending_queue": {"enabled": False}}},
            "service": {
                "pipelines": {"traces": {"receivers": ["otlp"], "exporters": ["clickhouse"]}}
            },
        }
        with running_collector(config):
            headers = {"Content-Type": "application/x-protobuf"}
            url = f"http://{address}/v1/traces"
            requests.post(url, b"".join(exports), headers=headers, timeout=120).raise_for_status()

    def as_signoz(self, exports):
        self.run("CREATE DATABASE signoz_traces")
        self.run(SIGNOZ_TABLE)
        rows = "\n".join(map(json.dumps, documents.written(documents.signoz, exports)))
        self.run(f"INSERT INTO signoz_traces.signoz_index_v3 FORMAT JSONEachRow\n{rows}")


@contextmanager
def running_clickhouse():
    store, port = ClickHouse(), Path(__file__).with_name("clickhouse_port.py")
    with tempfile.TemporaryDirectory() as folder:
        command = [programs.chdb(), port, folder, store.url.removeprefix("http://")]
        with running(command, "Ready for connections", {"TZ": "Asia/Kolkata"}):
            yield store


class OpenSearch:
    def __init__(self):
        self.url = f"http://{free_address()}"

    def ask(self, method, path, **options):
        reply = requests.request(method, f"{self.url}/{path}", timeout=120, **options)
        assert reply.ok, reply.text
        return reply.json()

    def wait_for(self, indices, count):
        def has_them_all():
            self.ask("POST", "_refresh")
            reply = requests.get(f"{self.url}/{indices}/_count", timeout=120)
            return reply.ok and reply.json()["count"] == count  # 503 while an index is being made

        eventually(has_them_all, 120)

    def through_jaeger(self, exports, count):
        indices = {"spans": {"shards": 2, "replicas": 0}}
        with running_jaeger(
            store={"opensearch": {"server_urls": [self.url], "indices": indices}}
        ) as jaeger:
            jaeger.send(*exports)
            self.wait_for("jaeger-span-*", count)

    def index(self, name, writer, exports, **types):
        properties = {field: {"type": kind} for field, kind in types.items()}
        mappings = {
            "date_detection": False,
            "dynamic_templates": KEYWORDS,
            "properties": properties,
        }
        self.ask("PUT", name, json={"mappings": mappings})
        lines = (
            f'{{"index":{{}}}}\n{json.dumps(one)}\n' for one in documents.written(writer, exports)
        )
        headers = {"Content-Type": "application/x-ndjson"}
        reply = self.ask("POST", f"{name}/_bulk?refresh", data="".join(lines), headers=headers)
        assert not reply["errors"], reply["items"][0]


@contextmanager
def running_opensearch():
    store, program = OpenSearch(), programs.opensearch()
    home = program.resolve().parent.parent
    (home / "plugins").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        settings = {
            "discovery.type": "single-node",
            "network.host": "127.0.0.1",
            "http.port": store.url.rpartition(":")[2],
            "transport.port": free_address().partition(":")[2],
            "path.data": f"{folder}/data",
            "http.compression": "false",  # Zipkin asks for snappy, which it cannot read
            "path.logs": folder,
            "cluster.routing.allocation.disk.threshold_enabled": "false",
        }
        environment = {
            "OPENSEARCH_PATH_CONF": str(shutil.copytree(home / "config", f"{folder}/config")),
            "OPENSEARCH_JAVA_HOME": str(program.parent.parent / "lib" / "jvm"),
            "OPENSEARCH_JAVA_OPTS": "-Xms512m -Xmx512m -XX:TieredStopAtLevel=1",
        }
        # It refuses to run as root, and in a namespace of its own it is nobody.
        command = [
            "unshare",
            "--user",
            program,
            *(f"-E{key}={one}" for key, one in settings.items()),
        ]
        with running(command, "recovered [0] indices", environment, seconds=180):
            yield store
