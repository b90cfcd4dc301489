"""The shipped rules and dashboard, under the real Prometheus and promtool."""

import gzip
import json
import os
import re
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import pytest
import yaml

from otel_causal.spans.json_format import from_json
from tests.interop import programs
from tests.interop.prometheus import RULES, running_prometheus
from tests.interop.shift_clock import shifted
from tests.interop.watching import chain, ever_paged, pages
from tests.support.recorded import HEALTHY, STREAMING, recording
from tests.support.running import Sidecar, eventually, free_address

DEPLOY = programs.ROOT / "deploy"
RULE_TESTS = RULES.with_name("rules.test.yaml")
ALL_RULES = [rule for g in yaml.safe_load(RULES.read_text())["groups"] for rule in g["rules"]]
ALERTS = {rule["alert"]: rule for rule in ALL_RULES if "alert" in rule}
DASHBOARD = json.loads((DEPLOY / "grafana" / "otel-causal.json").read_text())
PANELS = [panel for panel in DASHBOARD["panels"] if panel["type"] != "row"]
QUERIES = [target["expr"] for panel in PANELS for target in panel["targets"]]


@contextmanager
def traffic(otlp_address, receiver_env):
    def end(name, **options):
        command = [sys.executable, "-m", "tests.interop.hop", name, otlp_address]
        process = stack.enter_context(subprocess.Popen(command, cwd=programs.ROOT, **options))
        stack.callback(process.kill)
        return process

    with ExitStack() as stack:
        sender = end("sender", stdout=subprocess.PIPE)
        end("receiver", stdin=sender.stdout, env=os.environ | receiver_env)
        yield


@pytest.fixture(scope="module")
def sidecar():
    # On the sender's machine, it has no say in which of the two is wrong.
    with Sidecar("--hold", "200ms", "--clock", "sender") as sidecar:
        yield sidecar


@pytest.fixture(scope="module")
def ask(sidecar, tmp_path_factory):
    with running_prometheus(sidecar.admin, tmp_path_factory.mktemp("prometheus")) as ask:
        yield ask


def test_the_violation_alert_fires_on_a_shifted_clock_and_clears_on_a_true_one(sidecar, ask):
    def alerts():
        found = ask("alerts")["alerts"]
        return [a for a in found if a["labels"]["alertname"] == "CausalViolationRateHigh"]

    # Seconds, so that a busy machine's delays cannot hide the skew.
    with traffic(sidecar.grpc, shifted(-5000)):
        (alert,) = eventually(lambda: [a for a in alerts() if a["state"] == "firing"], 60)
    assert alert["annotations"]["summary"] == "Effects on receiver precede their causes on sender."
    assert ask("query_exemplars", query="causal_violations_total")

    # Silence would clear it too. This ratio is 0 only while healthy edges flow.
    healthy = "job_hop:causal_hop_violations_per_edge:ratio_rate5m == 0"
    with traffic(sidecar.grpc, {}):
        eventually(lambda: ask("query", query=healthy)["result"] and not alerts(), 60)
    assert {rule["health"] for g in ask("rules")["groups"] for rule in g["rules"]} == {"ok"}


@pytest.mark.timeout(300)
def test_wander_pages_nobody_and_a_wrong_machine_pages_once_until_it_is_fixed(tmp_path):
    with Sidecar() as sidecar, running_prometheus(sidecar.admin, tmp_path) as ask:
        with chain(sidecar.grpc, middle=0.6):
            # At this pace, far longer than the alert waits.
            eventually(lambda: sidecar.total("causal_hop_edges_total", clock="back") > 700, 90)
            assert sidecar.total("causal_hop_violations_total") > 35
            assert (ever_paged(ask), sidecar.total("causal_health")) == ([], 1)
        with chain(sidecar.grpc, middle=5):
            assert eventually(lambda: pages(ask), 90) == [("CausalClockWrong", "middle")]
            assert sidecar.total("causal_health") == 0
        with chain(sidecar.grpc):
            eventually(lambda: not pages(ask), 120)
            assert sidecar.total("causal_clock_verdict", clock="middle", verdict="ok") == 1
        assert ever_paged(ask) == [("CausalClockWrong", "middle")]


