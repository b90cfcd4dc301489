"""The real Prometheus, on loopback, with the shipped rules run sixty times as fast."""

import json
import re
from contextlib import contextmanager

import requests

from tests.interop import programs
from tests.interop.daemons import running
from tests.support.running import free_address

RULES = programs.ROOT / "deploy" / "prometheus" / "rules.yaml"


def _hastened(rules):
    faster = {"m": "s", "h": "m"}
    return re.sub(r"(\[|for: |offset )(\d+)([mh])\b", lambda m: m[1] + m[2] + faster[m[3]], rules)


@contextmanager
def running_prometheus(target, folder, more_jobs=(), is_hastened=True):
    """Gives a function that calls its HTTP API, and fails on any error."""
    config = {
        "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
        "rule_files": [RULES.name],
        "scrape_configs": [
            {"job_name": "otel-causal", "static_configs": [{"targets": [target]}]},
            *more_jobs,
        ],
    }
    rules = RULES.read_text()
    (folder / RULES.name).write_text(_hastened(rules) if is_hastened else rules)
    (folder / "prometheus.yaml").write_text(json.dumps(config))
    address = free_address()
    command = [
        programs.prometheus(),
        f"--config.file={folder / 'prometheus.yaml'}",
        f"--storage.tsdb.path={folder / 'data'}",
        f"--web.listen-address={address}",
        "--enable-feature=exemplar-storage",
    ]

    def ask(route, **parameters):
        answer = requests.get(f"http://{address}/api/v1/{route}", parameters, timeout=30)
        assert answer.ok, f"{parameters}: {answer.text}"
        return answer.json()["data"]

    ask.url = f"http://{address}"
    with running(command, "Server is ready"):
        yield ask
