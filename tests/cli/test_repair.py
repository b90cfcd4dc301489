import json
import random
from dataclasses import replace
from statistics import quantiles

import pytest
from click.testing import CliRunner
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

import otel_causal
from otel_causal.basics import MS, SECOND, US
from otel_causal.cli import commands
from otel_causal.spans.json_format import from_json
from otel_causal.spans.model import CLIENT, CONSUMER, SERVER
from tests.support.running import limit_files_to, run
from tests.support.spans import (
    ASK,
    EARLY,
    Sketch,
    attributes_of,
    examined,
    ns,
    shifts_in,
    spans_of,
    stamp,
    wire,
)
from tests.support.traffic import Traffic, drifting, steady, stepping


def repaired(source, *flags):
    target = source.with_name(f"{source.name}.out")
    result = CliRunner().invoke(commands, ["repair", str(source), "-o", str(target), *flags])
    assert result.exception is None, result.output
    return target


def requests_in(path):
    return [from_json("traces", json.loads(line)) for line in path.read_text().splitlines()]


def parsed(requests):
    return spans_of(*map(ExportTraceServiceRequest.FromString, requests))


def moved_hosts(traffic, requests):
    moved = shifts_in(*requests)
    return {work.host for work in traffic.work if moved[work.span_id]}


def shifts(tmp_path, *sketches, flags=()):
    (tmp_path / "in").write_bytes(wire(*sketches))
    spans = parsed(requests_in(repaired(tmp_path / "in", *flags)))
    return {span.name: attributes_of(span).get("causal.shift_ns") for span in spans}


FAULTS = {
    "ahead": {"price-1": steady(5)},
    "the root": {"web-0": steady(40)},
    "three": {"cart-0": steady(-250), "stock-1": steady(3), "price-2": steady(90_000)},
    "drift": {"cart-2": drifting(2, 100)},
    "step": {"price-0": stepping(0, 60, -40)},
}


@pytest.mark.parametrize("errors", FAULTS.values(), ids=FAULTS)
def test_hops_regain_their_length_and_good_spans_stay(tmp_path, errors):
    traffic = Traffic(3, errors).run(Traffic.shop, 500)
    requests = requests_in(repaired(traffic.write(tmp_path / "in")))
    assert examined(*requests).violations == []
    spans = {span.span_id: span for span in parsed(requests)}
    hop_errors = []
    for work in traffic.work:
        span, reported = spans[work.span_id], traffic.reading(work, work.start)
        moved = span.start_time_unix_nano - reported
        assert moved == attributes_of(span).get("causal.shift_ns", 0)
        assert span.end_time_unix_nano == traffic.reading(work, work.end) + moved
        assert span.events[0].time_unix_nano == reported + moved
        assert traffic.error(work) or not moved
        if traffic.error(work):
            hop_errors.append(abs(moved + traffic.error(work)))
    assert quantiles(hop_errors, n=100)[98] <= 200 * US
    assert any("causal.violation" in attributes_of(span) for span in spans.values())


@pytest.mark.parametrize("seed", range(8))
def test_twice_is_once_undo_restores_and_no_violation_is_added(tmp_path, seed):
    draw = random.Random(seed)
    traffic = Traffic(seed, stamped=seed % 2).run(Traffic.shop, draw.choice([3, 120]))
    traffic.run(Traffic.pipeline, 40).run(Traffic.browser, 10)
    for host in draw.sample(sorted({work.host for work in traffic.work}), 6):
        ms = draw.choice([-1, 1]) * draw.choice([0.4, 4, 70, 5_000_000])
        traffic.errors[host] = draw.choice([steady(ms), drifting(ms, 80), stepping(0, 50, ms)])
    for work in draw.sample(traffic.work, 5):
        work.fault = draw.choice([-1, 1]) * 600 * SECOND
    once = repaired(traffic.write(tmp_path / "in"))
    assert parsed(requests_in(repaired(once))) == parsed(requests_in(once))
    assert parsed(requests_in(repaired(once, "--undo"))) == parsed(traffic.requests())

    def broken(requests):
        return {(v.cause.span_id, v.effect.span_id) for v in examined(*requests).violations}

    assert broken(requests_in(once)) < broken(traffic.requests())


