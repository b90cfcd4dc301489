"""Waiting for PyTorch's import must not break it. A tiny package stands in for PyTorch."""

import subprocess
import sys
import zipfile

import pytest

SCRIPT = """
import sys
from otel_causal.sdk.torch_import import MARKING

class OldFinder:  # as the copy of six in kafka-python 2.0.2 is
    def find_module(self, name, path=None):
        return None

sys.meta_path.insert(0, OldFinder())
sys.path.insert(0, sys.argv[1])
MARKING.enable(None)
import torch
"""
PACKAGE = {
    "torch/__init__.py": "from torch import other, distributed",
    "torch/other.py": "",
    "torch/distributed.py": "def is_available(): print('asked')",
}


@pytest.mark.parametrize("is_zipped", [False, True])
def test_it_is_imported_and_noticed_beside_an_old_finder(tmp_path, is_zipped):
    with zipfile.ZipFile(archive := tmp_path / "packages.zip", "w") as packages:
        for name, text in PACKAGE.items():
            packages.writestr(name, text)
        packages.extractall(tmp_path)
    command = [sys.executable, "-c", SCRIPT, archive if is_zipped else tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout, done.stderr) == (0, "asked\n", "")
