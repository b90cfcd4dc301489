"""Which spans share a clock."""

import pytest

import otel_causal
from otel_causal.basics import SECOND
from tests.support.clocks import clocks_of, wrong
from tests.support.fleets import Fleet, linked
from tests.support.spans import shifts_in
from tests.support.traffic import drifting, steady, stepping


def sharing_a_machine(links, errors, **resource):
    """The services x and y both run on `node`."""
    fleet = Fleet(1, [*linked("a b c a"), *links], errors)
    for service in "xy":
        fleet.resources[f"{service}-0"] = {"host.name": "node"} | resource.get(service, {})
    return fleet


def moved(fleet):
    shifts = shifts_in(*(r.SerializeToString() for r in otel_causal.repair(fleet.requests())))
    return {work.host for work in fleet.work if shifts[work.span_id]}


@pytest.mark.parametrize("error", [steady(-600_000), drifting(-30, -100), stepping(0, 90, -2000)])
@pytest.mark.parametrize(
    "links",
    [
        linked("a x y d"),
        linked("a x", "b y"),
        [*linked("a x"), *linked("b y", kind="message")],
    ],
    ids=["it calls a machine that nothing else does", "its own callers", "one way"],
)
def test_a_process_that_differs_from_its_machine_is_named_and_moved_alone(links, error):
    fleet = sharing_a_machine(links, {"y-0": error})
    clocks = clocks_of(fleet)
    assert (wrong(clocks), clocks["node"].verdict) == ({"node/y": "behind"}, "ok")
    assert moved(fleet) == {"y-0"}


@pytest.mark.parametrize("error", [steady(40), drifting(5, 500), stepping(0, 50, 9)])
def test_processes_that_are_wrong_together_are_their_machine(error):
    fleet = sharing_a_machine(linked("a x y b", "c y"), {"x-0": error, "y-0": error})
    assert wrong(clocks_of(fleet)) == {"node": "ahead"}


def test_machines_with_one_name_and_two_ids_stay_apart():
    ids = {"x": {"host.id": "1"}, "y": {"host.id": "2"}}
    fleet = sharing_a_machine(linked("a x y"), {"y-0": steady(-9)}, **ids)
    report = otel_causal.check(fleet.requests())
    assert {c.id: c.verdict for c in report.clocks if "node" in c.id} == {
        "node#1": "ok",
        "node#2": "behind",
    }
    assert {(v.category, v.blamed_clock) for v in report.violations} == {("skew", "node#2")}


@pytest.mark.parametrize(
    "resources",
    [
        {"x": {"host.id": "1"}, "y": {"host.id": "1"}},
        {"x": {"host.id": "1"}},
        {name: {"host.id": name, "causal.clock": "node"} for name in "xy"},
    ],
)
def test_a_name_stays_plain_unless_two_ids_claim_it(resources):
    fleet = sharing_a_machine(linked("a x y"), {}, **resources)
    assert [name for name in clocks_of(fleet) if "node" in name] == ["node"]


@pytest.mark.parametrize("kind", ["answered", "outliving"])
def test_a_machine_whose_processes_are_tied_only_loosely_is_not_split_into_two_votes(kind):
    links = [*linked("a x"), *linked("a b", "x y", kind=kind, out=5000, back=4000), *linked("b y")]
    fleet = Fleet(1, links, {"x-0": steady(-30), "y-0": steady(-30)})
    fleet.resources = {f"{n}-0": {"host.name": "two" if n in "xy" else "one"} for n in "abxy"}
    assert wrong(clocks_of(fleet)) == {"one": "suspect", "two": "suspect"}


def test_a_machine_whose_processes_are_wrong_both_ways_is_not_ok():
    fleet = sharing_a_machine(linked("a x", "b y"), {"x-0": steady(40), "y-0": steady(-900)})
    clocks = clocks_of(fleet)
    assert clocks["node"].verdict != "ok"
    assert {name for name, clock in clocks.items() if clock.is_blamed} <= {"node"}


@pytest.mark.parametrize("collectors", [1, 3])
def test_a_process_is_named_though_a_collector_gave_all_one_name(collectors):
    fleet = Fleet(1, linked("a b d", "a c d"), {"c-0": steady(40)})
    fleet.resources = {
        f"{name}-0": {"host.name": f"collector-{n % collectors}"} for n, name in enumerate("cbda")
    }
    assert wrong(clocks_of(fleet)) == {"collector-0/c": "ahead"}
    assert moved(fleet) == {"c-0"}


def test_a_machine_whose_only_process_comes_back_wrong_is_named_itself():
    fleet = sharing_a_machine(linked("a x", "a y"), {"y-0": steady(-300)})
    late = {work.trace_id for work in fleet.work if work.start > 60 * SECOND}
    gone = {w.trace_id for w in fleet.work if w.host == ("x-0" if w.trace_id in late else "y-0")}
    fleet.work = [work for work in fleet.work if work.trace_id not in gone]
    assert wrong(clocks_of(fleet)) == {"node": "behind"}


def test_many_machines_under_one_name_are_a_contradiction_and_move_nothing():
    links = linked(*(f"a m{n}" for n in range(12)), count=40)
    fleet = Fleet(1, [*linked("a b c"), *links], {"m0-0": steady(-250)})
    fleet.resources = {link.target: {"host.name": "unknown", "service.name": "m"} for link in links}
    clocks = clocks_of(fleet)
    assert {n: c.basis for n, c in clocks.items() if c.verdict != "ok"} == {
        "unknown": "contradictory"
    }
    assert moved(fleet) == set()


@pytest.mark.parametrize(
    ("key", "told"),
    [
        ("k8s.pod.name", "7f3a"),
        ("k8s.pod.uid", "7f3a (x)"),
        ("faas.instance", "7f3a (x)"),
        ("aws.ecs.task.arn", "7f3a (x)"),
        ("service.instance.id", "7f3a (x)"),
    ],
)
def test_a_pod_a_function_or_a_task_names_a_clock_when_nothing_better_does(key, told):
    fleet = Fleet(1, linked("a b c x"), {"x-0": steady(-9)})
    fleet.resources["x-0"] = {"host.name": "localhost", key: "7f3a"}
    report = otel_causal.check(fleet.requests())
    assert (report.clocks[0].id, report.summary.partition(" is ")[0]) == ("7f3a", told)
