"""Each ground for blame, just met and just missed."""

import math
import random

import numpy as np
import pytest

import otel_causal
from otel_causal.basics import MS, SECOND, US
from tests.support.clocks import calls, clocks_of, wrong
from tests.support.fleets import Fleet, curve, linked
from tests.support.running import run
from tests.support.spans import START, findings
from tests.support.traffic import Traffic, steady, stepping


def judged(links, reference=None, **ahead_ms):
    errors = {f"{name}-0": steady(ms) for name, ms in ahead_ms.items()}
    return clocks_of(Fleet(1, links, errors), reference=reference)


def with_two_good_clocks(*sketches):
    return findings(*calls(100, 0, "a", "c"), *calls(100, 0, "c", "d"), *sketches).survey.clocks


@pytest.mark.parametrize(("ms", "verdict"), [(1.1, "ok"), (1.3, "suspect"), (4.1, "behind")])
def test_the_threshold_decides(ms, verdict):
    """Each trip takes 0.2 ms, which hides as much. It takes 2.8 more to clear the client."""
    assert with_two_good_clocks(*calls(30, -ms))["b"].verdict == verdict


@pytest.mark.parametrize(("witnesses", "verdict"), [(1, "ok"), (2, "ok"), (3, "behind")])
def test_three_witnesses_are_needed(witnesses, verdict):
    asks = list(calls(30, -5))
    for ask in asks[2 * witnesses :: 2]:  # the others' requests take too long to show it
        ask.start -= 5
    assert with_two_good_clocks(*asks)["b"].verdict == verdict


@pytest.mark.parametrize(("ms", "verdict"), [(3.7, "ok"), (4.5, "ahead")])
def test_a_reply_is_a_witness_only_past_the_threshold(ms, verdict):
    """The client ends 2.8 ms after the server starts."""
    assert with_two_good_clocks(*calls(30, ms))["b"].verdict == verdict


@pytest.mark.parametrize(("strays", "blamed"), [((), True), (range(5, 50, 9), False)])
def test_among_edges_that_nothing_explains_a_few_that_agree_are_not_enough(strays, blamed):
    sketches = calls(100, lambda n: -50 if 70 <= n < 76 else -(100 + n) * (n in strays))
    assert with_two_good_clocks(*sketches)["b"].is_blamed == blamed


@pytest.mark.parametrize(("witnesses", "verdicts"), [(2, 0), (3, 2)])
def test_a_one_way_hop_needs_three_too(witnesses, verdicts):
    links = linked("a b", kind="message", count=witnesses)
    assert len(wrong(judged(links, b=-50))) == verdicts


def test_a_clock_is_not_blamed_for_a_violation_in_the_other_direction():
    sketches = *calls(50, 0, "a", "c"), *calls(50, lambda n: -90 if n == 20 else 30)
    blamed = {(v.rule, v.blamed) for v in findings(*sketches).violations}
    assert blamed == {("starts-after-reply", "b"), ("starts-before-parent", None)}


def test_uneven_trips_are_no_offset():
    links = [*linked("a b c"), *linked("c x", out=46_000, back=34_000), *linked("x y z")]
    assert {clock.verdict for clock in judged(links).values()} == {"ok"}
    assert wrong(judged(links, z=-9)) == {"z-0": "behind"}


def test_long_calls_hide_a_clock_from_the_rules_but_not_from_the_verdict():
    links = [*linked("a b c"), *linked("c x", work=100)]
    fleet = Fleet(1, links, {"x-0": steady(300)})
    for server in (work for work in fleet.work if work.host == "x-0"):
        longer = fleet.random.randrange(2 * SECOND, 3 * SECOND)
        server.end, server.parent.end = server.end + longer, server.parent.end + longer
    report = otel_causal.check(fleet.requests())
    assert (report.violations, report.clocks[0].basis, report.status) == ([], "likely", "unknown")
    assert report.clocks[0].offset_ns == pytest.approx(300 * MS, abs=100 * US)
    fleet.errors = {}
    assert clocks_of(fleet)["x-0"].basis == "unbounded"  # its calls leave it seconds of room


def test_two_against_two_are_all_suspect_and_have_no_incident():
    clocks = judged(linked("a b c d"), a=25, b=25)
    assert list(wrong(clocks).values()) == ["suspect"] * 4
    assert not any(clock.incidents for clock in clocks.values())


