"""The pages' scripts share one scope, so they are linted as a page has them."""

import json
import os
import subprocess

import pytest

from otel_causal.report.page import script_of
from tests.interop import programs

SCRIPT = script_of(["report", "latency", "replay", "stragglers"])


def complaints(script):
    modules = programs.node_modules("lint")
    done = subprocess.run(
        [programs.node(), modules / "eslint" / "bin" / "eslint.js", "--stdin", "--format=json"],
        input=script,
        capture_output=True,
        text=True,
        cwd=programs.HERE / "lint",
        env=os.environ | {"NODE_PATH": str(modules)},
    )
    assert done.stdout, done.stderr
    lines = script.splitlines()
    return [(m["message"], lines[m["line"] - 1]) for m in json.loads(done.stdout)[0]["messages"]]


def test_eslint_has_no_complaint():
    assert complaints(SCRIPT) == []


@pytest.mark.parametrize("fault", ["main.innerHTML = 1;", "noSuchName();", "const unused = 1;"])
def test_it_would_have(fault):
    assert [line for _, line in complaints(SCRIPT + fault)] == [fault]
