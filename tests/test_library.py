import json
import re
import subprocess
import sys
from dataclasses import asdict, replace
from pathlib import Path

import pytest
from opentelemetry.sdk.trace import ReadableSpan

import otel_causal
from otel_causal.basics import MS
from tests.support.running import run
from tests.support.spans import (
    ASK,
    EARLY,
    attributes_of,
    document,
    ns,
    request,
    spans_of,
    wire,
)
from tests.support.traffic import Traffic, steady


def test_the_manuals_example_prints_what_the_manual_says():
    page = (Path(__file__).parents[1] / "docs" / "python.md").read_text()
    program, printed = re.findall(r"```\w+\n(.*?)```", page, re.DOTALL)[:2]
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == (printed, "")


def test_the_report_is_the_commands(tmp_path):
    path = Traffic(1, {"price-1": steady(9)}).run(Traffic.shop, 300).write(tmp_path / "capture")
    report = json.loads(json.dumps(asdict(otel_causal.check(path))))
    for violation in report["violations"]:
        violation["class"] = violation.pop("category")
    assert report.pop("status") == "problem"
    assert report == json.loads(run("check", path, "--format", "json").stdout)
    assert (report["clocks"][0]["id"], report["clocks"][0]["verdict"]) == ("price-1", "ahead")


def test_sources_of_any_kind_form_one_capture(tmp_path):
    (tmp_path / "ask.pb").write_bytes(wire(ASK))
    others = (wire(replace(ASK, trace=str(n))) for n in range(2))
    report = otel_causal.check(str(tmp_path), [request(EARLY), others])
    assert (report.spans, [violation.by_ns for violation in report.violations]) == (4, [7 * MS])


def test_status_is_ok_only_when_a_fault_would_have_shown():
    timely = replace(EARLY, start=1)
    assert otel_causal.check(wire(ASK, timely)).status == "ok"
    assert otel_causal.check(wire(ASK, replace(timely, host="a"))).status == "unknown"


@pytest.mark.parametrize(
    "options",
    [{"backdated": ["answer"]}, {"backdated": "answer"}, {"resolution_ns": {"on-b": 8 * MS}}],
)
def test_options_reach_the_rules(options):
    assert otel_causal.check(wire(ASK, EARLY), **options).violations == []


def test_spans_that_were_not_judged_are_a_caveat():
    report = otel_causal.check(wire(replace(ASK, wire={"span_id": b"bad"}), EARLY))
    assert "Not judged: 1 span with bad ids." in report.caveats


def test_repair_returns_new_requests_and_can_be_undone():
    original = request(ASK, EARLY)
    repaired = otel_causal.repair(original, reference="a")
    assert original == request(ASK, EARLY)
    ask, answer = spans_of(*repaired)
    assert ask.start_time_unix_nano == ns(0) <= answer.start_time_unix_nano
    assert answer.start_time_unix_nano == ns(-7) + attributes_of(answer)["causal.shift_ns"]
    assert otel_causal.repair(repaired, undo=True) == [original]
    assert otel_causal.repair(original, max_shift_ns=MS) == [original]


@pytest.mark.parametrize(
    ("sources", "options", "cause"),
    [
        ((), {}, "no spans found"),
        (("gone.json",), {}, "gone.json: No such file"),
        ((wire(ASK), b"\xff"), {}, "source 2 .*: not an OTLP protobuf request"),
        (({"resourceSpans": []},), {}, "not dict"),
        ((wire(ASK),), {"threshold_ns": "1ms"}, "threshold_ns: expected a whole number"),
        ((wire(ASK),), {"since_ns": "1h"}, "since_ns: expected a whole number"),
        ((wire(ASK),), {"since_ns": ns(2), "until_ns": ns(1)}, "ends before it begins"),
        ((wire(ASK),), {"since_ns": 1_800_000_000}, "nanoseconds since 1970"),
        ((wire(ASK),), {"resolution_ns": MS}, "a mapping by service"),
        ((wire(ASK),), {"reference": [7]}, "a name or a list of names"),
        (("",), {}, "must be the path"),
        ((json.dumps(document(ASK)),), {}, "must be the path"),
        (([ReadableSpan("ask")],), {}, "encode_spans"),
        ((wire(ASK),), {"reference": "c"}, "not among the clocks: a"),
    ],
)
def test_unusable_input_is_named(sources, options, cause):
    with pytest.raises(otel_causal.InputError, match=cause):
        otel_causal.check(*sources, **options)