def pipeline_moves(tmp_path, ms, *flags):
    traffic = Traffic(1, {"detect-0": steady(ms)}).run(Traffic.pipeline, 50)
    requests = requests_in(repaired(traffic.write(tmp_path / "in"), *flags))
    assert examined(*requests).violations == []
    return moved_hosts(traffic, requests)


def test_across_a_suspect_hop_the_roots_side_stays(tmp_path):
    assert pipeline_moves(tmp_path, 6) == {"track-0"}


def test_a_stage_that_alone_explains_its_hop_moves_alone(tmp_path):
    assert pipeline_moves(tmp_path, 50) == {"detect-0"}


def test_the_reference_never_moves(tmp_path):
    assert pipeline_moves(tmp_path, 6, "--reference", "track-0") == {"detect-0"}


def test_a_reference_with_a_known_offset_moves_by_that(tmp_path):
    found = shifts(tmp_path, ASK, EARLY, flags=["--reference", "b=-12ms"])
    assert found == {"ask": 0, "answer": 12 * MS}


def test_in_a_lone_trace_a_server_is_centred_and_anything_else_moves_least(tmp_path):
    assert shifts(tmp_path, ASK, EARLY) == {"ask": 0, "answer": 8.5 * MS}
    assert shifts(tmp_path, ASK, replace(EARLY, kind=CONSUMER)) == {"ask": 0, "answer": 7 * MS}


def test_only_the_clock_in_the_middle_of_a_lone_trace_is_centred(tmp_path):
    middle = replace(EARLY, start=6, end=44), Sketch("on", 10, 14, "b", "answer", CLIENT)
    last = Sketch("last", 5.5, 8.5, "c", "on", SERVER)
    late = Sketch("lingers", 2, 41, "d", "ask", CONSUMER)
    found = shifts(tmp_path, ASK, *middle, last, late)
    assert found == {"ask": 0, "answer": -5 * MS, "on": -5 * MS, "last": 0, "lingers": 0}


def test_a_root_that_disagrees_with_all_that_it_calls_is_the_one_to_move(tmp_path):
    again = replace(ASK, name="again"), replace(EARLY, name="other", host="c", parent="again")
    found = shifts(tmp_path, ASK, EARLY, *again)
    assert found == {"ask": -8.5 * MS, "again": -8.5 * MS, "answer": 0, "other": 0}


@pytest.mark.parametrize("device", [{"browser.mobile": True}, {"os.name": "iOS"}])
def test_a_device_moves_though_it_is_the_root(tmp_path, device):
    found = shifts(tmp_path, replace(ASK, resource=device), EARLY)
    assert found == {"ask": -8.5 * MS, "answer": 0}


def test_a_clock_that_is_ok_never_moves(tmp_path):
    traffic = Traffic(1).run(lambda t, at: t.call("a-0", "b-0", at), 100)
    small, left = traffic.work[21], traffic.work[81]
    small.fault = small.parent.start - small.start - 400 * US
    left.fault = left.parent.start - left.start - 3 * MS
    (tmp_path / "in").write_bytes(b"".join(traffic.requests()))
    assert run("repair", tmp_path / "in", "-o", tmp_path / "out").returncode == 1
    assert not any(shifts_in(*requests_in(tmp_path / "out")).values())