@pytest.mark.parametrize(
    ("names", "paged"), [(HEALTHY, []), ([STREAMING], [("CausalClockWrong", "llm-1")])]
)
def test_recordings_of_a_real_network_page_only_for_a_wrong_machine(names, paged, tmp_path):
    with Sidecar("--hold", "2s") as sidecar, running_prometheus(sidecar.admin, tmp_path) as ask:
        for name in names:
            lines = gzip.decompress(recording(name).read_bytes()).splitlines()
            for line in lines:  # a minute in ten seconds, which is twice what the alerts wait
                sidecar.send(from_json("traces", json.loads(line)))
                time.sleep(10 / len(lines))
        time.sleep(12)
        assert ask("query", query='causal_clock_verdict{clock="web-1", verdict="ok"}')["result"]
        assert ever_paged(ask) == paged


def test_every_dashboard_query_runs_for_one_job(ask):
    for query in QUERIES:
        assert query.count("{") == query.count('{job="$job"') > 0, query
        query = query.replace("$job", "otel-causal").replace("$__rate_interval", "1m")
        assert ask("query", query=query)["resultType"] == "vector"


def test_queries_and_rules_name_only_metrics_that_are_exported():
    nowhere = f"http://{free_address()}"
    with Sidecar("--from", nowhere, "--prometheus", nowhere) as sidecar:
        exported = set(re.findall(r"^# TYPE (\w+)", sidecar.get("/metrics").text, re.MULTILINE))
    variables = [variable["query"] for variable in DASHBOARD["templating"]["list"]]
    text = " ".join([*QUERIES, *variables, *(rule["expr"] for rule in ALL_RULES)])
    named = set(re.findall(r"[\w:]*(?:causal|process)_[\w:]+|\w+(?=\{)", text))
    assert named - exported == {"up", *(rule["record"] for rule in ALL_RULES if "record" in rule)}


def test_the_rule_tests_pass():
    assert "SUCCESS" in programs.output_of(programs.promtool(), "test", "rules", RULE_TESTS)


@pytest.mark.parametrize("name", ALERTS)
def test_an_alert_has_a_runbook_and_tests_of_firing_and_of_silence(name):
    tests = yaml.safe_load(RULE_TESTS.read_text())["tests"]
    cases = [c for test in tests for c in test["alert_rule_test"] if c["alertname"] == name]
    assert {"exp_alerts" in case for case in cases} == {True, False}
    assert ALERTS[name]["annotations"]["runbook"] == f"deploy/runbooks.md#{name.lower()}"
    assert f"\n## {name}\n" in (DEPLOY / "runbooks.md").read_text()


def test_the_compose_stack_has_a_valid_prometheus_configuration():
    config = DEPLOY / "compose" / "prometheus.yaml"
    checked = programs.output_of(programs.promtool(), "check", "config", "--syntax-only", config)
    assert "SUCCESS" in checked


def pod(name, port="causal-metrics", init="false", phase="Running"):
    labels = {"name": name, "container_port_name": port, "container_init": init, "phase": phase}
    labels = {f"__meta_kubernetes_pod_{key}": value for key, value in labels.items()}
    return {"targets": ["127.0.0.1:9464"], "labels": labels | {"__meta_kubernetes_namespace": "n"}}


@pytest.mark.parametrize("shape", ["gateway", "sidecar"])
def test_a_kubernetes_job_keeps_only_its_own_pods(shape, tmp_path):
    config = yaml.safe_load(RULES.with_name("kubernetes.yaml").read_text())
    pods = [
        pod("gateway"),
        pod("sidecar", init="true"),
        pod("app", "web"),
        pod("x", phase="Failed"),
    ]
    for job in config["scrape_configs"]:
        del job["kubernetes_sd_configs"]  # Debian's build lacks it
        job["static_configs"] = pods
    (file := tmp_path / "prometheus.yaml").write_text(json.dumps(config))
    check = "check", "service-discovery", "--timeout=1s", file, f"otel-causal-{shape}"
    targets = json.loads(programs.output_of(programs.promtool(), *check))
    assert [target["labels"]["instance"] for target in targets if target["labels"]] == [
        f"n/{shape}"
    ]
