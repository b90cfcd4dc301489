"""The built image, run as the chart, the sidecar's patch and the Compose file say."""

import json
import os
import shutil
import signal
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import trustme

from otel_causal.basics import MS
from tests.interop import programs
from tests.interop.cluster import rendered
from tests.interop.containers import Builder, Node, volume
from tests.interop.daemons import running
from tests.interop.kafka import running_kafka
from tests.interop.manifests import compose_services, pod_of
from tests.support.running import GrpcBackend, Sidecar, eventually
from tests.support.spans import Sketch, wire

pytestmark = pytest.mark.timeout(900)  # the first test builds the image

GATEWAY, TOKEN, READY = "otel-causal-gateway.tracing.svc", "c2VjcmV0+/==", "Receiving OTLP"
APPLICATION = """
from opentelemetry import trace
for _ in range(20):
    trace.get_tracer("shop").start_span("work").end()
"""


@pytest.fixture(scope="module")
def builder(tmp_path_factory):
    yield (builder := Builder(folder := tmp_path_factory.mktemp("images")))
    builder.buildah("rm", "--all")
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def image(builder):
    return builder.build()


def containers(values, on_each_node="agent"):
    found = rendered(values)
    pods = (
        found[key]["spec"]["template"]
        for key in (("DaemonSet", on_each_node), ("StatefulSet", "gateway"))
    )
    return [pod["spec"]["containers"][0] for pod in pods]


def send_spans(node, name, **variables):
    """From a real process with the stock SDK."""
    variables |= {"OTEL_RESOURCE_ATTRIBUTES": f"k8s.node.name={name}"}
    variables |= {"OTEL_METRICS_EXPORTER": "none", "OTEL_LOGS_EXPORTER": "none"}
    variables |= {"OTEL_PYTHON_DISABLED_INSTRUMENTATIONS": "otel_causal"}
    launcher = Path(sys.executable).with_name("opentelemetry-instrument")
    command = *node.inside, launcher, sys.executable, "-c", APPLICATION
    programs.output_of(*command, env={"PATH": os.environ["PATH"]} | variables)


def certificates(folder):
    authority = trustme.CA()
    own = authority.issue_cert(GATEWAY, "127.0.0.1", "::1")
    authority.cert_pem.write_to_path(volume(folder) / "ca.crt")
    own.cert_chain_pems[0].write_to_path(folder / "tls.crt")
    own.private_key_pem.write_to_path(folder / "tls.key")
    return folder


def test_agents_and_a_gateway_name_the_node_whose_clock_is_shifted(image, tmp_path):
    """Node a has only IPv4, and node b only IPv6. No span has a parent or a link."""
    secrets = {"token": {"secretName": "token"}, "tls": {"secretName": "tls"}}
    agent, gateway = containers(
        {"export": ["file:/tmp/spans.jsonl"], "agent": {"enabled": True}, **secrets}
    )
    tls, shifter = certificates(tmp_path / "tls"), programs.clock_shifter()
    shifted = {"LD_PRELOAD": str(shifter), "SHIFT_CLOCK_NS": str(30 * MS)}

    def start(container, node, name, gateway_at, env):
        (hosts := tmp_path / f"{name}.hosts").write_text(f"{gateway_at} {GATEWAY}\n")
        mounts = {"/etc/hosts": hosts, "/etc/otel-causal/tls": tls, "/shift_clock.so": shifter}
        facts = {"spec.nodeName": name, "token": TOKEN + "\n"}
        command = image.command_of(container, tmp_path / name, facts, env, mounts)
        return stack.enter_context(running([*node.inside, *command, *container["args"]], READY))

    with Node() as centre, Node() as a, Node() as b, ExitStack() as stack:
        centre.join(a, "192.0.2.1/24", "192.0.2.2/24")
        centre.join(b, "2001:db8::1/64", "2001:db8::2/64")
        pods = [start(agent, a, "node-a", "192.0.2.1", {})]
        pods += [
            start(agent, b, "node-b", "2001:db8::1", shifted | {"LD_PRELOAD": "/shift_clock.so"})
        ]
        pods += [start(gateway, centre, "node-c", "127.0.0.1", {})]
        access = {"HEADERS": f"authorization=Bearer%20{TOKEN}", "CERTIFICATE": f"{tls}/ca.crt"}
        over_grpc = {"ENDPOINT": "https://127.0.0.1:4317"}
        over_http = {"ENDPOINT": "https://[::1]:4318", "PROTOCOL": "http/protobuf"}
        for node, name, way, env in (
            (a, "node-a", over_grpc, {}),
            (b, "node-b", over_http, shifted),
        ):
            options = {f"OTEL_EXPORTER_OTLP_{key}": value for key, value in (access | way).items()}
            send_spans(node, name, **options, **env)

        def verdicts():
            clocks = json.loads(b.get("http://any:c2VjcmV0%2B%2F%3D%3D@[2001:db8::1]:9464/clocks"))
            return {clock["id"]: clock for clock in clocks["clocks"]}

        wanted = {"node-a": "ok", "node-b": "ahead", "node-c": "ok"}
        eventually(lambda: {name: c["verdict"] for name, c in verdicts().items()} == wanted, 120)
        assert verdicts()["node-b"]["offset_ns"] == pytest.approx(30 * MS, abs=2 * MS)
        for probe in (value["httpGet"] for key, value in agent.items() if "Probe" in key):
            assert all(
                centre.get(f"http://{h}:9464{probe['path']}")
                for h in ("192.0.2.2", "[2001:db8::2]")
            )
        for pod in pods:
            assert Path(f"/proc/{pod.pid}").stat().st_uid == 10001
            pod.terminate()
            assert pod.wait(35) == 0
    assert (tmp_path / "node-c/tmp/spans.jsonl").read_text().count('"work"') == 40


