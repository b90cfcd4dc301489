"""What `serve` makes of its verdicts: health, the series that page, and incidents."""

import json
import random

import pytest

from otel_causal.basics import MS, SECOND, US
from otel_causal.report.verdict import headline_of
from otel_causal.rules.habits import Habits
from otel_causal.skew.survey import Survey
from tests.support.fleets import Fleet, linked, wandering
from tests.support.spans import ASK, EARLY, START, attributes_of, shifts_in, wire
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
        survey = sidecar.pipeline.window.survey
    assert (survey.habits.each, survey.contradictions) == (set(), [("gateway", "twin")])


def test_one_burst_of_calls_is_evidence_enough():
    burst = Traffic(1, {"b-0": steady(-5)})
    for at in range(0, 2 * MS, 10 * US):
        burst.call("a-0", "b-0", at)
    with Stepped(reference="a-0") as sidecar:
        finish(sidecar, burst)
        assert verdicts(sidecar) == {"b-0": "behind"}
        assert at_fault(sidecar) == ["b-0"]  # though every violation came before the verdict


SUSPECTS = {"a-0": "suspect", "b-0": "suspect"}


@pytest.mark.parametrize("kind", ["answered", "message"])
@pytest.mark.parametrize(
    ("ahead_ms", "lag_ms", "clock", "expected"),
    [
        ({"a": 200}, 0, "elsewhere", {"a-0": "ahead"}),
        ({"a": 200}, 150, "elsewhere", {"a-0": "ahead"}),
        ({"a": 200}, 0, None, SUSPECTS),
        ({"a": 200}, 0, "b-0", SUSPECTS),
        ({"a": 20}, 20, "elsewhere", SUSPECTS),
        ({"b": -200}, 0, "elsewhere", SUSPECTS),  # it looks like a slow exporter
        ({}, 5000, "elsewhere", {}),
        ({}, -5000, "elsewhere", {"elsewhere": "behind"}),
    ],
)
def test_a_span_that_arrives_before_it_ended_is_a_witness(kind, ahead_ms, lag_ms, clock, expected):
    errors = {f"{name}-0": steady(ms) for name, ms in ahead_ms.items()}
    with Stepped(START + lag_ms * MS, clock=clock) as sidecar:
        finish(sidecar, Fleet(1, linked("a b", kind=kind, count=3000), errors, 20), every=5)
        assert verdicts(sidecar) == expected


def incidents(sidecar):
    found = sidecar.pipeline.window.survey.incidents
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


def headline(sidecar):
    return headline_of(sidecar.pipeline.report.findings())


def test_an_incident_stays_as_it_was_once_the_healthy_past_is_thinned():
    fleet = Fleet(1, linked("a b c d", count=1200), {"b-0": stepping(0, 190, 15)}, 410)
    with Stepped() as sidecar:
        for second in stream(sidecar, fleet, every=5):
            if second > 215:
                (incident,) = sidecar.pipeline.window.survey.incidents
                assert (incident.start - START) / SECOND == pytest.approx(190, abs=2)
                assert incident.peak == pytest.approx(15 * MS, abs=MS / 2)


@pytest.mark.parametrize(("returns_ms", "state"), [(40, "open"), (0, "fixed")])
def test_a_wrong_machine_that_goes_silent_is_out_of_sight_until_it_returns(returns_ms, state):
    fleet = Fleet(1, linked("a b c x", count=900), {"x-0": stepping(40, 200, returns_ms)}, 400)

    def heard(work):
        return work.host != "x-0" or not 60 < work.start / SECOND < 330

    with Stepped(remember=100 * SECOND) as sidecar:
        for second in stream(sidecar, fleet, every=5, keep=heard):
            if 140 <= second <= 330:
                assert incidents(sidecar) == [("x-0", 1, True)]
                assert "when last seen, at 2027-01-15T08:00:5" in headline(sidecar).summary
                assert headline(sidecar).status in ("problem", "out-of-sight")
        assert [one.state for one in sidecar.pipeline.window.survey.incidents] == [state]


@pytest.mark.parametrize(
    "past_ms", [{"a": 3_600_000, "b": 3_600_000, "c": 3_600_000, "x": 3_600_000}, {"x": 7_200_000}]
)
def test_times_from_the_future_hide_no_clock_that_then_goes_wrong(past_ms):
    errors = {f"{h}-0": stepping(past_ms.get(h, 0), 10, -5 * (h == "x")) for h in "abcx"}
    with Stepped() as sidecar:
        finish(sidecar, Fleet(1, linked("a b c x a"), errors, 60), every=5)
        assert (verdicts(sidecar), at_fault(sidecar)) == ({"x-0": "behind"}, ["x-0"])


def test_pods_that_are_gone_make_room_for_a_new_machine():
    fleet = Fleet(1, linked("a b c"), {"new-0": steady(-50)}, 60)
    for number in range(40):
        fleet.call("a-0", f"pod-{number}", number * SECOND // 2)
    for at in range(30 * SECOND, 60 * SECOND, SECOND // 3):
        fleet.call("c-0", "new-0", at)
    with Stepped(max_clocks=20, hold=0) as sidecar:
        finish(sidecar, fleet)
        assert verdicts(sidecar) == {"new-0": "behind"}


def test_a_strangers_stamps_neither_blame_our_clock_nor_move_its_spans():
    links = linked("x a", "y a", "z a", kind="message")
    fleet = Fleet(1, links, {link.source: steady(3000) for link in links}, 40)
    fleet.stamped = True
    with Stepped(repair=True) as sidecar:
        finish(sidecar, fleet, keep=lambda work: work.host == "a-0")
        assert set(verdicts(sidecar).values()) == {"suspect"}
    assert not any(shifts_in(*sidecar.batches).values())


def test_healthy_habits_move_no_span_even_before_they_are_learned():
    links = [*linked("a b c"), *linked("c y", kind="polled"), *linked("c z", kind="queued")]
    with Stepped(repair=True, hold=0) as sidecar:
        finish(sidecar, Fleet(1, links, seconds=60))
    assert not any(shifts_in(*sidecar.batches).values())
