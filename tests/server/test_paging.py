"""What `serve` makes of its verdicts: health, the series that page, and incidents."""

import json
import random

import pytest

from otel_causal.basics import MS, SECOND, US
from otel_causal.rules.habits import Habits
from otel_causal.skew.survey import Survey
from tests.support.clocks import calls
from tests.support.fleets import Fleet, linked, wandering
from tests.support.spans import ASK, EARLY, START, attributes_of, wire
from tests.support.stepped import Stepped, finish, stream, verdicts
from tests.support.traffic import Traffic, steady, stepping

UNEXPLAINED = "causal_hop_unexplained_violations_total"


def at_fault(sidecar):
    return [s.labels["clock"] for s in sidecar.samples("causal_clock_at_fault") if s.value]


def test_wander_makes_violations_that_are_counted_and_do_not_matter():
    draw = random.Random(3)
    fleet = Fleet(1, linked("a b c d a", count=600), {f"{h}-0": wandering(draw) for h in "abcd"})
    with Stepped() as sidecar:
        for second in stream(sidecar, fleet, every=5):
            assert second < 10 or sidecar.total("causal_health") == 1
        assert sidecar.total("causal_hop_violations_total") > 50
        assert (sidecar.total(UNEXPLAINED), verdicts(sidecar)) == (0, {})


def test_habits_stop_counting_once_they_are_learned():
    links = [*linked("a b c x"), *linked("c y", kind="polled"), *linked("c z", kind="queued")]
    fleet = Fleet(1, links, seconds=60)
    fleet.ticks["x-0"] = 15_625 * US
    with Stepped(hold=0) as sidecar:
        seen = [
            (sidecar.total("causal_violations_total"), sidecar.total("causal_health"))
            for _ in stream(sidecar, fleet)
            if not verdicts(sidecar)
        ]
    assert len(seen) == 60
    assert set(seen[15:]) == {(seen[-1][0], 1)}


def test_a_habit_excuses_only_the_service_that_has_it():
    with Stepped(hold=0) as sidecar:
        sidecar.take(wire(ASK, EARLY))
        sidecar.advance(1)
        health = []
        for service in ("on-elsewhere", "on-b"):
            sidecar.metrics.record_violations([], Survey(habits=Habits(queued={(service, b"x")})))
            health.append(sidecar.total("causal_health"))
    assert health == [0, 1]


@pytest.mark.parametrize(("host", "ms"), [("b-0", 5), ("b-0", -5), ("d-0", 30), ("a-0", -30)])
def test_a_wrong_machine_is_at_fault_whichever_way_it_is_off(host, ms):
    with Stepped() as sidecar:
        fleet = Fleet(1, linked("a b c d"), {host: steady(ms)}, 60)
        unexplained = [sidecar.total(UNEXPLAINED) for _ in stream(sidecar, fleet, every=2)]
        assert (at_fault(sidecar), sidecar.total("causal_health")) == ([host], 0)
        assert unexplained[-1] == unexplained[10]
    flagged = [a for a in map(attributes_of, sidecar.spans) if "causal.violation" in a]
    assert {found["causal.violation.blamed_clock"] for found in flagged[-50:]} == {host}


def test_a_clock_that_causes_no_violation_is_blamed_but_not_at_fault():
    links = linked("a b c", kind="message", out=9000, count=2000)
    fleet = Fleet(1, links, {"b-0": stepping(0, 30, 5)}, 60)
    with Stepped() as sidecar:
        finish(sidecar, fleet, every=5)
        assert (verdicts(sidecar), at_fault(sidecar)) == ({"b-0": "ahead"}, [])
        assert sidecar.total("causal_health") == 1


@pytest.mark.parametrize("ms", [-30, 30])
def test_the_hop_between_two_suspects_is_unexplained(ms):
    with Stepped() as sidecar:
        finish(sidecar, Fleet(1, linked("a b"), {"b-0": steady(ms)}, 40), every=2)
        assert (at_fault(sidecar), sidecar.total("causal_health")) == ([], 0)
        assert sidecar.total(UNEXPLAINED, cause_clock="a-0", clock="b-0") > 100


def test_a_reference_that_is_never_seen_is_pointed_out(caplog):
    with Stepped(reference="a-O") as sidecar:
        finish(sidecar, Fleet(1, linked("a b"), {"b-0": steady(30)}, 20), every=5)
    assert caplog.text.count("--reference decides nothing: a-O") == 1


def test_two_machines_that_exchange_under_one_name_are_no_habit_and_blame_nobody():
    draw = random.Random(1)
    with Stepped(clock="gateway") as sidecar:
        for at in range(START, START + 100 * SECOND, SECOND):
            sent, trip = at + draw.choice([0, 200 * MS]), draw.randrange(100 * US, MS)
            sidecar.exchanges.note(
                f"1 twin gateway {sent} {at + trip} {at + trip} {sent + 2 * trip}"
            )
        sidecar.advance(1, survey=True)
        survey = sidecar.pipeline.watch.survey
    assert (survey.habits.each, survey.contradictions) == (set(), [("gateway", "twin")])


