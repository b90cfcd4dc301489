"""The released commit and this one, on the same seeded traffic. Needs the git history."""
# ruff: noqa: E501

import json
import pickle
import random
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.spans import Sketch, ns, stamp, wire
from tests.support.traffic import Traffic, drifting, steady, stepping

ROOT, RELEASED = Path(__file__).parents[2], "371431e"
# Runs in either tree, so it uses only what both have.
OBSERVE = """
import json, logging, pickle, sys, tempfile
from pathlib import Path
from click.testing import CliRunner
from otel_causal.cli import commands
from tests.support.spans import attributes_of
from tests.support.stepped import Stepped
logging.disable(logging.WARNING)

def offline(requests, folder):
    source, target = Path(folder, "in"), Path(folder, "out")
    source.write_bytes(b"".join(len(data).to_bytes(4) + data for data in requests))
    report = json.loads(CliRunner().invoke(commands, ["check", "--format=json", str(source)]).stdout)
    report["violations"] = sorted(map(json.dumps, report["violations"]))
    told = CliRunner().invoke(commands, ["repair", str(source), "-o", str(target)]).stdout
    groups = [g for line in target.read_text().splitlines() for g in json.loads(line)["resourceSpans"]]
    spans = [json.dumps(s) for g in groups for scope in g["scopeSpans"] for s in scope["spans"]]
    return report | {"repair": told.splitlines()[0], "repaired": spans}

def marks(span):
    # Of two equally bad violations, either may be the witness.
    return [attributes_of(span).get(f"causal.{key}") for key in ("violation.class", "violation.by_ns", "order")]

def live(requests, pauses):
    with Stepped(remember=10**15) as sidecar:
        for data, pause in zip(requests, pauses):
            sidecar.take(data)
            sidecar.advance(pause)
        sidecar.advance(11)
        totals = {name: sidecar.total(f"causal_{name}_total") for name in ("edges", "violations", "spans_late")}
        return totals | {"spans": sorted(f"{s.span_id.hex()} {s.name} {marks(s)}" for s in sidecar.spans)}

with tempfile.TemporaryDirectory() as folder:
    cases = pickle.load(sys.stdin.buffer)
    print(json.dumps([[offline(requests, folder), live(requests, pauses)] for requests, pauses in cases]))
"""


def fleet(draw):
    traffic = Traffic(draw.random(), stamped=draw.random() < 0.5).run(Traffic.shop, 150)
    traffic.run(Traffic.pipeline, 30).run(Traffic.browser, 10)
    for host in draw.sample(sorted({work.host for work in traffic.work}), 3):
        ms = draw.choice([-1, 1]) * draw.choice([0.4, 4, 70, 5000])
        traffic.errors[host] = draw.choice([steady(ms), drifting(ms, 80), stepping(0, 50, ms)])
    return traffic.requests()


def odd_span(draw, trace, number):
    def other():
        return f"{trace}-{draw.randrange(8)}"

    start, host = draw.uniform(0, 30), draw.choice(["a", "b", "c", None])
    sketch = Sketch(f"{trace}-{number}", start, start + draw.uniform(-3, 30), host, trace=trace)
    sketch.parent, sketch.kind = draw.choice([None, other(), other(), other()]), draw.randrange(6)
    linked = f"t{draw.randrange(40)}"
    sender = draw.choice(
        [sketch.parent if sketch.parent not in (None, sketch.name) else "up", "up"]
    )
    received = stamp(sender, draw.uniform(0, 30), f"pod-of-{sender}")
    choices = [
        ("links", [(linked, f"{linked}-{draw.randrange(8)}")]),
        ("resource", {"browser.mobile": True}),
        ("attributes", {"http.status_code": draw.choice([200, 202, "500"])}),
        ("attributes", {"messaging.operation": "receive"}),
        ("attributes", {"causal.received": [received], "causal.received_at": ns(start + 1)}),
        ("wire", {"trace_state": f"causal={received}", "flags": draw.choice([0, 0x100, 0x300])}),
        ("wire", {"start_time_unix_nano": draw.choice([0, 5, ns(start) // 10**6 * 10**6])}),
        ("wire", {"end_time_unix_nano": 0}),
        ("wire", {"status": {"code": 2}}),
    ]
    for field, value in draw.sample(choices, draw.randrange(3)):
        setattr(sketch, field, value)
    return sketch


def oddities(draw):
    sketches = [odd_span(draw, f"t{trace}", number) for trace in range(40) for number in range(6)]
    sketches += draw.sample(sketches, 10)
    draw.shuffle(sketches)
    return [wire(*sketches[start : start + 20]) for start in range(0, len(sketches), 20)]


def observed(tree, cases):
    command = [sys.executable, "-c", OBSERVE]
    return json.loads(subprocess.check_output(command, cwd=tree, input=pickle.dumps(cases)))


@pytest.mark.parametrize("make", [fleet, oddities])
def test_both_say_the_same(tmp_path, make):
    archive = subprocess.check_output(["git", "archive", RELEASED], cwd=ROOT)
    subprocess.run(["tar", "x"], cwd=tmp_path, input=archive, check=True)
    draw = random.Random(1)
    loads = [make(draw) for _ in range(8)]
    cases = [(load, [draw.choice([0, 0, 0, 0, 4, 11]) for _ in load]) for load in loads]
    new, old = observed(ROOT, cases), observed(tmp_path, cases)
    if make is oddities:  # its clocks are nonsense, so estimates follow which gaps are sampled
        keys = "violations", "edges", "cross_clock_edges", "unresolved_edges", "traces"
        new, old = (
            [([files[key] for key in keys], live["edges"], live["spans"]) for files, live in found]
            for found in (new, old)
        )
    assert new == old
