import json
from dataclasses import replace

from otel_causal.basics import MS
from tests.support.running import run
from tests.support.spans import ASK, EARLY, span_id, trace_id, wire

TIMELY = replace(EARLY, start=1)


def check(*sketches, flags=()):
    return run("check", "-", *flags, stdin=wire(*sketches))


def test_text_leads_with_the_answer_and_explains_each_hop():
    done = check(ASK, EARLY)
    assert done.returncode == 1
    assert done.stdout.startswith("1 violation, with times at odds on 1 hop; no clock is blamed.")
    assert "a -> b: 1 of 1 edge (100.0%)" in done.stdout
    assert '"answer" on b starts 7.00 ms before its parent, "ask" on a' in done.stdout


def test_the_headline_tells_small_violations_and_absurd_times_apart():
    small = replace(EARLY, start=-0.2)
    assert check(ASK, small).stdout.startswith("No violation over --threshold (1.00 ms)")
    booted = replace(EARLY, wire={"start_time_unix_nano": 5, "end_time_unix_nano": 9})
    assert "Times on b are before the year 2000" in check(ASK, booted).stdout.splitlines()[0]


def test_json_holds_the_witness():
    report = json.loads(check(ASK, EARLY, flags=["--format", "json"]).stdout)
    assert (report["spans"], report["traces"], report["edges"]) == (2, 1, 1)
    assert report["violations"] == [
        {
            "rule": "starts-before-parent",
            "class": "skew",
            "trace_id": trace_id("trace").hex(),
            "span_id": span_id("answer").hex(),
            "cause_span_id": span_id("ask").hex(),
            "clock": "b",
            "cause_clock": "a",
            "by_ns": 7 * MS,
            "blamed_clock": None,
            "trace_url": None,
        }
    ]


def test_healthy_is_said_only_when_it_can_be_seen():
    done = check(ASK, TIMELY)
    assert (done.returncode, done.stdout[:14]) == (0, "No violations:")
    one_clock = check(ASK, replace(TIMELY, host="a")).stdout
    assert one_clock.startswith("Cannot tell")
    assert "Send the spans of both ends" in one_clock
    unnamed = check(ASK, replace(TIMELY, resource={"host.name": "localhost"})).stdout
    assert unnamed.startswith("Cannot tell")
    assert "Spans of on-b name no machine" in unnamed


def test_names_cannot_drive_the_terminal():
    assert "b\\x1b]0;x\\n" in check(ASK, replace(EARLY, host="b\x1b]0;x\n")).stdout


def test_since_and_until_keep_whole_traces(tmp_path):
    later = [
        replace(s, trace="later", start=s.start + 60e3, end=s.end + 60e3) for s in (ASK, TIMELY)
    ]

    def found(*flags):
        report = json.loads(check(ASK, EARLY, *later, flags=[*flags, "--format=json"]).stdout)
        return report["spans"], len(report["violations"])

    assert found("--since", "2027-01-15T09:00:30+01:00") == (2, 0)
    assert found("--until", "2027-01-15 08:00:00") == (2, 1)
    assert found("--since", "1800000000035", "--until", "1800000060.5") == (4, 1)
    done = check(ASK, flags=["--since", "2030-01-01"])
    assert (done.returncode, "runs from 2027-01-15T08:00:00Z" in done.stderr) == (2, True)


def test_a_reference_that_is_no_clock_is_refused():
    done = check(ASK, EARLY, flags=["--reference", "c"])
    assert (done.returncode, "not among the clocks: a, b" in done.stderr) == (2, True)


def test_unusable_input_exits_2_with_one_line(tmp_path):
    (tmp_path / "empty.json").touch()
    for name, cause in [
        ("gone.json", "No such file or directory"),
        ("empty.json", "no spans found"),
    ]:
        done = run("check", tmp_path / name)
        assert (done.returncode, done.stderr) == (2, f"otel-causal: {tmp_path / name}: {cause}\n")
