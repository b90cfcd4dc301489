"""Real probes against a real `serve`."""

import json
import subprocess
import sys
from contextlib import ExitStack

import pytest
import requests
import trustme

from otel_causal.basics import MS, SECOND
from otel_causal.probe import kernel
from otel_causal.probe.protocol import Exchange, Question
from otel_causal.report.verdict import headline_of
from otel_causal.server.probes import Probes
from otel_causal.server.security import Security
from tests.support.fleets import Fleet, linked
from tests.support.probes import probing
from tests.support.running import Sidecar, eventually, free_address, run
from tests.support.spans import START
from tests.support.stepped import Stepped, stream
from tests.support.traffic import steady


def clocks(gateway):
    return {clock["id"]: clock for clock in gateway.get("/clocks").json()["clocks"]}


def verdicts(gateway):
    return {name: clock["verdict"] for name, clock in clocks(gateway).items()}


def test_four_probes_and_no_spans_name_a_node_and_see_it_fixed():
    with ExitStack() as stack:
        gateway = stack.enter_context(Sidecar("--clock=gateway"))
        url, right = f"http://{gateway.http}", dict.fromkeys(["gateway", "a", "b", "c"], "ok")
        for name in "abc":
            stack.enter_context(probing(url, name))
        wrong = stack.enter_context(probing(url, "d", ahead_ms=7))
        eventually(lambda: verdicts(gateway) == right | {"d": "ahead"}, 60)
        found = clocks(gateway)["d"]
        assert found["offset_ns"] == pytest.approx(7 * MS, abs=MS)
        assert (found["basis"], found["witnesses"][0]["event"]) == ("proven", "exchange")
        assert gateway.total("causal_probes", state="heard") == 4
        wrong.set_ahead(0)
        eventually(lambda: verdicts(gateway) == right | {"d": "ok"}, 60)


def test_it_outlasts_its_gateway_and_takes_its_leave():
    addresses = free_address(), free_address(), free_address()
    with probing(f"http://{addresses[1]}", "a") as probe:
        eventually(lambda: "will keep trying: Connection refused" in probe.output)
        with Sidecar(addresses=addresses) as gateway:
            (told,) = eventually(lambda: gateway.get("/clocks").json()["probes"])
            assert (told["state"], told["max_error_ns"] is None) == (
                "heard",
                not kernel.max_error(),
            )
            probe.process.terminate()
            assert probe.process.wait(20) == 0
            assert gateway.get("/clocks").json()["probes"] == []


def test_it_uses_the_gateways_token_and_tls(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    issued = authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem
    issued.write_to_path(pem := tmp_path / "own.pem")
    (token := tmp_path / "token").write_text("a-token\n")
    own = "--tls-cert", pem, "--tls-key", pem
    with (
        Sidecar(*own, "--tls-client-ca", ca, "--token-file", token) as gateway,
        ExitStack() as stack,
    ):
        cases = {
            "Measuring": ["--ca-file", ca, *own, "--token-file", token],
            "it wants its token": ["--ca-file", ca, *own],
            "certificate is not trusted": own,
        }
        url = f"https://{gateway.http}"
        probes = {told: stack.enter_context(probing(url, "a", *f)) for told, f in cases.items()}
        eventually(lambda: all(told in probe.output for told, probe in probes.items()))
        assert gateway.total("causal_probes_ignored_total", reason="unauthorised") > 0


def test_it_reaches_every_replica_behind_a_name():
    port = free_address().rpartition(":")[2]
    code = """
import socket
from otel_causal.cli import main
look_up = socket.getaddrinfo
socket.getaddrinfo = lambda host, *more, **options: [
    found for one in (["127.0.0.1", "127.0.0.2"] if host == "replicas" else [host])
    for found in look_up(one, *more, **options)
]
main()
"""
    with ExitStack() as stack:
        replicas = [
            stack.enter_context(Sidecar(addresses=(free_address(), f"{at}:{port}", free_address())))
            for at in ("127.0.0.1", "127.0.0.2")
        ]
        command = [sys.executable, "-c", code, "probe", f"--to=http://replicas:{port}", "--clock=a"]
        stack.callback(stack.enter_context(subprocess.Popen(command)).kill)
        eventually(lambda: all("a" in clocks(replica) for replica in replicas))


def test_two_probes_with_one_name_are_reported_as_that():
    with Sidecar() as gateway, ExitStack() as stack:
        for ahead_ms in (0, 50):
            stack.enter_context(probing(f"http://{gateway.http}", "twin", ahead_ms=ahead_ms))
        eventually(lambda: gateway.total("causal_probe_lost", clock="twin", state="duplicate"))
        assert "Two machines go by the name twin" in gateway.get("/clocks").json()["summary"]


@pytest.mark.parametrize(("ahead_ms", "state"), [(0, "heard"), (30, "duplicate")])
def test_a_probe_may_have_its_gateways_name_only_if_it_has_its_clock(ahead_ms, state):
    with (
        Sidecar("--clock=twin") as gateway,
        probing(f"http://{gateway.http}", "twin", ahead_ms=ahead_ms),
        probing(f"http://{gateway.http}", "other"),
    ):
        eventually(lambda: gateway.total("causal_clock_verdict", clock="other", verdict="ok"))
        assert {
            probe["clock"]: probe["state"] for probe in gateway.get("/clocks").json()["probes"]
        } == {"twin": state, "other": "heard"}


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ({"version": 2, "anything": 1}, "version"),
        ([], "malformed"),
        (Question("a\n", "i", None, None)._asdict(), "malformed"),
        (Question("a", "i", ("g", 1, 2, 3, 2**64), None)._asdict(), "malformed"),
    ],
)
def test_what_cannot_be_read_is_ignored_and_counted(body, reason):
    with Sidecar() as gateway:
        reply = requests.post(f"http://{gateway.http}/v1/probe", json.dumps(body), timeout=30)
        assert (reply.status_code, gateway.total("causal_probes")) == (400, 0)
        assert gateway.total("causal_probes_ignored_total", reason=reason) == 1


