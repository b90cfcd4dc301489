"""Each request reaches the backends under its own tenant, and with no other's."""

import threading
from dataclasses import replace

import pytest

from tests.support.running import (
    GrpcBackend,
    HttpBackend,
    Sidecar,
    Switchable,
    eventually,
    free_address,
    run,
)
from tests.support.sending import request_of, serving
from tests.support.spans import ASK, EARLY, attributes_of, wire

SIGNALS = "traces", "metrics", "logs"
MODES = {"spool": "--hold=1s", "relay": "--hold=0", "memory": "--no-spool"}


def send(sidecar, tenant, data, signal="traces"):
    sidecar.send(data, signal, metadata=[("x-scope-orgid", tenant)] * bool(tenant))


@pytest.mark.parametrize("mode", MODES.values(), ids=MODES)
def test_every_signal_keeps_its_tenant_over_both_protocols(mode):
    with (
        GrpcBackend() as one,
        HttpBackend() as other,
        serving(one, "--export", other.url, mode) as sidecar,
    ):
        for signal in SIGNALS:
            send(sidecar, "acme", request_of(signal, f"acme's {signal}"), signal)
            send(sidecar, None, request_of(signal, f"nobody's {signal}"), signal)
            sidecar.post(request_of(signal, f"globex's {signal}"), signal, X_Scope_OrgID="globex")
        assert sidecar.stop() == 0
    for backend in (one, other):
        for name, tenant in {"acme": "acme", "globex": "globex", "nobody": None}.items():
            assert backend.headers_with(f"{name}'s ") == [tenant] * 3


def test_a_violating_trace_of_two_tenants_is_flagged_and_leaves_apart():
    with GrpcBackend() as backend, serving(backend, "--hold=1h") as sidecar:
        send(sidecar, "acme", wire(replace(ASK, attributes={"of": "acme's"})))
        send(sidecar, "globex", wire(replace(EARLY, attributes={"of": "globex's"})))
        assert sidecar.stop() == 0
    assert [backend.headers_with(f"{name}'s") for name in ("acme", "globex")] == [
        ["acme"],
        ["globex"],
    ]
    flagged = [span.name for span in backend.spans if "causal.violation" in attributes_of(span)]
    assert flagged == [EARLY.name]


@pytest.mark.parametrize("ending", ["kill", "stop"])
def test_tenants_outlast_a_restart(tmp_path, ending):
    flags = "--spool", tmp_path, "--forward-header=X-Team"
    with Switchable(down=True) as backend:
        with serving(backend, *flags, "--hold=1h", "--drain=0") as sidecar:
            for name in ("acme", "globex"):
                data = request_of("traces", f"{name}'s")
                sidecar.post(data, X_Scope_OrgID=name, X_Team=name.upper(), X_Other="unnamed")
            assert ending == "kill" or sidecar.stop() == 0
        backend.down = False
        with serving(backend, *flags):
            backend.wait_for(2)
    for name in ("acme", "globex"):
        found = [
            backend.headers_with(f"{name}'s", h) for h in ("x-scope-orgid", "x-team", "x-other")
        ]
        assert found == [[name], [name.upper()], [None]]


def test_an_exporters_own_tenant_is_for_senders_that_name_none():
    env = {"OTEL_EXPORTER_OTLP_HEADERS": "X-Scope-OrgID=ours"}
    with HttpBackend() as backend, serving(backend, "--hold=0", env=env) as sidecar:
        send(sidecar, "acme", request_of("traces", "acme's"))
        send(sidecar, None, request_of("traces", "nobody's"))
    assert [backend.headers_with(text) for text in ("acme's", "nobody's")] == [["acme"], ["ours"]]


@pytest.mark.parametrize("status", [401, 429])
@pytest.mark.parametrize(
    "room", [["--max-spool=4MiB"], ["--no-spool", "--hold=0", "--max-memory=8MiB"]]
)
def test_a_tenant_that_is_refused_loses_nothing_and_stops_no_other(status, room):
    healed, taken = threading.Event(), []

    def answer(data, request):
        return request.headers["X-Scope-OrgID"] == "acme" and not healed.is_set() and (status, {})

    with HttpBackend(answer) as backend, serving(backend, *room) as sidecar:
        for number in range(1000):
            data = request_of("traces", name := f"acme's {number} " + "x" * 20_000)
            if not sidecar.post(data, X_Scope_OrgID="acme").ok:
                break
            taken.append(name)
        assert 50 < len(taken) < 1000
        for number in range(20):
            assert sidecar.post(request_of("traces", f"{number}"), X_Scope_OrgID="globex").ok
        assert len(backend.wait_for(20)) == 20
        healed.set()
        eventually(lambda: {*taken} <= {span.name for span in backend.spans}, 60)


def test_very_many_tenants_are_all_served():
    with GrpcBackend() as backend, serving(backend) as sidecar:
        for number in range(350):
            send(sidecar, f"t{number}", request_of("traces", f"<t{number}>"))
        assert sidecar.stop() == 0
    assert all(backend.headers_with(f"<t{number}>") == [f"t{number}"] for number in range(350))


def test_a_tenant_that_could_not_be_passed_on_is_refused():
    with Sidecar() as sidecar:
        reply = sidecar.post(request_of("traces", "a"), X_Scope_OrgID="caf\xe9")
        assert (reply.status_code, b"x-scope-orgid" in reply.content) == (400, True)


def test_a_forwarded_key_is_struck_from_the_log():
    backend = HttpBackend(lambda data, request: (401, {}, request.headers["X-Key"].encode()))
    with backend, serving(backend, "--forward-header=x-key") as sidecar:
        sidecar.post(request_of("traces", "a"), X_Key="a-secret", X_Scope_OrgID="acme")
        eventually(lambda: "declines spans of the tenant acme" in sidecar.output)
        assert "a-secret" not in sidecar.output


@pytest.mark.parametrize(
    ("flags", "told"),
    [
        (["--forward-header=Content-Length"], "cannot be passed on"),
        (["--forward-header=x-key: a"], "with no value"),
        (
            ["--forward-header=Authorization", "--export=console", "--export=file:a"],
            "every exporter",
        ),
        (["--forward-header=Authorization", "--token-file=token"], "our own token"),
    ],
)
def test_a_header_that_would_do_harm_stops_start_up(tmp_path, flags, told):
    (tmp_path / "token").write_text("a-token")
    listeners = [f"--{name}={free_address()}" for name in ("grpc", "http", "metrics")]
    done = run("serve", *listeners, *flags, cwd=tmp_path)
    assert (done.returncode, told in done.stderr) == (2, True)


def test_a_spool_that_has_drained_keeps_no_key(tmp_path):
    flags = "--forward-header=X-Key", "--spool", tmp_path
    with GrpcBackend() as backend, serving(backend, *flags) as sidecar:
        assert sidecar.post(request_of("traces", "span"), X_Key="a-secret").ok
        assert (sidecar.stop(), backend.holds("span")) == (0, True)
    assert not any(b"a-secret" in file.read_bytes() for file in tmp_path.iterdir())
