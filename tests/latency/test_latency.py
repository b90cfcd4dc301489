import json

import numpy as np
import pytest

from otel_causal.basics import MS
from otel_causal.latency.table import latency_of
from otel_causal.latency.words import name_of, summary
from otel_causal.spans.model import CLIENT, CONSUMER, PRODUCER, SERVER
from tests.support.inference import Service
from tests.support.running import run
from tests.support.spans import Sketch, captured, wire
from tests.support.stepped import Stepped

# What the simulation spends, and the row in which it must show.
CALLS = {
    "route": "router: run route",
    "to prefill": "router -> prefill (request: prefill)",
    "queue": "prefill: run queue",
    "prefill": "prefill: run prefill",
    "from prefill": "prefill -> router (reply: prefill)",
    "to decode": "router -> decode (request: decode)",
    "to kv": "decode -> prefill (request: kv)",
    "transfer": "prefill: kv",
    "from kv": "prefill -> decode (reply: kv)",
    "decode": "decode: run decode",
    "from decode": "decode -> router (reply: decode)",
    "first token": "First token, at decode",
}
VLLM = CALLS | {
    "queue": "prefill: prefill (queue)",
    "prefill": "prefill: prefill (prefill)",
    "decode": "decode: decode (decode)",
}
MESSAGES = {
    "queue": "router -> prefill (message: prefill)",
    "prefill": "prefill: prefill",
    "transfer": "prefill -> decode (message: decode)",
    "decode": "decode: decode",
    "hop": "decode -> router (message: route)",
}
SLOW = [{"ms": {what: 400}} for what in ("prefill", "queue", "transfer")]
SKEWED = [
    {"ahead_ms": {host: ms}}
    for host, ms in (("decode-0", 2000), ("prefill-1", -2000), ("router", 2000))
]


def measured(data):
    capture = captured(data, for_repair=True)
    survey = capture.examine().survey
    found = latency_of(capture.processor.memory.rows(), survey)
    return found, {name_of(row): row for row in [*found.rows, *found.first_tokens]}


def figures(service, rows, names):
    for what, name in names.items():
        truths = np.quantile(service.truth[what], [0.5, 0.99], method="inverted_cdf") * MS
        yield from zip((rows[name].median, rows[name].p99), truths, strict=True)


@pytest.mark.parametrize("fault", [{}, *SLOW, *SKEWED, SLOW[1] | SKEWED[1]], ids=str)
@pytest.mark.parametrize(
    ("shape", "names"), [({}, CALLS), ({"as_vllm": True}, VLLM)], ids=["spans", "vllm"]
)
def test_each_fault_shows_where_it_is_and_nowhere_else(shape, names, fault):
    service = Service(**shape, **fault)
    found, rows = measured(service.wire())
    assert rows.keys() == set(names.values())
    for figure, truth in figures(service, rows, names):
        assert figure.corrected == pytest.approx(truth, abs=0.2 * MS)
    assert not any(row.median.is_uncertain for row in found.rows)
    assert sum(row.share for row in found.rows) == pytest.approx(1, abs=0.001)
    assert summary(found).endswith(f" {names[next(iter(fault.get('ms', ['decode'])))]}.")


def test_as_reported_the_same_skew_makes_one_hop_slow_and_another_free():
    _, rows = measured(Service(ahead_ms={"decode-0": 2000, "decode-1": 2000}).wire())
    there, back = (rows[CALLS[what]].median for what in ("to decode", "from decode"))
    assert (there.reported, back.reported) == pytest.approx((2000 * MS, -2000 * MS), rel=0.001)
    assert (there.corrected, back.corrected) == pytest.approx((0.4 * MS, 0.4 * MS), abs=0.1 * MS)


@pytest.mark.parametrize("fault", [{}, *SLOW, *SKEWED[:2]], ids=str)
def test_through_queues_a_figure_is_right_or_marked_and_its_range_holds_the_truth(fault):
    service = Service(messages=True, **fault)
    for figure, truth in figures(service, measured(service.wire())[1], MESSAGES):
        assert figure.low - 1000 <= truth <= figure.high + 1000
        is_right = figure.corrected == pytest.approx(truth, abs=MS)
        assert is_right or ("ahead_ms" in fault and figure.is_uncertain)


@pytest.mark.parametrize("ms", [2000, -2000])
def test_a_skew_that_nothing_can_measure_is_no_slow_queue_and_no_free_one(ms):
    ahead = dict.fromkeys(["decode-0", "decode-1"], ms)
    found, rows = measured(Service(messages=True, answers=False, ahead_ms=ahead).wire())
    transfer = rows[MESSAGES["transfer"]].median
    assert (transfer.is_uncertain, transfer.high) == (True, None)
    assert not rows[MESSAGES["decode"]].median.is_uncertain
    assert summary(found).startswith("Cannot tell") == (ms > 0)


def medians(*sketches):
    return {name: row.median.corrected / MS for name, row in measured(wire(*sketches))[1].items()}


def test_calls_side_by_side_take_their_time_from_their_parent_once():
    calls = [
        Sketch(name, 10, end, parent="root", kind=CLIENT) for name, end in (("x", 50), ("y", 80))
    ]
    assert medians(Sketch("root", 0, 100), *calls) == {
        "on-a: root": 30,
        "on-a: x": 40,
        "on-a: y": 70,
    }


