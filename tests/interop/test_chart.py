"""The Helm chart, against a real API server."""

import json

import pytest
import yaml

from otel_causal import settings, units
from otel_causal.cli import commands
from tests.interop import programs
from tests.interop.cluster import CHART, helm, rendered, running_cluster
from tests.support.running import eventually

BACKEND = {"export": ["grpc://tempo:4317"]}
ON, OFF = {"enabled": True}, {"enabled": False}
KAFKA = {"url": "kafka://broker:9092/otlp_spans", "optionsSecretName": "sasl"}
EXTRAS = {
    "token": {"secretName": "token"},
    "tls": {"secretName": "tls"},
    "networkPolicy": ON | {"readers": [{"podSelector": {"matchLabels": {"app": "prometheus"}}}]},
    "serviceMonitor": ON | {"labels": {"release": "1"}},
    "prometheusRule": ON,
    "dashboard": ON,
}
SHAPES = {
    "default": {},
    "from": {"from": "http://jaeger:16686", "export": []},
    "proxy": {"from": "http://jaeger:16686", "export": [], "proxy": ON},
    "gateway": {"agent": OFF, "probe": OFF},
    "forwarding": {"agent": ON},
    "agents": {"gateway": OFF},
    "kafka": {"kafka": KAFKA, "gateway": {"replicas": 3, "spool": OFF}},
    "host-ports": {"agent": {"hostPorts": True}},
}
ROLES = {shape: {"probe", "agent", "gateway"} for shape in SHAPES}
ROLES |= {"default": {"probe", "gateway"}, "from": {"probe", "gateway"}}
ROLES |= {"gateway": {"gateway"}, "agents": {"agent"}, "proxy": {"probe", "gateway", "proxy"}}
RELEASED = programs.ROOT / "tests" / "released" / "stored" / "2ecb820" / "chart.tgz"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        for kind in ("servicemonitors", "prometheusrules"):
            file = programs.prometheus_crds() / f"monitoring.coreos.com_{kind}.yaml"
            path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
            cluster.ask(path, yaml.safe_load(file.read_text())).raise_for_status()
            eventually(lambda kind=kind: cluster.ask(f"/apis/monitoring.coreos.com/v1/{kind}").ok)
        yield cluster


def pods_in(cluster, namespace):
    """What the controllers would make, since Pod Security refuses only pods."""
    for kind in ("daemonsets", "statefulsets", "deployments"):
        for workload in cluster.ask(f"/apis/apps/v1/namespaces/{namespace}/{kind}").json()["items"]:
            pod, claims = workload["spec"]["template"], workload["spec"].get("volumeClaimTemplates")
            pod["metadata"]["name"] = workload["metadata"]["name"]
            for name in (claim["metadata"]["name"] for claim in claims or ()):
                pod["spec"]["volumes"] += [
                    {"name": name, "persistentVolumeClaim": {"claimName": name}}
                ]
            yield pod


@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_installs_and_upgrades_with_pods_that_are_restricted(cluster, shape):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    cluster.ask("/api/v1/namespaces", {"metadata": {"name": shape, "labels": labels}})
    where = f"--namespace={shape}", f"--kubeconfig={cluster.config}"
    before = {
        key: value for key, value in SHAPES[shape].items() if key not in ("from", "probe", "proxy")
    }
    done = helm("install", "clocks", RELEASED, *where, values=before | BACKEND)
    assert done.returncode == 0, done.stderr
    fresh = helm(
        "install", "fresh", CHART, *where, "--dry-run=server", values=BACKEND | SHAPES[shape]
    )
    assert fresh.returncode == 0, fresh.stderr
    for more in ({}, EXTRAS, {"image": {"tag": "2"}}):
        done = helm("upgrade", "clocks", CHART, *where, values=BACKEND | SHAPES[shape] | more)
        assert done.returncode == 0, done.stderr
        pods = list(pods_in(cluster, shape))
        assert {pod["metadata"]["name"].rpartition("-")[2] for pod in pods} == ROLES[shape]
        for pod in pods:
            answer = cluster.ask(f"/api/v1/namespaces/{shape}/pods?dryRun=All", pod)
            takes_ports = shape == "host-ports" and pod["metadata"]["name"].endswith("agent")
            assert "hostPort" in answer.json()["message"] if takes_ports else answer.ok, answer.text
    assert {pod["spec"]["containers"][0]["image"] for pod in pods} == {"otel-causal:2"}


@pytest.mark.parametrize("spool", [{"size": "10Gi"}, OFF, {"storageClassName": "fast"}], ids=str)
def test_an_upgrade_that_cannot_change_the_spool_changes_nothing(cluster, spool):
    where = "--namespace=spool", "--create-namespace", f"--kubeconfig={cluster.config}"
    assert helm("upgrade", "--install", "a", CHART, *where, values=BACKEND).returncode == 0
    values = BACKEND | {"gateway": {"spool": spool}, "image": {"tag": "2"}}
    assert (
        "Set gateway.spool as it was" in helm("upgrade", "a", CHART, *where, values=values).stderr
    )
    assert {pod["spec"]["containers"][0]["image"][-1] for pod in pods_in(cluster, "spool")} == {"0"}


def test_the_agents_address_leads_to_the_gateway_once_they_are_gone(cluster):
    where = "--namespace=address", "--create-namespace", f"--kubeconfig={cluster.config}"
    services = []
    for chart, flags in ((RELEASED, []), (CHART, ["--reuse-values"]), (CHART, [])):
        done = helm("upgrade", "--install", "otel-causal", chart, *where, *flags, values=BACKEND)
        assert done.returncode == 0, done.stderr
        services += [
            cluster.ask("/api/v1/namespaces/address/services/otel-causal-agent").json()["spec"]
        ]
    found = [
        (s["selector"]["app.kubernetes.io/component"], s["internalTrafficPolicy"]) for s in services
    ]
    assert found == [("agent", "Local"), ("agent", "Local"), ("gateway", "Cluster")]
    assert len({service["clusterIP"] for service in services}) == 1


