import socket

import pytest

from otel_causal.basics import MS, SECOND
from otel_causal.settings import load
from tests.support.running import free_address, run


def test_flags_override_variables_which_override_the_file(tmp_path):
    file = tmp_path / "settings.yaml"
    text = "hold: 1s\r\ndrain: 2s\r\nmax-memory: 1GiB\r\nresolution:\r\n  café: 16ms\r\n"
    file.write_text(text, encoding="utf-16")
    environ = {"OTEL_CAUSAL_HOLD": "3s", "OTEL_CAUSAL_DRAIN": "4s", "OTEL_CAUSAL_EXPORT": "a, b"}
    settings = load({"hold": "0", "drain": None}, environ, file)
    assert (settings.hold, settings.drain, settings.max_memory) == (0, 4 * SECOND, 2**30)
    assert settings.export == ("a", "b")
    assert settings.quirks.resolution == {"café": 16 * MS}


def test_the_sdks_and_kubernetes_variables_are_no_error():
    environ = {
        "OTEL_CAUSAL_SEND_STAMPS": "true",
        "OTEL_CAUSAL_SERVICE_HOST": "10.0.0.1",
        "OTEL_CAUSAL_SERVICE_PORT_GRPC": "4317",
        "OTEL_CAUSAL_PORT": "tcp://10.0.0.1:4317",
        "OTEL_CAUSAL_GATEWAY_PORT_4317_TCP_ADDR": "10.0.0.1",
    }
    assert load({}, environ, None) == load({}, {}, None)


def refusal(*flags, env=None):
    listeners = [f"--{name}={free_address()}" for name in ("grpc", "http", "metrics")]
    done = run("serve", *listeners, *flags, env=env)
    assert done.returncode == 2
    (line,) = done.stderr.splitlines()
    return line


@pytest.mark.parametrize("listener", ["--grpc", "--http", "--metrics"])
def test_a_port_in_use_stops_start_up(listener):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        assert f"{address} ({listener}): Address already in use" in refusal(listener, address)


def test_an_exporter_that_points_at_us_stops_start_up():
    address = free_address()
    loop = f"grpc://{address.replace('127.0.0.1', 'localhost')}"
    assert "own listener" in refusal("--grpc", address, "--export", loop)


def test_bad_settings_stop_start_up(tmp_path):
    file = tmp_path / "settings.yaml"
    file.write_text("hodl: 1s\nholds: 2s")
    assert "unknown setting hodl" in refusal("--config", file)
    assert "did you mean OTEL_CAUSAL_HOLD?" in refusal(env={"OTEL_CAUSAL_HOLDS": "1s"})
    assert "--hold: expected a duration with its unit" in refusal("--hold", "10")
    assert "--nope" in refusal("--nope")
    assert "expected grpc://" in refusal("--export", "tempo:4317")
    assert "Is a directory" in refusal("--export", f"file:{tmp_path}")
