"""Files from stores, X-Ray and Docker."""

import gzip
import json

import pytest

import otel_causal
from otel_causal.basics import MS, SECOND, InputError
from otel_causal.sources.files import HEAD
from otel_causal.spans.model import CLIENT
from tests.support import documents
from tests.support.backends import Server
from tests.support.running import run
from tests.support.spans import ASK, EARLY, START, Sketch, attributes_of, ns, spans_of, wire

WRITERS = "collector", "signoz", "data_prepper", "elastic", "jaeger"
RICH = Sketch(
    "café",
    1.000012,
    0.5,
    parent="ask",
    kind=CLIENT,
    links=[("other", "x")],
    attributes={"http.route": "/a", "causal.received_at": 2**60},
    wire={"status": {"code": 2}},
)


def lines(items):
    return "".join(json.dumps(item) + "\n" for item in items)


WRAPPINGS = {
    "lines": lines,
    "list": lambda rows: json.dumps(rows, indent=1),
    "bulk": lambda rows: lines(line for row in rows for line in ({"index": {"_id": "1"}}, row)),
    "hits": lambda rows: lines({"_index": "a", "_source": row} for row in rows),
    "search": lambda rows: json.dumps({"hits": {"hits": [{"_source": row} for row in rows]}}),
    "ClickHouse's JSON": lambda rows: json.dumps({"meta": [], "data": rows, "rows": len(rows)}),
}


def saved(tmp_path, text):
    (path := tmp_path / "capture").write_text(text)
    return path


def rows_of(writer, *sketches):
    return documents.written(getattr(documents, writer), [wire(*sketches)])


@pytest.mark.parametrize("wrap", WRAPPINGS.values(), ids=WRAPPINGS)
@pytest.mark.parametrize("writer", WRITERS)
def test_every_schema_in_every_wrapping_gives_the_same_violation(tmp_path, writer, wrap):
    (found,) = otel_causal.check(saved(tmp_path, wrap(rows_of(writer, ASK, EARLY)))).violations
    (expected,) = otel_causal.check(wire(ASK, EARLY)).violations
    assert (found.clock, found.cause_clock, found.by_ns) == ("b", "a", expected.by_ns)


@pytest.mark.parametrize("writer", WRITERS)
def test_a_long_file_of_rows_is_not_taken_for_a_log(tmp_path, writer):
    path = saved(tmp_path, lines(rows_of(writer, ASK, EARLY)) * 500)
    assert path.stat().st_size > HEAD
    assert len(otel_causal.check(path).violations) == 1


@pytest.mark.parametrize("writer", WRITERS)
def test_a_span_keeps_its_fields_and_its_nanoseconds(tmp_path, writer):
    path, grain = saved(tmp_path, lines(rows_of(writer, RICH))), 2000 * (writer == "jaeger")
    if writer == "jaeger":  # which wraps a negative duration in microseconds
        path.write_text(lines([rows_of(writer, RICH)[0] | {"duration": 2**64 - 500}]))
    (span,), (sent,) = (spans_of(*otel_causal.repair(one, undo=True)) for one in (path, wire(RICH)))
    assert span.start_time_unix_nano == pytest.approx(sent.start_time_unix_nano, abs=grain)
    assert span.end_time_unix_nano == pytest.approx(sent.end_time_unix_nano, abs=grain)
    for field in ("trace_id", "span_id", "parent_span_id", "name", "kind", "status"):
        assert getattr(span, field) == getattr(sent, field)
    assert [link.span_id for link in span.links] == [sent.links[0].span_id]
    assert attributes_of(span) == RICH.attributes


