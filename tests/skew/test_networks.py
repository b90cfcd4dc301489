"""Proxies, streams, handshakes and starved servers: as recorded, and as simulated."""

import json
import random

import pytest

import otel_causal
from otel_causal.basics import MS
from tests.support.clocks import clocks_of, wrong
from tests.support.fleets import Fleet, linked, wandering
from tests.support.recorded import HEALTHY, STREAMING, recording
from tests.support.running import run
from tests.support.spans import shifts_in
from tests.support.stepped import Stepped, stream, verdicts
from tests.support.traffic import steady


def moved(*sources, **options):
    repaired = (request.SerializeToString() for request in otel_causal.repair(*sources, **options))
    return sum(map(bool, shifts_in(*repaired).values()))


@pytest.mark.parametrize("name", HEALTHY)
def test_true_clocks_behind_a_real_proxy_raise_nothing(name):
    report = otel_causal.check(recording(name))
    assert (report.status, report.violations, moved(recording(name))) == ("ok", [], 0)
    assert {clock.verdict for clock in report.clocks if clock.id.startswith("orders")} == {"ok"}


def test_a_real_streaming_server_is_named_with_a_witness_that_can_be_looked_up():
    report = otel_causal.check(recording(STREAMING))
    (clock,) = (clock for clock in report.clocks if clock.verdict not in ("ok", "unknown"))
    assert (clock.id, clock.verdict, clock.basis) == ("llm-1", "ahead", "proven")
    assert clock.offset_ns == pytest.approx(100 * MS, abs=MS)
    (witness,) = clock.witnesses
    assert (witness.ahead, witness.behind, witness.event) == ("llm-1", "web-1", "reply")
    assert (witness.trace_id, witness.by_ns) in {(v.trace_id, v.by_ns) for v in report.violations}


@pytest.mark.parametrize("ms", [20, 2000, 3_600_000])
def test_a_streaming_server_is_named_however_far_ahead(ms):
    fleet = Fleet(1, [*linked("a b c"), *linked("c x", kind="streaming")], {"x-0": steady(ms)})
    assert wrong(clocks_of(fleet)) == {"x-0": "ahead"}
    assert moved(fleet.requests()) == 200


@pytest.mark.parametrize("kind", ["mirrored", "retried"])
def test_a_second_server_blames_nobody_though_serve_holds_nothing(kind):
    fleet = Fleet(1, [*linked("a b c"), *linked("c x", kind=kind)])
    with Stepped(hold=0) as sidecar:
        assert not any(verdicts(sidecar) for _ in stream(sidecar, fleet, every=3))


def test_one_of_two_far_hosts_behind_handshakes_leaves_both_suspect():
    far = linked("c x", "c y", kind="handshaking", out=30_000, back=30_000)
    clocks = clocks_of(Fleet(1, [*linked("a b c", "x y"), *far], {"x-0": steady(-20)}))
    assert wrong(clocks) == {"x-0": "suspect", "y-0": "suspect"}
    assert clocks["x-0"].rivals[:2] == (("y-0",), ("x-0",))


def test_a_host_3_ms_ahead_of_two_independent_peers_is_named():
    links = linked("a x", "a b", out=9000, back=9000) + linked("x y", "x z")
    assert wrong(clocks_of(Fleet(1, links, {"x-0": steady(3)}))) == {"x-0": "ahead"}


def test_a_fleet_within_the_threshold_is_calm_though_its_spans_are_flagged(tmp_path):
    draw = random.Random(3)
    fleet = Fleet(1, linked("a b c d a"), {f"{name}-0": wandering(draw) for name in "abcd"})
    done = run("check", fleet.write(tmp_path / "in"), "--format", "json")
    report = json.loads(done.stdout)
    assert (done.returncode, moved(fleet.requests())) == (0, 0)
    assert report["violations"]
    assert report["summary"].startswith("No violation over --threshold (1.00 ms). An error over ")
    assert run("repair", tmp_path / "in", "-o", tmp_path / "out").returncode == 0


def test_a_start_from_another_clock_is_a_habit_of_that_operation():
    fleet = Fleet(1, [*linked("a b x"), *linked("a x", kind="message", work=30_000)])
    for task in (work for work in fleet.work if work.name.startswith("message")):
        task.start -= 80 * MS
    report = otel_causal.check(fleet.requests())
    assert [(habit.kind, habit.operation) for habit in report.habits] == [
        ("backdated", "message from a-0")
    ]
    assert (report.status, moved(fleet.requests())) == ("ok", 0)


def test_clients_that_are_stamped_at_their_ends_blame_no_server():
    fleet = Fleet(1, [*linked("a b c"), *linked("c x", work=20_000)])
    for client in (work.parent for work in fleet.work if work.host == "x-0"):
        client.fault = client.end - client.start
    report = otel_causal.check(fleet.requests())
    assert {clock.verdict for clock in report.clocks} == {"ok", "unknown"}
    assert (report.contradictions, moved(fleet.requests())) == ([("c-0", "x-0")], 0)


@pytest.mark.parametrize("name", ["x-0", "x", "answered from c-0"])
def test_what_is_ignored_is_neither_blamed_nor_moved_and_the_report_says_so(name):
    requests = Fleet(1, linked("a b c x"), {"x-0": steady(-40)}).requests()
    report = otel_causal.check(requests, ignore=name)
    assert (report.status, report.ignored, moved(requests, ignore=name)) == ("ok", [name], 0)
    assert {clock.id for clock in report.clocks if clock.verdict == "ok"} == {"a-0", "b-0", "c-0"}
    assert report.caveats == [f"Left out of the verdicts by --ignore: {name}."]


def test_an_ignored_name_that_is_not_there_is_pointed_out():
    report = otel_causal.check(Fleet(1, linked("a b")).requests(), ignore=["a-O"])
    assert "--ignore names no clock, service or span here: a-O." in report.caveats
