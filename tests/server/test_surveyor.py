import pytest

import otel_causal
from otel_causal.basics import MS, SECOND
from otel_causal.report.verdict import headline_of
from otel_causal.skew.solve import solve
from otel_causal.spans.model import CLIENT, SERVER
from tests.support.running import GrpcBackend, Sidecar, eventually
from tests.support.spans import (
    ASK,
    EARLY,
    PHONE,
    START,
    Sketch,
    attributes_of,
    examined,
    ns,
    shifts_in,
    stamp,
    wire,
)
from tests.support.stepped import Stepped, finish, stream, verdicts
from tests.support.traffic import Traffic, drifting, large_fleet, steady, stepping


def two_services(traffic, at):
    traffic.call("a-0", "b-0", at)


FLEETS = {
    "healthy": (Traffic.shop, {}),
    "ahead": (Traffic.shop, {"price-1": steady(5)}),
    "the root": (Traffic.shop, {"web-0": steady(40)}),
    "far off": (Traffic.shop, {"cart-0": steady(-250), "price-2": steady(90_000)}),
    "drift": (Traffic.shop, {"cart-2": drifting(2, 100)}),
    "step": (Traffic.shop, {"price-0": stepping(0, 60, -40)}),
    "one way": (Traffic.pipeline, {"detect-0": steady(5)}),
    "margins": (Traffic.pipeline, {"detect-0": stepping(0, 60, 3)}),
}


@pytest.mark.parametrize(("kind", "errors"), FLEETS.values(), ids=FLEETS)
def test_streaming_gives_checks_verdicts_and_no_violation_after_warm_up(kind, errors):
    traffic = Traffic(2, errors).run(kind, 500)
    clocks = examined(*traffic.requests()).survey.clocks.values()
    with Stepped(repair=True) as sidecar:
        finish(sidecar, traffic)
        assert verdicts(sidecar) == {clock.id: clock.verdict for clock in clocks if clock.is_wrong}
    # Until a step has its witnesses the clock is ok, and does not move.
    early = {w.span_id for w in traffic.work if w.start < 20 * SECOND or 60 < w.start / SECOND < 72}
    left = examined(*sidecar.batches).violations
    assert [violation for violation in left if violation.effect.span_id not in early] == []
    assert len(sidecar.spans) == len(traffic.work)


@pytest.mark.parametrize(
    ("kind", "host", "error"),
    [
        (Traffic.shop, "stock-1", stepping(-5, 60, 0)),
        (Traffic.shop, "cart-1", stepping(3_600_000, 60, 0)),
        (two_services, "a-0", stepping(3_600_000, 60, 0)),
        (two_services, "b-0", stepping(3_600_000, 60, 0)),
        (Traffic.pipeline, "detect-0", stepping(5, 60, 0)),
        (Traffic.pipeline, "camera-0", stepping(9, 60, 0)),
        (Traffic.pipeline, "detect-0", lambda true: 3 * MS * (20 < true / SECOND < 60)),
    ],
)
def test_a_fixed_clock_is_well_again_within_30_seconds_and_stays_so(kind, host, error):
    with Stepped() as sidecar:
        traffic = Traffic(1, {host: error}).run(kind, 700, seconds=200)
        named = [second for second in stream(sidecar, traffic) if verdicts(sidecar)]
    assert 59 in named
    assert max(named) < 90


def test_wrong_clocks_stay_named_in_a_fleet_whose_evidence_must_be_thinned():
    traffic = large_fleet(200)
    with Stepped(max_memory=51 * 2**20) as sidecar:  # a fifth of the default, for 1,000 clocks
        for second, requests in traffic.seconds():
            sidecar.take(b"".join(requests))
            sidecar.advance(1, survey=second % 5 == 0)
            assert second < 85 or verdicts(sidecar).keys() == traffic.errors.keys(), second


def test_a_sidecar_judges_by_stamps_alone_and_forgets_what_is_gone():
    traffic = Traffic(1, {"detect-0": steady(5)}, stamped=True).run(Traffic.pipeline, 200)
    with Stepped(hold=0) as sidecar:
        finish(sidecar, traffic, keep=lambda work: work.host == "track-0")
        assert verdicts(sidecar) == {"detect-0": "suspect", "track-0": "suspect"}
        assert 0 < sidecar.total("causal_clock_offset_min_seconds", clock="detect-0") < 0.0015
        assert sidecar.samples("causal_clock_offset_max_seconds", clock="detect-0") == []
        assert sidecar.total("causal_margin_seconds", cause_clock="detect-0") < -0.001
        sidecar.advance(301, survey=True)
        assert sidecar.samples("causal_clock_verdict") == []