def test_distant_clocks_cannot_break_a_tie():
    links = [*linked("a b"), *linked("a x", "a y", "b z", out=40_000, back=40_000)]
    assert wrong(judged(links, b=5)) == {"a-0": "suspect", "b-0": "suspect"}


def two_regions(*remote):
    return [*linked("a b"), *linked("b c", out=46_000, back=34_000), *linked(*remote)]


@pytest.mark.parametrize("ms", [4, -8, 30, -60, 500])
@pytest.mark.parametrize("remote", [("c d", "c e"), ("c d e",), ("c d e f g",)], ids=str)
def test_a_wrong_gateway_to_a_region_is_named_and_not_the_region(remote, ms):
    clocks = judged(two_regions(*remote), c=ms)
    assert [name for name, clock in clocks.items() if clock.verdict != "ok"] == ["c-0"]
    assert clocks["c-0"].offset == pytest.approx(ms * MS, abs=MS / 2)


@pytest.mark.parametrize("reference", [None, "a-0"])
@pytest.mark.parametrize("ahead_ms", [{"c": 8}, {"d": 8}])
def test_another_region_has_no_vote_on_an_offset_that_it_could_not_notice(ahead_ms, reference):
    clocks = judged(two_regions("c d"), reference, **ahead_ms)
    assert wrong(clocks) == {"c-0": "suspect", "d-0": "suspect"}


def test_a_tie_that_is_loose_one_way_still_votes_the_other_way():
    # Slow replies would hide b's being behind its callers, but not its being ahead.
    links = [*linked("a b", "c b", kind="downloading", back=9000), *linked("b x")]
    assert wrong(judged(links, x=-8)) == {"x-0": "behind"}
    assert wrong(judged(links, x=8)) == {"b-0": "suspect", "x-0": "suspect"}


def test_a_clock_that_was_not_in_touch_at_the_time_has_no_vote():
    errors = {"w-0": lambda true: 50 * MS * (60 * SECOND < true < 80 * SECOND)}
    fleet = Fleet(1, [*linked("a b c w"), *linked("w x", count=1000)], errors)
    assert wrong(clocks_of(fleet)) == {"w-0": "ahead"}
    calls_to_w = (work for work in fleet.work if work.host == "w-0" and work.parent)
    gone = {work.trace_id for work in calls_to_w if 55 * SECOND < work.start < 85 * SECOND}
    fleet.work = [work for work in fleet.work if work.trace_id not in gone]
    assert wrong(clocks_of(fleet)) == {"w-0": "suspect", "x-0": "suspect"}


def behind_slow_replies(seed, error):
    """Only c calls w, and it takes about 50 ms to read each reply."""
    links = [*linked("a b c"), *linked("c w", kind="downloading", count=100), *linked("w x")]
    fleet = Fleet(seed, links, {"w-0": error})
    for server in (work for work in fleet.work if work.name.startswith("downloading")):
        server.parent.end += round(fleet.random.lognormvariate(0, 0.4) * 40 * MS)
    return clocks_of(fleet)


@pytest.mark.parametrize("error", [stepping(40, 80, 0), steady(20), steady(25)])
def test_a_clock_that_slow_replies_hide_is_never_cleared_at_its_neighbours_cost(error):
    for seed in range(8):
        found = wrong(behind_slow_replies(seed, error))
        assert found in ({"w-0": "ahead"}, {"w-0": "suspect", "x-0": "suspect"}), seed


def test_the_steady_trips_measure_a_clock_whose_replies_are_slow():
    clock = behind_slow_replies(1, stepping(0, 60, -80))["w-0"]
    assert (clock.offset, clock.drift) == (pytest.approx(-80 * MS, abs=MS), 0)


@pytest.mark.parametrize("route", ["x y", "d x"])
def test_a_one_way_hop_from_the_majority_decides_between_two(route):
    links = [*linked("a b c"), *linked("c x", kind="message"), *linked(route)]
    assert wrong(judged(links, x=-500)) == {"x-0": "behind"}


def test_a_clock_that_is_held_only_loosely_may_be_the_cause_of_a_wrong_hop():
    links = [*linked("a b c"), *linked("c d", kind="downloading", back=9000)]
    links += linked("d x", kind="message")
    assert wrong(judged(links, d=8)) == {"d-0": "suspect", "x-0": "suspect"}
    assert wrong(judged([*linked("a b c d"), links[-1]], x=-8)) == {"x-0": "behind"}


