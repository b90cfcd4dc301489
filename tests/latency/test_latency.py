import json
from dataclasses import replace
from string import ascii_lowercase

import numpy as np
import pytest

from otel_causal.basics import MS
from otel_causal.latency.analysis import latency_of
from otel_causal.latency.names import without_ids
from otel_causal.latency.terminal import shortened
from otel_causal.latency.words import answers, name_of, notes, summary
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
RESOURCES = {CLIENT: {"service.name": "app"}, SERVER: {"service.name": "api"}}
SLOW = [{"ms": {what: 400}} for what in ("prefill", "queue", "transfer")]
SKEWED = [
    {"ahead_ms": {host: ms}}
    for host, ms in (("decode-0", 2000), ("prefill-1", -2000), ("router", 2000))
]


def measured(data):
    capture = captured(data, for_repair=True)
    survey = capture.examine().survey
    found = latency_of(capture.processor.memory.rows(), survey)
    return found, {name_of(row.place): row for row in [*found.rows, *found.first_tokens]}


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
    assert {name for name, row in rows.items() if row.median.corrected > 1000} == {*names.values()}
    for figure, truth in figures(service, rows, names):
        assert figure.corrected == pytest.approx(truth, abs=0.2 * MS)
    assert not any(row.median.is_uncertain for row in found.rows)
    assert sum(map(found.share, found.rows)) == pytest.approx(1, abs=0.001)
    assert summary(found).endswith(f" {names[next(iter(fault.get('ms', ['decode'])))]}.")


def test_as_reported_the_same_skew_makes_one_hop_slow_and_another_free():
    _, rows = measured(Service(ahead_ms={"decode-0": 2000, "decode-1": 2000}).wire())
    there, back = (rows[CALLS[what]].median for what in ("to decode", "from decode"))
    assert (there.reported, back.reported) == pytest.approx((2000 * MS, -2000 * MS), rel=0.001)
    assert (there.is_distorted, rows[CALLS["to prefill"]].median.is_distorted) == (True, False)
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
    assert summary(found).startswith("Cannot tell")


def medians(*sketches):
    return in_ms(measured(wire(*sketches))[0].rows)


def in_ms(rows):
    return {name_of(row.place): row.median.corrected / MS for row in rows if row.total}


def test_of_calls_side_by_side_only_the_last_to_end_is_on_the_path():
    calls = [
        Sketch(name, 10, end, parent="root", kind=CLIENT) for name, end in (("x", 50), ("y", 80))
    ]
    assert medians(Sketch("root", 0, 100), *calls) == {"on-a: root": 30, "on-a: y": 70}


def test_without_client_spans_there_is_no_hop():
    stages = [
        Sketch("first", 2, 40, "b", "root", SERVER),
        Sketch("second", 47, 90, "c", "root", SERVER),
    ]
    expected = {"on-a: root": 12, "on-b: first": 38, "on-c: second": 43}
    assert medians(Sketch("root", 0, 93), *stages) == expected


def test_a_call_to_a_clock_that_has_no_estimate_is_put_within_its_client():
    spans = Sketch("ask", 0, 12, kind=CLIENT), Sketch("serve", 501, 511, "b", "ask", SERVER)
    found, rows = measured(
        wire(*(replace(one, host=None, resource=RESOURCES[one.kind]) for one in spans))
    )
    assert sorted(in_ms(found.rows).values()) == [1, 1, 10]
    assert rows["app -> api (request: serve)"].median.is_uncertain


def test_what_lies_outside_its_request_is_shown_apart():
    spans = [
        Sketch("root", 1000, 1020, kind=SERVER),
        Sketch("load", 0, 1005, parent="root"),
        Sketch("publish", 1010, 1011, parent="root", kind=PRODUCER),
        Sketch("mail", 1015, 1100, "b", "publish", CONSUMER),
    ]
    found, _ = measured(wire(*spans))
    assert in_ms(found.rows) == {"on-a: root": 14, "on-a: load": 5, "on-a: publish": 1}
    apart = {"on-a: load": 1000, "on-b: mail": 85, "on-a -> on-b (message: mail)": 4}
    assert in_ms(found.apart) == apart


@pytest.mark.parametrize(("root_ends", "expected"), [(101, "on-b: generate"), (300, "on-a: root")])
def test_a_stream_of_one_length_is_on_the_path_only_if_its_reader_waits(root_ends, expected):
    def request(n):
        yield Sketch("root", 0, root_ends + n % 7 / 10, kind=SERVER, trace=str(n))
        yield Sketch("ask", 1, 3, parent="root", kind=CLIENT, trace=str(n))
        yield Sketch("generate", 2, 100, "b", "ask", SERVER, trace=str(n))

    found, _ = measured(wire(*(span for n in range(50) for span in request(n))))
    assert (name_of(found.rows[0].place), found.share(found.rows[0]) > 0.9) == (expected, True)


