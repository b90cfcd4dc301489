"""The real OpenTelemetry Collector, on loopback."""

import json
import tempfile
from contextlib import contextmanager

from tests.interop import programs
from tests.interop.daemons import running


@contextmanager
def running_collector(config, env=None):
    """Gives the Collector's `Popen`, listening, with its own metrics off. It is killed on exit."""
    for receiver in config["receivers"].values():
        for protocol in receiver.get("protocols", {}).values():
            assert protocol["endpoint"].startswith("127.0.0.1:"), "listen on loopback only"
    service = config["service"] | {"telemetry": {"metrics": {"level": "none"}}}
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        json.dump(config | {"service": service}, file)
        file.flush()
        command = [programs.collector(), "--config", file.name]
        with running(command, "Everything is ready", env) as process:
            yield process