def test_a_clock_behind_a_loosely_measured_one_does_not_inherit_the_error():
    clocks = judged(linked("x a b c d", kind="downloading", count=60), c=200)
    assert [name for name, clock in clocks.items() if clock.verdict != "ok"] == ["c-0"]


@pytest.mark.parametrize(("count", "verdict"), [(4, "unknown"), (5, "ok")])
def test_ok_takes_five_edges(count, verdict):
    assert findings(*calls(count)).survey.clocks["b"].verdict == verdict


def test_the_sink_of_an_erratic_stage_is_not_blamed():
    fleet = Fleet(1, linked("a b c", kind="message", work=50))
    fleet.error = lambda work: (work.start % 3 + 1) * 20 * MS * (work.host == "b-0")
    assert not clocks_of(fleet)["c-0"].is_blamed


def test_the_reference_outweighs_a_majority():
    assert wrong(judged(linked("a b c"), "a-0", b=9, c=9)) == {"b-0": "ahead", "c-0": "ahead"}


def test_a_known_offset_puts_the_others_on_true_time():
    clocks = judged(linked("a b c"), "a-0=+30ms", a=30, c=30)
    assert wrong(clocks) == {"a-0": "ahead", "c-0": "ahead"}
    assert (clocks["a-0"].basis, clocks["a-0"].offset) == ("given", 30 * MS)
    assert clocks["c-0"].offset == pytest.approx(30 * MS, abs=100 * US)
    assert clocks["b-0"].low <= 0 <= clocks["b-0"].high


@pytest.mark.parametrize("text", ["a=5", "a=-1.5 days", "a=99999999999h"])
def test_an_offset_that_cannot_be_read_is_refused(text):
    with pytest.raises(otel_causal.InputError, match="CLOCK=OFFSET with a unit"):
        otel_causal.check(b"", reference=text)


@pytest.mark.parametrize(
    ("ahead_ms", "expected"),
    [
        ({"c": 5}, {"c-0": "ahead"}),
        ({"c": -5}, {"c-0": "behind"}),
        ({"a": 5}, {"a-0": "ahead"}),
        ({"e": -5}, {"e-0": "behind"}),
        ({"c": -5, "d": -5, "e": -5}, {"a-0": "suspect", "b-0": "suspect"}),
        ({"c": 0.9}, {}),
    ],
)
def test_on_quick_one_way_hops_one_clock_is_blamed_only_if_no_other_would_do(ahead_ms, expected):
    assert wrong(judged(linked("a b c d e", kind="message"), **ahead_ms)) == expected


def test_a_hop_that_is_wrong_by_less_than_the_threshold_has_no_suspect():
    assert wrong(judged(linked("a b", kind="message"), b=-0.9)) == {}


@pytest.mark.parametrize(("onward_ms", "expected"), [(0, {"b-0": "ahead"}), (4, {})])
def test_margins_name_a_stage_only_if_both_its_hops_move_alike(onward_ms, expected):
    links = [*linked("a b", kind="message", out=1500), *linked("b c", kind="message", out=7000)]
    fleet = Fleet(1, links * 10, {"b-0": stepping(0, 80, 6), "c-0": stepping(0, 80, onward_ms)})
    for work in (work for work in fleet.work if work.host == "c-0"):  # slow, but steady
        work.start = work.parent.start + 7 * MS + (work.start - work.parent.start) // 10
        work.end = work.start + MS
    assert wrong(clocks := clocks_of(fleet)) == expected
    assert not expected or clocks["b-0"].offset == pytest.approx(6 * MS, abs=200 * US)


def test_bounds_hold_a_wandering_clock_at_every_moment():
    errors = {
        "a-0": curve(lambda t: 0.3 * math.sin(t / 9)),
        "b-0": curve(lambda t: -0.3 * math.sin(t / 9)),
    }
    clocks = clocks_of(Fleet(1, linked("a b", count=50, work=50, out=20, back=20), errors))
    (clock,) = (clock for clock in clocks.values() if clock.id != clock.reference)
    assert clock.low < -600 * US < 600 * US < clock.high


