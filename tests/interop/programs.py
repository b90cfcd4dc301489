"""The path of each real program, installed into .cache/ on first use.

A program that cannot be had is a failure, never a skip.
"""

import fcntl
import hashlib
import shutil
import subprocess
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
CACHE = ROOT / ".cache" / "programs"
_BUILDER = "go.opentelemetry.io/collector/cmd/builder@v0.165.0"


def output_of(*command, **options):
    """What a command prints. It must succeed."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command[0]} failed:\n{done.stdout}{done.stderr}"
    return done.stdout


def _on_path(name, remedy):
    path = shutil.which(name)
    assert path, f"These tests need {name} on PATH: {remedy}."
    return Path(path)


def _installed(name, recipe, install):
    """The folder that `install` filled, once for each recipe."""
    folder = CACHE / f"{name}-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"
    done = folder / ".installed"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not done.exists():
            shutil.rmtree(folder, ignore_errors=True)
            install(folder)
            done.touch()
    return folder


def _from_conda_forge(name, version):
    def install(folder):
        micromamba = _on_path("micromamba", f"it installs {name}")
        output_of(
            micromamba, "create", "-y", "-p", folder, "-c", "conda-forge", f"{name}={version}"
        )

    return _installed(name, version, install) / "bin" / name


def collector():
    recipe = HERE / "collector-build.yaml"

    def install(folder):
        folder.mkdir()
        go = _on_path("go", "it builds the Collector")
        output_of(go, "run", _BUILDER, "--config", recipe, cwd=folder)

    return _installed("otelcol", _BUILDER + recipe.read_text(), install) / "out" / "otelcol"


def prometheus():
    return _on_path("prometheus", "install Debian's prometheus")


def promtool():
    return _on_path("promtool", "install Debian's prometheus")


def kustomize():
    return _from_conda_forge("kustomize", "5.8.1")


def compose():
    return _from_conda_forge("docker-compose", "5.5.1")


def clock_shifter():
    source = HERE / "shift_clock.c"

    def install(folder):
        folder.mkdir()
        cc = _on_path("cc", "install a C compiler")
        output_of(cc, "-O2", "-Wall", "-shared", "-fPIC", "-o", folder / "shift_clock.so", source)

    return _installed("shift_clock", source.read_text(), install) / "shift_clock.so"


if __name__ == "__main__":  # ahead of the tests, whose time limit a build would pass
    for program in (prometheus, promtool, clock_shifter, kustomize, compose, collector):
        print(program(), flush=True)