def test_a_root_may_have_the_name_of_its_client_span():
    call = Sketch("call", 1, 19, parent="GET", kind=CLIENT, wire={"name": "GET"})
    spans = Sketch("GET", 0, 25, kind=SERVER), call, Sketch("serve", 2, 18, "b", "call", SERVER)
    assert medians(*spans)["on-b: serve"] == 16


def test_a_call_that_closes_just_after_the_next_began_or_its_parent_ended_stays_on_the_path():
    spans = Sketch("x", 1, 101.05, parent="root"), Sketch("y", 101, 202, parent="root", kind=CLIENT)
    found = medians(Sketch("root", 0, 200, kind=SERVER), *spans)
    assert (found["on-a: x"], found["on-a: y"]) == (100.05, 99)


def test_a_server_has_the_time_until_its_client_gave_up():
    spans = [
        Sketch("ask", 0, 100, kind=CLIENT, attributes={"error.type": "timeout"}),
        Sketch("serve", 1, 600, "b", "ask", SERVER),
        Sketch("query", 5, 598, "b", "serve"),
    ]
    found, _ = measured(wire(*spans))
    on_the_path = {"on-a -> on-b (request: serve)": 1, "on-b: serve": 4, "on-b: query": 95}
    assert (in_ms(found.rows), in_ms(found.apart)) == (on_the_path, {"on-b: serve": 500})
    assert "reply" not in {row.place.kind for row in found.rows}


def test_ignore_leaves_out_the_requests_that_have_such_a_span(tmp_path):
    stream = (
        Sketch("GET", 0, 9000, trace="open"),
        Sketch("events", 1, 8999, parent="GET", trace="open"),
    )
    (path := tmp_path / "capture").write_bytes(wire(Sketch("GET", 0, 5), *stream))
    report = json.loads(run("latency", path, "--ignore=events", "--format=json").stdout)
    assert ([row["name"] for row in report["rows"]], report["left_out"]["ignored"]) == (
        ["on-a: GET"],
        2,
    )


def test_broken_traces_give_a_sound_table_that_says_what_it_left_out():
    spans = [
        Sketch("root", 0, 10),
        Sketch("instant", 4, 4, parent="root"),
        Sketch("backwards", 9, 5, parent="root"),
        Sketch("below it", 6, 8, parent="backwards"),
        Sketch("orphan", 1, 500, parent="gone"),
        Sketch("second root", 20, 25),
        Sketch("egg", 0, 900, parent="hen", trace="loop"),
        Sketch("hen", 0, 900, parent="egg", trace="loop"),
        Sketch("called from afar", 0, 7, parent="untraced", trace="edge"),
    ]
    found, _ = measured(wire(*spans, *spans[:2]))
    expected = {"root": 8, "below it": 2, "second root": 5, "called from afar": 7}
    assert in_ms(found.rows) == {f"on-a: {name}": ms for name, ms in expected.items()}
    assert [*notes(found, [])] == [
        "Left out: 1 span with no start, or with no end after it; 1 span below a missing parent;"
        " 2 spans whose parents form a cycle.",
        "A parent is missing above 1 request, so each may be only a part of one.",
    ]


def test_a_trace_that_is_100_000_spans_deep_is_ordinary():
    count = 100_000
    chain = [Sketch(f"s-{n}", n, 2 * count - n, parent=n and f"s-{n - 1}") for n in range(count)]
    found, _ = measured(wire(*chain))
    assert (found.total, found.rows[0].spans) == (2 * count * MS, count)


