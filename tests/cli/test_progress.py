import itertools
import os
import pty
import sys
import termios
import tty

import pytest
import tqdm

from otel_causal.cli import commands
from tests.support.traffic import Traffic, steady


@pytest.fixture
def arguments(tmp_path, request):
    path = Traffic(1, {"price-1": steady(9)}).run(Traffic.shop, 50).write(tmp_path / "capture")
    return [request.param, str(path), *["-o", str(tmp_path / "out")] * (request.param == "repair")]


def on_a_terminal(arguments, monkeypatch):
    screen, device = pty.openpty()
    tty.setraw(device)
    termios.tcsetwinsize(device, (24, 80))
    with open(device, "w") as terminal, open(screen, "rb", 0) as shown:
        monkeypatch.setattr(sys, "stderr", terminal)
        commands.main(arguments, standalone_mode=False)
        print("the end", file=terminal, flush=True)
        text = b""
        while not text.endswith(b"the end\n"):
            text += os.read(shown.fileno(), 2**16)
        return text.decode()


@pytest.mark.parametrize("arguments", ["check", "repair"], indirect=True)
def test_a_long_run_redraws_one_line_and_then_clears_it(arguments, monkeypatch):
    monkeypatch.setattr(tqdm.std, "time", itertools.count().__next__)  # a second for each look
    *lines, cleared, said = on_a_terminal(arguments, monkeypatch).split("\r")
    stages = ["Reading", "Judging", *["Repairing", "Writing"] * (arguments[0] == "repair")]
    finished = {line.split(":")[0]: None for line in lines if "100%" in line}
    assert list(finished) == stages
    assert not any("\n" in line for line in lines)
    assert cleared.isspace()
    assert said.endswith("the end\n")


@pytest.mark.parametrize("arguments", ["check"], indirect=True)
def test_a_quick_run_shows_none(arguments, monkeypatch):
    monkeypatch.setattr(tqdm.std, "time", lambda: 0)
    assert on_a_terminal(arguments, monkeypatch) == "the end\n"
