"""Real processes that export straight to a real backend, which `serve --from` follows."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from tests.interop import programs
from tests.interop.jaeger import running_jaeger
from tests.interop.prometheus import running_prometheus
from tests.interop.shift_clock import shifted
from tests.interop.zipkin import running_zipkin
from tests.support.running import Sidecar


@contextmanager
def chain(address, **ahead_ms):
    """`front` calls `middle`, which calls `back`. Either of those two may be ahead."""
    command = [sys.executable, "-m", "tests.interop.chain", address, "front", "middle", "back"]
    env = os.environ | {"CHAIN": json.dumps({name: shifted(ms) for name, ms in ahead_ms.items()})}
    with subprocess.Popen(command, cwd=programs.ROOT, env=env) as process:
        try:
            yield
        finally:
            process.kill()  # and the others end with their pipes


def ever_paged(ask):
    # At this pace, Prometheus takes so long to find its target that it reports that.
    firing = 'ALERTS{severity="critical", alertstate="firing", alertname!="CausalDown"}'
    found = ask("query", query=f"count_over_time({firing}[1h])")["result"]
    return [(one["metric"]["alertname"], one["metric"].get("clock")) for one in found]


def pages(ask):
    found = [alert["labels"] | alert for alert in ask("alerts")["alerts"]]
    critical = [a for a in found if a["severity"] == "critical" and a["state"] == "firing"]
    return [(alert["alertname"], alert.get("clock")) for alert in critical]


class Watched(NamedTuple):
    address: str  # to which processes export
    sidecar: Sidecar
    ask: object  # its Prometheus


@contextmanager
def watched_backends(folder, *flags, is_hastened=True):
    with ExitStack() as stack:
        jaeger, zipkin = (stack.enter_context(one()) for one in (running_jaeger, running_zipkin))
        found = []
        for backend, address in (
            (jaeger, jaeger.otlp),
            (zipkin, f"http://{zipkin.api}/api/v2/spans"),
        ):
            sidecar = stack.enter_context(Sidecar("--from", f"http://{backend.api}", *flags))
            (own := folder / type(backend).__name__).mkdir()
            ask = stack.enter_context(running_prometheus(sidecar.admin, own, (), is_hastened))
            found.append(Watched(address, sidecar, ask))
        yield found


@contextmanager
def traffic(watched, **ahead_ms):
    with ExitStack() as stack:
        for one in watched:
            stack.enter_context(chain(one.address, **ahead_ms))
        yield
