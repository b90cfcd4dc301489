"""The same relay in Python, Java and Node, each as a running process."""

import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.interop import programs
from tests.interop.daemons import running
from tests.interop.shift_clock import shifted
from tests.support.running import free_address

HERE = Path(__file__).parent


@contextmanager
def _relay(command, name, otlp_address, ahead_ms, **env):
    """Gives its port. `name` is its service and its host."""
    port = free_address().rpartition(":")[2]
    env |= {
        "OTEL_SERVICE_NAME": name,
        "OTEL_RESOURCE_ATTRIBUTES": f"host.name={name}",
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{otlp_address}",
        "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
        "OTEL_EXPORTER_OTLP_COMPRESSION": "none",
        "OTEL_BSP_SCHEDULE_DELAY": "200",
        "OTEL_METRICS_EXPORTER": "none",
        "OTEL_LOGS_EXPORTER": "none",
    }
    with running([*command, port], "Listening", env | (shifted(ahead_ms) if ahead_ms else {})):
        yield port


def python_relay(name, otlp_address):
    in_stamps = {"OTEL_CAUSAL_CLOCK": name}  # for sidecars that never see this service's spans
    return _relay([sys.executable, HERE / "relay.py"], name, otlp_address, 0, **in_stamps)


@contextmanager
def java_relay(otlp_address, ahead_ms):
    java = programs.java()
    with tempfile.TemporaryDirectory() as classes:
        # Ahead of time: under the agent, the compiler would be instrumented too.
        programs.output_of(java, "com.sun.tools.javac.Main", "-d", classes, HERE / "Relay.java")
        agent = f"-javaagent:{programs.java_agent()}"
        command = [java, "-XX:TieredStopAtLevel=1", agent, "-cp", classes, "Relay"]
        with _relay(command, "java", otlp_address, ahead_ms) as port:
            yield port


def node_relay(otlp_address, ahead_ms):
    # The host detector would replace the host's name with the real one.
    env = {"NODE_PATH": str(programs.node_modules()), "OTEL_NODE_RESOURCE_DETECTORS": "env"}
    return _relay([programs.node(), HERE / "relay.js"], "node", otlp_address, ahead_ms, **env)
