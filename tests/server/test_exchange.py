"""Real instances on moved clocks measure one another, with no call between services."""

import sys
from contextlib import ExitStack

import pytest

from otel_causal.basics import MS
from tests.support.running import COMMAND, GrpcBackend, Sidecar, eventually
from tests.support.spans import Sketch, wire

SPAN = wire(Sketch("alone", 0, 1))
_AHEAD = """
import time
from otel_causal.cli import main
true_ns = time.time_ns
time.time_ns = lambda: true_ns() + {ms} * 10**6
main()
"""


def node(name, url, ahead_ms=0, **options):
    command = [sys.executable, "-c", _AHEAD.format(ms=ahead_ms)] if ahead_ms else COMMAND
    return Sidecar("--clock", name, "--export", url, "--hold", "0s", command=command, **options)


def clocks(instance):
    return {clock["id"]: clock for clock in instance.get("/clocks").json()["clocks"]}


@pytest.mark.parametrize("scheme", ["grpc", "http"])
def test_a_sidecar_and_its_gateway_both_measure_the_offset(scheme):
    with (
        Sidecar("--clock", "gateway", "--reference", "gateway") as gateway,
        node("node é=1 2", f"{scheme}://{getattr(gateway, scheme)}", -40) as sidecar,
    ):
        sidecar.send(SPAN)
        eventually(lambda: clocks(gateway).get("node é=1 2", {}).get("verdict") == "behind")
        found = clocks(gateway)["node é=1 2"]
        assert found["offset_ns"] == pytest.approx(-40 * MS, abs=MS)
        assert found["min_ns"] <= -40 * MS <= found["max_ns"]
        eventually(lambda: clocks(sidecar)["gateway"]["verdict"] == "suspect")
        assert clocks(sidecar)["gateway"]["offset_ns"] == pytest.approx(40 * MS, abs=MS)
        assert gateway.total("causal_spans_received_total") == 1


def test_the_nodes_outvote_a_wrong_one():
    with ExitStack() as stack:
        gateway = stack.enter_context(Sidecar("--clock", "gateway"))
        for name, ahead_ms in (("good", 0), ("wrong", 700)):
            stack.enter_context(node(name, f"grpc://{gateway.grpc}", ahead_ms)).send(SPAN)
        expected = {"gateway": "ok", "good": "ok", "wrong": "ahead"}
        eventually(lambda: {k: c["verdict"] for k, c in clocks(gateway).items()} == expected)
        assert gateway.get("/clocks").json()["incidents"][0]["until_ns"] is None


def test_any_other_backend_gets_no_probe_and_no_name():
    asked = []
    with (
        GrpcBackend(
            lambda data, context: asked.append(dict(context.invocation_metadata()))
        ) as backend,
        node("secret", backend.url) as sidecar,
    ):
        for count in (1, 2, 3):
            sidecar.send(SPAN)
            backend.wait_for(count)
        assert [metadata.get("causal-clock") for metadata in asked] == ["1", None, None]


@pytest.mark.parametrize(
    "report", ["2 a b", "1 a b 1 2 3", f"1 a b 1 2 3 {10**30}", "1 a b 4 3 2 1"]
)
def test_a_report_that_makes_no_sense_costs_no_span(report):
    with Sidecar("--hold", "0s") as gateway:
        assert gateway.post(SPAN, causal_clock=report).headers["causal-clock"].startswith("1 ")
        eventually(lambda: gateway.total("causal_spans_exported_total") == 1)