def test_each_kind_says_where_a_typical_one_goes_and_what_is_different_in_the_slowest():
    def request(n):
        wait = 300 if n < 2 else 1
        yield Sketch("GET /a", 0, 12 + wait, kind=SERVER, trace=f"a{n}")
        yield Sketch("lock", 0, wait, parent="GET /a", trace=f"a{n}")
        yield Sketch("query", wait + 1, wait + 11, parent="GET /a", trace=f"a{n}")
        yield Sketch("GET /b", 0, 1, kind=SERVER, trace=f"b{n}")

    found, _ = measured(wire(*(span for n in range(200) for span in request(n))))
    assert [kind.whole.place.operation for kind in found.kinds] == ["GET /a", "GET /b"]
    assert [*answers(found.kinds[0])] == [
        "A typical one takes 13.0 ms: 77% in on-a: query, 15% in on-a: GET /a, 8% in on-a: lock.",
        "The slowest 1% take 299.0 ms more: 100% of that in on-a: lock.",
    ]
    typical, slow = (found.examples[root].spans[0]["end_ns"] for root in found.kinds[0].examples)
    assert (typical, slow) == (13 * MS, 312 * MS)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ([" Req c4a5f5c7", " Req deadbeef"], {"Req {id}"}),
        (["job 123e4567-e89b-12d3-a456-426614174000"], {"job {id}"}),
        (
            [f"GET /v{n % 2}/users/{n}" for n in range(40)],
            {f"GET /v{n}/users/{{id}}" for n in (0, 1)},
        ),
        (
            [f"GET /u/{a}{b}/cart" for a in "ghijklmnopq" for b in "ghijklmnopq"],
            {"GET /u/{id}/cart"},
        ),
        ([f"GET /{route}" for route in ascii_lowercase] + [f"stage{n}" for n in range(20)], None),
    ],
)
def test_names_that_differ_only_in_an_id_are_one(names, expected):
    assert set(without_ids(names)) == (expected or set(names))


def test_long_names_are_cut_so_that_they_can_be_told_apart():
    short = shortened([f"{'x' * 70}{middle}{'y' * 70}" for middle in ("one", "two")] + ["brief"])
    assert ["one" in short[0], "two" in short[1], short[2]] == [True, True, "brief"]
    assert max(map(len, short)) == 72


def test_a_link_joins_two_traces_into_one_request():
    taken = Sketch("take", 35, 50, "b", kind=CONSUMER, trace="other", links=[("trace", "give")])
    found, rows = measured(wire(Sketch("give", 0, 10), taken))
    assert (found.whole.requests, found.whole.median.corrected) == (1, 50 * MS)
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
    assert 70 < found.whole.requests < 130
    assert (len(rows.spans), found.whole.median.reported) == (3 * found.whole.requests, 85 * MS)
    assert len(memory.sample(capture.traces, 1200).spans) == 1200


@pytest.mark.parametrize("value", [20, -0.01, float("nan"), "soon"])
def test_a_timing_that_cannot_be_seconds_of_its_span_is_passed_over(value):
    assert medians(Sketch("ask", 0, 40, attributes={"gen_ai.latency.time_in_queue": value})) == {
        "on-a: ask": 40
    }


def test_the_command_prints_the_table_and_json(tmp_path):
    (path := tmp_path / "capture").write_bytes(Service(ahead_ms={"decode-0": 2000}).wire())
    done = run("latency", path)
    assert (done.returncode, "\ndecode-0 is 2.00 s ahead" in done.stdout) == (0, True)
    (line,) = (line for line in done.stdout.splitlines() if line.startswith(CALLS["to decode"]))
    assert (line.split()[-8], line.split()[-2:]) == ("0.39", ["2.00", "s!"])
    report = json.loads(run("latency", path, "--format=json").stdout)
    shares = {row["name"]: row["share"] for row in report["rows"]}
    assert [*shares.values()] == sorted(shares.values(), reverse=True)
    assert (next(iter(shares)), sum(shares.values())) == (CALLS["decode"], pytest.approx(1))
    assert [report["request"]["count"], report["kinds"][0]["requests"]] == [400, 400]
    run("repair", path, "-o", tmp_path / "repaired.pb")
    assert run("latency", tmp_path / "repaired.pb").stdout == done.stdout


def test_the_live_page_has_the_table_as_it_was_when_the_page_was_asked_for():
    with Stepped() as sidecar:
        sidecar.take(Service(as_vllm=True, ahead_ms={"decode-0": 2000}).wire())
        sidecar.advance(15, survey=True)
        make_page = sidecar.pipeline.report.page_maker()
        sidecar.advance(1000)
    rows = json.loads(make_page().split('id="data">')[1].split("</script>")[0])["latency"]["rows"]
    assert rows[0]["name"] == VLLM["decode"]
    (hop,) = (row["p99"] for row in rows if row["name"] == CALLS["to decode"])
    assert hop["reported_ns"] > 2000 * MS > MS > hop["corrected_ns"]


def test_a_child_that_ends_with_its_parent_is_not_the_one_that_replies():
    spans = Sketch("ask", 0, 12, kind=CLIENT), Sketch("serve", 1, 11, "b", "ask", SERVER)
    assert "on-b -> on-a (reply: serve)" in medians(*spans, Sketch("work", 1, 11, "b", "serve"))