def test_check_sees_through_a_repair_and_keeps_its_exit_status(tmp_path):
    traffic = Traffic(1, {"price-1": steady(-40)}).run(Traffic.shop, 200)
    mended = repaired(traffic.write(tmp_path / "in"))
    done = run("check", mended, "--format", "json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["violations"]) == (0, [])
    assert report["summary"].startswith(
        "No violations, because these traces were repaired. price-1"
    )
    assert report["clocks"][0]["offset_ns"] == pytest.approx(-40 * MS, abs=100 * US)
    blamed = {
        attributes_of(span).get("causal.violation.blamed_clock")
        for span in parsed(requests_in(mended))
    }
    assert blamed == {None, "price-1"}


def test_a_shift_follows_links_into_other_traces(tmp_path):
    second = Sketch("second", -9, -7, "b", None, CONSUMER, "t2", [("trace", "ask")])
    third = Sketch("third", -8, -6, "c", None, CONSUMER, "t3", [("t2", "second")])
    assert shifts(tmp_path, ASK, second, third) == {"ask": None, "second": 7 * MS, "third": 4 * MS}


def test_a_suspect_is_not_moved_past_the_next_stage_in_another_trace(tmp_path):
    def stages(n):
        links = [[], [(f"a{n}", f"a{n}")], [(f"b{n}", f"b{n}")]]
        for host, start, link in zip("abc", (50, 3, 6), links, strict=True):
            at, name = start + 100 * n, f"{host}{n}"
            yield Sketch(name, at, at + 1, host, None, CONSUMER, name, link)

    found = shifts(tmp_path, *(sketch for n in range(20) for sketch in stages(n)))
    assert {name[0] for name, shift in found.items() if shift} == {"a"}
    assert examined(*requests_in(tmp_path / "in.out")).violations == []


def test_a_stamp_is_settled_when_only_its_senders_trace_moves(tmp_path):
    received = {"causal.received": [stamp("ask", 1)], "causal.received_at": ns(-7)}
    take = Sketch("take", -7, 9, "b", None, CONSUMER, "t2", [("trace", "ask")], received)
    calls = [
        replace(
            sketch, name=f"{sketch.name}{n}", trace=f"call{n}", parent=sketch.parent and f"ask{n}"
        )
        for n in range(9)
        for sketch in (replace(ASK, end=2), replace(EARLY, start=-9.5, end=-8.5))
    ]
    found = shifts(tmp_path, *calls, ASK, take, flags=["--reference", "b"])
    assert (found["ask"], found["take"]) == (-10 * MS, 0)
    assert examined(*requests_in(tmp_path / "in.out")).violations == []


def test_what_cannot_be_repaired_is_left_alone(tmp_path):
    untouched = {"ask": None, "answer": None}
    nameless = {"host.name": None}
    assert shifts(tmp_path, *(replace(s, resource=nameless) for s in (ASK, EARLY))) == untouched
    assert shifts(tmp_path, ASK, EARLY, flags=["--max-shift", "2ms"]) == untouched
    done = run("repair", tmp_path / "in", "-o", tmp_path / "out", "--max-shift", "2ms")
    assert done.returncode == 1
    assert "1 violation left" in done.stdout
    assert "Left alone: 1 trace" in done.stdout


def test_a_span_with_bad_ids_is_kept(tmp_path):
    assert "bad" in shifts(tmp_path, ASK, Sketch("bad", 0, 1, wire={"span_id": bytes(8)}))


def test_the_input_is_never_overwritten_nor_half_a_file_left(tmp_path):
    source, link, target = tmp_path / "in", tmp_path / "link", tmp_path / "out"
    source.write_bytes(wire(ASK, EARLY))
    link.symlink_to(source)
    for arguments in ((source, "-o", link), (tmp_path, "-o", source)):
        done = run("repair", *arguments)
        assert (done.returncode, "is an input" in done.stderr) == (2, True)
    assert source.read_bytes() == wire(ASK, EARLY)
    target.write_text("earlier")
    done = run("repair", source, "-o", target, preexec_fn=limit_files_to(100))
    assert (done.returncode, target.read_text()) == (2, "earlier")
    assert sorted(tmp_path.iterdir()) == [source, link, target]


def test_among_suspects_the_least_change_mends_each_trace():
    traffic = Traffic(1, {"b-0": steady(-30)}).run(lambda t, at: t.call("a-0", "b-0", at), 50)
    shifts = shifts_in(*(r.SerializeToString() for r in otel_causal.repair(traffic.requests())))
    for server in (work for work in traffic.work if work.parent):
        trip = server.start - server.parent.start
        assert (shifts[server.parent.span_id], shifts[server.span_id]) == (0, 30 * MS - trip)


def skewed_fleet():
    traffic = Traffic(1, {"price-1": steady(2000)}).run(Traffic.shop, 200)
    return traffic, next(work for work in traffic.work if work.host == "price-1")


def test_one_trace_is_repaired_by_all_the_traffic_and_goes_to_standard_output(tmp_path):
    traffic, skewed = skewed_fleet()
    flags = "--trace", skewed.trace_id.hex(), "-o", "-"
    done = run("repair", traffic.write(tmp_path / "in"), *flags, cwd=tmp_path)
    moved = shifts_in(*(from_json("traces", json.loads(line)) for line in done.stdout.splitlines()))
    assert moved.keys() == {w.span_id for w in traffic.work if w.trace_id == skewed.trace_id}
    assert abs(moved[skewed.span_id] + 2 * SECOND) < 100 * US
    assert (done.returncode, " in 1 trace; 0 violations left" in done.stderr) == (0, True)
    assert [path.name for path in tmp_path.iterdir()] == ["in"]
    from_python = otel_causal.repair(traffic.requests(), trace=skewed.trace_id.hex())
    assert shifts_in(*(request.SerializeToString() for request in from_python)) == moved


@pytest.mark.parametrize("output_format", ["jaeger", "zipkin"])
def test_a_backends_json_reads_back_as_the_repaired_spans(tmp_path, output_format):
    def facts(*sources):
        spans = spans_of(*otel_causal.repair(*sources, undo=True))
        return {
            (span.span_id, span.parent_span_id, span.name, span.kind or 1, span.status.code): (
                span.start_time_unix_nano,
                span.end_time_unix_nano,
                *(event.time_unix_nano for event in span.events),
                *(int.from_bytes(link.span_id) for link in span.links),
            )
            for span in spans
        }

    traffic, _ = skewed_fleet()
    written = repaired(traffic.write(tmp_path / "in"), "--format", output_format)
    count = sum(work.host == "price-1" for work in traffic.work)
    assert (
        written.read_text().count("moved this span 2.00 s earlier. The clock of price-1") == count
    )
    assert otel_causal.check(written).summary.startswith("No violations, because these traces were")
    assert "moved this span" not in repaired(written, "--undo").read_text()
    if output_format == "zipkin":  # in Jaeger's, a link within a trace may be read as the parent
        ours, theirs = facts(written), facts(traffic.requests())
        assert ours.keys() == theirs.keys()
        pairs = (pair for key in ours for pair in zip(ours[key], theirs[key], strict=True))
        assert max(abs(one - other) for one, other in pairs) < 2 * US


def test_a_trace_that_shows_its_clock_right_is_not_moved_part_of_the_way():
    traffic, _ = skewed_fleet()
    ask = Sketch("ask", 30_000, 30_003, "cart-0", kind=CLIENT)
    answer = Sketch("answer", 30_000.5, 30_002.5, "price-1", "ask", kind=SERVER)
    spans = spans_of(*otel_causal.repair(traffic.requests(), wire(ask, answer)))
    assert [attributes_of(span) for span in spans if span.name == "answer"] == [{}]


def test_a_server_that_fits_its_client_is_not_pushed_out_of_it():
    traffic = Traffic(1, {"price-1": steady(-40)}).run(Traffic.shop, 200)
    ask = Sketch("ask", 30_000, 30_060, "cart-0", kind=CLIENT)
    answer = Sketch("answer", 30_000.5, 30_059.5, "price-1", "ask", kind=SERVER)
    spans = spans_of(*otel_causal.repair(traffic.requests(), wire(ask, answer)))
    assert any(attributes_of(span).get("causal.shift_ns") for span in spans)
    assert [attributes_of(span) for span in spans if span.name == "answer"] == [{}]
