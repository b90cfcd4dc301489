"""The example pipeline over ZeroMQ, Kafka and Aeron, with one stage's real clock moved."""

import sys

import pytest

from tests.interop import example, programs
from tests.interop.example import HOP

REQUESTS = 50
AHEAD_MS = 500  # past any latency that a busy machine gives a hop


@pytest.fixture(scope="module", params=example.TRANSPORTS)
def transport(request):
    return request.param


@pytest.fixture(scope="module")
def pipeline(transport):
    with example.prepared(transport) as prepared:
        yield prepared


@pytest.fixture
def capture(tmp_path):
    return tmp_path / "captures" / "spans.jsonl"


def report_of(pipeline, capture, ahead_ms, **changes):
    """Whatever the transport and the clocks, the outputs are the same and every hop is judged."""
    run = example.run(pipeline, capture, ahead_ms, requests=REQUESTS, **changes)
    assert run.outputs == example.right_answers(REQUESTS)
    report = example.check(capture)
    assert [hop["edges"] for hop in report["hops"]] == [REQUESTS] * 4
    return report


def test_true_clocks_give_no_violation(pipeline, capture):
    report = report_of(pipeline, capture, 0)
    assert report["violations"] == []
    assert {clock["basis"] for clock in report["clocks"]} == {"unbounded"}  # the hops are one-way


def test_skew_past_the_latency_inverts_that_hop_alone_until_repaired(pipeline, capture):
    report = report_of(pipeline, capture, AHEAD_MS)
    found = {(v["cause_clock"], v["clock"], v["rule"], v["class"]) for v in report["violations"]}
    assert found == {(*HOP, "received-before-sent", "skew")}
    assert -AHEAD_MS * 10**6 < example.hops(report)[HOP]["margin_ns"] < 0
    assert example.check(example.repair(capture))["violations"] == []


def test_skew_within_the_latency_gives_no_violation(pipeline, capture):
    report = report_of(pipeline, capture, 3, delay_ms=3.5)
    assert report["violations"] == []
    assert example.hops(report)[HOP]["margin_ns"] > 0


def test_one_flag_chooses_the_examples_transport(tmp_path):
    script = example.FOLDER / "run.py"
    output = programs.output_of(sys.executable, script, "--transport", "aeron", "--out", tmp_path)
    assert "over Aeron" in output
    assert output.count("200 of 200 outputs right") == 2
