"""The kustomize manifests and the Compose file. test_image.py runs their containers."""

from pathlib import Path

import kubernetes_validate
import pytest

from otel_causal import settings as config
from otel_causal import units
from otel_causal.basics import SECOND
from tests.interop.manifests import built, compose_services, pod_of


def memory_needed(settings):
    return 100 * 2**20 + 2 * settings.max_memory


@pytest.mark.parametrize("version", ["1.29", "1.37"])
def test_the_manifests_fit_the_kubernetes_schemas(version):
    checked = [
        kubernetes_validate.validate(found, version, strict=True) for found in built("example")
    ]
    assert checked


def test_the_sidecar_has_valid_settings_and_the_memory_and_time_for_them():
    pod = pod_of("example")
    (container,) = pod["initContainers"]
    variables = {item["name"]: item.get("value", "from-the-pod") for item in container["env"]}
    settings = config.load({}, variables, None)
    assert settings.clock == "from-the-pod"
    assert units.size(container["resources"]["limits"]["memory"] + "B") > memory_needed(settings)
    assert pod.get("terminationGracePeriodSeconds", 30) * SECOND > settings.drain
    assert (settings.hold, settings.spool) == (0, None)  # so it needs no disk


def test_the_patch_defines_the_node_name_before_it_uses_it():
    (app,) = pod_of("example")["containers"]
    node, attributes, own = app["env"]
    assert node["valueFrom"] == {"fieldRef": {"fieldPath": "spec.nodeName"}}
    assert attributes["value"] == f"k8s.node.name=$({node['name']})"
    assert own["name"] == "OTEL_SERVICE_NAME"


def test_compose_mounts_files_that_exist_and_publishes_on_loopback():
    services = compose_services()
    mounts = [mount for service in services.values() for mount in service.get("volumes", ())]
    assert {Path(m["source"]).exists() for m in mounts if m["type"] == "bind"} == {True}
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    ours = services["otel-causal"]
    assert int(ours["mem_limit"]) > memory_needed(config.load({}, ours["environment"], None))