def test_without_client_spans_a_hop_runs_from_the_stage_before():
    stages = [
        Sketch("first", 2, 40, "b", "root", SERVER),
        Sketch("second", 47, 90, "c", "root", SERVER),
    ]
    assert medians(Sketch("root", 0, 93), *stages) == {
        "on-a -> on-b (request: first)": 2,
        "on-b: first": 38,
        "on-b -> on-c (request: second)": 7,
        "on-c: second": 43,
        "on-c -> on-a (reply: second)": 3,
    }


def test_a_link_joins_two_traces_into_one_request():
    taken = Sketch("take", 35, 50, "b", kind=CONSUMER, trace="other", links=[("trace", "give")])
    found, rows = measured(wire(Sketch("give", 0, 10), taken))
    assert (found.whole.count, found.whole.median.corrected) == (1, 50 * MS)
    assert rows["on-a -> on-b (message: take)"].median.corrected == 25 * MS


def test_a_sample_has_whole_requests_even_where_links_join_their_traces():
    def request(n):
        yield Sketch(f"give{n}", 0, 10, trace=f"a{n}")
        for at, source, trace in ((35, "a", "b"), (70, "b", "c")):
            link = f"{source}{n}", f"{'give' if source == 'a' else source}{n}"
            name = f"{trace}{n}"
            yield Sketch(name, at, at + 15, trace, kind=CONSUMER, trace=name, links=[link])

    capture = captured(wire(*(span for n in range(400) for span in request(n))))
    survey, memory = capture.examine().survey, capture.processor.memory
    rows = memory.sample(capture.traces, 300)
    found = latency_of(rows, survey)
    assert 70 < found.whole.count < 130
    assert (len(rows.spans), found.whole.median.reported) == (3 * found.whole.count, 85 * MS)
    assert len(memory.sample(capture.traces, 1200).spans) == 1200


@pytest.mark.parametrize("value", [20, -0.01, float("nan"), "soon"])
def test_a_timing_that_cannot_be_seconds_of_its_span_is_passed_over(value):
    assert medians(Sketch("ask", 0, 40, attributes={"gen_ai.latency.time_in_queue": value})) == {
        "on-a: ask": 40
    }


def test_the_command_prints_the_table_and_json(tmp_path):
    (path := tmp_path / "capture").write_bytes(Service(ahead_ms={"decode-0": 2000}).wire())
    done = run("latency", path)
    assert (done.returncode, done.stdout.splitlines()[-1][:24]) == (0, "decode-0 is 2.00 s ahead")
    (line,) = (line for line in done.stdout.splitlines() if line.startswith(CALLS["to decode"]))
    assert line.split()[-9:-2:4] == ["2.00", "0.39"]
    report = json.loads(run("latency", path, "--format=json").stdout)
    assert [row["name"] for row in report["rows"] + report["first_token"]] == [*CALLS.values()]
    assert report["request"]["count"] == 400
    run("repair", path, "-o", tmp_path / "repaired.pb")
    assert run("latency", tmp_path / "repaired.pb").stdout == done.stdout


def test_the_live_page_has_the_table():
    with Stepped() as sidecar:
        sidecar.take(Service(as_vllm=True, ahead_ms={"decode-0": 2000}).wire())
        sidecar.advance(15, survey=True)
        page = sidecar.pipeline.report.page()
    rows = json.loads(page.split('id="data">')[1].split("</script>")[0])["latency"]["rows"]
    assert [row["name"] for row in rows] == [*VLLM.values(), "Whole request"]
    assert rows[5]["p99"]["reported_ns"] > 2000 * MS > MS > rows[5]["p99"]["corrected_ns"]


def test_health_checks_and_the_steps_of_a_batch_are_no_requests():
    call = Sketch("ask", 0, 103, kind=CLIENT), Sketch("decode", 1, 102, "b", "ask", SERVER)
    step = Sketch("step", 50, 60, "b", trace="batch", links=[("trace", "decode")])
    found, rows = measured(wire(*call, step, Sketch("health", 0, 1, trace="probe")))
    assert (found.whole.count, found.left_out, len(rows)) == (1, 2, 3)


def test_a_stage_that_may_only_be_waiting_for_a_skewed_consumer_is_marked():
    publish = Sketch("publish", 1, 2, parent="root", kind=PRODUCER)
    found, rows = measured(
        wire(Sketch("root", 0, 105), publish, Sketch("take", 53, 153, "b", "publish", CONSUMER))
    )
    assert (rows["on-a: root"].median.is_uncertain, rows["on-a: root"].median.low) == (True, MS)
    assert "though the clocks allow it from 1.00 ms" in summary(found)


def test_a_child_that_ends_with_its_parent_is_not_the_one_that_replies():
    spans = Sketch("ask", 0, 12, kind=CLIENT), Sketch("serve", 1, 11, "b", "ask", SERVER)
    assert "on-b -> on-a (reply: serve)" in medians(*spans, Sketch("work", 1, 11, "b", "serve"))
