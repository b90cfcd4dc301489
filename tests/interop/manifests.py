"""The kustomize and Compose files, as their own tools read them."""

import json

import yaml

from tests.interop import programs

DEPLOY = programs.ROOT / "deploy"


def built(folder):
    text = programs.output_of(programs.kustomize(), "build", DEPLOY / "kubernetes" / folder)
    return list(yaml.safe_load_all(text))


def pod_of(folder):
    (workload,) = (found for found in built(folder) if found["kind"] != "Service")
    return workload["spec"]["template"]["spec"]


def compose_services():
    file = DEPLOY / "compose" / "compose.yaml"
    text = programs.output_of(programs.compose(), "-f", file, "config", "--format", "json")
    return json.loads(text)["services"]