def test_a_few_late_replies_do_not_make_a_clock_ahead():
    """Its client waits for nothing, but is slow enough to outlast most jobs."""
    fleet = Fleet(1, [*linked("a b c"), *linked("c x", count=1500, out=4000, work=20)])
    for job in (work for work in fleet.work if work.host == "x-0"):
        job.parent.end = job.parent.start + 7 * MS
    assert wrong(clocks_of(fleet)) == {}


def test_of_ties_in_a_loop_the_closer_are_believed():
    links = [*linked("a b", out=1000), *linked("b c d a", "a e", "b f")]
    clocks = judged(links)
    assert clocks["b-0"].offset - clocks["a-0"].offset == pytest.approx(0, abs=150 * US)


def test_a_slow_hop_does_not_inflate_the_offset():
    links = [*linked("a b", kind="message", out=80_000), *linked("b c d", kind="message")]
    assert judged(links, b=5)["b-0"].offset == pytest.approx(5 * MS, abs=1.1 * MS)


def test_a_source_that_is_wrong_to_two_sinks_is_blamed():
    assert wrong(judged(linked("a b", "a c", kind="message"), a=9)) == {"a-0": "ahead"}


def test_a_hop_between_two_groups_is_laid_at_the_smaller():
    links = [*linked("a b c", "x y"), *linked("c x", kind="message")]
    assert wrong(judged(links, x=-9, y=-9)) == {"x-0": "suspect", "y-0": "suspect"}


@pytest.mark.parametrize(("trip_ms", "verdict"), [(400, "ok"), (1100, "unknown")])
def test_a_clock_that_could_be_a_second_off_is_not_ok(trip_ms, verdict):
    clocks = judged(linked("a b", out=1000 * trip_ms, back=1000 * trip_ms))
    assert {clock.verdict for clock in clocks.values()} == {verdict}


def test_a_worker_far_ahead_is_unknown_and_the_report_says_what_would_settle_it():
    links = [*linked("a b c"), *linked("c x", kind="message")]
    (caveat,) = otel_causal.check(Fleet(1, links, {"x-0": steady(3000)}).requests()).caveats
    assert "x-0 could be any amount behind or 3.00 s ahead" in caveat
    assert "would settle it" in caveat


def test_with_no_violation_the_text_says_what_could_still_hide(tmp_path):
    links = [*two_regions("c d"), *linked("a e f"), *linked("a sink", kind="message")]
    lines = run("check", Fleet(1, links).write(tmp_path / "capture")).stdout.splitlines()
    assert lines[3] == "  This traffic could hide a wrong clock on sink-0."
    assert lines[4].startswith("  The least closely measured: d-0 could be ")


def test_an_estimate_without_proof_blames_nobody():
    # The server's 2.6 ms leave room for it to start 2 ms late.
    clock = with_two_good_clocks(*calls(30, 2))["b"]
    assert (clock.verdict, clock.incidents) == ("ok", [])
    assert clock.low < 0 < 2 * MS < clock.high


def test_two_wrong_clocks_are_proven_only_among_six():
    assert set(wrong(judged(linked("a b c d"), a=25, d=15)).values()) == {"suspect"}
    clocks = judged(linked("a b c d e f"), a=25, f=15)
    assert wrong(clocks) == {"a-0": "ahead", "f-0": "ahead"}
    assert {clocks["a-0"].basis, clocks["f-0"].basis} == {"proven"}


def test_a_clock_that_alone_explains_its_conflicts_is_the_simplest_in_a_large_fleet():
    links = [*linked("a b", "a c", kind="message"), *linked("d e f g h i j k")]
    clock = judged(links, a=9)["a-0"]
    assert (clock.verdict, clock.basis, clock.opponents) == ("ahead", "simplest", ["b-0", "c-0"])


@pytest.mark.parametrize("sinks", ["b", "bc"])
def test_but_not_if_it_is_right_to_most_of_its_sinks(sinks):
    links = linked("a b", "a c", "a d", "a e", "a f", kind="message")
    assert set(wrong(judged(links, **dict.fromkeys(sinks, -9))).values()) == {"suspect"}


def test_a_right_clock_between_two_wrong_ones_is_not_blamed():
    assert set(wrong(judged(linked("a b c"), a=30, c=-30)).values()) == {"suspect"}