@pytest.mark.parametrize(
    "shape", [{"from": "http://127.0.0.1:1"}, {"export": ["file:/tmp/spans"]}], ids=min
)
def test_probes_name_the_node_whose_clock_is_shifted(image, tmp_path, shape):
    """Each pod has a network of its own, in which nothing else listens."""
    secrets = {"token": {"secretName": "token"}, "tls": {"secretName": "tls"}}
    probe, gateway = containers(shape | secrets, "probe")
    tls, shifter = certificates(tmp_path / "tls"), programs.clock_shifter()

    def start(container, node, name, gateway_at, ready, env):
        (hosts := tmp_path / f"{name}.hosts").write_text(f"{gateway_at} {GATEWAY}\n")
        mounts = {"/etc/hosts": hosts, "/etc/otel-causal/tls": tls, "/shift_clock.so": shifter}
        facts = {"spec.nodeName": name, "token": TOKEN + "\n"}
        command = image.command_of(container, tmp_path / name, facts, env, mounts)
        return stack.enter_context(running([*node.inside, *command, *container["args"]], ready))

    def verdicts():
        found = json.loads(a.get("http://any:c2VjcmV0%2B%2F%3D%3D@192.0.2.1:9464/clocks"))
        return {clock["id"]: clock["verdict"] for clock in found["clocks"]}

    with Node() as centre, Node() as a, Node() as b, ExitStack() as stack:
        centre.join(a, "192.0.2.1/24", "192.0.2.2/24")
        centre.join(b, "2001:db8::1/64", "2001:db8::2/64")
        shifted = {"LD_PRELOAD": "/shift_clock.so", "SHIFT_CLOCK_NS": str(30 * MS)}
        pods = [start(gateway, centre, "node-c", "127.0.0.1", "The report is on", {})]
        pods += [start(probe, a, "node-a", "192.0.2.1", "Measuring", {})]
        pods += [start(probe, b, "node-b", "2001:db8::1", "Measuring", shifted)]
        eventually(lambda: verdicts() == {"node-a": "ok", "node-b": "ahead", "node-c": "ok"}, 90)
        for pod in reversed(pods):
            pod.terminate()
            assert pod.wait(35) == 0


def test_the_kafka_shape_carries_spans_through_a_real_broker(image, tmp_path):
    def pod(container, name):
        command = image.command_of(container, tmp_path / name, {"spec.nodeName": name})
        return Sidecar(*container["args"][1:], command=command)

    with running_kafka() as broker, GrpcBackend() as backend:
        broker.create_topic("spans", 2)
        values = {"export": [backend.url], "kafka": {"url": f"kafka://{broker.address}/spans"}}
        agent, gateway = containers(values | {"gateway": {"settings": {"hold": "1s"}}})
        with pod(agent, "a") as near, pod(gateway, "b"):
            near.send(wire(Sketch("first", 0, 1)))
            assert backend.wait_for(1)[0].name == "first"


def test_the_sidecars_container_outlives_a_crash_and_leaves_the_sdks_port_free(image, tmp_path):
    (container,) = pod_of("example")["initContainers"]
    (port,) = (port["containerPort"] for port in container["ports"])
    env, mounts = (
        {"OTEL_CAUSAL_EXPORT": "file:/tmp/spans.jsonl"},
        {"/tmp": volume(tmp_path / "tmp")},
    )
    command = image.command_of(container, tmp_path, {"spec.nodeName": "a"}, env, mounts)
    own_processes = ["unshare", "--pid", "--kill-child"]

    def child_of(pid):
        return int(Path(f"/proc/{pid}/task/{pid}/children").read_text())

    with Node() as node, running([*node.inside, *own_processes, *command], READY) as outer:
        os.kill(child_of(shell := child_of(outer.pid)), signal.SIGKILL)
        eventually(lambda: not node.get(f"http://127.0.0.1:{port}/readyz"))
        eventually(lambda: node.get(f"http://127.0.0.1:{port}/readyz"))
        assert not node.get("http://127.0.0.1:9464/readyz")
        send_spans(node, "a")
        os.kill(shell, signal.SIGTERM)
        assert outer.wait(30) == 0
    assert (tmp_path / "tmp/spans.jsonl").read_text().count('"work"') == 20
    assert not [key for key in container if "Probe" in key]


def test_the_compose_stacks_two_images_find_the_examples_skew(builder, image, tmp_path):
    ours, theirs = (compose_services()[name] for name in ("otel-causal", "example"))
    example = builder.build(f"--target={theirs['build']['target']}")
    mounts = {image.config["WorkingDir"]: volume(tmp_path / "spool")}
    command = image.command(ours["environment"], mounts, *image.config["Entrypoint"])
    with (
        GrpcBackend() as backend,
        Sidecar("--export", backend.url, "--hold=200ms", command=command) as sidecar,
    ):
        words = *example.config["Entrypoint"], *theirs["command"][:-1], sidecar.grpc
        sender = example.command({}, {"/tmp": volume(tmp_path / "tmp")}, *words)
        with running(["unshare", "--pid", "--kill-child", *sender], ""):
            hop = {"cause_clock": "inference", "clock": "postprocess"}
            eventually(lambda: sidecar.total("causal_hop_violations_total", **hop), 60)
        assert sidecar.get("/").ok