def test_a_clock_that_has_only_just_moved_has_no_bounds():
    steady_calls = [*calls(20, 0, "a", "c"), *calls(20, 0, "c", "d")]
    with Stepped(hold=0) as sidecar:
        sidecar.take(wire(*steady_calls, *calls(20, lambda n: 40 if n < 19 else -90)))
        sidecar.advance(1, survey=True)
        assert verdicts(sidecar) == {"b": "ahead"}
        assert sidecar.samples("causal_clock_offset_min_seconds", clock="b") == []


def test_one_burst_of_calls_is_evidence_enough():
    burst = Traffic(1, {"b-0": steady(-5)})
    for at in range(0, 2 * MS, 10 * US):
        burst.call("a-0", "b-0", at)
    with Stepped(reference="a-0") as sidecar:
        finish(sidecar, burst)
        assert verdicts(sidecar) == {"b-0": "behind"}


SUSPECTS = {"a-0": "suspect", "b-0": "suspect"}


@pytest.mark.parametrize("kind", ["answered", "message"])
@pytest.mark.parametrize(
    ("ahead_ms", "lag_ms", "clock", "expected"),
    [
        ({"a": 200}, 0, "elsewhere", {"a-0": "ahead"}),
        ({"b": -200}, 0, "elsewhere", {"b-0": "behind"}),
        ({"a": 200}, 0, "b-0", SUSPECTS),
        ({"a": 200}, 150, "elsewhere", SUSPECTS),
        ({"b": -200}, 5000, "elsewhere", SUSPECTS),
        ({"a": 200}, -5000, "elsewhere", SUSPECTS),
        ({"a": 20}, 20, "elsewhere", SUSPECTS),
        ({}, 5000, "elsewhere", {}),
    ],
)
def test_arrivals_say_which_of_two_is_wrong_only_if_fresh(kind, ahead_ms, lag_ms, clock, expected):
    errors = {f"{name}-0": steady(ms) for name, ms in ahead_ms.items()}
    with Stepped(START + lag_ms * MS, clock=clock) as sidecar:
        finish(sidecar, Fleet(1, linked("a b", kind=kind, count=3000), errors, 20), every=5)
        assert verdicts(sidecar) == expected


def test_arrivals_from_before_a_step_do_not_speak_for_the_clock_that_stepped():
    fleet = Fleet(1, linked("a b", count=3000), {"b-0": stepping(0, 20, -500)}, 40)
    with Stepped(START) as sidecar:
        seen = [verdicts(sidecar) for _ in stream(sidecar, fleet)]
    assert seen[-1] == {"b-0": "behind"}
    assert all(found in ({}, SUSPECTS, seen[-1]) for found in seen)


def incidents(sidecar):
    found = sidecar.pipeline.watch.survey.incidents
    return [
        (i.clock, round((i.start - START) / SECOND), i.lasts or round((i.end - START) / SECOND))
        for i in found
    ]


def test_an_incident_outlasts_its_evidence_and_is_kept_for_a_day():
    fleet = Fleet(1, linked("a b c", count=1500), {"b-0": stepping(40, 200, 0)}, 400)
    with Stepped() as sidecar:
        for second in stream(sidecar, fleet, every=10):
            if second == 190:
                assert incidents(sidecar) == [("b-0", 0, True)]
                assert sidecar.samples("causal_incident_end_timestamp_seconds") == []
        assert (incidents(sidecar), verdicts(sidecar), at_fault(sidecar)) == (
            [("b-0", 0, 200)],
            {},
            [],
        )
        assert sidecar.total("causal_incident_peak_seconds") == pytest.approx(0.04, abs=2e-4)
        ended = sidecar.total("causal_incident_end_timestamp_seconds", clock="b-0")
        assert ended == pytest.approx(START / SECOND + 200, abs=1)
        sidecar.advance(86_000, survey=True)
        assert len(incidents(sidecar)) == 1
        sidecar.advance(1000, survey=True)
        assert incidents(sidecar) == []


@pytest.mark.parametrize(("after_ms", "until"), [(40, True), (0, 30)])
def test_with_a_spool_an_incident_outlasts_a_restart(tmp_path, after_ms, until):
    fleet = Fleet(1, linked("a b c", count=900), {"b-0": stepping(40, 35, after_ms)}, 90)
    with Stepped(spool=tmp_path, hold=0) as sidecar:
        finish(sidecar, fleet, keep=lambda work: work.start < 30 * SECOND)
    assert json.loads((tmp_path / "incidents.json").read_text())["version"] == 1
    with Stepped(spool=tmp_path, hold=0) as sidecar:
        assert [found[:2] for found in incidents(sidecar)] == [("b-0", 0)]
        finish(sidecar, fleet, keep=lambda work: work.start > 60 * SECOND)
        assert incidents(sidecar) == [("b-0", 0, until)]


STORED = '{"version": %d, "incidents": %s}'


@pytest.mark.parametrize(
    "text", ["", "[]", STORED % (1, [[1]]), STORED % (1, 7), STORED % (2, '[["a",1,2,3,1,4]]')]
)
def test_a_damaged_list_of_incidents_does_not_stop_the_start(tmp_path, caplog, text):
    (tmp_path / "incidents.json").write_text(text)
    with Stepped(spool=tmp_path) as sidecar:
        assert incidents(sidecar) == []
    assert "incidents.json is unreadable" in caplog.text
