import random

import pytest

from otel_causal.basics import MS, SECOND, US
from otel_causal.report.verdict import caveats, headline_of
from tests.support.clocks import calls, clocks_of, shop, wrong
from tests.support.spans import START, examined, findings
from tests.support.traffic import Traffic, drifting, steady, stepping


def test_true_clocks_are_ok_if_calls_bound_them_and_otherwise_unknown():
    for name, clock in clocks_of(shop()).items():
        if name.startswith("mailer"):
            assert (clock.verdict, clock.basis, clock.low) == ("unknown", "unbounded", None)
        else:
            assert clock.verdict == "ok"
            assert -9 * MS < clock.low <= 0 <= clock.high < 9 * MS


@pytest.mark.parametrize("seed", range(12))
def test_wrong_clocks_are_named_alone_and_every_bound_holds_the_truth(seed):
    draw = random.Random(seed)
    hosts = [f"{service}-{n}" for service in ("web", "cart", "price", "stock") for n in range(3)]
    truth = {
        host: draw.choice([-1, 1]) * draw.choice([3, 12, 400, 90_000])
        for host in draw.sample(hosts, draw.randint(1, 4))
    }
    clocks = clocks_of(shop({h: steady(ms) for h, ms in truth.items()}, seed, stamped=seed % 2))
    assert wrong(clocks) == {h: "ahead" if ms > 0 else "behind" for h, ms in truth.items()}
    for host, ms in truth.items():
        assert clocks[host].offset == pytest.approx(ms * MS, abs=100 * US)
    for name, clock in clocks.items():
        true = (truth.get(name, 0) - truth.get(clock.reference, 0)) * MS
        assert clock.low is None or clock.low <= true
        assert clock.high is None or true <= clock.high


@pytest.mark.parametrize("replicas", [1, 3])
def test_drift_is_measured(replicas):
    clocks = clocks_of(shop({"cart-0": drifting(2, 100)}, replicas=replicas))
    assert wrong(clocks) == {"cart-0": "ahead"}
    assert clocks["cart-0"].drift == pytest.approx(100e-6, rel=0.05)
    assert clocks["cart-0"].offset == pytest.approx(14 * MS, abs=300 * US)


@pytest.mark.parametrize(("before", "after"), [(0, -40), (0, 6), (25, 0), (0, -3_600_000)])
def test_a_step_is_found_and_a_capture_reports_the_worst(before, after):
    clocks = clocks_of(shop({"price-1": stepping(before, 70, after)}))
    assert list(wrong(clocks)) == ["price-1"]
    assert clocks["price-1"].offset == pytest.approx((before + after) * MS, abs=100 * US)
    ((at, by),) = clocks["price-1"].steps
    assert by == pytest.approx((after - before) * MS, abs=200 * US)
    assert at - START == pytest.approx(70 * SECOND, abs=10 * SECOND)


def test_a_rack_that_is_wrong_together_is_named_together():
    rack = {host: steady(20) for host in ("price-0", "price-1", "price-2", "stock-0")}
    assert wrong(clocks_of(shop(rack))) == dict.fromkeys(rack, "ahead")


def test_without_a_majority_both_sides_are_suspect_until_a_reference_is_named():
    sketches = list(calls(20, -5))
    assert wrong(findings(*sketches).survey.clocks) == {"a": "suspect", "b": "suspect"}
    assert "--reference" in headline_of(findings(*sketches)).summary
    clocks = findings(*sketches, reference="a").survey.clocks
    assert wrong(clocks) == {"b": "behind"}
    assert (clocks["b"].offset, clocks["b"].reference) == (-5 * MS, "a")


def pipeline(errors, seed=1):
    return Traffic(seed, errors).run(Traffic.pipeline, 1000)


def test_a_server_that_works_after_replying_is_measured_by_its_start():
    offset = clocks_of(shop({"login-0": steady(-5)}))["login-0"].offset
    assert offset == pytest.approx(-5 * MS, abs=300 * US)


def test_one_clock_far_outside_a_scattered_fleet_is_still_named():
    offsets = {"a": 0, "b": 2.4, "c": -2.2, "d": 1.2, "e": -1.1, "f": 500}
    pairs = [(client, server) for client in offsets for server in offsets if client != server]
    traffic = Traffic(1, {host: steady(ms) for host, ms in offsets.items()})
    clocks = clocks_of(traffic.run(lambda t, at: t.call(*t.random.choice(pairs), at), 2000))
    assert [(c.id, c.verdict) for c in clocks.values() if c.is_blamed] == [("f", "ahead")]


def test_a_hub_that_only_distant_peers_vouch_for_is_outvoted_by_its_near_ones():
    # The hub is 5 ms ahead. Requests to the far leaves take 10 ms longer than replies.
    near = [s for leaf in ("x", "y") for s in calls(20, -5, "hub", leaf)]
    far = [s for n in range(10) for s in calls(20, 0, "hub", f"far{n}", took=20)]
    assert wrong(findings(*near, *far).survey.clocks) == {"hub": "ahead"}


