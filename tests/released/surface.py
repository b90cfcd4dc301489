"""What a user can rely on, seen from outside, as a set of (section, subject, name)."""

import inspect
import json
import re
import shlex
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import grpc
import yaml
from prometheus_client.parser import text_string_to_metric_families

import otel_causal
from otel_causal.replay import InputError, load
from tests.released import inputs
from tests.support.running import GrpcBackend, Sidecar, eventually, run
from tests.support.spans import Sketch, attributes_of, wire

PINNED = Path(__file__).with_name("surface.yaml")
SERVE_SECONDS = 30

COMMANDS = {
    "check": {"clean": "clean.pb", "skewed": "fleet.pb", "no file": "absent.pb"},
    "replay": {"clean": "clean.pb", "no file": "absent.pb"},
    "replay --list": {"clean": "clean.pb"},
    "replay --count": {"clean": "clean.pb"},
    "replay --ask": {"ordered": "start:one-ask start:one-answer clean.pb"},
    "replay --before": {"broken": "one-answer one-ask clean.pb"},
    "replay --never-overlap": {"holds": "name=*-ask in-turn.pb", "broken": "name=one-* clean.pb"},
    "stragglers": {
        "healthy": "healthy-job.pb",
        "faulty": "faulty-job.pb --price 2 --topology topology.csv --prometheus {prometheus}",
        "no job": "clean.pb",
    },
    "feasibility": {
        "fits": "--processes 2 --rate 1 --skew 1ms",
        "over budget": "--processes 2 --rate 1 --skew 1ms --budget 1",
        "no load": "",
    },
}
REPAIRS = {"repaired": "skewed.pb", "violations left": "backwards.pb", "no file": "absent.pb"}
# A valid value for a setting, by its name or else by its placeholder in the help. Without one,
# every setting is tried by itself, which takes minutes.
VALUES = {
    "export": "console",
    "kafka": "kafka://127.0.0.1:1/spans",
    "repair": "true",
    "reference": "a",
    "park": "never",
    "cors-origin": "https://example.com",
    "trace-url": "https://example.com/{trace_id}",
    "NAME.KEY=VALUE": "console.timeout=1s",
    "HOST:PORT": "127.0.0.1:1",
    "DURATION": "1s",
    "SIZE": "1GiB",
    "PROPERTY=VALUE": "client.id=a",
    "SERVICE=DURATION": "a=1ms",
}
# Only what docs/replay.md lists: these objects' other members are internal.
MEMBERS = {
    "history": "events event caveats order orders count walk relation always_before"
    " never_overlap check",
    "event": "kind name service process trace_id span_id time_ns",
    "walk": "frontier done take back",
    "relation": "order steps",
    "step": "before after reason",
    "result": "status counterexample witnesses",
    "state": "done open",
}


def collect(folder, wanted=()):
    """`serve` is watched until it has shown its part of `wanted`, or for SERVE_SECONDS."""
    inputs.write_all(folder)
    with serving() as (sidecar, backend), ThreadPoolExecutor(1) as pool:
        found = set(routes(sidecar))
        feed(sidecar, backend, folder)
        watching = pool.submit(watch, sidecar, wanted)  # job metrics take seconds to appear
        found |= {*command_line(folder), *reports(folder), *repairs(folder)}
        found |= {*python_names(folder), *add_on(), *serve_failures()}
        return found | watching.result() | set(after_draining(sidecar, backend))


def pinned():
    sections = yaml.safe_load(PINNED.read_text())
    return {
        (section, subject, name)
        for section, subjects in sections.items()
        for subject, names in subjects.items()
        for name in names
    }


def facts(section, subject, names):
    return [(section, subject, name) for name in names]


def command_line(folder):
    overview = run("--help").stdout
    commands = re.findall(r"^  (\w+)", overview.partition("Commands:")[2], re.M)
    helps = {"otel-causal": overview} | {name: run(name, "--help").stdout for name in commands}
    for command, text in helps.items():
        for flags, _, default in options(text):
            yield from facts("flags", command, [spelled(flag, flags) for flag in flags])
            yield from facts("defaults", command, [f"{flags[-1]} {default}"] if default else [])
    yield from settings(folder, options(helps["serve"]))