@pytest.mark.parametrize(
    ("flags", "told"),
    [
        ([], "--to: expected http://"),
        (["--to=grpc://gateway:4317"], "usually on port 4318"),
        (["--to=http://127.0.0.1:1", "--clock=localhost"], "names no machine"),
    ],
)
def test_bad_flags_are_named(flags, told):
    done = run("probe", "--clock=a", *flags)
    assert (done.returncode, told in done.stderr) == (2, True)


def test_it_loads_neither_numpy_nor_grpc():
    loaded = run("probe", "--clock=a", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert ("otel_causal.probe" in loaded, "numpy" in loaded, "grpc" in loaded) == (
        True,
        False,
        False,
    )


class Simulated:
    """Probes of a stepped sidecar, on a network that takes 0.2 ms each way."""

    def __init__(self, sidecar, errors):
        self._sidecar, self._errors = sidecar, errors
        pipeline, security = sidecar.pipeline, Security(sidecar.settings)
        parts = sidecar.settings, security, sidecar.exchanges, pipeline.surveyor
        self._probes = Probes(*parts, lambda: sidecar.now)
        pipeline.report.outlooks.append(self._probes.outlook)

    def exchange(self, *names):
        now = self._sidecar.epoch + round(self._sidecar.now * SECOND)
        for name in names:
            own = now + self._errors.get(name, 0)
            last = Exchange("the-sidecar", own - MS // 5, now, now, own + MS // 5)
            self._probes.note(Question(name, "instance", last, None), now)


def test_a_probe_that_falls_silent_is_no_all_clear():
    with Stepped() as sidecar:
        probes, found = Simulated(sidecar, {}), {}
        for second in range(0, 90, 5):
            probes.exchange("a", "b", *["c"] * (second < 50))
            sidecar.advance(5, survey=True)
            found[second] = headline_of(sidecar.pipeline.report.findings())
    assert (found[45].status, found[85].status) == ("ok", "unknown")
    assert "No probe of c has been heard since" in found[85].summary


FAR = linked("web catalog web") + linked("web orders", out=40_000, back=40_000)
FAR += linked("orders store", kind="answered")
UNSETTLED = {
    "one of two in a far region": (FAR, "orders-0", -20, "behind"),
    "a worker that only consumes": (
        linked("web catalog web") + linked("web worker", kind="message"), "worker-0", 500, "ahead"
    ),
}  # fmt: skip


@pytest.mark.parametrize(("links", "host", "ms", "verdict"), UNSETTLED.values(), ids=UNSETTLED)
def test_probes_settle_what_traffic_cannot(links, host, ms, verdict):
    def blamed(has_probes):
        fleet = Fleet(1, links, {host: steady(ms)})
        with Stepped(epoch=START, hold=0) as sidecar:
            probes = Simulated(sidecar, {host: ms * MS})
            for _ in stream(sidecar, fleet, every=5):
                probes.exchange(*{link.target for link in links if has_probes})
            found = sidecar.pipeline.window.survey.clocks.values()
            return {clock.id: clock.verdict for clock in found if clock.pages}

    assert (blamed(False), blamed(True)) == ({}, {host: verdict})
