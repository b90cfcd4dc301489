"""What time services claim settles a conflict only where that claim is sound."""

import pytest

from otel_causal.basics import MS, SECOND
from otel_causal.report.clock_words import explanation
from otel_causal.skew.time_services import Claim
from tests.support.fleets import Fleet, curve, linked
from tests.support.spans import START, captured
from tests.support.stepped import Stepped, stream, verdicts
from tests.support.traffic import steady

UNSYNCHRONISED = 16_000
TRIANGLE = linked("a b c a")


def claims(name, ms, seconds=range(-60, 200, 15)):
    """`ms` may be a function of the second."""
    at = ms if callable(ms) else lambda _: ms
    return [(f"{name}-0", Claim(START + s * SECOND, round(at(s) * MS))) for s in seconds]


def judged(links, errors, *claimed):
    capture = captured(*Fleet(1, links, {f"{n}-0": e for n, e in errors.items()}).requests())
    capture.time_services.add(claim for own in claimed for claim in own)
    return {name[:-2]: clock for name, clock in capture.examine().survey.clocks.items()}


def blamed(clocks):
    return {name: (c.verdict, c.basis) for name, c in clocks.items() if c.is_blamed}


def test_two_of_three_clocks_that_are_wrong_alike_are_both_named():
    errors = dict.fromkeys("ab", steady(2000))
    assert [*blamed(judged(TRIANGLE, errors))] == ["c"]
    clocks = judged(
        TRIANGLE, errors, claims("c", 20), claims("a", 5400), claims("b", UNSYNCHRONISED)
    )
    assert blamed(clocks) == dict.fromkeys("ab", ("ahead", "proven"))
    assert (clocks["c"].verdict, clocks["a"].offset) == ("ok", pytest.approx(2 * SECOND, abs=MS))
    assert "Its time service last answered 3 h ago." in explanation(clocks["a"])
    assert "has not answered for over 8.9 h" in explanation(clocks["b"])


@pytest.mark.parametrize(("ms", "named"), [(90, ["b"]), (110, []), (UNSYNCHRONISED, [])])
def test_a_claim_must_be_tighter_than_the_conflict(ms, named):
    assert [*blamed(judged(linked("a b"), {"b": steady(-100)}, claims("a", ms)))] == named


def test_the_kernels_largest_bound_is_no_claim():
    assert not blamed(judged(linked("a b"), {"b": steady(-60_000)}, claims("a", UNSYNCHRONISED)))


def test_claims_on_both_sides_decide_nothing_and_are_reported():
    clocks = judged(linked("a b"), {"b": steady(-100)}, claims("a", 5), claims("b", 5))
    assert {clock.verdict for clock in clocks.values()} == {"suspect"}
    assert "both claim to be synchronised, so their time sources disagree" in explanation(
        clocks["b"]
    )
    clocks = judged(TRIANGLE, {"b": steady(-100)}, *(claims(name, 5) for name in "abc"))
    assert [*blamed(clocks)] == ["b"]
    assert "their time sources disagree" in explanation(clocks["b"])


@pytest.mark.parametrize("seconds", [range(-900, 0, 15), [-900, 900], range(600, 900, 15)], ids=str)
def test_a_claim_from_another_time_vouches_for_nothing(seconds):
    others = claims("elsewhere", 1, range(-900, 900, 15))
    assert not blamed(judged(linked("a b"), {"b": steady(-100)}, claims("b", 1, seconds), others))


def test_a_clock_that_was_set_back_is_not_vouched_for_by_its_past():
    stepped = curve(lambda second: -3_600_000 * (second > 40))
    own = claims("b", lambda second: 1 if second < 40 else UNSYNCHRONISED, range(-4000, 200, 15))
    assert [*blamed(judged(TRIANGLE, {"b": stepped}, own))] == ["b"]


def test_a_worker_that_no_traffic_bounds_is_cleared_by_its_time_service():
    links = TRIANGLE + linked("a worker", kind="message")
    assert judged(links, {})["worker"].verdict == "unknown"
    worker = judged(links, {}, claims("worker", 30))["worker"]
    assert (worker.verdict, worker.low, worker.high) == ("ok", -30 * MS, 30 * MS)


def test_serve_never_blames_the_right_clock_while_it_waits_for_the_next_claim():
    step, seen = curve(lambda second: 2000 * (second > 41)), set()
    fleet = Fleet(1, linked("a b c a", count=1200), {"a-0": step, "b-0": step})
    with Stepped(epoch=START, hold=0) as sidecar:
        for second in stream(sidecar, fleet, every=2):
            seen |= {name for name, verdict in verdicts(sidecar).items() if verdict != "suspect"}
            if second % 40 == 0:
                wrong = claims("a", 1 if second < 41 else UNSYNCHRONISED, [second])
                sidecar.pipeline.surveyor.claims += claims("c", 1, [second]) + wrong
        assert (verdicts(sidecar), seen) == ({"a-0": "ahead", "b-0": "ahead"}, {"a-0", "b-0"})