def options(text):
    """Each option's flags, placeholder and default, unless that is given in words."""
    for entry in re.split(r"\n  (?=-)", text.partition("Commands:")[0])[1:]:
        usage = re.split(r"  |\n", entry)[0]
        default = re.search(r"\[default: ([^] ;]+(?:, \d+)?)[];]", " ".join(entry.split()))
        yield re.findall(r"(?<!\S)--?[\w-]+", usage), usage.split()[-1], default and default[1]


def spelled(flag, synonyms):
    return flag if flag.startswith("--") else f"{flag} is {synonyms[-1]}"


def settings(folder, serve_options):
    placeholders = {flags[0][2:]: placeholder for flags, placeholder, _ in serve_options}
    values = {
        name.replace("-", "_"): VALUES.get(name) or VALUES.get(placeholder, "1")
        for name, placeholder in (placeholders | {"token": ""}).items()
        if name not in ("", "help", "config")
    }
    variables = {f"OTEL_CAUSAL_{name.upper()}": value for name, value in values.items()}
    dashed = {name.replace("_", "-"): value for name, value in values.items() if "_" in name}

    def in_environment(some):
        return run("check", "clean.pb", env=some, cwd=folder)

    def in_file(some):
        (folder / "settings.yaml").write_text(json.dumps(some))
        return run("check", "clean.pb", "--config", "settings.yaml", cwd=folder)

    yield from facts("settings", "variables", accepted(variables, in_environment))
    yield from facts("settings", "YAML keys", accepted(values, in_file) + accepted(dashed, in_file))


def accepted(values, attempt):
    """An unknown setting is an error, so one run usually vouches for them all."""
    if attempt(values).returncode == 0:
        return list(values)
    return [name for name, value in values.items() if attempt({name: value}).returncode == 0]


def reports(folder):
    with inputs.empty_prometheus() as prometheus:
        for command, cases in COMMANDS.items():
            for case, arguments in cases.items():
                words = shlex.split(f"{command} {arguments.format(prometheus=prometheus)}")
                done = run(*words, "--format", "json", cwd=folder)
                yield "exit statuses", command, f"{done.returncode} if {case}"
                yield from facts("JSON keys", command, keys(json.loads(done.stdout or "{}")))


def keys(value, prefix=""):
    if isinstance(value, list):
        return {key for item in value for key in keys(item, f"{prefix}[]")}
    if not isinstance(value, dict):
        return set()
    paths = {f"{prefix}.{key}".lstrip("."): item for key, item in value.items()}
    return set(paths).union(*(keys(item, path) for path, item in paths.items()))


def repairs(folder):
    for case, name in REPAIRS.items():
        done = run("repair", name, "-o", f"{case}.jsonl", cwd=folder)
        yield "exit statuses", "repair", f"{done.returncode} if {case}"
    written = re.findall(r'"key": ?"(causal\..*?)"', (folder / "repaired.jsonl").read_text())
    yield from facts("attributes", "repair", written)


def python_names(folder):
    public = {name: getattr(otel_causal, name) for name in otel_causal.__all__}
    yield from members("otel_causal", public)
    yield from members("otel_causal.replay", {"load": load, "InputError": InputError})
    for label, value in replay_objects(folder).items():
        names = [name for name in MEMBERS[label].split() if hasattr(value, name)]
        yield from members(label, {name: getattr(value, name) for name in names})


def replay_objects(folder):
    history, states = load(folder / "clean.pb"), []
    relation = history.relation("start:one-ask", "start:one-answer")
    return {
        "history": history,
        "event": history.events[0],
        "walk": history.walk(),
        "relation": relation,
        "step": relation.steps[0],
        "result": history.check(states.append),
        "state": states[0],
    }


def members(owner, values):
    yield from facts("Python names", owner, values)
    for name, value in values.items():
        if inspect.isroutine(value):
            yield from facts("Python parameters", f"{owner}.{name}", parameters(value))


def parameters(function):
    """Apart, so that a parameter may gain a default or a position."""
    for position, one in enumerate(inspect.signature(function).parameters.values()):
        yield f"*{one.name}" if one.kind is one.VAR_POSITIONAL else one.name
        if one.kind is one.POSITIONAL_OR_KEYWORD:
            yield f"{one.name} at {position}"
        if one.default is not one.empty:
            yield f"{one.name}={one.default}"


