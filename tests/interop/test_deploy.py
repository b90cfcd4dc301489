"""The manifests, the Compose file and the Dockerfile, as far as they go with no containers."""

import json
import os
import subprocess
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from otel_causal import settings as config
from otel_causal import units
from otel_causal.basics import SECOND
from tests.interop import dockerfile, programs
from tests.support.running import GrpcBackend, Sidecar, eventually
from tests.support.spans import Sketch, wire

DEPLOY = programs.ROOT / "deploy"


def built(folder):
    text = programs.output_of(programs.kustomize(), "build", DEPLOY / "kubernetes" / folder)
    return list(yaml.safe_load_all(text))


def pod_of(folder):
    (workload,) = (found for found in built(folder) if found["kind"] != "Service")
    return workload["spec"]["template"]["spec"]


def memory_needed(settings):
    return 100 * 2**20 + 2 * settings.max_memory


@pytest.mark.parametrize("version", ["1.29", "1.37"])
@pytest.mark.parametrize("folder", ["gateway", "example"])
def test_the_manifests_fit_the_kubernetes_schemas(folder, version):
    checked = [kubernetes_validate.validate(found, version, strict=True) for found in built(folder)]
    assert checked


@pytest.mark.parametrize(
    ("folder", "place"), [("gateway", "containers"), ("example", "initContainers")]
)
def test_a_pod_has_valid_settings_and_the_memory_and_time_for_them(folder, place):
    pod = pod_of(folder)
    (container,) = pod[place]
    variables = {item["name"]: item.get("value", "from-the-pod") for item in container["env"]}
    settings = config.load({}, variables, None)
    assert settings.clock == "from-the-pod"
    assert units.size(container["resources"]["limits"]["memory"] + "B") > memory_needed(settings)
    assert pod.get("terminationGracePeriodSeconds", 30) * SECOND > settings.drain
    probes = [value["httpGet"]["path"] for key, value in container.items() if "Probe" in key]
    with Sidecar() as sidecar:
        assert {sidecar.get(path).status_code for path in probes} == {200}


def test_the_patch_defines_the_node_name_before_it_uses_it():
    (app,) = pod_of("example")["containers"]
    node, attributes, own = app["env"]
    assert node["valueFrom"] == {"fieldRef": {"fieldPath": "spec.nodeName"}}
    assert attributes["value"] == f"k8s.node.name=$({node['name']})"
    assert own["name"] == "OTEL_SERVICE_NAME"


@pytest.fixture(scope="module")
def services():
    file = DEPLOY / "compose" / "compose.yaml"
    text = programs.output_of(programs.compose(), "-f", file, "config", "--format", "json")
    return json.loads(text)["services"]


def test_compose_mounts_files_that_exist_and_publishes_on_loopback(services):
    mounts = [mount for service in services.values() for mount in service.get("volumes", ())]
    assert {Path(m["source"]).exists() for m in mounts if m["type"] == "bind"} == {True}
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    ours = services["otel-causal"]
    assert int(ours["mem_limit"]) > memory_needed(config.load({}, ours["environment"], None))


def test_the_dockerfile_installs_what_the_compose_stack_runs(services, tmp_path):
    installed = dockerfile.build("installed", dockerfile.base_image(), tmp_path)
    image = dockerfile.build("", installed, tmp_path)
    env = {
        k: dockerfile.under(tmp_path, v) for k, v in services["otel-causal"]["environment"].items()
    }
    options = {"env": image.env | env, "command": image.entrypoint, "cwd": image.folder}
    with (
        GrpcBackend() as backend,
        Sidecar("--export", backend.url, "--hold", "200ms", **options) as sidecar,
    ):
        # Before the example's packages are there to cover for a missing dependency.
        sidecar.send(wire(Sketch("first", 0, 1)))
        assert backend.wait_for(1)[0].name == "first"
        assert sidecar.get("/").ok
        assert any((image.folder / "spool").iterdir())

        example = dockerfile.build(services["example"]["build"]["target"], installed, tmp_path)
        command = [*example.entrypoint, *services["example"]["command"][:-1], sidecar.grpc]
        with subprocess.Popen(command, cwd=example.folder, env=os.environ | example.env) as sender:
            try:
                hop = {"cause_clock": "inference", "clock": "postprocess"}
                eventually(lambda: sidecar.total("causal_hop_violations_total", **hop), 60)
                eventually(lambda: sidecar.total("causal_spans_received_total") > 1001, 60)
            finally:
                sender.terminate()
    assert image.user == example.user == "10001:10001"
