"""The path of each real program, installed into .cache/ on first use.

A program that cannot be had is a failure, never a skip.
"""

import fcntl
import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
CACHE = ROOT / ".cache" / "programs"
_BUILDER = "go.opentelemetry.io/collector/cmd/builder@v0.165.0"
_GO_FLAGS = os.environ.get("GOFLAGS", "")  # so that a hasty build is never a benchmark's peer
_COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
_POM = """<project><modelVersion>4.0.0</modelVersion>
<groupId>local</groupId><artifactId>jars</artifactId><version>0</version>
<dependencies>{}</dependencies></project>"""
_DEPENDENCY = (
    "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"
)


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


def _from_conda_forge(name, version, *others):
    def install(folder):
        micromamba = _on_path("micromamba", f"it installs {name}")
        packages = f"{name}={version}", *others
        output_of(micromamba, "create", "-y", "-p", folder, "-c", "conda-forge", *packages)

    return _installed(name, " ".join((version, *others)), install) / "bin" / name


def maven_classpath(*coordinates):
    """The jars of each "group:artifact:version" and of what it needs, joined as a class path."""

    def install(folder):
        folder.mkdir()
        dependencies = "".join(_DEPENDENCY.format(*each.split(":")) for each in coordinates)
        (folder / "pom.xml").write_text(_POM.format(dependencies))
        mvn = _on_path("mvn", "install Maven")
        output_of(mvn, "-B", "-q", _COPY_JARS, f"-DoutputDirectory={folder}", cwd=folder)

    folder = _installed(coordinates[0].split(":")[1], " ".join(coordinates), install)
    return os.pathsep.join(map(str, sorted(folder.glob("*.jar"))))


def java():
    return _on_path("java", "install a JDK, 17 or later")


def kafka():
    """A class path. The broker logs through SLF4J, and brings no logger of its own."""
    return maven_classpath("org.apache.kafka:kafka_2.13:4.1.1", "org.slf4j:slf4j-simple:1.7.36")


def aeron_stages():
    """A class path: the example's Java stages, compiled, with Aeron and the Java SDK."""
    sdk = (f"io.opentelemetry:opentelemetry-{part}:1.62.0" for part in ("sdk", "exporter-otlp"))
    jars = maven_classpath("io.aeron:aeron-all:1.47.4", *sdk)
    sources = sorted((ROOT / "examples" / "inference_pipeline" / "aeron").glob("*.java"))

    def install(folder):
        output_of(_on_path("javac", "install a JDK"), "-cp", jars, "-d", folder, *sources)

    recipe = jars + "".join(source.read_text() for source in sources)
    return f"{_installed('aeron-stages', recipe, install)}{os.pathsep}{jars}"


def collector():
    recipe = HERE / "collector-build.yaml"

    def install(folder):
        folder.mkdir()
        go = _on_path("go", "it builds the Collector")
        output_of(go, "run", _BUILDER, "--config", recipe, cwd=folder)

    folder = _installed("otelcol", _BUILDER + recipe.read_text() + _GO_FLAGS, install)
    return folder / "out" / "otelcol"


def jaeger():
    """Jaeger 2.12, from its v1.75.0 module."""
    package, version = "github.com/jaegertracing/jaeger/cmd/jaeger", "v1.75.0"

    def install(folder):
        folder.mkdir()
        go = _on_path("go", "it builds Jaeger")
        # Not `go install`, which refuses a module with a `replace` line.
        output_of(go, "mod", "init", "build", cwd=folder)
        output_of(go, "get", "-tool", f"{package}@{version}", cwd=folder)
        output_of(go, "build", "-o", "jaeger", package, cwd=folder)

    return _installed("jaeger", version + _GO_FLAGS, install) / "jaeger"


def jaeger_1():
    """Too old to give raw times in a search."""
    return _from_conda_forge("jaeger-all-in-one", "1.31.0")


def zipkin():
    artifact = "io.zipkin:zipkin-server:3.5.1:jar:exec"

    def install(folder):
        folder.mkdir()
        mvn, goal = _on_path("mvn", "install Maven"), _COPY_JARS.removesuffix("-dependencies")
        output_of(mvn, "-B", "-q", goal, f"-Dartifact={artifact}", f"-DoutputDirectory={folder}")

    return next(_installed("zipkin", artifact, install).glob("*.jar"))