def test_times_that_were_kept_only_to_the_millisecond_are_judged_as_that_coarse(tmp_path):
    rows = rows_of("elastic", ASK, EARLY)
    rows[0]["@timestamp"], rows[1]["@timestamp"] = "2027-01-15T08:00:00.001Z", START // MS
    assert not otel_causal.check(saved(tmp_path, lines(rows))).violations


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            lines([rows_of("collector", ASK)[0] | {"Timestamp": "noon"}]),
            "line 1: Timestamp: expected",
        ),
        (
            lines([rows_of("signoz", ASK)[0] | {"events": ["{"]}]),
            "events: expected JSON in a string",
        ),
        (lines([rows_of("elastic", ASK)[0] | {"kind": "Both"}]), "kind: expected one of internal"),
        ('{"timed_out": true, "hits": {"hits": []}}', "did not finish this answer"),
    ],
)
def test_a_bad_row_is_named(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        otel_causal.check(saved(tmp_path, text))


def segment(name, number, start, end, **more):
    times = {"start_time": ns(start) / SECOND, "end_time": ns(end) / SECOND}
    return {"name": name, "id": f"{number:016x}", **times, **more}


TRACE = {"trace_id": "1-5759e988-bd862e3fe1be46a994272793"}
CALL = segment("api", 2, 10.5, 50, namespace="remote", http={"response": {"status": 200}})
SEGMENTS = [
    segment("web", 1, 0, 60, aws={"ec2": {"instance_id": "i-1"}}, subsegments=[CALL], **TRACE),
    segment("api", 3, 3.5, 40, aws={"eks": {"pod": "p"}}, parent_id=CALL["id"], **TRACE)
    | {"http": {"request": {"method": "GET"}}},
    segment("DynamoDB", 4, -900, 0, inferred=True, parent_id=CALL["id"], **TRACE),
]
ALONE = CALL | {"type": "subsegment", "parent_id": SEGMENTS[0]["id"], **TRACE}


@pytest.mark.parametrize(
    "text",
    [
        lines(SEGMENTS),
        lines([{"format": "json", "version": 1}, *SEGMENTS]),
        lines([*({**one, "end_time": None, "in_progress": True} for one in SEGMENTS), *SEGMENTS]),
        lines([ALONE, SEGMENTS[0] | {"subsegments": []}, *SEGMENTS[1:]]),
        json.dumps({"Traces": [{"Segments": [{"Document": json.dumps(one)} for one in SEGMENTS]}]}),
        json.dumps({"Id": "1", "Segments": [{"Id": "1", "Document": one} for one in SEGMENTS]}),
    ],
)
def test_x_rays_segments(tmp_path, text):
    report = otel_causal.check(saved(tmp_path, text))
    (found,) = report.violations
    assert (report.spans, found.cause_clock, found.clock, found.by_ns) == (3, "i-1", "p", 7 * MS)
    assert found.trace_id == "5759e988bd862e3fe1be46a994272793"


@pytest.mark.parametrize(
    ("reply", "told"),
    [
        ({"Traces": [], "UnprocessedTraceIds": ["1", "2"]}, "left out some or all of 2 traces"),
        ({"Segments": [], "LimitExceeded": True}, "left out some or all of 1 trace."),
        (ALONE, "1 subsegment whose segment is not in the same file"),
        ({"hits": {"total": {"value": 9}, "hits": rows_of("elastic", EARLY)}}, "found more spans"),
    ],
)
def test_what_a_file_shows_that_it_lacks_is_said(tmp_path, reply, told):
    assert told in " ".join(otel_causal.check(wire(ASK), saved(tmp_path, lines([reply]))).caveats)


def test_a_padded_id_is_read_and_an_empty_one_costs_only_its_row(tmp_path):
    short, empty = rows_of("signoz", ASK, EARLY)
    rows = [short | {"trace_id": "ab" * 8 + "\0" * 16}, empty | {"trace_id": "\0" * 32}]
    report = otel_causal.check(saved(tmp_path, lines(rows)))
    assert (report.spans, "Not judged: 1 span with bad ids." in report.caveats) == (1, True)


def test_dockers_folder_with_a_container_that_printed_no_span(tmp_path):
    (container := tmp_path / "c").mkdir()
    (container / "c-json.log").write_text(lines([{"log": "hello\n", "stream": "stdout"}]))
    (container / "config.v2.json").write_text('{"ID": "c"}')
    (tmp_path / "spans").write_bytes(wire(ASK))
    assert otel_causal.check(tmp_path).spans == 1


def test_dockers_own_log_file_with_a_line_that_it_cut_in_two(tmp_path):
    context = {"trace_id": "0xabc", "span_id": "0x1"}
    span = {"name": "x" * 30, "context": context, "start_time": "2027-01-15T08:00:00Z"}
    printed = ["starting\n", *(json.dumps(span, indent=4) + "\n").splitlines(True)]
    printed[2:3] = printed[2][:20], printed[2][20:]
    entries = [{"log": text, "stream": "stdout", "time": "now"} for text in printed]
    entries.insert(3, {"log": "a warning\n", "stream": "stderr", "time": "now"})
    (read,) = spans_of(*otel_causal.repair(saved(tmp_path, lines(entries))))
    assert read.name == span["name"]


@pytest.mark.parametrize("page", ["<!DOCTYPE HTML>", "\ufeff\n<!-- saved -->\n<html lang=en>"])
def test_a_folder_is_not_refused_for_a_web_page(tmp_path, page):
    (tmp_path / "spans").write_bytes(wire(ASK))
    (tmp_path / "page").write_text(page)
    assert otel_causal.check(tmp_path).spans == 1


def test_a_refusal_prints_no_raw_bytes():
    done = run("check", "-", stdin=gzip.compress(b"\x89PNG\x1b[2J\xff\xfe"))
    assert (done.returncode, "is binary data, so it is not in a known" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("answer", "told"),
    [
        ((403, b"Code: 497. DB::Exception: Not enough privileges"), "Not enough privileges"),
        (
            (200, b'{"data": [\n__exception__\nCode: 241. DB::Exception: Memory limit'),
            "Memory limit",
        ),
        ((200, {"data": [], "exception": "Code: 159. Timeout exceeded"}), "Timeout exceeded"),
    ],
)
def test_a_query_that_fails_at_once_or_half_way_names_its_cause(answer, told):
    with Server(lambda request: request.route == "/" and answer) as server:
        done = run("check", "--from", server.url, "--backend", "clickhouse")
    assert (done.returncode, told in done.stderr) == (2, True), done.stderr
