"""No span is rerouted: real backends, a real Prometheus and real node_exporters."""

import json
import time
from contextlib import ExitStack, contextmanager

import pytest

from tests.interop import programs
from tests.interop.daemons import running
from tests.interop.prometheus import running_prometheus
from tests.interop.watching import chain, ever_paged, pages, traffic, watched_backends
from tests.support.running import Sidecar, eventually, free_address, run


@pytest.mark.timeout(500)
def test_following_jaeger_and_zipkin_pages_once_for_a_wrong_clock_until_it_is_fixed(tmp_path):
    def everywhere(holds):
        return eventually(lambda: time.sleep(0.5) or all(map(holds, watched)), 150)

    with watched_backends(tmp_path, "--lag=2s") as watched:
        with traffic(watched):
            everywhere(lambda one: one.sidecar.total("causal_clock_verdict", verdict="ok") == 3)
        with traffic(watched, middle=30):
            everywhere(lambda one: pages(one.ask) == [("CausalClockWrong", "middle")])
            assert all("/trace" in one.sidecar.get("/").text for one in watched)
        with traffic(watched):
            everywhere(lambda one: not pages(one.ask))
        assert [ever_paged(one.ask) for one in watched] == [[("CausalClockWrong", "middle")]] * 2


@contextmanager
def node_exporter(folder, name, max_error, pods=()):
    """These machines' clocks must not be set, so the textfile collector has the values."""
    (folder := folder / name).mkdir()
    lines = [f"node_timex_maxerror_seconds {max_error}", f'node_uname_info{{nodename="{name}"}} 1']
    lines += [f'kube_pod_info{{namespace="shop",pod="{pod}",node="{name}"}} 1' for pod in pods]
    (folder / "values.prom").write_text("".join(f"{line}\n" for line in lines))
    address = free_address()
    flags = (
        "--collector.disable-defaults",
        "--collector.textfile",
        f"--web.listen-address={address}",
    )
    with running(
        [programs.node_exporter(), *flags, f"--collector.textfile.directory={folder}"],
        "Listening on",
    ):
        yield address


def test_two_of_three_clocks_that_are_wrong_alike_are_both_named_with_the_cause(tmp_path):
    """The spans name only pods, of which `back` has the name of its node's host."""
    nodes = {"node-1": (0.02, ["front"]), "node-2": (5.4, ["middle"]), "back.example.com": (16, [])}
    capture, metrics = tmp_path / "spans.jsonl", free_address()

    def blamed(report):
        return {c["id"]: c["explanation"] for c in report["clocks"] if c["verdict"] != "ok"}

    with ExitStack() as stack:
        targets = [
            stack.enter_context(node_exporter(tmp_path, n, *own)) for n, own in nodes.items()
        ]
        job = {"job_name": "nodes", "static_configs": [{"targets": targets}]}
        ask = stack.enter_context(running_prometheus(metrics, tmp_path, [job]))
        eventually(lambda: len(ask("query", query="node_uname_info")["result"]) == 3)
        flags = "--prometheus", ask.url, f"--export=file:{capture}", "--hold=2s"
        with Sidecar(*flags, addresses=(free_address(), free_address(), metrics)) as sidecar:
            with chain(sidecar.grpc, middle=2000, back=2000):
                eventually(lambda: sidecar.total("causal_clock_at_fault"), 90)
                live = blamed(sidecar.get("/clocks").json())
            sidecar.stop()
        alone, helped = (
            blamed(json.loads(run("check", capture, "--format=json", *more).stdout))
            for more in ([], ["--prometheus", ask.url])
        )
        wrong_api = run("check", capture, "--prometheus", f"http://{targets[0]}")
    assert [*alone] == ["front"]
    for found in (live, helped):
        assert found.keys() == {"node-2", "back"}
        assert "Its time service last answered 3 h ago." in found["node-2"]
    assert (wrong_api.returncode, "not a Prometheus API" in wrong_api.stderr) == (2, True)
