"""Whatever a release offered is still offered. Additions are fine."""

import json

import pytest

from tests.released import inputs, surface
from tests.support.running import run
from tests.support.spans import wire

PINNED = surface.pinned()


@pytest.fixture(scope="module")
def offered(tmp_path_factory):
    return surface.collect(tmp_path_factory.mktemp("surface"), PINNED)


@pytest.fixture
def capture(tmp_path):
    path = tmp_path / "capture.pb"
    path.write_bytes(wire(*inputs.call("one")))
    return path


@pytest.mark.parametrize("section", sorted({section for section, _, _ in PINNED}))
def test_nothing_released_is_gone(section, offered):
    gone = [f"{subject}: {name}" for of, subject, name in PINNED - offered if of == section]
    assert not gone, "\n".join(sorted(gone))


def test_unknown_settings_are_refused(capture, tmp_path):
    """Otherwise the settings that were accepted would prove nothing."""
    (tmp_path / "settings.yaml").write_text("unheard_of: 1")
    assert run("check", capture, "--config", tmp_path / "settings.yaml").returncode == 2
    assert run("check", capture, env={"OTEL_CAUSAL_UNHEARD_OF": "1"}).returncode == 2


def test_commands_pass_over_the_add_ons_variables(capture):
    env = {name: "1" for *where, name in PINNED if where == ["settings", "add-on"]}
    assert run("check", capture, env=env).returncode == 0


def test_a_flag_overrides_a_variable_which_overrides_the_file(capture, tmp_path):
    def references(*flags, **env):
        env["OTEL_CAUSAL_CONFIG"] = str(tmp_path / "settings.yaml")
        report = json.loads(run("check", capture, "--format", "json", *flags, env=env).stdout)
        return {clock["reference"] for clock in report["clocks"]} - {None}

    (tmp_path / "settings.yaml").write_text("reference: b")
    assert references() == {"b"}
    assert references(OTEL_CAUSAL_REFERENCE="a") == {"a"}
    assert references("--reference", "b", OTEL_CAUSAL_REFERENCE="a") == {"b"}