def java_agent():
    return maven_classpath("io.opentelemetry.javaagent:opentelemetry-javaagent:2.34.0")


def node():
    return _on_path("node", "install Node.js 20 or later")


def node_modules(package="languages"):
    manifests = [HERE / package / name for name in ("package.json", "package-lock.json")]

    def install(folder):
        folder.mkdir()
        for manifest in manifests:
            shutil.copy(manifest, folder)
        output_of(_on_path("npm", "install Node.js"), "ci", "--ignore-scripts", cwd=folder)

    return _installed("node", manifests[1].read_text(), install) / "node_modules"


def firefox():
    return _from_conda_forge("firefox", "157.0").with_name("FirefoxApp") / "firefox"


def geckodriver():
    return _from_conda_forge("geckodriver", "0.37.1")


def prometheus():
    return _on_path("prometheus", "install Debian's prometheus")


def node_exporter():
    return _on_path("prometheus-node-exporter", "install Debian's prometheus-node-exporter")


def promtool():
    return _on_path("promtool", "install Debian's prometheus")


def kustomize():
    return _from_conda_forge("kustomize", "5.8.1")


def compose():
    return _from_conda_forge("docker-compose", "5.5.1")


def helm():
    return _from_conda_forge("kubernetes-helm", "4.2.0").with_name("helm")


def kube_apiserver():
    return _from_conda_forge("kubernetes-server", "1.34.3").with_name("kube-apiserver")


def etcd():
    return _from_conda_forge("etcd", "3.4.16")


def prometheus_crds():
    module = "github.com/prometheus-operator/prometheus-operator@v0.85.0"

    def install(folder):
        go = _on_path("go", "it fetches the Prometheus Operator's resource definitions")
        source = json.loads(output_of(go, "mod", "download", "-json", module))["Dir"]
        folder.mkdir()
        for file in Path(source, "example", "prometheus-operator-crd").glob("*.yaml"):
            shutil.copyfile(file, folder / file.name)

    return _installed("crds", module, install)


def buildah():
    return _from_conda_forge("buildah", "1.43.0")


def base_image():
    """A root folder that stands in for python:3.11-slim, which is Debian with Python too."""
    packages = "python3,python3-venv,python-is-python3,ca-certificates"

    def install(folder):
        debootstrap = _on_path("debootstrap", "install Debian's debootstrap and netavark")
        output_of(debootstrap, "--variant=minbase", f"--include={packages}", "bookworm", folder)
        shutil.rmtree(folder / "var/cache/apt")

    return _installed("debian", packages, install)


def pytorch():
    """A Python with PyTorch's CPU build: of our version, so that it can load our packages."""
    python = "python={}.{}".format(*sys.version_info)
    return _from_conda_forge("pytorch-cpu", "2.13.0", python).with_name("python")


def opensearch():
    return _from_conda_forge("opensearch", "3.5.0")


def chdb():
    """A Python with ClickHouse's engine, which is too large for `.venv`."""
    package = "chdb==4.6.0"

    def install(folder):
        output_of(sys.executable, "-m", "venv", folder)
        output_of(folder / "bin" / "pip", "install", "--no-compile", package)

    return _installed("chdb", package, install) / "bin" / "python"


def clock_shifter():
    source = ROOT / "examples" / "shift_clock.c"

    def install(folder):
        folder.mkdir()
        cc = _on_path("cc", "install a C compiler")
        output_of(cc, "-O2", "-Wall", "-shared", "-fPIC", "-o", folder / "shift_clock.so", source)

    return _installed("shift_clock", source.read_text(), install) / "shift_clock.so"


if __name__ == "__main__":  # ahead of the tests, whose time limit a build would pass
    for program in (prometheus, promtool, clock_shifter, kustomize, compose, collector):
        print(program(), flush=True)
    kafka()
    aeron_stages()
    java_agent()
    node_modules()
    node_modules("lint")
    firefox()
    geckodriver()
    pytorch()
    jaeger()
    jaeger_1()
    zipkin()
    opensearch()
    chdb()
    helm()
    kube_apiserver()
    etcd()
    prometheus_crds()
    buildah()
    base_image()
