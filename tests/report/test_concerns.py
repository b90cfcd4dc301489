"""Each sentence at the top of the report is true of the traffic."""

import re

import pytest

from otel_causal.report.concerns import concerns
from otel_causal.report.verdict import caveats, headline_of
from otel_causal.report.words import duration
from tests.support.spans import examined
from tests.support.traffic import Traffic, steady, stepping


def shop(errors, count=400, **options):
    return examined(*Traffic(1, errors, **options).run(Traffic.shop, count).requests())


def calls(errors, *callees):
    def one(traffic, at):
        for callee in callees:
            traffic.call("api-0", callee, at)

    return examined(*Traffic(1, errors).run(one, 300).requests())


@pytest.mark.parametrize(
    ("after", "now", "summary"),
    [
        (-20, "20.0 ms behind", "cart-0 is 20.0 ms behind, between 1"),
        (5, "5.00 ms ahead", "cart-0 was 200.0 ms ahead.* It is now 5.00 ms ahead"),
    ],
)
def test_the_headline_and_the_advice_agree_on_the_present(after, now, summary):
    found = shop({"cart-0": stepping(200, 60, after)})
    assert re.match(summary, headline_of(found).summary)
    assert concerns(found)[0].what.startswith(f"cart-0 is {now}")


def test_clocks_are_told_together_only_if_they_went_wrong_together():
    apart = concerns(shop({"cart-0": stepping(0, 20, 40), "price-1": stepping(0, 90, 40)}))
    since = {one.clocks[0]: re.search(r"T08:(\d\d:\d)", one.what)[1] for one in apart}
    assert since == {"cart-0": "00:2", "price-1": "01:3"}
    found = shop({"cart-0": steady(40), "price-1": steady(40)})
    (together,) = concerns(found)
    assert sorted(together.clocks) == ["cart-0", "price-1"]
    assert re.search(r"came 39.\d ms before its cause on .* \(trace \w{32}\)", together.why)


def test_a_narrow_majority_is_said_to_be_relative():
    (concern,) = concerns(calls({"db-0": steady(40)}, "db-0", "cache-0"))
    assert "Offsets are relative" in concern.why
    assert "relative" not in concerns(shop({"cart-0": steady(40)}))[0].why


@pytest.mark.parametrize(
    ("error", "what", "summary"),
    [
        (steady(20), "db-0 is ahead or api-0 is behind", " ms or more. Quick"),
        (stepping(20, 60, 0), "db-0 was ahead or api-0 was behind", ", until 2027-01-15T08:00:5"),
    ],
)
def test_a_doubt_says_whether_it_is_over(error, what, summary):
    found = calls({"db-0": error}, "db-0")
    (concern,) = concerns(found)
    assert (concern.when, what in concern.what) == ("In doubt", True)
    assert summary in headline_of(found).summary
    assert "--reference" in " ".join(concern.steps)


def test_one_way_hops_that_could_hide_a_fault_are_no_all_clear():
    found = examined(*Traffic(1, {"store-0": steady(500)}).run(Traffic.pipeline, 300).requests())
    assert (headline_of(found).status, headline_of(found).exit_status) == ("unknown", 0)


def test_healthy_thin_traffic_gets_no_warning():
    found = examined(*Traffic(2, replicas=15).run(Traffic.shop, 300).requests())
    assert (headline_of(found).status, list(caveats(found)), concerns(found)) == ("ok", [], [])


def test_an_unnamed_clock_is_not_said_to_lack_evidence():
    traffic = Traffic(1, {"cart-0": steady(40)}, replicas=1).run(Traffic.shop, 200)
    traffic.resources = {work.host: {"host.name": ""} for work in traffic.work}
    (caveat,) = caveats(examined(*traffic.requests()))
    assert "name no machine" in caveat


@pytest.mark.parametrize(
    ("seconds", "text"), [(119, "119.00 s"), (150, "2.5 min"), (3599.99, "1 h"), (5400, "1.5 h")]
)
def test_long_durations_are_in_minutes_and_hours(seconds, text):
    assert duration(seconds * 10**9) == text