@pytest.mark.parametrize(("reference", "moves"), [("a", True), ("elsewhere", False)])
def test_before_a_verdict_a_server_moves_only_to_fit_a_reference(reference, moves):
    with Stepped(repair=True, reference=reference) as sidecar:
        sidecar.take(wire(ASK, EARLY))
        sidecar.advance(30)
        shifts = [attributes_of(span).get("causal.shift_ns") for span in sidecar.spans]
        assert [bool(shift) for shift in shifts] == [False, moves]


def test_a_late_span_gets_its_traces_shift_and_shifts_add_up():
    ask = Sketch("ask", 0, 40, kind=CLIENT)
    shifted = {"causal.shift_ns": 5}
    answer = Sketch("answer", -7, 30, "b", "ask", SERVER, attributes=shifted, resource=PHONE)
    with Stepped(repair=True) as sidecar:
        for data in (wire(ask, answer), wire(Sketch("late", 1, 2, "b", "answer", resource=PHONE))):
            sidecar.take(data)
            sidecar.advance(30)
        assert [attributes_of(s)["causal.shift_ns"] for s in sidecar.spans] == [
            0,
            8.5 * MS + 5,
            8.5 * MS,
        ]
        assert sidecar.spans[2].start_time_unix_nano == ns(9.5)
        assert attributes_of(sidecar.spans[1])["causal.violation"] == "starts-before-parent"


def test_a_second_repair_sees_the_wrong_clock_but_does_not_move_it_again():
    traffic = Traffic(1, {"price-1": steady(40)}).run(Traffic.shop, 400, seconds=40)
    with Stepped(repair=True) as second:
        for request in otel_causal.repair(traffic.requests()):
            second.take(request.SerializeToString())
            second.advance(0.1, survey=len(second.batches) % 50 == 0)
        second.advance(10, survey=True)
        assert verdicts(second) == {"price-1": "ahead"}
        assert second.total("causal_health") == 1
    assert {round(by / MS) for by in shifts_in(*second.batches).values()} == {0, -40}


def test_the_hlcs_lead_is_shown():
    received = {"causal.received": [stamp("put", 4)], "causal.received_at": START}
    with Stepped() as sidecar:
        sidecar.take(
            wire(
                Sketch("take", 0, 1, "b", "put", attributes=received | {"causal.hlc.start": ns(4)})
            )
        )
        sidecar.advance(0)
        assert sidecar.total("causal_hlc_lead_seconds", clock="b") == 0.004


def test_a_real_serve_names_the_clock_everywhere():
    traffic = Traffic(1, {"price-1": drifting(5, 100)}).run(Traffic.shop, 400)
    with GrpcBackend() as backend, Sidecar("--export", backend.url, "--hold", "1s") as sidecar:
        sidecar.send(b"".join(traffic.requests()))
        eventually(lambda: sidecar.get("/clocks").json()["summary"].startswith("price-1 is 1"))
        clock = sidecar.get("/clocks").json()["clocks"][0]
        assert clock["min_ns"] <= clock["offset_ns"] <= clock["max_ns"]
        assert (
            sidecar.total("causal_clock_offset_seconds", clock="price-1")
            == clock["offset_ns"] / 1e9
        )
        assert sidecar.total("causal_clock_drift_ratio") == pytest.approx(1e-4, rel=0.05)
        assert "price-1 is 1" in sidecar.get("/").text
        assert "Clock price-1 is now ahead" in sidecar.output
        assert not any("causal.shift_ns" in attributes_of(s) for s in backend.wait_for(1))


def test_evidence_on_which_the_solver_fails_is_dropped(monkeypatch):
    def failing(sample, *more):
        return 1 / 0 if "b" in {origin.clock for origin in sample.origins} else solve(sample, *more)

    monkeypatch.setattr("otel_causal.server.surveyor.solve", failing)
    monkeypatch.setattr("otel_causal.server.faults.log.disabled", True)
    with Stepped(hold=0) as sidecar:
        sidecar.take(wire(ASK, EARLY))
        sidecar.advance(1, survey=True)
        finish(sidecar, Traffic(1, {"price-1": steady(5)}).run(Traffic.shop, 200), every=5)
        assert (sidecar.total("causal_faults_total"), verdicts(sidecar)) == (
            1,
            {"price-1": "ahead"},
        )


def test_a_fix_does_not_hide_violations_that_come_after_it():
    traffic = Traffic(1, {"cart-1": stepping(-20, 40, 0)}).run(Traffic.shop, 600, seconds=100)
    with Stepped() as sidecar:
        finish(sidecar, traffic)
        assert headline_of(sidecar.pipeline.report.findings()).status == "fixed"
        call = (
            Sketch("call", 101_000, 101_009, "cart-1"),
            Sketch("work", 100_900, 100_902, "new", "call"),
        )
        sidecar.take(wire(*call))
        sidecar.advance(11, survey=True)
        assert headline_of(sidecar.pipeline.report.findings()).status == "problem"