def test_a_brief_fault_is_pointed_out():
    blip = {"price-1": lambda true: 200 * MS * (60 < true / SECOND < 61.5)}
    found = examined(*shop(blip, traces=1500).requests())
    assert "price-1" in headline_of(found).summary + "".join(caveats(found))


def test_one_way_traffic_proves_a_hop_but_not_an_end():
    clocks = clocks_of(pipeline({"detect-0": steady(5)}))
    assert wrong(clocks) == {"detect-0": "suspect", "track-0": "suspect"}
    assert None in (clocks["track-0"].low, clocks["track-0"].high)
    assert wrong(clocks_of(pipeline({"detect-0": steady(3)}))) == {}


def test_a_one_way_hop_spares_the_end_that_others_vouch_for():
    clocks = clocks_of(shop({"mailer-1": steady(-9)}))
    assert wrong(clocks) == {"mailer-1": "behind"}
    assert (clocks["mailer-1"].basis, clocks["mailer-1"].low) == ("proven", None)
    assert -9 * MS < clocks["mailer-1"].offset < -7 * MS


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("ms", [3, -3])
def test_margins_name_a_stage_that_moves(seed, ms):
    found = examined(*pipeline({"detect-0": stepping(0, 60, ms)}, seed).requests())
    assert (found.violations, found.survey.clocks["detect-0"].basis) == ([], "likely")
    assert wrong(found.survey.clocks) == {"detect-0": "ahead" if ms > 0 else "behind"}
    assert found.survey.clocks["detect-0"].offset == pytest.approx(ms * MS, abs=150 * US)


@pytest.mark.parametrize("seed", range(3))
def test_margins_name_a_stage_that_drifts(seed):
    traffic = Traffic(seed, {"detect-0": drifting(0, -110)}).run(Traffic.pipeline, 2000, seconds=30)
    clocks = clocks_of(traffic)
    assert wrong(clocks) == {"detect-0": "behind"}
    assert clocks["detect-0"].offset == pytest.approx(-3.3 * MS, rel=0.2)


def test_a_queue_that_backs_up_is_no_clock():
    later = stepping(0, 60, 30)  # to every clock downstream, as a delay on one hop looks
    assert (
        wrong(clocks_of(pipeline(dict.fromkeys(["detect-0", "track-0", "store-0"], later)))) == {}
    )


def test_a_queue_that_fills_while_the_next_drains_is_no_clock():
    # These errors make the gaps grow on one hop, and shrink half as fast on the next.
    errors = {"detect-0": drifting(0, 500)} | dict.fromkeys(
        ["track-0", "store-0"], drifting(90, 250)
    )
    assert wrong(clocks_of(pipeline(errors))) == {}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("only", ["", "stock-1", "mailer-0"])
def test_absurd_edges_blame_nobody_and_hide_no_real_skew(seed, only):
    for errors in ({}, {"cart-2": steady(5)}):
        traffic = shop(dict(errors), seed)
        victims = [w for w in traffic.work if w.parent and w.host.startswith(only)]
        for work in traffic.random.sample(victims, 20):
            work.fault = traffic.random.choice([-1, 1]) * 3600 * SECOND
        found = examined(*traffic.requests())
        assert found.violations
        assert wrong(found.survey.clocks) == dict.fromkeys(errors, "ahead")
        assert all(only in pair for pair in found.survey.contradictions)


def test_5000_browsers_on_random_clocks_blame_no_server():
    found = examined(*Traffic(1).run(Traffic.browser, 5000).requests())
    assert {violation.category for violation in found.violations} == {"device"}
    assert wrong(found.survey.clocks) == {}
    assert len(found.survey.clocks) == 18


def test_evidence_that_contradicts_itself_blames_nobody():
    draw = random.Random(1)
    found = findings(*calls(100, lambda n: draw.choice([-20, 0, 23.7])))
    assert {(c.verdict, c.basis) for c in found.survey.clocks.values()} == {
        ("unknown", "contradictory")
    }
    assert any("between a and b contradicts itself" in caveat for caveat in caveats(found))


def test_a_triangle_that_cannot_close_blames_nobody():
    sides = ("a", "b"), ("b", "c"), ("c", "a")
    found = findings(*(sketch for side in sides for sketch in calls(30, -5, *side)))
    assert not any(clock.is_blamed for clock in found.survey.clocks.values())
    assert found.survey.contradictions


def test_too_little_evidence_or_no_name_is_unknown():
    assert findings(*calls(2, -5)).survey.clocks["b"].basis == "too-little-evidence"
    clock = findings(*calls(30, -5, resource={"host.name": None})).survey.clocks["on-b"]
    assert (clock.verdict, clock.basis) == ("unknown", "unnamed")