def test_an_emptied_map_and_a_registrys_port_are_no_errors():
    values = {
        "agent": {"settings": None, "podLabels": None} | ON,
        "image": {"repository": "r:5000/a"},
    }
    assert flags_of(rendered(BACKEND | values)["DaemonSet", "agent"]).hold == settings.Settings.hold


def flags_of(workload):
    """As its command parses them."""
    (container,) = workload["spec"]["template"]["spec"]["containers"]
    name, *arguments = container["args"]
    given = commands.get_command(None, name).make_context(name, arguments).params
    return settings.load({key: given[key] for key in given.keys() & settings.SPECS}, {}, None)


def test_the_proxy_can_run_alone_with_its_own_settings():
    own = ON | {"from": "http://tempo:3200", "settings": {"reference": ["a", "b"]}}
    objects = rendered({"gateway": OFF, "proxy": own})
    assert objects.keys() == {("Deployment", "proxy"), ("Service", "proxy")}
    found = flags_of(objects["Deployment", "proxy"])
    assert (found.from_, found.listen.port, len(found.reference)) == ("http://tempo:3200", 16680, 2)


@pytest.mark.parametrize("limit", ["164Mi", "1.5Gi", "2G"])
def test_the_budget_follows_the_memory_limit(limit):
    values = {"agent": ON | {"resources": {"limits": {"memory": limit}}}}
    budget = flags_of(rendered(BACKEND | values)["DaemonSet", "agent"]).max_memory
    assert 0 <= units.size(limit + "B") - (100 * 2**20 + 2 * budget) < 2 * 2**20


def test_settings_of_every_type_reach_serve():
    given = {"repair": True, "max_clocks": 5_000_000, "backdated": ["a, b", 'c: "d"'], "hold": "2s"}
    found = flags_of(rendered(BACKEND | {"gateway": {"settings": given}})["StatefulSet", "gateway"])
    assert (found.repair, found.max_clocks, found.hold) == (True, 5_000_000, 2 * 10**9)
    assert found.backdated == tuple(given["backdated"])
    schema = json.loads((CHART / "values.schema.json").read_text())
    assert schema["definitions"]["settings"]["properties"].keys() <= settings.SPECS.keys()


@pytest.mark.parametrize(
    ("role", "values", "has_spool", "takes_the_risk"),
    [
        ("agent", {}, False, False),
        ("agent", {"settings": {"hold": 0}}, False, False),
        ("agent", {"settings": {"hold": "0.5s"}}, True, False),
        ("gateway", {}, True, False),
        ("gateway", {"spool": OFF}, False, True),
    ],
)
def test_only_a_pod_that_holds_spans_has_a_spool(role, values, has_spool, takes_the_risk):
    kind = "DaemonSet" if role == "agent" else "StatefulSet"
    found = flags_of(rendered(BACKEND | {role: ON | values})[kind, role])
    assert (bool(found.spool), found.no_spool) == (has_spool, takes_the_risk)


def test_the_rules_and_the_dashboard_are_those_of_the_files():
    found = rendered(BACKEND | EXTRAS)
    rules, (dashboard,) = (
        found["PrometheusRule", "rules"],
        found["ConfigMap", "dashboard"]["data"].values(),
    )
    assert rules["spec"] == yaml.safe_load((CHART / "prometheus/rules.yaml").read_text())
    assert json.loads(dashboard) == json.loads((CHART / "grafana/otel-causal.json").read_text())


@pytest.mark.parametrize(
    ("values", "to_set"),
    [
        ({"export": []}, "Set from to a backend to follow"),
        ({"from": "http://jaeger:16686"}, "Set no export"),
        ({"export": ["tempo:4317"]}, "/export/0"),
        ({"export": ["grpc://otel-causal-agent.default.svc:4317"]}, "not to this release"),
        ({"export": [KAFKA["url"]], "kafka": KAFKA}, "Set export to another topic"),
        ({"export": ["k=kafka://broker:9092?linger.ms=5"], "kafka": KAFKA}, "to another topic"),
        ({"gateway": OFF | {"extraEnv": [{"name": "KEY"}]}}, "under agent"),
        ({"image": {"repository": "team/otel-causal:0.1.0"}}, "Set image.repository without"),
        ({"fullnameOverride": "1st"}, "Set fullnameOverride"),
        ({"networkPolicy": ON | {"senders": None}}, "senders"),
        ({"agent": OFF, "gateway": OFF}, "Set agent.enabled or gateway.enabled"),
        ({"gateway": {"replicas": 2}}, "Set kafka.url"),
        ({"gateway": OFF, "kafka": KAFKA}, "Set gateway.enabled"),
        ({"agent": OFF | {"hostPorts": True}}, "Set agent.enabled"),
        ({"networkPolicy": ON, "serviceMonitor": ON}, "Set networkPolicy.readers"),
        ({"agent": {"resources": {"limits": {"memory": "128Mi"}}}}, "to 164Mi or more"),
        ({"gateway": {"resources": {"limits": {"memory": "300Mi"}}}}, "requests.memory"),
        ({"gateway": {"settings": {"treshold": "1ms"}}}, "treshold"),
    ],
)
def test_bad_values_stop_the_install_and_say_what_to_set(cluster, values, to_set):
    where = f"--kubeconfig={cluster.config}"
    done = helm("install", "otel-causal", CHART, where, values=BACKEND | values)
    assert (done.returncode, to_set in done.stderr) == (1, True), done.stderr