def test_clocks_that_are_scattered_everywhere_have_no_good_side():
    draw = random.Random(1)
    for spread_ms in (3, 50):
        offsets = {f"h{n}": draw.uniform(-spread_ms, spread_ms) for n in range(1, 60)}
        links = linked(*(f"h0 {name}" for name in offsets), count=30, work=100)
        assert set(wrong(judged(links, **offsets)).values()) == {"suspect"}


def test_every_reference_counts():
    links, ahead_ms = linked("a b", "c d"), {"b": 9, "c": -9}
    assert wrong(judged(links, ["a-0", "d-0"], **ahead_ms)) == {"b-0": "ahead", "c-0": "behind"}


def test_references_that_are_in_conflict_are_not_trusted():
    requests = Fleet(1, linked("a b c d a"), {"b-0": steady(20)}).requests()
    report = otel_causal.check(requests, reference=["a-0", "b-0"])
    assert [clock.id for clock in report.clocks if clock.verdict != "ok"] == ["b-0"]
    assert report.caveats == ["--reference is not trusted for a-0, b-0, which are in conflict."]
    with pytest.raises(otel_causal.InputError, match="a-0 has two offsets"):
        otel_causal.check(requests, reference=["a-0=5ms", "a-0"])


def test_a_relapse_at_the_very_end_is_no_fix():
    def ahead(n):
        return -30 * (n < 20 or n >= 98)

    sketches = (one for client in "acd" for one in calls(100, ahead, client))
    clock = with_two_good_clocks(*sketches)["b"]
    assert [incident.lasts for incident in clock.incidents] == [False, True]


def test_a_clock_that_is_at_odds_with_many_passing_pods_is_not_ok_and_they_stay():
    fleet = Fleet(1, linked("a b"), {"db-0": steady(-30)})
    for number in range(60):
        fleet.call(f"pod-{number}", "db-0", number * SECOND)
    assert clocks_of(fleet)["db-0"].basis == "unproven"
    assert otel_causal.repair(fleet.requests()) == otel_causal.repair(fleet.requests(), undo=True)


def test_a_consumer_is_given_what_its_witnesses_prove_and_only_while_they_last():
    fleet = Fleet(
        1, [*linked("a b c"), *linked("c x", kind="message")], {"x-0": stepping(-500, 60, 0)}
    )
    for work in (one for one in fleet.work if one.host == "x-0" and one.start < 60 * SECOND):
        work.fault = work.start // 300  # its queue grows
    track = (clock := clocks_of(fleet)["x-0"]).track
    assert clock.offset == pytest.approx(-500 * MS, abs=10 * MS)
    assert track.at(np.array(START + 90.0 * SECOND)) == 0


def test_groups_that_no_calls_join_are_ok_only_among_themselves():
    (caveat,) = otel_causal.check(Fleet(1, linked("a b c", "x y")).requests()).caveats
    assert caveat.startswith("No calls join x-0, y-0 to the other clocks")


@pytest.mark.parametrize("apps", [3, 5, 12])
@pytest.mark.parametrize("signs", [(1,), (1, -1)])
def test_peers_that_contradict_each_other_do_not_outvote_clocks_that_agree(apps, signs):
    """Phones whose SDK does not say that they are phones."""
    ahead_ms = {f"app{n}": signs[n % len(signs)] * 300 * (n + 1) for n in range(apps)}
    links = linked("web api db web", count=200)
    for app in ahead_ms:
        links += linked(f"{app} web", count=40, out=20_000, back=20_000)
    clocks = judged(links, **ahead_ms)
    accused = {name for name, clock in clocks.items() if clock.is_wrong}
    assert accused == {f"{app}-0" for app in ahead_ms}


def test_hops_that_were_in_use_one_after_the_other_make_no_path():
    """The gateway is as wrong as orders while they talk, and is mended before it talks to web."""
    traffic = Traffic(1, {"orders-0": steady(30), "gateway-0": stepping(30, 110, 0)})
    always = "web orders", "web catalog", "orders payments", "orders stock", "catalog stock"
    seconds = dict.fromkeys(always, range(300))
    seconds |= {"orders gateway": range(50, 100), "web gateway": range(200, 250)}
    for hop, own in seconds.items():
        for second in own:
            traffic.call(*(f"{name}-0" for name in hop.split()), second * SECOND)
    blamed = {name for name, clock in clocks_of(traffic).items() if clock.is_blamed}
    assert blamed - {"gateway-0"} == {"orders-0"}