def add_on():
    first = inputs.application(clock="a", replay_skew="1s", replay_epoch="1ms", replay_process="3")
    mismatched = inputs.application(first["headers"], replay_skew="2s", replay_process="4")
    closed = inputs.application(first["headers"], trust_incoming="false", send_stamps="false")
    written = [*first["handle"], *mismatched["handle"], *first["collective"]]
    state = dict(member.split("=") for member in first["headers"]["tracestate"].split(","))
    reading = first["handle"].get("causal.replay.start", "....").split(".")
    obeyed = {
        "OTEL_CAUSAL_CLOCK": first["handle"].get("causal.clock") == "a",
        "OTEL_CAUSAL_REPLAY_SKEW": reading[1] == f"{10**9:x}",
        "OTEL_CAUSAL_REPLAY_EPOCH": reading[2] == f"{10**6:x}",
        "OTEL_CAUSAL_REPLAY_PROCESS": reading[3] == "3",
        "OTEL_CAUSAL_TRUST_INCOMING": "causal.received" not in closed["handle"],
        "OTEL_CAUSAL_SEND_STAMPS": "causal=" not in closed["headers"].get("tracestate", ""),
    }
    yield from facts("attributes", "add-on", written)
    yield from facts("attributes", "tracestate", state)
    yield from facts("settings", "add-on", filter(obeyed.get, obeyed))


def refusing(code):
    return GrpcBackend(lambda data, context: context.abort(code, "no"))


def serve_failures():
    yield "exit statuses", "serve", f"{run('serve', '--hold', 'x').returncode} if a bad setting"
    with (
        refusing(grpc.StatusCode.UNAVAILABLE) as down,
        Sidecar("--export", down.url, "--drain", "100ms") as sidecar,
    ):
        sidecar.send(wire(*inputs.call("one")))
        yield "exit statuses", "serve", f"{sidecar.stop()} if spans are left"


@contextmanager
def serving():
    with GrpcBackend() as backend, refusing(grpc.StatusCode.INVALID_ARGUMENT) as rejecting:
        exports = ["--export", backend.url, "--export", rejecting.url]
        with Sidecar(*exports, "--hold", "200ms", "--repair", "--max-memory", "32MiB") as sidecar:
            yield sidecar, backend


def after_draining(sidecar, backend):
    yield "exit statuses", "serve", f"{sidecar.stop()} if drained"
    written = {key for span in backend.spans for key in attributes_of(span)}
    sent = ("causal.collective.", "causal.received", "causal.hlc.")
    ours = [key for key in written if key.startswith("causal.") and not key.startswith(sent)]
    yield from facts("attributes", "serve", ours)


def routes(sidecar):
    for path in ("/", "/clocks", "/metrics", "/healthz", "/readyz"):
        yield "routes", "--metrics", f"GET {path} {sidecar.get(path).status_code}"
    bodies = {"traces": inputs.odd_spans(), "metrics": inputs.METRICS, "logs": inputs.LOGS}
    for signal, data in bodies.items():
        yield "routes", "--http", f"POST /v1/{signal} {sidecar.post(data, signal).status_code}"


def feed(sidecar, backend, folder):
    sidecar.send(wire(Sketch("too large to hold", 0, 1, attributes={"x": "x" * 2**24})))
    eventually(lambda: not sidecar.total("causal_queue_bytes"))
    sidecar.send((folder / "faulty-job.pb").read_bytes()[4:])  # one request, behind its length
    sidecar.send((folder / "fleet.pb").read_bytes())
    # Only a cause that comes after its effect has left is given the effect's id.
    cause, effect = inputs.call("late", behind_ms=7)
    sidecar.send(wire(effect))
    eventually(lambda: effect.name in {span.name for span in backend.spans})
    sidecar.send(wire(cause))


def watch(sidecar, wanted):
    awaited = {fact for fact in wanted if fact[0] == "metrics" or fact[1] == "/clocks"}
    seen, deadline = set(), time.monotonic() + SERVE_SECONDS
    while time.monotonic() < deadline and not (awaited and awaited <= seen):
        time.sleep(0.5)
        seen.update(metrics(sidecar.get("/metrics").text))
        seen.update(facts("JSON keys", "/clocks", keys(sidecar.get("/clocks").json())))
    return seen


def metrics(text):
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            if sample.name.startswith("causal_") and not sample.name.endswith("_created"):
                yield from facts("metrics", sample.name, [f"({family.type})", *sample.labels])
