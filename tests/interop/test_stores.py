"""`--from` on ClickHouse's real engine and a real OpenSearch, beside the same spans in a file."""

import json
import time
from dataclasses import replace

import pytest

import otel_causal
from otel_causal.basics import MS, SECOND
from tests.interop.stores import running_clickhouse, running_opensearch
from tests.interop.test_backends import PERIOD, fleet, on_file, report, verdicts, violations
from tests.interop.zipkin import running_zipkin
from tests.server.test_following import HASTY
from tests.support import documents
from tests.support.running import Sidecar, eventually, run
from tests.support.spans import ASK, EARLY, START, Sketch, spans_of, wire

__all__ = ["fleet", "on_file"]

AWKWARD = "it's a \\ {name:String} \" é,;"
TABLES = {
    "otel_traces": "clickhouse",
    "default.as_json": "clickhouse",
    "signoz_traces.signoz_index_v3": "clickhouse",
    "jaeger-span-*": "opensearch",
    "otel-v1-apm-span*": "opensearch",
    "traces-*.otel-*": "opensearch",
}


@pytest.fixture(scope="module")
def clickhouse(fleet):
    with running_clickhouse() as store:
        store.export(fleet.requests())
        store.export(fleet.requests(), traces_table_name="as_json", json=True)
        store.as_signoz(fleet.requests())
        yield store


@pytest.fixture(scope="module")
def opensearch(fleet):
    with running_opensearch() as store:
        exports = list(fleet.requests())
        store.through_jaeger(exports, len(fleet.work))
        store.index(
            "otel-v1-apm-span-000001", documents.data_prepper, exports, startTime="date_nanos"
        )
        store.index(
            "traces-generic.otel-default", documents.elastic, exports, **{"@timestamp": "date"}
        )
        yield store


@pytest.fixture(params=TABLES)
def source(request):
    return "--from", request.getfixturevalue(TABLES[request.param]).url, "--table", request.param


def test_every_span_is_read_and_the_verdicts_are_those_of_the_file(source, on_file, tmp_path):
    found = report(*source, *PERIOD, "--save", tmp_path / "saved")
    assert found["traces"] == on_file["traces"] > 2000
    assert (found["spans"], found["edges"]) == (on_file["spans"], on_file["edges"])
    assert (verdicts(found), violations(found)) == (verdicts(on_file), violations(on_file))
    assert found["caveats"] == on_file["caveats"]
    again = report(tmp_path / "saved")
    assert (verdicts(again), violations(again)) == (verdicts(found), violations(found))


def test_a_sample_has_whole_traces_from_all_of_the_period(source, fleet, tmp_path):
    found = report(*source, *PERIOD, "--max-traces", 600, "--save", tmp_path / "saved")
    assert (found["traces"], found["fetched"][0]["is_sample"]) == (600, True)
    blamed = {name for name, verdict in verdicts(found).items() if verdict in ("ahead", "behind")}
    assert blamed == set(fleet.errors)
    read = {span.trace_id for span in spans_of(*otel_causal.repair(tmp_path / "saved"))}
    work = [one for one in fleet.work if one.trace_id in read]
    assert found["spans"] == len(work)
    assert {one.start // (60 * SECOND) for one in work} >= {*range(10)}


def test_a_service_or_a_trace_narrows_it_and_small_answers_lose_nothing(source, fleet):
    through = {work.trace_id for work in fleet.work if work.host.startswith("login")}
    found = report(*source, *PERIOD, "--service", "login", "--max-answer", "2MiB")
    assert (found["traces"], found["fetched"][0]["missing"]) == (len(through), [])
    wanted = next(v["trace_id"] for v in found["violations"] if v["blamed_clock"] == "cart-0")
    assert "cart-0 is 2" in report(*source, "--trace", wanted)["trace"]["summary"]


@pytest.mark.parametrize("store", ["clickhouse", "opensearch"])
def test_what_cannot_be_read_is_named(request, store):
    url = request.getfixturevalue(store).url
    table = next(name for name, kind in TABLES.items() if kind == store)
    for flags, told in [
        ([], "; choose with --table"),
        (["--table", "absent"], "named absent that this user may read"),
        (["--table", "x`; DROP TABLE y"], "that this user may read"),
        (["--table", table, "--since", "1s"], "gave no trace from"),
        (["--table", table, *PERIOD, "--service", "logni"], "knows are cart, login"),
    ]:
        done = run("check", "--from", url, *flags)
        assert (done.returncode, done.stdout, told in done.stderr) == (2, "", True), done.stderr


def test_an_index_that_is_named_and_absent_is_not_passed_over(opensearch):
    done = run("check", "--from", opensearch.url, "--table", "jaeger-span-*,absent", *PERIOD)
    assert (done.returncode, "absent" in done.stderr) == (2, True), done.stderr


def recent(seconds_ago, *sketches):
    by = (time.time_ns() - seconds_ago * SECOND - START) // MS
    return wire(*(replace(one, start=one.start + by, end=one.end + by) for one in sketches))


@pytest.mark.parametrize("store", ["clickhouse", "opensearch"])
@pytest.mark.parametrize("hours", [6, 50 * 365 * 24])
def test_serve_follows_it_to_a_clock_far_behind_and_a_name_stays_text(request, store, hours):
    store, named = request.getfixturevalue(store), {"resource": {"service.name": AWKWARD}}
    behind, table = (
        replace(EARLY, start=-hours * 3_600_000, end=30 - hours * 3_600_000),
        f"t{hours}",
    )
    exports = [recent(100, replace(ASK, **named), behind)]
    if hasattr(store, "export"):
        store.export(exports, database="live", traces_table_name=table)
    else:
        store.index(table, documents.data_prepper, exports, startTime="date_nanos")
    source = "--from", store.url, "--table", table
    done = run("check", *source, "--since", "5m", "--service", AWKWARD, "--format", "json")
    assert len(json.loads(done.stdout)["violations"]) == 1, done.stderr
    with Sidecar(*source, command=HASTY) as sidecar:
        eventually(lambda: sidecar.total("causal_violations_total") == 1)
        assert sidecar.total("causal_spans_received_total") == 2


def test_zipkin_on_opensearch_cuts_no_trace_unnoticed(opensearch):
    def trace(number):
        spans = (Sketch(f"s{n}", number, number + 1, trace=f"t{number}") for n in range(1100))
        return wire(*spans)

    flags = (
        "--zipkin.storage.type=elasticsearch",
        f"--zipkin.storage.elasticsearch.hosts={opensearch.url}",
    )
    with running_zipkin(*flags) as zipkin:
        zipkin.send(*map(trace, range(12)))
        opensearch.wait_for("zipkin*span*", 12 * 1100)
        done = run("check", "--from", f"http://{zipkin.api}", *PERIOD, "--format", "json")
    found = json.loads(done.stdout)
    assert (found["spans"], found["fetched"][0]["missing"]) == (12 * 1100, [])
