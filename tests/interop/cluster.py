"""A real kube-apiserver and its etcd, on loopback. There is no kubelet, so no pod ever starts."""

import json
import subprocess
from contextlib import contextmanager, suppress

import requests
import trustme
import yaml

from tests.interop import programs
from tests.interop.daemons import running
from tests.support.running import eventually, free_address

CHART = programs.ROOT / "deploy"
_TOKEN = "for-the-tests"


def helm(*arguments, values):
    command = [programs.helm(), *map(str, arguments), "--values=-"]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)


def rendered(values):
    """By kind and component."""
    done = helm("template", "otel-causal", CHART, "--namespace=tracing", values=values)
    assert done.returncode == 0, done.stderr
    objects = filter(None, yaml.safe_load_all(done.stdout))
    return {(o["kind"], o["metadata"]["labels"]["app.kubernetes.io/component"]): o for o in objects}


class Cluster:
    def __init__(self, folder, address):
        self.config, self._url = folder / "kubeconfig", f"https://{address}"
        self._authority = str(folder / "ca.pem")
        cluster = {"server": self._url, "certificate-authority": self._authority}
        config = {
            "clusters": [{"name": "it", "cluster": cluster}],
            "users": [{"name": "it", "user": {"token": _TOKEN}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "current-context": "it",
        }
        self.config.write_text(json.dumps(config))

    def ask(self, path, body=None):
        method, headers = "POST" if body else "GET", {"Authorization": f"Bearer {_TOKEN}"}
        return requests.request(
            method, self._url + path, json=body, headers=headers, verify=self._authority, timeout=60
        )

    def is_ready(self):
        with suppress(requests.ConnectionError):
            return self.ask("/readyz").ok


@contextmanager
def running_cluster(folder):
    authority, address = trustme.CA(), free_address()
    client, peer = (f"http://{free_address()}" for _ in range(2))
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        pem := folder / "server.pem"
    )
    (folder / "tokens").write_text(f"{_TOKEN},tester,1,system:masters")
    etcd = [f"--data-dir={folder}/etcd", f"--listen-peer-urls={peer}"]
    etcd += [f"--listen-client-urls={client}", f"--advertise-client-urls={client}"]
    server = {
        "etcd-servers": client,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "endpoint-reconciler-type": "none",  # which refuses loopback
        "secure-port": address.partition(":")[2],
        "tls-cert-file": pem,
        "tls-private-key-file": pem,
        "token-auth-file": folder / "tokens",
        "service-account-issuer": "https://localhost",
        "service-account-key-file": pem,
        "service-account-signing-key-file": pem,
        "service-cluster-ip-range": "10.0.0.0/24",
        "disable-admission-plugins": "ServiceAccount",  # no controller makes the default one
    }
    flags = [f"--{name}={value}" for name, value in server.items()]
    with (
        running([programs.etcd(), *etcd], "ready to serve"),
        running([programs.kube_apiserver(), *flags], "Version"),
    ):
        eventually((cluster := Cluster(folder, address)).is_ready, 120)
        yield cluster
