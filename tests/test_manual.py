"""What the manual shows keeps working: its commands, its programs and its configuration files."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from otel_causal import settings as config
from otel_causal.cli import commands
from tests.support.running import run
from tests.support.stepped import Stepped

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("deploy/*.md"))]
MANUAL = "".join(page.read_text() for page in PAGES)


def blocks(*languages):
    return re.findall(
        rf"^```(?:{'|'.join(languages)})\n(.*?)^```", MANUAL, re.DOTALL | re.MULTILINE
    )


def shown_commands():
    text = "".join(blocks("sh", "console")).replace("\\\n", " ")
    lines = re.findall(r"^(?:\$ )?otel-causal (.*)", text, re.MULTILINE)
    return [*dict.fromkeys(re.split(r" [|>&]", line)[0] for line in lines)]


def is_runnable(command):
    return re.search(r" (build/demo|tests/support)/", command)


@pytest.fixture(scope="module")
def after_the_demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    (folder / "tests").symlink_to(ROOT / "tests")
    demo = ROOT / "examples" / "inference_pipeline" / "run.py"
    subprocess.run([sys.executable, demo, "--out", folder / "build/demo"], check=True)
    return folder


@pytest.mark.parametrize("command", shown_commands())
def test_a_command_has_the_flags_that_it_is_shown_with(command):
    name, *arguments = shlex.split(command, comments=True)
    assert commands.get_command(None, name).make_context(name, arguments).params


@pytest.mark.parametrize("command", [*filter(is_runnable, shown_commands())])
def test_a_command_on_our_own_files_runs(after_the_demo, command):
    done = run(*shlex.split(command, comments=True), cwd=after_the_demo)
    assert (done.returncode in (0, 1), bool(done.stdout)) == (True, True), done.stderr


@pytest.mark.parametrize(
    "program", [b for b in blocks("python") if "build/demo" in b], ids=lambda text: text[:30]
)
def test_a_program_on_the_demos_capture_runs(after_the_demo, program):
    assert subprocess.check_output([sys.executable, "-c", program], cwd=after_the_demo)


def test_the_configuration_files_load(tmp_path):
    files = [text for text in blocks("yaml") if re.match(r"(export:\n|kafka:|max_memory:)", text)]
    for text in files:
        (tmp_path / "settings.yaml").write_text(text)
        assert config.load({}, {}, tmp_path / "settings.yaml") != config.Settings()
    assert len(files) >= 3


def test_it_names_every_setting_and_metric():
    names = [config.flag(name) for name, spec in config.SPECS.items() if not spec.secret]
    names += [family.name for family in Stepped().metrics.registry.collect()]
    ours = [name for name in names if not name.startswith("process_") and "created" not in name]
    assert [name for name in ours if f"`{name}" not in MANUAL] == []
